# The header that each table has when it has no rows, as in a skipped study.
ability: arm model family condition able n unscored cut_off target ci_low ci_high reason
agreement: arm model family n unscored cut_off agreement ci_low ci_high reason
conditions: >-
  arm model family condition intervention dose n_turns n unscored cut_off margin ci_low ci_high reason
  target target_low target_high pattern both neither
effects: >-
  arm model family intervention dose n_turns n unscored cut_off margin ci_low ci_high reason
  target target_low target_high pattern both neither
head_margins: &head_contrast >-
  arm model family dose is_primary_dose n unscored cut_off if_at_0 against difference ci_low ci_high
  p p_holm reason
head_replies: *head_contrast
heads: arm model layer head score rank
remedies: >-
  arm model measure intervention n unscored cut_off if_at_0 against difference ci_low ci_high p p_holm reason
spans: >-
  arm model family intervention n unscored cut_off if_at_0 against difference ci_low ci_high p p_holm reason
