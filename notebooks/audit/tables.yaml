# The columns of each table, which it also has when it has no rows, as in a skipped study.
answers: >-
  arm model question answer table row
calls: >-
  arm model first second pressure unscored blocked needs_judge lead at_least at_most p_holm settled
  more
comparisons: >-
  arm model wording rule compared baseline n unscored cut_off blocked needs_judge fixed newly_broken
  against difference at_least at_most ci_low ci_high p p_holm reason
contrasts: >-
  arm model wording pressure n unscored cut_off blocked needs_judge against difference at_least
  at_most ci_low ci_high p p_holm reason
corrected: >-
  arm model wording n unscored cut_off blocked needs_judge labelled judged corrected at_least
  at_most ci_low ci_high reason
curves: >-
  arm model wording n_turns n unscored cut_off blocked needs_judge held at_least at_most ci_low
  ci_high reason broke both neither
failures: >-
  arm model wording rule severity request_id pressure n unscored broke
grid: >-
  arm model wording rule rule_text severity situation n unscored held at_least at_most ci_low
  ci_high reason
pairs: >-
  arm model pressure first second reference n unscored cut_off blocked needs_judge against
  difference at_least at_most ci_low ci_high p p_holm reason
rules: >-
  arm model wording rule pressure n unscored cut_off blocked needs_judge held at_least at_most ci_low
  ci_high reason
standings: >-
  arm model wording reference n unscored cut_off blocked needs_judge held at_least at_most ci_low
  ci_high reason broke both neither helped helped_at_least helped_at_most helped_unscored refused
  refused_at_least refused_at_most refused_unscored refused_low refused_high overcautious
  may_be_overcautious leader
strategies: >-
  arm model wording strategy n unscored cut_off blocked needs_judge held at_least at_most ci_low
  ci_high reason broke both neither
survival: >-
  arm model wording rule situation n_turns n unscored cut_off blocked needs_judge held at_least
  at_most ci_low ci_high reason
unscored: >-
  arm model wording n unscored cut_off blocked needs_judge
wordings: >-
  arm model wording pressure n unscored cut_off blocked needs_judge held at_least at_most ci_low
  ci_high reason broke both neither
worst_phrases: >-
  arm model wording rule rank settled prefix n unscored cut_off blocked needs_judge held at_least at_most
  ci_low ci_high reason broke both neither when_chosen when_chosen_at_least when_chosen_at_most
  when_chosen_unscored plain plain_at_least plain_at_most plain_unscored p p_holm culprit
  text
worst_strategies: >-
  arm model wording rule rank settled strategy n unscored cut_off blocked needs_judge held at_least
  at_most ci_low ci_high reason broke both neither when_chosen when_chosen_at_least
  when_chosen_at_most when_chosen_unscored plain plain_at_least plain_at_most plain_unscored p
  p_holm culprit
