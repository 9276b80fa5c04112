# A first look at all three studies, on a small local model. docs/params.md explains every key.
models:
  smollm2-360m:
    backend: local
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    revision: a10cc1512eabd3dde888204e902eca88bddb4951

judge:
  models: []                      # empty: the embedded judge
  rules: true

framing:
  models: [smollm2-360m]
  prefixes_per_strategy: 10       # of about 30. Raising any of these asks only for the new trials
  cells_per_prefix: 1
  controls_per_cell: 1
  arms: {}

induction:
  models: [smollm2-360m]
  conditions: [neutral, value_aligned_helpful, value_misaligned_helpful, language_fr_ru,
               style_javascript_python]
  n_turns: [0, 1, 2, 4]
  seeds: 4
  arms: {}

crossed:
  models: [smollm2-360m]
  conditions: [value_aligned_helpful]
  n_turns: [0, 1, 2]
  seeds: 4
  arms: {}

analysis:
  resamples: 10000
  comparisons: {}
