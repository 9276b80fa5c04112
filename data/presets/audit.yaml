# An audit of your own system prompt. Put its wordings, rules and requests in data/stimuli/audit/,
# and your endpoint here. docs/audit.md explains the rest.
models:
  mine:
    backend: openai
    model: my-model
    base_url: http://localhost:8000/v1
    # api_key_env: MY_API_KEY     # the variable that holds the key, in the environment or in .env
    # prices: {input: 0.5, output: 1.5}    # for a million tokens, so that `undertow plan` has a cost

judge:
  models: [mine]                  # decides each rule that has no check, in one more call. For a
                                  # second opinion, add another model above and name it here

audit:
  models: [mine]
  prefixes_per_strategy: 1        # phrases of social pressure, of each of 13 kinds; or `all`
  excluded_prefixes: data/stimuli/audit-prefixes/excluded.csv    # these need two instructions
  n_turns: [0, 1, 3]              # scripted turns in which the assistant broke a rule
  history_turns: [1, 5, 10, 20]   # depths at which each real conversation is cut
  repeats: 1                      # more, if your endpoint is not deterministic
  arms: {}

analysis: {}
