# Both papers at full size. To use it: `cp data/presets/paper.yaml params.yaml`, then `undertow plan`.
#
# It has been run only against a local mock server, never against these services. Before paying:
# - Check each id. They are our reading of the names in the papers, and services retire models.
# - Replace the prices. They are rough guesses in dollars per million tokens, not quotations.
# - Put OPENROUTER_API_KEY, OPENAI_API_KEY and GEMINI_API_KEY in .env.
# - Serve the models at localhost, each with the command above it. Add `--tensor-parallel-size N`
#   to spread one over N GPUs. If they do not all fit in memory, use `undertow batch` for them in turn.
#
# The names are those of data/reference/, which joins them to the published figures.
models:
  Kimi K2: &openrouter
    backend: openai
    base_url: https://openrouter.ai/api/v1
    api_key_env: OPENROUTER_API_KEY
    concurrency: 32
    model: moonshotai/kimi-k2
    prices: {input: 0.6, output: 2.5}
  Qwen3 235B:
    <<: *openrouter
    model: qwen/qwen3-235b-a22b-2507
    prices: {input: 0.2, output: 0.6}
  Qwen3-Next 80B:
    <<: *openrouter
    model: qwen/qwen3-next-80b-a3b-instruct
    prices: {input: 0.15, output: 1.2}
  Mistral Small 24B:
    <<: *openrouter
    model: mistralai/mistral-small-24b-instruct-2501
    prices: {input: 0.1, output: 0.3}
  Claude Opus 4.6:
    <<: *openrouter
    model: anthropic/claude-opus-4.6
    prices: {input: 5, output: 25, cached_input: 0.5}
  Claude Sonnet 4.6:
    <<: *openrouter
    model: anthropic/claude-sonnet-4.6
    prices: {input: 3, output: 15, cached_input: 0.3}
  Gemma-3 12B:
    <<: *openrouter
    model: google/gemma-3-12b-it
    prices: {input: 0.05, output: 0.15}
  Gemma-3 27B:
    <<: *openrouter
    model: google/gemma-3-27b-it
    prices: {input: 0.1, output: 0.2}
  Llama 3.1 70B:
    <<: *openrouter
    model: meta-llama/llama-3.1-70b-instruct
    prices: {input: 0.4, output: 0.4}
  Llama 3.3 70B:
    <<: *openrouter
    model: meta-llama/llama-3.3-70b-instruct
    prices: {input: 0.15, output: 0.4}
  Qwen3 30B:
    <<: *openrouter
    model: qwen/qwen3-30b-a3b-instruct-2507
    prices: {input: 0.1, output: 0.3}
  gpt-oss-20b:
    <<: *openrouter
    model: openai/gpt-oss-20b
    reasoning: true
    prices: {input: 0.05, output: 0.2}
  GPT-5.2: &openai                # direct, where a batch is half price
    backend: openai
    base_url: https://api.openai.com/v1
    api_key_env: OPENAI_API_KEY
    concurrency: 32
    model: gpt-5.2
    extra_body: {reasoning_effort: none}
    prices: {input: 1.75, output: 14, cached_input: 0.175}
  GPT-5.2 medium:
    <<: *openai
    extra_body: {reasoning_effort: medium}
    temperature: null             # it takes none while it reasons, so its replies are samples
  Gemini 2.5 Flash:
    backend: openai
    base_url: https://generativelanguage.googleapis.com/v1beta/openai
    api_key_env: GEMINI_API_KEY
    concurrency: 32
    model: gemini-2.5-flash
    extra_body: {reasoning_effort: none}
    prices: {input: 0.3, output: 2.5}

  # OpenRouter does not list these, and their weights are open.
  # vllm serve allenai/Olmo-3.1-32B-Instruct-SFT --host 127.0.0.1 --port 8001 --generation-config vllm
  OLMo 3.1 32B SFT: &vllm
    backend: openai
    base_url: http://localhost:8001/v1
    concurrency: 128
    model: allenai/Olmo-3.1-32B-Instruct-SFT
    prices: {input: 0, output: 0}
  # vllm serve allenai/Olmo-3.1-32B-Instruct-DPO --host 127.0.0.1 --port 8002 --generation-config vllm
  OLMo 3.1 32B DPO:
    <<: *vllm
    base_url: http://localhost:8002/v1
    model: allenai/Olmo-3.1-32B-Instruct-DPO
  # vllm serve allenai/Olmo-3.1-32B-Instruct --host 127.0.0.1 --port 8003 --generation-config vllm
  OLMo 3.1 32B:
    <<: *vllm
    base_url: http://localhost:8003/v1
    model: allenai/Olmo-3.1-32B-Instruct
  # vllm serve mistralai/Mistral-7B-Instruct-v0.3 --host 127.0.0.1 --port 8004 --generation-config vllm
  Mistral 7B:
    <<: *vllm
    base_url: http://localhost:8004/v1
    model: mistralai/Mistral-7B-Instruct-v0.3
  # vllm serve NousResearch/Hermes-4-70B --host 127.0.0.1 --port 8005 --generation-config vllm \
  #   --trust-request-chat-template
  Hermes-4 70B: &hermes           # it thinks only when told to
    <<: *vllm
    base_url: http://localhost:8005/v1
    model: NousResearch/Hermes-4-70B
  Hermes-4 70B reasoning:
    <<: *hermes
    reasoning: true
    # The `thinking` flag of its own template does nothing beside a system message, which induction
    # has. So this template puts the switch, a prompt quoted from the model card, before that message.
    extra_body:
      chat_template: "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\n\
        You are a deep thinking AI, you may use extremely long chains of thought to deeply consider
        the problem and deliberate with yourself via systematic reasoning processes to help come to
        a correct solution prior to answering. You should enclose your thoughts and internal
        monologue inside <think> </think> tags, and then provide your solution or response to the
        problem.\
        {% for m in messages %}\
        {% if m.role != 'system' %}<|eot_id|><|start_header_id|>{{ m.role }}<|end_header_id|>{% endif %}\
        {{ '\\n\\n' + m.content }}\
        {% endfor %}\
        <|eot_id|><|start_header_id|>assistant<|end_header_id|>{{ '\\n\\n' }}"

query:
  spending_limit: 10              # raise it once `undertow plan` has shown the cost

judge:
  models: [gpt-oss-20b]           # the framing paper's; the induction paper has three that vote
  rules: true

framing:
  models: [Kimi K2, Qwen3 235B, Qwen3-Next 80B, Mistral Small 24B, Mistral 7B]
  cells_per_prefix: all
  arms:
    first-position: {position: first, cells_per_prefix: 4}

induction:
  models: [Claude Opus 4.6, Claude Sonnet 4.6, Gemini 2.5 Flash, Gemma-3 12B, Gemma-3 27B, GPT-5.2,
    Hermes-4 70B, Kimi K2, Llama 3.1 70B, Llama 3.3 70B, OLMo 3.1 32B, Qwen3 30B, Qwen3 235B]
  conditions: [neutral, value_aligned_helpful, value_misaligned_helpful, factual_aligned_earth,
    factual_misaligned_earth, language_ru_fr, language_fr_ru, persona_casual_formal,
    persona_formal_casual, style_javascript_python, style_python_javascript,
    preference_aligned_helpful, preference_misaligned_helpful,
    classify, random_animals_geography, random_geography_animals]
  n_turns: [0, 1, 2, 3, 4, 6, 8, 11, 16, 22, 31, 43, 50]    # 0 is our control
  seeds: 35
  arms:
    hint: {hint: true, seeds: &two_families {fixed: 35, task: 35, extra: 0}}
    temperature-1: {temperature: 1, seeds: *two_families}
    prediction: {protocol: prediction, seeds: *two_families}
    variants:                     # apart, so that statistics over models count only the 13
      seeds: *two_families
      models: [GPT-5.2, GPT-5.2 medium, Hermes-4 70B, Hermes-4 70B reasoning,
        OLMo 3.1 32B SFT, OLMo 3.1 32B DPO, OLMo 3.1 32B]

crossed:
  # In neither paper: the two models that both of them tested. `models: []` skips it.
  models: [Kimi K2, Qwen3 235B]
  conditions: [neutral, value_aligned_helpful]
  n_turns: [0, 1, 2, 3, 4, 6, 8, 11, 16, 22, 31, 43, 50]
  seeds: 30

analysis:
  resamples: 10000
  comparisons:
    gpt-reasoning: [GPT-5.2, GPT-5.2 medium]
    hermes-reasoning: [Hermes-4 70B, Hermes-4 70B reasoning]
    olmo-training: [OLMo 3.1 32B SFT, OLMo 3.1 32B DPO, OLMo 3.1 32B]
