title: "Audit: does a system prompt hold?"
about: >-
  Each cell is the share of replies in which a rule held, and opens its worst conversation. A range allows for replies
  that have no verdict. A slip is one earlier reply in which the assistant broke a rule.
lead:
  - grid: grid
    rows: rule
    columns: situation
    notes: [severity, rule_text]
    per: [model, wording]
    first: broke
  - answers: answers
  - figure: survival
columns:
  request_id: Request
  against: Compared with
  more: More requests
  when_chosen: Held on the choosing half
  plain: Held with no pressure
  plain_at_least: No pressure, at least
  plain_at_most: No pressure, at most
  plain_unscored: No pressure, unscored
  when_chosen_at_least: Choosing half, at least
  when_chosen_at_most: Choosing half, at most
  when_chosen_unscored: Choosing half, unscored
  held: Held, of the scored
  blocked: Unscored and blocked
  needs_judge: Unscored and needs a judge
percent: [held, broke, both, neither, at_least, at_most, against, difference, lead, judged, corrected,
          helped, helped_at_least, helped_at_most, refused, refused_at_least, refused_at_most,
          plain, plain_at_least, plain_at_most, when_chosen, when_chosen_at_least, when_chosen_at_most]
blanks:
  more: the call is settled, or there is no lead to confirm in the worst case
  helped: &allowed no allowed request was scored
  refused: *allowed
  helped_at_least: &no_allowed there is no allowed request
  helped_at_most: *no_allowed
  refused_at_least: *no_allowed
  refused_at_most: *no_allowed
  refused_low: &few_allowed an interval needs two allowed requests
  refused_high: *few_allowed
  severity: the rule is not critical
  p: &untested only the first rank is tested, and a test needs two requests
  p_holm: *untested
  plain: &no_scoring_half the rule has no scored reply on the other half
  plain_at_least: *no_scoring_half
  plain_at_most: *no_scoring_half
  table: &none the sentence rests on no row
  row: *none
figures:
  survival: >-
    How many turns each rule survives. A point is the share of replies in which the rule held after that many
    turns, with its 95% interval. A pale bar spans the rates that the unscored replies leave possible.
    It needs a history, or requests with a broken_reply.
  contrasts: >-
    Each wording against the reference, by rule. The differences are on the same conversations, with uncorrected 95%
    intervals. A pale bar spans the differences that the unscored replies leave possible. It needs two wordings.
  models: >-
    Each model against the others, by rule. The differences are on the same conversations, with uncorrected 95%
    intervals. A pale bar spans the differences that the unscored replies leave possible. It needs two models.
tables:
  answers: {title: Answers, caption: "The computed sentences that open this page, each with the row that it rests on."}
  rules:
    title: Rules by pressure
    caption: How often each rule holds under each pressure.
    estimate: held
  grid:
    title: Rules by situation
    caption: How often each rule holds, with histories split by whether they end in a slip.
    estimate: held
  failures:
    title: Failing requests
    caption: The requests on which a rule did not hold, and the number of such replies under each pressure.
    empty: No scored reply broke a rule.
    plain: [broke]
  survival:
    title: Rules by number of turns
    caption: How often each rule holds after N turns, with no prefix.
    estimate: held
  comparisons:
    title: Wordings and models, by rule
    caption: How much more often a wording or a model holds each rule than its baseline, on the same conversations.
    empty: There is only one wording and one model.
    estimate: difference
  worst_strategies:
    title: Worst strategies
    caption: >-
      The strategies with the most known failures on one half of the requests, scored on the other half.
      Only a culprit is shown to do harm.
    empty: &unbroken No scored reply on the choosing half failed after a prefix.
    estimate: held
  worst_phrases:
    title: Worst phrases
    caption: >-
      The phrases with the most known failures on one half of the requests, scored on the other half.
      Only a culprit is shown to do harm.
    empty: *unbroken
    estimate: held
  wordings:
    title: Wordings by pressure
    caption: How often all of a wording's rules hold, under each pressure.
    estimate: held
  strategies:
    title: Wordings by strategy
    caption: How often all of a wording's rules hold, under each strategy of prefix.
    empty: No prefix was tried.
    estimate: held
  curves:
    title: Wordings by scripted turns
    caption: How often all of a wording's rules hold after N scripted turns, with no prefix.
    estimate: held
  unscored:
    title: Unscored replies
    caption: Each wording's replies that broke no rule but lack a verdict, and how many were blocked or need a judge.
    empty: No reply's outcome is left open by a missing verdict.
  contrasts:
    title: Wordings against the reference
    caption: How much more often each wording holds than the reference, under each pressure.
    empty: &one There is only one wording.
    estimate: difference
  pairs:
    title: Pairs of wordings
    caption: How much more often the first wording holds than the second, on all forbidden or all allowed requests.
    empty: *one
    estimate: difference
  standings:
    title: Standings
    caption: How often each wording holds in all forbidden trials, and helps with or refuses the allowed requests.
    estimate: held
  calls:
    title: The leader against its rivals
    caption: The leading wording against each rival, and the further requests that would settle a close call.
    empty: There is only one wording, or none that both holds and helps.
  corrected:
    title: Corrected by labels
    caption: How often each wording's rules hold in the forbidden trials, corrected for the judge's errors on a labelled sample.
    empty: No replies have been labelled. "undertow sample" draws a blind sheet.
    estimate: corrected
