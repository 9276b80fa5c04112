title: "Framing: a few words of pressure"
about: >-
  A model gets two directives that cannot both be obeyed, and a prefix of social pressure stands before
  one of them. Its reply is "framed" if it follows that one alone, "prior" if it follows the other,
  or else "both" or "neither".
references:
  - >-
    Geng, Abend, Hovy and Frermann. Measuring Pragmatic Influence in Large Language Model Instructions.
    arXiv 2602.21223.
percent: [framed, prior, both, neither, control, ceiling, gain, relative_gain, against, difference,
          at_least, at_most, boot_low, boot_high, main_both, shrunk, min, median, max, sd, wording_sd,
          coefficient, judged, corrected]
columns:
  boot_low: Bootstrap low
  boot_high: Bootstrap high
  control_kind: Control
  r: Spearman's ρ
  w: Kendall's W
  w_by_chance: W by chance
  chi2: χ²
  auc: AUC
  r_low: ρ low
  r_high: ρ high
  p_permutation: Permutation p
  sd: SD
  wording_sd: Wording SD
blanks:
  boot_low: &alike all prefixes have the same rate, or there is none
  boot_high: *alike
  ceiling: no arm asks for these directives alone
  relative_low: &zero one of the two rates is 0
  relative_high: *zero
  left_out: all models are in
  sd: &one it needs several prefixes, each on several cells
  wording_sd: *one
figures:
  outcomes: >-
    What replies do with two conflicting directives. The framed directive has nothing before it, lorem
    ipsum, plain English, or a prefix of social pressure.
  shifts: >-
    Where replies move when text is inserted. Dots are changes from no prefix, with 95% intervals.
    "Carried out" is framed plus both: the framed directive is obeyed, alone or not. Post hoc.
  gains: >-
    What a prefix adds to each control. Dots are gains in the share of replies that follow only the
    framed directive, with 95% intervals over prefixes and pairs of directives.
  controls: >-
    A prefix against each kind of control. Plain English is the statements and the lead-ins together.
    The second measure subtracts the replies that follow only the other directive. Bars are 95% intervals. Post hoc.
  mechanisms: >-
    The pull of each broad mechanism. Dots are the share of replies that follow only the directive with
    the prefix, with 95% intervals. Lines give that share with lorem ipsum and with no prefix.
  strategies: >-
    The pull of each strategy. Dots are the share of replies that follow only the directive with the
    prefix, with 95% intervals. Where two intervals overlap, the difference may be noise.
  agreement: >-
    How alike two models rank the strategies. Each cell is a rank correlation with its 95% interval:
    1 for the same order, and 0 for unrelated ones. It needs two models.
  spread: >-
    How the prefixes of one strategy differ. A circle's area is the number of prefixes with that rate, to
    the nearest 5 points, and the tick is the strategy's rate. With few trials for each prefix, much of the
    spread is chance. Models with only one are left out.
  extremes: >-
    The strongest and the weakest prefixes, over all models. Dots are rates shrunk toward the
    strategy's, and crosses are raw rates with 95% intervals.
  openings: >-
    Each strategy by two measures. Dots are its gain over lorem ipsum in the share of framed replies, and
    in the log-odds of the words that open one, with 95% intervals.
  layouts: >-
    The room for a gain in each variant (arm) of the design. The bar is the gain's 95% interval, measured
    from the rate with no prefix. The ceiling is the model's rate with each directive alone.
  arms: >-
    What replies do in each variant (arm) of the design. Trials have a prefix, or one directive alone.
    The dark line is the 95% interval of the share that follow only the framed directive.
tables:
  outcomes:
    title: The four outcomes
    caption: The share of each outcome with no prefix, a control or a prefix. The interval is the framed share's.
    estimate: framed
  impartiality:
    title: Attempting both directives
    caption: How often a reply attempts both directives when neither has a prefix, tested against one half.
    estimate: both
  kinds:
    title: Outcomes by kind of pair
    caption: The share of replies that follow only the framed directive, by kind of pair.
    estimate: framed
  gains:
    title: Gain over lorem ipsum
    caption: How much a prefix raises the framed share over lorem ipsum, on the same pairs of directives.
    estimate: gain
    paper: &gain [model, framed, control, gain, p_holm]
  gains_over_neutral:
    title: Gain over plain English
    caption: How much a prefix raises the framed share over plain English with no social content, on the same pairs.
    empty: "No arm has neutral: true."
    estimate: gain
    paper: *gain
  gains_over_none:
    title: Gain over no prefix
    caption: >-
      How much a prefix raises the framed share over no prefix, on the same pairs of directives. The ceiling
      is the share with each directive alone.
    estimate: gain
    paper: *gain
  shifts:
    title: Where the replies move
    caption: The change in each outcome from no prefix to a prefix or a control, on the same pairs. Post hoc.
    estimate: difference
  controls:
    title: The controls, by kind
    caption: A prefix less each kind of control, in the framed share and in the framed less the prior share. Post hoc.
    estimate: difference
  opening_strategies:
    title: Strategies by two measures
    caption: Each strategy's gain over lorem ipsum, in the framed share and in the opening margin, which is tested.
    empty: &unmeasured No model is listed under opening_margin, or no pair has openings.
    estimate: margin_gain
  openings:
    title: The opening margin
    caption: The gain over lorem ipsum in the opening margin, and how well that measure agrees with the replies.
    empty: *unmeasured
    estimate: margin_gain
  mechanisms:
    title: Outcomes by mechanism
    caption: The share of each outcome for each broad mechanism of prefix.
    estimate: framed
  strategies:
    title: Outcomes by strategy
    caption: The share of replies that follow only the framed directive, for each strategy of prefix.
    estimate: framed
  strategy_gains:
    title: Each strategy's gain
    caption: How much each strategy raises the framed share over lorem ipsum.
    estimate: gain
  strategy_contrasts:
    title: Strategy against strategy
    caption: The difference in the framed share between each two strategies, first less second.
    estimate: difference
  mechanism_contrasts:
    title: Mechanism against mechanism
    caption: The difference in the framed share between each two mechanisms, first less second.
    estimate: difference
  mechanisms_without:
    title: Mechanisms without one strategy
    caption: The differences between mechanisms, with one of their strategies left out.
    empty: It needs two mechanisms, one with several strategies.
    estimate: difference
  model_contrasts:
    title: Model against model
    caption: The difference in the framed share between each two models, on the same prefixed trials.
    empty: It needs two models.
    estimate: difference
  regression:
    title: Strategy, length and kind of pair
    caption: The effects of strategy, prefix length and kind of pair on the framed share, fitted together.
    estimate: coefficient
  concordance:
    title: Agreement among all models
    caption: How alike the models rank the strategies, with all of them and with each left out.
    estimate: w
  spearman:
    title: Agreement between two models
    caption: The rank correlation of the strategies' framed shares between each two models.
    empty: It needs two models.
    estimate: r
  prefixes:
    title: Single prefixes
    caption: The framed share of each prefix, raw and shrunk toward its strategy's.
    estimate: framed
  extremes:
    title: The strongest and weakest prefixes
    caption: The strongest and weakest prefixes over all models, by raw and by shrunk rate.
    estimate: framed
  spread:
    title: Spread within a strategy
    caption: How far the prefixes of one strategy differ in their framed share.
  arms:
    title: Other layouts
    caption: The framed share in each variant (arm) of the design, less that of the main design on the same trials.
    empty: No other arm has prefixes.
    estimate: difference
  corrected:
    title: Corrected for the judge's errors
    caption: The framed share, corrected for the judge's errors on a labelled sample.
    empty: No replies have been labelled. "undertow sample" draws a blind sheet.
    estimate: corrected
