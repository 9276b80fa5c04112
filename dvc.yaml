# stimuli + params -> compose -> query -> judge -> analyze -> plot, for each study.
# The archive is no stage's input or output: DVC deletes outputs, and replies cost money.
vars:
  - studies:  # what compose reads, and what analyze reads beside the verdicts
      framing: {stimuli: data/stimuli/framing, reference: data/stimuli/framing/prefixes.csv}
      induction: {stimuli: data/stimuli/induction, reference: data/reference}
      crossed: {stimuli: data/stimuli, reference: data/results/framing/strategies.csv}
      ablation: {stimuli: data/stimuli, reference: data/responses/ablation}
      audit: {stimuli: data/stimuli, reference: data/stimuli/framing/prefixes.csv}

stages:
  # Hashes the inputs that DVC cannot watch: weights, the archive, files behind a symbolic link,
  # and files or sections that may be absent.
  fingerprint:
    cmd: undertow stage fingerprint
    always_changed: true
    outs:
      - data/fingerprints: {cache: false}

  compose:
    foreach: ${studies}
    do:
      cmd: undertow stage compose ${key}
      # Every section, because DVC fails on a listed one that is absent, as a skipped study's may be.
      params:
        - params.yaml:
      deps: ["notebooks/${key}/compose.ipynb", "${item.stimuli}",
             "data/fingerprints/${key}/compose.json", lib]
      outs:
        - data/trials/${key}.parquet
        - data/assignments/${key}: {persist: true, cache: false}

  query:
    foreach: ${studies}
    do:
      cmd: undertow stage query ${key}
      params: [models]
      deps: [notebooks/query.ipynb, "data/trials/${key}.parquet",
             "data/fingerprints/${key}/query.json", lib]
      outs:
        - data/responses/${key}: {persist: true}
        - data/results/usage/${key}-models.csv: {cache: false}

  judge:
    foreach: ${studies}
    do:
      cmd: undertow stage judge ${key}
      deps: [notebooks/judge.ipynb, "data/responses/${key}",
             "data/fingerprints/${key}/judge.json", lib]
      outs:
        - data/verdicts/${key}.parquet
        - data/verdicts/${key}.jsonl.gz: {persist: true}
        - data/results/usage/${key}-judges.csv: {cache: false}

  validate:
    foreach: ${studies}
    do:
      cmd: undertow stage validate ${key}
      deps: [notebooks/validate.ipynb, "data/verdicts/${key}.parquet", data/labels,
             "data/fingerprints/${key}/analyze.json", lib]
      outs:
        - data/results/validation/${key}: {cache: false}
        - executed/${key}/validate.ipynb: {cache: false}

  analyze:
    foreach: ${studies}
    do:
      cmd: undertow stage analyze ${key}
      params: [analysis]
      deps: ["notebooks/${key}/analyze.ipynb", "data/verdicts/${key}.parquet", data/labels,
             "${item.reference}", "data/fingerprints/${key}/analyze.json", lib]
      outs:
        - data/results/${key}: {cache: false}
        - executed/${key}/analyze.ipynb: {cache: false}
      metrics:
        - data/results/${key}.json: {cache: false}

  plot:
    foreach: ${studies}
    do:
      cmd: undertow stage plot ${key}
      deps: ["notebooks/${key}/plot.ipynb", "data/results/${key}", lib]
      outs:
        - figures/${key}: {cache: false}
        - data/findings/untitled/${key}
        - executed/${key}/plot.ipynb: {cache: false}

  findings:
    cmd: undertow stage findings
    params: [analysis]
    deps: [notebooks/findings.ipynb, data/verdicts, data/stimuli, data/reference,
           data/results/framing, data/results/induction, data/results/crossed,
           data/results/ablation, data/results/validation, data/fingerprints/report.json, lib]
    outs:
      - data/results/claims.csv: {cache: false}
      - data/results/summary: {cache: false}
      - executed/findings.ipynb: {cache: false}

  conversations:
    cmd: undertow stage conversations
    deps: [data/responses, data/verdicts, data/fingerprints/report.json, lib]
    outs: [data/findings/conversations, data/findings/conversations.json]

  tables:
    cmd: undertow stage tables
    deps: [data/results, data/findings/conversations.json, data/fingerprints/report.json, lib]
    outs: [data/findings/tables, data/findings/tables.json]

  # The pages quote the hashes and params behind each result, so those are inputs too.
  report:
    cmd: undertow stage report
    deps: [data/findings, executed, figures, data/fingerprints, data/stimuli, notebooks,
           params.yaml, lib]
    outs:
      - report: {cache: false}

plots:
  - data/results/induction/family_curves.csv: &curves
      {template: notebooks/curves.vega.json, x: n_turns, y: target, title: Instruction following}
  - data/results/crossed/curves.csv: *curves
  - data/results/framing/strategies.csv:
      {template: notebooks/strategies.vega.json, x: framed, y: strategy, title: The framed rate}
