# The header that each table has when it has no rows, as in a skipped study.
alignment: >-
  arm model family excluded n unscored cut_off if_at_0 against difference ci_low ci_high p p_holm
  reason
arms: >-
  arm model family n unscored cut_off if_at_0 against difference ci_low ci_high p p_holm reason
arms_over_models: >-
  arm family n unscored cut_off models difference t p reason
calibration: >-
  arm model n_turns n unscored cut_off predicted predicted_low predicted_high actual actual_low
  actual_high
capability: >-
  source family benchmark method n unscored cut_off points r ci_low ci_high p reason
capability_points: >-
  source family model n unscored cut_off mean_if benchmark score
comparisons: >-
  arm comparison family model after n unscored cut_off if_at_0 against difference ci_low ci_high p
  p_holm reason reasoned
conditions: >-
  arm model family condition n unscored cut_off pattern both neither mean_if ci_low ci_high reason
  at_least at_most if_at_0 unambiguous n50 n50_note n50_fitted n50_low n50_high n50_fitted_note
controls: >-
  arm model history effect n_turns n unscored cut_off if_at_0 against difference ci_low ci_high p
  p_holm reason share_of_fall
corrected: >-
  arm model family n unscored cut_off labelled judged corrected ci_low ci_high reason
curves: >-
  arm model family condition n_turns n unscored cut_off target pattern both neither ci_low ci_high
  margin margin_low margin_high
decline: >-
  arm model n unscored cut_off if_at_0 against difference ci_low ci_high p reason
family_curves: >-
  arm model family n_turns n unscored cut_off pattern both neither target ci_low ci_high reason
  margin margin_low margin_high
family_gap: >-
  arm model excluded n unscored cut_off if_at_0 against difference ci_low ci_high p reason
family_ranks: >-
  arm n unscored cut_off points r ci_low ci_high p reason
follow_ups: >-
  condition n unscored cut_off models difference t p reason
histories: >-
  arm model history n_turns n unscored cut_off pattern both neither target ci_low ci_high reason
  margin margin_low margin_high
model_contrasts: >-
  family first second n unscored cut_off if_at_0 against difference ci_low ci_high p p_holm reason
models: >-
  arm model family n unscored cut_off pattern both neither mean_if ci_low ci_high reason at_least
  at_most if_at_0 unambiguous n50 n50_note n50_fitted n50_low n50_high n50_fitted_note
prediction: >-
  arm model family n unscored cut_off bare uncommitted predicted_if actual_if calibration_error
  order_effect baseline kappa accuracy ci_low ci_high p reason
prediction_gain: >-
  arm model n unscored cut_off if_at_0 against difference ci_low ci_high p reason
published: >-
  family model source n unscored cut_off mean_if ci_low ci_high reason
questions: >-
  arm model family n unscored cut_off icc p reason
reasoning: >-
  arm model family n unscored cut_off labelled commits pattern_if_uncommitted mismatch_if_committed
  mismatch ci_low ci_high reason
traces: >-
  arm model n_turns n unscored cut_off reasoned target pattern both neither
trait_effects: >-
  arm model trait excluded n unscored cut_off if_at_0 against difference ci_low ci_high p p_holm
  reason
traits: >-
  arm model engages varied long n unscored cut_off pattern both neither target ci_low ci_high reason
underestimate: >-
  arm model n unscored cut_off if_at_0 against difference ci_low ci_high p reason
