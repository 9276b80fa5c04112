# The header that each table has when it has no rows, as in a skipped study.
beyond_lorem: >-
  arm model placement n unscored cut_off control_area turns_bought ci_low ci_high p p_holm reason
  n50_change n50_low n50_high n50_note floor_change floor_low floor_high p_floor delay delay_low
  delay_high delay_note margin_change margin_low margin_high p_margin finding
corrected: >-
  arm model placement n unscored cut_off labelled judged corrected ci_low ci_high reason
curves: >-
  arm model placement strategy n_turns n unscored cut_off pattern both neither target ci_low ci_high
  reason at_least at_most margin margin_low margin_high
floors: >-
  arm model contrast n_turns n unscored cut_off if_at_0 against difference ci_low ci_high p p_holm
  reason
ranks: >-
  arm model placement measure n unscored cut_off points r ci_low ci_high p reason
remedies: >-
  arm model remedy strategy n unscored cut_off control_area turns_bought ci_low ci_high p p_holm
  reason n50_change n50_low n50_high n50_note floor_change floor_low floor_high p_floor delay
  delay_low delay_high delay_note margin_change margin_low margin_high p_margin finding
strategies: >-
  arm model placement mechanism strategy n unscored cut_off control_area turns_bought ci_low ci_high
  p p_holm reason n50_change n50_low n50_high n50_note floor_change floor_low floor_high p_floor
  delay delay_low delay_high delay_note margin_change margin_low margin_high p_margin finding
