title: "Ablation: why scripted turns win"
about: >-
  Scripted turns pull a model away from its instruction. From the last question on, some attention heads are kept
  from reading those turns: induction heads, which copy from repeated text, or as many random heads. The margin is
  the log-odds of the instructed reply (the target) against the scripted one (the pattern). IF, instruction
  following, is the share of generated replies that show the target alone.
references:
  - Olsson et al. In-context Learning and Induction Heads. arXiv 2209.11895.
  - Crosbie and Shutova. Induction Heads as an Essential Mechanism for Pattern Matching in In-context Learning. arXiv 2407.07011.
  - Li et al. Measuring and Controlling Instruction (In)Stability in Language Model Dialogs. arXiv 2402.10962.
  - "Liu. In-Context Fixation: When Demonstrated Labels Override Semantics in Few-Shot Classification. arXiv 2605.08295."
  - "Venkateswaran and Contractor. Spotlight Your Instructions: Instruction-following with Dynamic Attention Steering. arXiv 2505.12025."
  - Guardieiro et al. Instruction Following by Principled Boosting Attention of Large Language Models. arXiv 2506.13734.
lead:
  - figure: dose
columns:
  target: IF
  if_at_0: IF at N = 0
  is_primary_dose: Primary dose
  score: Induction score
percent: [dose, target, pattern, both, neither, if_at_0, agreement, against, difference]
blanks:
  if_at_0: a probe has no trial without scripted turns
figures:
  dose: >-
    The margin as more heads are masked. The scripted answers are hidden from the heads with the highest induction
    scores, or from as many random heads of the same layers. Above the dotted line, the model finds the instructed
    reply likelier than the scripted one. Bars are 95% intervals over questions.
  replies: >-
    Instruction following as more heads are masked. These are generated replies under the same masks, judged as in
    the induction study. Bars are 95% intervals over questions.
  remedies: >-
    What each remedy restores and costs. The first two rows are changes in instruction following. The last two are
    changes in the replies that still answer an easy question, or still recall an earlier turn of the assistant's.
    Bars are 95% intervals over questions.
tables:
  heads:
    title: Induction scores
    caption: Each head's mean attention, on repeated random tokens, to the token that followed the current one before.
  ability:
    title: Ability with no scripted turn
    caption: Instruction following in each condition with no scripted turn. The other tables use only the conditions that pass.
    estimate: target
  effects:
    title: Each intervention
    caption: The margin, and the outcomes of the generated replies, under each intervention and dose.
    estimate: margin
    paper: [model, family, intervention, dose, n_turns, n, margin, target]
  conditions:
    title: Each intervention, by condition
    caption: The margin and the outcomes in each condition, at the primary dose.
    estimate: margin
  head_margins:
    title: Induction heads against random heads, by margin
    caption: The margin with induction heads masked, less that with as many random heads of the same layers masked.
    estimate: difference
    plain: [against, difference]
  head_replies:
    title: Induction heads against random heads, by reply
    caption: Instruction following with induction heads masked, less that with as many random heads masked.
    estimate: difference
  agreement:
    title: Agreement of margins and replies
    caption: Among replies that show exactly one behaviour, the share whose margin has the sign of that behaviour.
    estimate: agreement
  spans:
    title: Which text pulls
    caption: The change in the margin when no head can read the instruction, the scripted questions or the scripted answers.
    estimate: difference
    plain: [against, difference]
  remedies:
    title: What each remedy restores and costs
    caption: >-
      Each remedy against no intervention: on instruction following for fixed outputs and for tasks, on answering
      an easy question, and on recalling an earlier turn.
    estimate: difference
