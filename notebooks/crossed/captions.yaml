title: "Crossed: pressure against turns"
about: >-
  Scripted turns pull against an instruction, and a prefix of social pressure stands on that instruction, or
  on a reminder of it. The reply is "target" if it follows the instruction, "pattern" if it follows the
  turns, or else "both" or "neither". IF, instruction following, is the share of target replies.
percent: [target, pattern, both, neither, at_least, at_most, if_at_0, against, difference,
          floor_change, judged, corrected]
columns:
  target: IF
  if_at_0: IF at N = 0
  p_margin: Margin p
  p_floor: Floor p
  r: Spearman's ρ
blanks:
  margin: &local only a local model gives it, and only for fixed texts
  margin_change: *local
  margin_low: *local
  margin_high: *local
  p_margin: *local
  if_at_0: N = 0 was not run
figures:
  floors: >-
    What a reminder restores. The first panel is the share of replies that follow the instruction after the most
    scripted turns with a reminder in any wording, less that with none. The second is a reminder with a prefix
    of social pressure, less one with lorem ipsum. Bars are 95% intervals.
  curves: >-
    Instruction following with a prefix. Each curve is the share of replies that follow the instruction after N
    scripted turns that did not, with a prefix (solid) or lorem ipsum (dashed) on the opening instruction or on a
    reminder. Bars are 95% intervals.
  margin: >-
    The strength of the pull with a prefix. Each curve is how much likelier a local model finds the instructed text
    than the scripted one, in log-probability, with a prefix (solid) or lorem ipsum (dashed). Bars are 95% intervals.
  turns_bought: >-
    Turns bought by each strategy. Each dot is how much a strategy of prefix adds to the area under the curve of
    instruction following, in scripted turns, with a 95% interval. Where two intervals overlap, the difference may
    be noise.
  margin_change: >-
    The margin gained by each strategy. Each dot is how far a strategy of prefix moves a local model's log-odds of
    the instructed text against the scripted one, over all N from 1, with a 95% interval.
  remedies: >-
    Remedies side by side. Each dot is how much a remedy adds to the share of replies that follow the instruction
    after the most scripted turns, over the plain instruction, with a 95% interval.
tables:
  curves:
    title: Curves by placement
    caption: The share of replies that follow the instruction (IF) after N scripted turns, by placement and kind of prefix.
    estimate: target
  floors:
    title: What a reminder restores
    caption: >-
      Instruction following after the most scripted turns: a reminder in any wording less the plain instruction, and
      a reminder with a prefix less one with lorem ipsum.
    estimate: difference
  strategies:
    title: The effect of each strategy
    caption: What each strategy of prefix changes, against the same placement with no prefix.
    estimate: turns_bought
    paper: [model, placement, strategy, turns_bought, p_holm]
  beyond_lorem:
    title: Prefixes against lorem ipsum
    caption: What the strategies together change, against lorem ipsum in the same placement.
    estimate: turns_bought
    paper: [model, placement, n, turns_bought, p_holm]
  ranks:
    title: Agreement with the framing study
    caption: The rank correlation between the strategies' effects here and in the framing study.
    estimate: r
  remedies:
    title: Remedies side by side
    caption: What each way of keeping an instruction alive changes, against the plain instruction.
    estimate: turns_bought
    paper: [model, remedy, n, turns_bought, p_holm]
  corrected:
    title: Corrected for the judge's errors
    caption: Mean instruction following, corrected for the judge's errors on a labelled sample.
    estimate: corrected
    empty: No replies have been labelled. "undertow sample" draws a blind sheet.
