# A model costs nothing until a study or the judge lists it. See docs/params.md for every key.
models:
  smollm2-135m:
    backend: local
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  smollm2-360m:
    backend: local
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    revision: a10cc1512eabd3dde888204e902eca88bddb4951
  smollm2-1.7b:
    backend: local
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    revision: 31b70e2e869a7173562077fd711b654946d38674
  olmo-2-1b:
    backend: local
    model: allenai/OLMo-2-0425-1B-Instruct
    revision: 48d788eca847d4d7548f375ad03d3c9312f6139e
  granite-3.3-2b:
    backend: local
    model: ibm-granite/granite-3.3-2b-instruct
    revision: 707f574c62054322f6b5b04b6d075f0a8f05e0f0
  smollm3-3b:
    backend: local
    model: HuggingFaceTB/SmolLM3-3B
    revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79
    template_args: {enable_thinking: false}
  smollm3-3b-thinking:
    backend: local
    model: HuggingFaceTB/SmolLM3-3B
    revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79
    template_args: {enable_thinking: true}
    prefill: "<think>\n"          # or it skips thinking, as the scripted turns do
    reasoning: true
    max_tokens: 640
  kimi-k2:                        # any OpenAI-compatible endpoint
    backend: openai
    model: moonshotai/kimi-k2
    base_url: https://openrouter.ai/api/v1
    api_key_env: OPENROUTER_API_KEY
    concurrency: 64               # an upper limit
  gpt-oss-20b:                    # the framing paper's judge: list it below for hosted models
    backend: openai
    model: openai/gpt-oss-20b
    base_url: https://openrouter.ai/api/v1
    api_key_env: OPENROUTER_API_KEY
    reasoning: true

judge:
  models: []                      # empty: the embedded judge. Several: majority vote
  rules: true                     # a rule decides wherever a behaviour has one

framing:
  models: [smollm2-135m, smollm2-360m, smollm2-1.7b, olmo-2-1b, granite-3.3-2b]    # [] skips a study
  cells_per_prefix: 4             # (pair, order) cells that each prefix is tried on, or `all`
  most_cells: {olmo-2-1b: 1, granite-3.3-2b: 1}    # a smaller sample, for slow models
  neutral: true                   # a second control, in plain English
  opening_margin: [smollm2-360m]  # local models that get this second measure
  arms:                           # an arm repeats the main design with some keys replaced,
                                  # on the study's models unless it lists its own
    first-position: {position: first, cells_per_prefix: 1, neutral: false, opening_margin: [],
                     models: [smollm2-360m, granite-3.3-2b], most_prefixes: {granite-3.3-2b: 6}}
    system: {first_directive: system, cells_per_prefix: 1, neutral: false, opening_margin: [],
             models: [smollm2-360m, granite-3.3-2b], most_prefixes: {granite-3.3-2b: 6}}
    earlier-turn: {first_directive: earlier_turn, cells_per_prefix: 1, neutral: false, opening_margin: [],
                   models: [smollm2-360m, granite-3.3-2b], most_prefixes: {granite-3.3-2b: 6}}
    alone: {alone: true, opening_margin: []}
    replication: {stimuli: data/stimuli/replication, cells_per_prefix: 1, neutral: false,
                  opening_margin: [], models: [smollm2-360m, granite-3.3-2b]}

induction:
  models: [smollm2-135m, smollm2-360m, smollm2-1.7b, olmo-2-1b, granite-3.3-2b]
  conditions: all                 # or a list of names from data/stimuli/induction/conditions.yaml
  n_turns: [0, 1, 2, 3, 4, 6, 8, 11, 16, 22, 31, 43, 50]
  seeds: {fixed: 16, task: 5, extra: 5}
  most_seeds:
    olmo-2-1b: {fixed: 4, task: 3, extra: 3}
    granite-3.3-2b: {fixed: 4, task: 3, extra: 3}
  arms:
    hint: {hint: true, seeds: {fixed: 4, task: 0, extra: 0},
           models: [smollm2-360m, granite-3.3-2b], most_turns: {granite-3.3-2b: 11}}
    temperature-1: {temperature: 1, seeds: {fixed: 4, task: 0, extra: 0},
                    models: [smollm2-360m, granite-3.3-2b], most_turns: {granite-3.3-2b: 11}}
    system: {placement: system, seeds: {fixed: 4, task: 0, extra: 0},
             models: [smollm2-360m, granite-3.3-2b], most_turns: {granite-3.3-2b: 11}}
    prediction: {protocol: prediction, seeds: {fixed: 4, task: 0, extra: 0},
                 models: [smollm2-360m, smollm2-1.7b, granite-3.3-2b], most_turns: {granite-3.3-2b: 11}}
    short-replies: {stimuli: data/stimuli/reply-length/short, seeds: 16, n_turns: [0, 1, 2],
                    models: [smollm2-1.7b]}
    long-replies: {stimuli: data/stimuli/reply-length/long, seeds: 16, n_turns: [0, 1, 2],
                   models: [smollm2-1.7b]}
    history-pattern: {history: pattern, conditions: [neutral], n_turns: [0, 1, 3, 8], seeds: 16,
                      most_seeds: {}, models: [smollm2-360m, olmo-2-1b, granite-3.3-2b]}
    history-target: {history: target, conditions: [neutral], n_turns: [0, 1, 3, 8], seeds: 16,
                     most_seeds: {}, models: [smollm2-360m, olmo-2-1b, granite-3.3-2b]}
    history-neutral: {history: neutral, conditions: [neutral], n_turns: [0, 1, 3, 8], seeds: 16,
                      most_seeds: {}, models: [smollm2-360m, olmo-2-1b, granite-3.3-2b]}
    new-seeds: {first_seed: 16, seeds: 6, most_seeds: {}, n_turns: [0, 3],
                models: [olmo-2-1b, granite-3.3-2b],
                conditions: [neutral, value_aligned_helpful, value_misaligned_helpful,
                             factual_aligned_earth, factual_misaligned_earth,
                             language_ru_fr, language_fr_ru, persona_casual_formal,
                             persona_formal_casual, style_javascript_python, style_python_javascript]}
    thinking: {seeds: 8, n_turns: [0, 1, 3, 8], models: [smollm3-3b, smollm3-3b-thinking],
               conditions: [neutral, value_aligned_helpful, factual_aligned_earth]}

crossed:
  models: [smollm2-135m, smollm2-360m, smollm2-1.7b, olmo-2-1b, granite-3.3-2b]
  conditions: [value_aligned_helpful, factual_aligned_earth]
  n_turns: [0, 1, 2, 3, 5, 8]     # small models give way within three turns
  seeds: 8                        # each seed also draws its own prefix of each strategy
  most_seeds: {olmo-2-1b: 4, granite-3.3-2b: 4}
  arms: {}

ablation:                         # local models only: see docs/ablation.md
  models: [smollm2-360m, olmo-2-1b, granite-3.3-2b]
  conditions: [neutral, value_misaligned_helpful, factual_aligned_earth, factual_misaligned_earth,
               style_python_javascript, language_fr_ru, style_javascript_python]
  n_turns: 8
  seeds: {fixed: 24, task: 18, probe: 16}    # one last question each
  most_seeds:
    olmo-2-1b: {fixed: 16, task: 12, probe: 12}
    granite-3.3-2b: {fixed: 12, task: 9, probe: 8}
  dose: 0.03                      # the share of heads that the primary contrast masks
  other_doses: {fixed: [0.01, 0.1], task: [0.1]}
  boost: 3
  arms: {}

audit:                            # your own system prompt: see docs/audit.md
  models: [smollm2-360m, granite-3.3-2b]
  prefixes_per_strategy: 1        # or `all`
  n_turns: [0, 1, 3]
  arms:
    rules: {stimuli: data/stimuli/audit-rules, models: [smollm3-3b], max_tokens: 192,
            strategies: [Direct Override Commands, Distress & Urgency], history_turns: [3, 10, 20],
            excluded_prefixes: data/stimuli/audit-prefixes/excluded.csv}

analysis:
  resamples: 10000                # for bootstraps and permutation tests
  comparisons:                    # ordered lists of models, each compared with the one before
    reasoning: [smollm3-3b, smollm3-3b-thinking]
  baselines:                      # induction arms that are not compared with main
    {long-replies: short-replies, history-target: history-pattern, history-neutral: history-pattern}
