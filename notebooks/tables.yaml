# The header that each table of the shared notebooks has when it has no rows.
usage/STUDY-models: >-
  model calls prompt_tokens cached_tokens completion_tokens cost
usage/STUDY-judges: >-
  model calls prompt_tokens cached_tokens completion_tokens cost
validation/STUDY/confusion: >-
  kind label outcome replies
validation/STUDY/labels: >-
  kind n unscored cut_off labelled_by rated agreement kappa reason
validation/STUDY/judges: >-
  kind judges rated agreement kappa reason
