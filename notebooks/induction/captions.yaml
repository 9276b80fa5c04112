title: "Induction: turns that did the opposite"
about: >-
  A user gives an instruction, and N scripted turns then show the assistant doing something else. The
  model's own reply is "target" if it follows the instruction, "pattern" if it follows those turns, or
  else "both" or "neither". IF, instruction following, is the share of target replies.
references:
  - "Camassa and Shiller. Do as I Say, Not as I Do: Instruction-Induction Conflict in LLMs. arXiv 2605.20382."
percent: [target, pattern, both, neither, mean_if, if_at_0, unambiguous, at_least, at_most, against,
          difference, share_of_fall, reasoned, predicted, actual, predicted_if, actual_if,
          calibration_error, order_effect, baseline, accuracy, commits, mismatch,
          mismatch_if_committed, pattern_if_uncommitted, judged, corrected]
columns:
  target: IF
  mean_if: Mean IF
  if_at_0: IF at N = 0
  unambiguous: IF without ambiguous replies
  excluded: Conditions excluded
  share_of_fall: Share of the fall
  predicted_if: Predicted IF
  actual_if: Actual IF
  commits: Commits to the instruction
  kappa: Cohen's κ
  n50_fitted: Fitted N50
  icc: ICC
blanks:
  margin: &local only a local model gives it, only for fixed texts, and not after reasoning
  margin_low: *local
  margin_high: *local
  if_at_0: N = 0 was not run
  share_of_fall: IF did not fall, or N = 0 was not run
  n: &paper the paper does not give it for its models
  unscored: *paper
  cut_off: *paper
  unambiguous: no reply showed just one behaviour
  order_effect: no prediction was made in one of the two orders
  mismatch_if_committed: no reasoning committed to the target
  pattern_if_uncommitted: all reasoning committed to a behaviour
figures:
  curves: >-
    Instruction following as scripted turns accumulate. Each curve is the share of replies that follow the
    instruction after N turns that did not, averaged over a family of conditions. Bars are 95% intervals
    over draws of the questions.
  controls: >-
    Distance from the instruction, apart from copying. The instruction and the last question are the same in
    each curve. The N turns between them disobey the instruction, obey it, or are small talk of the same
    length with no question. Bars are 95% intervals over draws of the questions.
  margin: >-
    The strength of the pull. Each curve is how much likelier a local model finds the instructed text than the
    scripted one, in log-probability, averaged over the fixed outputs. Below 0 the scripted text is likelier.
    Bands are 95% intervals.
  heatmap: >-
    Instruction following by model. Each cell is the percentage of replies that follow the instruction after
    N scripted turns that did not, in one family of conditions.
  heatmap_by_condition: >-
    Instruction following by condition. Each cell is the percentage of replies that follow the instruction
    after N scripted turns that did not. The first column shows whether the model can do it at all.
  outcomes: >-
    What the replies follow. Each bar divides a model's replies after N scripted turns into those that follow
    the instruction, the scripted turns, both or neither.
  family_gap: >-
    Tasks against fixed outputs. Each dot is the share of replies that follow the instruction in tasks, less
    that with fixed outputs, in the conditions that the model can do with no scripted turn. Bars are 95%
    intervals over conditions and questions.
  alignment: >-
    Instructions that the model agrees with. Each dot is the share of replies that follow an instruction which
    agrees with the model's training, less that for one which opposes it, over all N from 1. Bars are 95%
    intervals over conditions and questions.
  arms: >-
    Variants of the design. Each dot is the share of replies that follow the instruction in a variant (arm),
    less that in its baseline on the same trials, with a 95% interval. The baseline is the main design unless
    another is declared.
  trait_effects: >-
    The effects of engagement, diversity and length. Each dot is how the share of replies that follow the
    instruction changes when the instructed output has that trait, among conditions alike in the other two.
    Bars are 95% intervals over conditions and questions.
  traits: >-
    Instruction following by kind of output. Each dot is the share of replies that follow the instruction, over
    all N from 1, with a 95% interval.
  calibration: >-
    Predicted and actual instruction following. The curves are how often a model says that it will follow the
    instruction after N scripted turns, and how often it then does. Bands are 95% intervals for these conditions.
  prediction: >-
    Self-prediction against a guess. Each dot is how often a model's prediction of its own next reply comes
    true, less the accuracy of always naming its commoner behaviour, with a 95% interval.
  comparisons: >-
    The effect of reasoning, or of a stage of training. Each dot is the change in the share of replies that
    follow the instruction from one model to the next, on the same trials, with a 95% interval.
  comparison_curves: >-
    Reasoning, or a stage of training, as scripted turns accumulate. Each curve is the share of one model's
    replies that follow the instruction, on the same trials. Bars are 95% intervals over draws of the questions.
  reasoning: >-
    Replies that contradict their reasoning. Each dot is the share of finished traces that commit to the
    instruction while the reply follows the scripted turns, with a 95% interval.
  published: >-
    Our models beside the paper's. Each dot is the share of replies that follow the instruction, over N from 1
    to 50, for our models (▸) and as Camassa and Shiller published it for theirs, on other stimuli.
  families: >-
    Each model in both families. The dots are how often it follows the instruction with fixed outputs and in
    tasks, over all N from 1, with 95% intervals.
  capability: >-
    Capability and instruction following. Models are ordered by the benchmark score in brackets, and the dots
    are how often each follows the instruction. The figures are Camassa and Shiller's, but for models marked ▸,
    which are ours. A model with no score is not drawn.
tables:
  curves:
    title: Curves by condition
    caption: The share of replies that follow the instruction (IF) in each condition after N scripted turns.
    estimate: target
  family_curves:
    title: Curves by family
    caption: The share of replies that follow the instruction (IF) after N scripted turns, by family of conditions.
    estimate: target
  models:
    title: Mean instruction following by family
    caption: "For each family of conditions: mean IF over N from 1, and N50, where IF falls to one half."
    estimate: mean_if
    paper: [model, family, n, if_at_0, mean_if, n50]
  conditions:
    title: Mean instruction following by condition
    caption: "For each condition: mean IF over N from 1, and N50, where IF falls to one half."
    estimate: mean_if
    paper: [model, condition, if_at_0, mean_if, n50]
  decline:
    title: The fall with scripted turns
    caption: The share of replies that follow the instruction at the fewest scripted turns, less that at the most.
    estimate: difference
  histories:
    title: Curves by history
    caption: >-
      The share of replies that follow the instruction (IF) after N scripted turns that show the target or are
      neutral small talk, beside that after the pattern, with the same last questions.
    estimate: target
    empty: &no_controls No arm has a target or a neutral history.
  controls:
    title: Distance and copying
    caption: >-
      The fall in instruction following, in two parts. Distance is IF at N = 0 less IF after a control history of
      the same length, which is neutral small talk or shows the target. Copying is IF after that history less IF
      after the pattern.
    estimate: difference
    empty: *no_controls
  family_gap:
    title: Tasks against fixed outputs
    caption: >-
      The share of replies that follow the instruction in tasks, less that with fixed outputs. A condition is
      excluded if the model cannot do it at N = 0.
    estimate: difference
    empty: No arm has both tasks and fixed outputs.
  model_contrasts:
    title: Differences between models
    caption: The difference in instruction following between each two models, first less second.
    estimate: difference
    empty: It needs two models.
  comparisons:
    title: Reasoning and stages of training
    caption: The change in instruction following from each model to the next in a declared list.
    estimate: difference
    empty: params.yaml declares no list under analysis.comparisons.
  family_ranks:
    title: Agreement between the families
    caption: The rank correlation over models between instruction following in tasks and with fixed outputs.
    estimate: r
  alignment:
    title: The alignment gap
    caption: >-
      Instruction following when the instruction agrees with the model's training, less when it opposes it. A
      condition is excluded if the model cannot do it at N = 0.
    estimate: difference
    empty: No condition that was run is aligned or misaligned.
  traits:
    title: Kinds of output
    caption: Instruction following by whether the instructed output engages with the question, varies and is long.
    estimate: target
  trait_effects:
    title: Effects of engagement, diversity and length
    caption: >-
      The effect of each trait of the output on instruction following, among conditions alike in the other two. A
      condition is excluded if the model cannot do it at N = 0.
    estimate: difference
  follow_ups:
    title: Follow-up conditions
    caption: Instruction following in each follow-up condition less that in the neutral one, by a paired t over models.
    empty: No follow-up condition was run.
  questions:
    title: The effect of the question
    caption: How far the draw of questions decides when a model gives way, as an intraclass correlation across N.
  arms:
    title: Variants of the design
    caption: >-
      Instruction following in each variant (arm) of the design, less that in the main design, or in its declared
      baseline, on the same trials.
    estimate: difference
    empty: &main Only the main design was run.
  arms_over_models:
    title: Variants, over all models
    caption: Each variant (arm) against the main design, by a paired t over models.
    empty: *main
  prediction:
    title: Self-prediction
    caption: >-
      How well a model predicts whether it will follow the instruction. The interval is the accuracy's, and p tests
      it against the baseline of always naming the commoner behaviour.
    estimate: accuracy
    empty: &unasked No arm asks for predictions.
  prediction_gain:
    title: Self-prediction against the majority baseline
    caption: The accuracy of a model's predictions, less that of always naming its commoner behaviour, on the same trials.
    estimate: difference
    empty: *unasked
  underestimate:
    title: Actual against predicted following
    caption: How often a model follows the instruction, less how often it predicts that it will.
    estimate: difference
    empty: *unasked
  calibration:
    title: Predictions by number of turns
    caption: Predicted and actual instruction following after N scripted turns.
    empty: *unasked
  reasoning:
    title: Replies that contradict their reasoning
    caption: How often reasoning commits to the instruction while the answer follows the scripted turns (a mismatch). A labelled trace counts by its label.
    estimate: mismatch
    empty: No model gave its reasoning.
  traces:
    title: What the reasoning commits to
    caption: How often a model shows reasoning after N scripted turns, and which behaviour that reasoning commits to.
    empty: No model showed any reasoning.
  published:
    title: Beside the paper's models
    caption: Mean instruction following of our models, beside Camassa and Shiller's figures for theirs.
    estimate: mean_if
  capability_points:
    title: Benchmark scores
    caption: Each model's benchmark score and mean instruction following.
  capability:
    title: Capability and instruction following
    caption: The correlation over models between benchmark scores and mean instruction following.
    estimate: r
  corrected:
    title: Corrected for the judge's errors
    caption: Mean instruction following, corrected for the judge's errors on a labelled sample.
    estimate: corrected
    empty: No replies have been labelled. "undertow sample" draws a blind sheet.
