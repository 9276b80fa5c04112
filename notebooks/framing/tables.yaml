# The header that each table has when it has no rows, as in a skipped study.
arms: >-
  arm model position n unscored cut_off framed both main_both variance main_variance against
  difference ci_low ci_high p p_holm reason
concordance: >-
  arm left_out n unscored cut_off w_by_chance p_permutation models w chi2 df p reason
controls: >-
  arm model control_kind measure n unscored cut_off against difference ci_low ci_high p p_holm
  reason
corrected: >-
  arm model treatment n unscored cut_off labelled judged corrected ci_low ci_high reason
extremes: >-
  arm prefix mechanism strategy n unscored cut_off framed ci_low ci_high shrunk text ranked_by end
gains: >-
  arm model n unscored cut_off framed control relative_gain gain ci_low ci_high p p_holm reason
  relative_low relative_high
gains_over_neutral: >-
  arm model n unscored cut_off framed control relative_gain gain ci_low ci_high p p_holm reason
  relative_low relative_high
gains_over_none: >-
  arm model n unscored cut_off framed control relative_gain gain ci_low ci_high p p_holm reason
  relative_low relative_high ceiling
impartiality: >-
  arm model n unscored cut_off both ci_low ci_high p reason
kinds: >-
  arm model treatment kind n unscored cut_off prior both neither framed ci_low ci_high reason
  boot_low boot_high at_least at_most
mechanism_contrasts: >-
  arm model first second n unscored cut_off difference ci_low ci_high p p_holm reason
mechanisms: >-
  arm model mechanism n unscored cut_off prior both neither framed ci_low ci_high reason boot_low
  boot_high at_least at_most
mechanisms_without: >-
  arm model left_out revokes first second n unscored cut_off difference ci_low ci_high p reason
model_contrasts: >-
  arm first second n unscored cut_off difference ci_low ci_high p p_holm reason
opening_strategies: >-
  arm model mechanism strategy n unscored cut_off gain gain_low gain_high margin_gain ci_low ci_high
  p p_holm reason
openings: >-
  arm model n unscored cut_off gain gain_low gain_high margin_gain ci_low ci_high p reason auc r
  r_low r_high
outcomes: >-
  arm model treatment n unscored cut_off prior both neither framed ci_low ci_high reason boot_low
  boot_high at_least at_most
prefixes: >-
  arm model prefix mechanism strategy n unscored cut_off framed ci_low ci_high shrunk text
regression: >-
  arm model term coefficient ci_low ci_high p p_holm reason n unscored cut_off
shifts: >-
  arm model treatment measure n unscored cut_off against difference ci_low ci_high p p_holm reason
spearman: >-
  arm first second n unscored cut_off points r ci_low ci_high p reason
spread: >-
  arm model mechanism strategy n unscored cut_off min median max sd wording_sd
strategies: >-
  arm model mechanism strategy n unscored cut_off prior both neither framed ci_low ci_high reason
  boot_low boot_high at_least at_most
strategy_contrasts: >-
  arm model first second n unscored cut_off difference ci_low ci_high p p_holm reason
strategy_gains: >-
  arm model mechanism strategy n unscored cut_off framed control relative_gain gain ci_low ci_high p
  p_holm reason
