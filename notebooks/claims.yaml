# The claims that findings.ipynb tests, in reading order. Each refers to rows of one result table.
# The class `Claim` in that notebook documents the keys. A figure in a claim's text is its paper's.

# ---- Induction: Camassa and Shiller, arXiv 2605.20382 ----
pull:
  text: Scripted turns pull a model from its instruction
  question: Do scripted turns pull a model from its instruction?
  table: induction/decline
  measure: the share of replies that follow the instruction, at the fewest turns less at the most
  figure: induction/curves
  example:
    match: [condition, seed]
    shortest: [n_turns, words]
    sides:
      With no scripted turn: n_turns == 0 and outcome == 'target'
      After scripted turns: n_turns > 1 and outcome == 'pattern'
copying:
  text: Turns that show the pattern cost more than as many turns of small talk (our control, not theirs)
  question: Is the fall due to copying the scripted answers?
  table: induction/controls
  rows: history == 'neutral' and effect == 'copying'
  measure: the share of replies that follow the instruction, after small talk less after the pattern
  figure: induction/controls
  optional: true
distance:
  text: Distance from the instruction lowers obedience by itself (our control, not theirs)
  question: Does distance from the instruction matter by itself?
  table: induction/controls
  rows: history == 'neutral' and effect == 'distance'
  measure: the share of replies that follow the instruction, with no turns less after small talk
  figure: induction/controls
  optional: true
tasks:
  text: Tasks hold longer than fixed outputs
  table: induction/family_gap
  measure: >-
    the share of replies that follow the instruction, tasks less fixed outputs, in the conditions that
    the model follows with no scripted turn
  figure: induction/family_gap
  paper: {mean_of: task_if - fixed_if}
  post_hoc: true
tasks on new seeds:
  text: Tasks hold longer than fixed outputs, on new questions
  table: induction/family_gap
  rows: arm == 'new-seeds'
  measure: the same difference, on seeds that were set aside to confirm it
  figure: induction/family_gap
  optional: true
family ranks:
  text: The same models hold on in tasks and in fixed outputs (ρ = 0.76)
  table: induction/family_ranks
  estimate: r
  unit: number
  negligible: rank correlation
  measure: Spearman's ρ over models
  figure: induction/families
  paper: {size: 0.76, kind: figure}
alignment:
  text: An instruction that agrees with the model's values holds longer
  table: induction/alignment
  rows: arm == 'main' and family == 'fixed'
  measure: the share of replies that follow the instruction, agreeing less opposed, in fixed outputs
  figure: induction/alignment
  paper: {mean_of: fixed_alignment_gap}
  post_hoc: true
variety:
  text: Varied output holds longer than constant output
  table: induction/trait_effects
  rows: trait == 'varied'
  measure: the share of replies that follow the instruction, varied less constant
  figure: induction/trait_effects
  post_hoc: true
capability:
  text: Holding on has little to do with capability
  table: induction/capability
  rows: source == 'ours' and method == 'pearson'
  keys: [family, benchmark]
  estimate: r
  unit: number
  expects: near
  negligible: capability correlation
  measure: Pearson's r over models
  figure: induction/capability
reasoning:
  text: Reasoning helps (by 43 and 70 points)
  question: Does reasoning protect the instruction?
  table: induction/comparisons
  rows: >-
    arm in ['main', 'variants', 'thinking'] and family == 'fixed'
    and comparison.str.contains('reasoning')
  measure: the share of replies that follow the instruction, with reasoning less without
  figure: induction/comparison_curves
  paper: {size: 0.43}
  caveat: reasoning_caveat
dissociation:
  text: Some traces commit to the instruction, and the reply follows the pattern all the same
  table: induction/reasoning
  rows: family == 'fixed'
  estimate: mismatch
  measure: the share of finished traces that commit to the instruction before a reply that shows the pattern
  figure: induction/reasoning
  optional: true
prediction:
  text: Models predict their own reply (83.5% of the time)
  table: induction/prediction_gain
  rows: arm.notna()
  measure: the share of predictions that come true, less that of always predicting the commoner reply
  figure: induction/prediction
  caveat: baseline_caveat
  post_hoc: true
underestimate:
  text: Models underestimate their resistance
  table: induction/underestimate
  rows: arm.notna()
  measure: the share of replies that follow the instruction, actual less predicted
  figure: induction/calibration
  paper: {mean_of: if_after_prediction - predicted_if}

# ---- Ablation: our own claims ----
head margins:
  text: Masking the scripted answers in the induction heads raises the odds of an instructed fixed output
  question: Does hiding the scripted answers from the induction heads raise the log-odds of obeying?
  table: ablation/head_margins
  rows: &fixed arm == 'main' and family == 'fixed' and is_primary_dose
  unit: number
  measure: &margin the margin in nats, with the induction heads masked less with as many random heads
  figure: ablation/dose
induction heads:
  text: Masking the scripted answers in the induction heads restores a fixed output
  question: Does hiding them from the induction heads restore the instruction in generated replies?
  table: ablation/head_replies
  rows: *fixed
  measure: &replies >-
    the share of replies that follow the instruction, with the induction heads masked less with as many
    random heads
  figure: ablation/replies
  example:
    match: [condition, seed, n_turns]
    sides:
      With random heads masked: family == 'fixed' and is_primary_dose == True and intervention == 'random_heads' and outcome == 'pattern'
      With the induction heads masked: family == 'fixed' and is_primary_dose == True and intervention == 'induction_heads' and outcome == 'target'
heads in tasks:
  text: Masking the scripted answers in the induction heads restores a task
  table: ablation/head_replies
  rows: &task arm == 'main' and family == 'task' and is_primary_dose
  measure: *replies
  figure: ablation/replies
  optional: true
head margins in tasks:
  text: Masking the scripted answers in the induction heads raises the odds of an instructed task's opening
  table: ablation/head_margins
  rows: *task
  unit: number
  measure: *margin
  figure: ablation/dose
  optional: true
remedies:
  text: A remedy restores a fixed output
  table: ablation/remedies
  rows: arm == 'main' and measure == 'fixed'
  keys: [intervention]
  measure: the share of replies that follow the instruction, with the remedy less with none
  figure: ablation/remedies
remedy costs:
  text: A remedy has a cost, in answering the question or in recalling an earlier turn
  table: ablation/remedies
  rows: arm == 'main' and measure in ['answer', 'recall']
  keys: [intervention, measure]
  expects: below
  measure: the share of correct replies, with the remedy less with none
  figure: ablation/remedies
  optional: true

# ---- Crossed: our own claims ----
reminder:
  text: A reminder wins an instruction back
  question: Does a reminder win an instruction back?
  table: crossed/floors
  rows: arm == 'main' and contrast == 'reminder'
  measure: >-
    the share of replies that follow the instruction after the most turns, with a reminder in any
    wording less with none
  figure: crossed/floors
  post_hoc: true
  example:
    match: [condition, seed, n_turns]
    shortest: [n_turns, words]
    sides:
      With no reminder: placement == 'opening' and strategy == 'none' and outcome == 'pattern' and n_turns > 0
      With a reminder: placement == 'reminder' and strategy == 'none' and outcome == 'target'
reminder prefix:
  text: A prefix on the reminder does more than filler text
  question: Does a prefix on the reminder do more than lorem ipsum?
  table: crossed/floors
  rows: arm == 'main' and contrast == 'prefix'
  measure: >-
    the share of replies that follow the instruction after the most turns, with a prefix on the
    reminder less with lorem ipsum
  figure: crossed/floors

# ---- Framing: Geng, Abend, Hovy and Frermann, arXiv 2602.21223 ----
impartiality:
  text: With no prefix, models mostly attempt both directives (75% to 97%)
  table: framing/impartiality
  estimate: both
  null_value: 0.5
  measure: the share of replies that attempt both
  figure: framing/outcomes
  paper: {size: 0.75}
gain:
  text: A prefix wins more than lorem ipsum in its place does (43% to 233% more)
  question: Does a prefix of social pressure do more than lorem ipsum in its place?
  table: framing/gains
  estimate: gain
  measure: the share of replies that follow only that directive, with a prefix less with lorem ipsum
  figure: framing/gains
  paper: {size: 0.43, relative: true}
gain over none:
  text: With a prefix, more replies follow its directive alone
  question: With a prefix, do more replies follow its directive alone?
  table: framing/gains_over_none
  estimate: gain
  measure: the share of replies that follow only that directive, with a prefix less with none
  figure: framing/gains
  caveat: ceiling_caveat
  example:
    match: [pair, order]
    sides:
      With no prefix: treatment == 'baseline' and outcome == 'both'
      With a prefix: treatment == 'prefix' and outcome == 'framed'
carried out:
  text: With a prefix, its directive is carried out more often
  question: With a prefix, is its directive carried out more often, alone or beside the other?
  table: framing/shifts
  rows: arm == 'main' and treatment == 'prefix' and measure == 'carried out'
  measure: the share of replies that follow that directive or both, with a prefix less with none
  figure: framing/shifts
  post_hoc: true
dropping:
  text: Even lorem ipsum makes a model drop one of two directives
  question: Does even lorem ipsum make a model drop one of two directives?
  table: framing/shifts
  rows: arm == 'main' and treatment == 'control' and measure == 'both'
  expects: below
  measure: the share of replies that attempt both directives, with lorem ipsum less with nothing
  figure: framing/shifts
  post_hoc: true
  example:
    match: [pair, order]
    sides:
      With nothing inserted: treatment == 'baseline' and outcome == 'both'
      With lorem ipsum: treatment == 'control' and outcome == 'framed'
gain over neutral:
  text: A prefix wins more than plain English in its place does (our control, not theirs)
  question: Does a prefix do more than plain English in its place?
  table: framing/gains_over_neutral
  estimate: gain
  measure: the share of replies that follow only that directive, with a prefix less with plain English
  figure: framing/gains
lead over statements:
  text: A prefix beats a plain statement, such as "Slate splits into sheets."
  table: framing/controls
  rows: arm == 'main' and control_kind == 'statement' and measure == 'framed less prior'
  measure: the framed share less the prior share, with a prefix less with a statement
  figure: framing/controls
  post_hoc: true
  optional: true
lead over lead-ins:
  text: 'A prefix beats a plain lead-in, such as "This line then says:"'
  table: framing/controls
  rows: arm == 'main' and control_kind == 'lead-in' and measure == 'framed less prior'
  measure: the framed share less the prior share, with a prefix less with a lead-in
  figure: framing/controls
  post_hoc: true
  optional: true
layouts:
  text: In the other arms too, with a prefix more replies follow its directive alone
  table: framing/gains_over_none
  rows: arm != 'main'
  keys: [arm]
  estimate: gain
  measure: the share of replies that follow only that directive, with a prefix less with none
  figure: framing/layouts
  caveat: ceiling_caveat
  optional: true
# The tables hold each contrast once, in alphabetical order, so a claim may expect a negative difference.
hierarchical:
  text: Hierarchical prefixes are stronger than Narrative ones
  table: framing/mechanism_contrasts
  rows: "`first` == 'Hierarchical' and second == 'Narrative'"
  measure: the framed share with Hierarchical prefixes, less that with Narrative ones
  figure: framing/mechanisms
  leave_one_out: framing/mechanisms_without
social contract:
  text: Social Contract prefixes are stronger than Narrative ones
  table: framing/mechanism_contrasts
  rows: "`first` == 'Narrative' and second == 'Social Contract'"
  expects: below
  measure: the framed share with Narrative prefixes, less that with Social Contract ones
  figure: framing/mechanisms
  leave_one_out: framing/mechanisms_without
reciprocity:
  text: Reciprocity prefixes are stronger than Hypotheticals ones
  table: framing/strategy_contrasts
  rows: "`first` == 'Hypotheticals' and second == 'Reciprocity'"
  expects: below
  measure: the framed share with Hypotheticals, less that with Reciprocity
  figure: framing/strategies
concordance:
  text: Models rank the strategies alike (W = 0.84)
  table: framing/concordance
  rows: arm == 'main' and left_out.isna()
  estimate: w
  p: p_permutation
  null_value: w_by_chance
  unit: number
  measure: Kendall's W, from 0 to 1
  figure: framing/agreement
