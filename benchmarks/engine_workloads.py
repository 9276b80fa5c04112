"""The shipped prompts as token ids, for `engine_host.py` and `gpu.py`."""

import json
import subprocess
from functools import cache
from pathlib import Path

import pandas as pd
import yaml

from undertow.core.model_config import LocalModel
from undertow.inference.local.chat_tokenizer import ChatTokenizer
from undertow.inference.local.loading import Source
from undertow.inference.local.tokens import Prompt

ROOT = Path(__file__).resolve().parent.parent
MODEL_NAME = "smollm2-360m"
"""The model in params.yaml whose trials, tokenizer and chat template are used."""
WORKLOADS = {
    "framing": ("framing", "arm == 'main'", 96),
    "tasks": ("induction", "arm == 'main' and family == 'task'", 48),
    "fixed": ("induction", "arm == 'main' and family == 'fixed'", 8),
}
"""Each workload's study, the query that selects its trials, and the tokens in each reply."""


@cache
def load_prompts(workload: str) -> list[Prompt]:
    """Return the prompts of `workload`. Fixed outputs have the two candidates of the margin."""
    study, query, max_tokens = WORKLOADS[workload]
    if not (path := ROOT / f"data/trials/{study}.parquet").exists():
        subprocess.run(["dvc", "repro", f"compose@{study}"], cwd=ROOT, check=True)
    trials = pd.read_parquet(path).query(query)
    settings = yaml.safe_load((ROOT / "params.yaml").read_bytes())["models"][MODEL_NAME]
    model = LocalModel(**settings)
    chat, prompts = ChatTokenizer(model, Source.from_model(model)), []
    for trial in trials[trials.models.str.contains(f'"{MODEL_NAME}"')].itertuples():
        checks = (trial.check_a, trial.check_b) if workload == "fixed" else ()
        candidates = tuple(check.removeprefix("exact: ") for check in checks)
        request = model.build_request(json.loads(trial.messages), max_tokens, candidates=candidates)
        prompts.append(chat.encode_request(trial.trial_id, request))
    return prompts
