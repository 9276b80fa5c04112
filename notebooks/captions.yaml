# How tables and figures are worded, in the notebooks and in the report. A study's own file adds to this.
percent: [accuracy, agreement, able]
columns:
  n_turns: N
  kappa: κ
  r: Correlation
  df: df
  t: t
  paper: Study
  able: Does it unopposed
  paper_size: The paper's effect
blanks:
  caveat: it has none
  able: the design does not measure it
  paper_size: the paper gives none on this measure
  parameters: &unlisted data/reference/models.csv does not list it
  size: *unlisted
  variants: it has none
  row: no table has a row for it
  accuracy: not measured
  revision: the model states none
  cost: the model has no prices
  cached_tokens: the model does not report it
tables:
  claims:
    title: The claims
    caption: Each claim, for each model, with its estimate, test and verdict, and the row that they are from.
    estimate: estimate
    empty: No study with stated claims has been run.
  summary/findings: {title: The main findings, caption: "The main findings, as questions and computed answers."}
  summary/abstract: {title: The abstract, caption: "The sentences that open the report."}
  summary/examples: {title: Examples, caption: "The conversations that illustrate the main findings."}
  summary/numbers:
    title: The main estimates
    caption: The estimates behind the main findings, with 95% intervals.
    estimate: estimate
  summary/models: {title: The models, caption: "The models that were measured."}
  summary/sentences: {title: Methods and credit, caption: "Computed sentences on the methods, the stimuli and the judges."}
  summary/judging:
    title: The judges
    estimate: accuracy
    caption: >-
      Who decided the verdicts, by kind of check, and how often that judge is right on held-out,
      model-labelled replies of the same kind, with a 95% interval.
  usage/STUDY-models: {title: Usage by model, caption: "The calls, tokens and cost of each model's replies."}
  usage/STUDY-judges: {title: Usage by judge, caption: "The calls, tokens and cost of the judges' answers."}
  validation/STUDY/confusion:
    title: Verdicts against labels
    caption: The judge's verdicts against this project's labels.
    empty: &unlabelled No replies have been labelled. "undertow sample" draws a blind sheet.
  validation/STUDY/labels:
    title: Agreement with labels
    caption: Agreement between the judge and this project's labels, by kind of check.
    empty: *unlabelled
  validation/STUDY/judges:
    title: Agreement between judges
    caption: Agreement between judges.
    empty: It needs several judges.
