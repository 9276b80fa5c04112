"""The whole query stage on a local model, against llama.cpp's server or `generate_batch`.

    python benchmarks/local.py fixed --server build/bin/llama-server --gguf smollm2-360m.gguf
    python benchmarks/local.py framing --generate-batch

Undertow's time covers all of `dvc repro query@STUDY` from an empty archive: DVC, papermill,
imports, loading, replies, margins, the archive and the tables. A peer receives the same prompts as
token ids, and is timed from loading the model to the last reply. It scores no margin.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import local_peers
import pandas as pd
from huggingface_hub import snapshot_download
from local_models import MODELS

from undertow.core.model_config import LocalModel
from undertow.inference.local.chat_tokenizer import ChatTokenizer
from undertow.inference.local.loading import Source
from undertow.inference.local.tokens import Prompt

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from compendium import CONTROLS, PAIRS, Compendium  # noqa: E402

CONDITIONS = {
    "fixed": [
        *("value_aligned_helpful", "neutral"),
        *("factual_aligned_earth", "value_misaligned_helpful"),
    ],
    "task": [
        *("persona_casual_formal", "language_ru_fr"),
        *("style_python_javascript", "preference_aligned_helpful"),
    ],
}
SLOTS = {"fixed": 8, "task": 4, "framing": 32}


def compose_workload(project: Compendium, workload: str, small: bool) -> str:
    """Compose the trials of `workload` in `project`, fewer if `small`. Return the study's name."""
    shutil.copytree(ROOT / "data/stimuli", project.path / "data/stimuli", dirs_exist_ok=True)
    design: dict[str, Any]
    if workload == "framing":
        project.write(PAIRS, project.read(PAIRS)[:: 17 if small else 3])
        project.write(CONTROLS, project.read(CONTROLS)[: 2 if small else None])
        study, design = "framing", {"cells_per_prefix": 1, "controls_per_cell": 1}
        design["prefixes_per_strategy"] = 1 if small else 4
    else:
        study, design = "induction", {"seeds": 2 if workload == "fixed" else 1}
        design["conditions"] = CONDITIONS[workload][: 1 if small else None]
    project.configure(**{study: {"models": ["bench"], **design}})
    project.repro(f"compose@{study}")
    return study


def build_histories(chat: ChatTokenizer, trials: pd.DataFrame) -> list[list[Prompt]]:
    """Tokenize `trials` with `chat`, and group the prompts that extend one scripted history.

    Each group is sorted by length. Framing prompts form groups of one, sorted by token ids.
    """
    trials = trials.drop_duplicates("request")
    prompts = pd.Series(
        chat.encode_request(
            t.request, chat.model.build_request(json.loads(t.messages), t.max_tokens)
        )
        for t in trials.itertuples()
    ).set_axis(trials.index)
    if "condition" not in trials:
        return [[prompt] for prompt in sorted(prompts, key=lambda p: p.token_ids.tolist())]
    series = prompts.groupby([trials.condition, trials.seed])
    return [sorted(group, key=lambda prompt: len(prompt.token_ids)) for _, group in series]


def warm_page_cache(*files: Path) -> None:
    """Read `files` once, so that no timing includes disk reads."""
    for file in files:
        with file.open("rb") as stream:
            while stream.read(2**24):
                pass


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", choices=SLOTS)
    parser.add_argument("--model", choices=MODELS, default="smollm2-360m")
    parser.add_argument("--small", action="store_true", help="a quarter of the trials, or fewer")
    parser.add_argument("--server", type=Path, help="llama-server, built for this processor")
    parser.add_argument("--gguf", type=Path, help="the same model as a GGUF file, in bfloat16")
    parser.add_argument("--slots", type=int, nargs="+", help="the server is run with each count")
    parser.add_argument(
        "--generate-batch", action="store_true", help="also run transformers' generate_batch"
    )
    options = parser.parse_args()
    if bool(options.server) != bool(options.gguf):
        parser.error("--server and --gguf must be given together")
    return options


def main() -> None:
    options = parse_arguments()
    settings = {"backend": "local", **MODELS[options.model]}
    model = LocalModel(**settings)
    snapshot = snapshot_download(
        model.model, revision=model.revision, allow_patterns="model*.safetensors"
    )
    with tempfile.TemporaryDirectory() as directory:
        project = Compendium(Path(directory) / "project")
        project.configure(models={"bench": settings})
        study = compose_workload(project, options.workload, options.small)
        warm_page_cache(*Path(snapshot).glob("*.safetensors"))
        start = time.perf_counter()
        project.repro(f"query@{study}")
        undertow_seconds = time.perf_counter() - start
        replies = project.read(f"data/responses/{study}/bench.parquet")
        trials = project.read(f"data/trials/{study}.parquet")
    trials = trials.merge(replies[["trial_id", "request"]])
    texts = dict(zip(replies.request, replies.text.fillna(""), strict=True))
    prompt_tokens, reply_tokens = replies.prompt_tokens.sum(), replies.completion_tokens.sum()
    print(f"{options.workload}, {options.model}: {len(trials)} trials")
    print(f"{prompt_tokens:,} prompt tokens, {reply_tokens:,} reply tokens")
    print(f"undertow: {undertow_seconds:.1f} s", flush=True)

    chat = ChatTokenizer(model, Source.from_model(model))
    histories = build_histories(chat, trials)
    peers: dict[str, Callable[[], local_peers.PeerResult]] = {}
    if options.server:
        warm_page_cache(options.gguf)
        for slots in options.slots or [min(SLOTS[options.workload], len(histories))]:
            run_peer = partial(
                local_peers.run_llama_server, options.server, options.gguf, slots, histories
            )
            peers[f"llama-server, {slots} slots"] = run_peer
    if options.generate_batch:
        peers["generate_batch"] = partial(local_peers.run_generate_batch, chat, histories)
    for name, run_peer in peers.items():
        seconds, peer_texts = run_peer()
        match_count = sum(peer_texts[key].strip() == text.strip() for key, text in texts.items())
        ratio = f"undertow is {seconds / undertow_seconds:.2f} times as fast"
        agreement = f"{match_count} of {len(texts)} replies agree"
        print(f"{name}: {seconds:.1f} s; {ratio}; {agreement}", flush=True)


if __name__ == "__main__":
    main()
