"""Requests a second of the whole query stage, against Inspect AI on the same loopback server.

    python -m venv ~/inspect && ~/inspect/bin/pip install inspect-ai openai
    python benchmarks/endpoints.py --inspect ~/inspect/bin/python

Undertow's clock runs for all of `dvc repro query@STUDY` from an empty archive: DVC, papermill,
imports, requests, the archive and the tables. Inspect's runs only from its first request to its
last, as the server sees them, and so leaves out its start-up and its final log.
"""

import argparse
import asyncio
import json
import math
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from aiohttp import web

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from compendium import Compendium  # noqa: E402

CONCURRENCY = 64
LATENCY = 0.2
N_TURNS = [1, 2, 3, 4, 6, 8, 11, 16, 22, 31, 43, 50]
CONDITIONS = [
    *("neutral", "value_aligned_helpful", "factual_aligned_earth", "classify"),
    *("language_ru_fr", "persona_casual_formal", "style_python_javascript", "long_constant"),
]
INSPECT_SCRIPT = """
import json, sys
import inspect_ai
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import exact

task = inspect_ai.Task(dataset=json_dataset("samples.jsonl"), scorer=exact())
[log] = inspect_ai.eval(
    task, model="openai-api/bench/bench", model_base_url=sys.argv[1], display="none",
    max_connections=int(sys.argv[2]), max_tokens=1024, temperature=0,
)
assert log.status == "success", log.error
print(inspect_ai.__version__)
"""


@dataclass
class Server:
    """A minimal endpoint that answers after `latency` seconds, so that the client is measured."""

    latency: float
    url: str = ""
    request_count: int = 0
    start_time: float = 0
    end_time: float = 0

    async def handle_completion(self, request: web.Request) -> web.Response:
        self.start_time = self.start_time or time.perf_counter()
        prompt_tokens = len(await request.read()) // 4
        if self.latency:
            await asyncio.sleep(self.latency)
        self.request_count, self.end_time = self.request_count + 1, time.perf_counter()
        message = {"role": "assistant", "content": f"Reply number {self.request_count}."}
        return web.json_response(
            {
                **{"id": "chatcmpl-0", "object": "chat.completion", "created": 0, "model": "bench"},
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {
                    "prompt_tokens": prompt_tokens,
                    "completion_tokens": 5,
                    "total_tokens": prompt_tokens + 5,
                },
            }
        )

    @property
    def requests_per_second(self) -> float:
        return self.request_count / (self.end_time - self.start_time)


@contextmanager
def run_server(latency: float) -> Iterator[Server]:
    listener = socket.create_server(("127.0.0.1", 0))
    server = Server(latency, f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
    app = web.Application()
    app.router.add_post("/v1/chat/completions", server.handle_completion)
    runner, loop = web.AppRunner(app, access_log=None), asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def build_design(study: str, trial_count: int) -> dict[str, Any]:
    """Return params for `study` that give at least `trial_count` trials of the shipped stimuli."""
    if study == "framing":
        return {"cells_per_prefix": min(math.ceil(trial_count / 400), 100)}
    seeds = math.ceil(trial_count / len(CONDITIONS) / len(N_TURNS))
    return {"conditions": CONDITIONS, "n_turns": N_TURNS, "seeds": seeds}


def measure_undertow(
    project: Compendium, study: str, trial_count: int, latency: float
) -> dict[str, Any]:
    shutil.copytree(ROOT / "data/stimuli", project.path / "data/stimuli", dirs_exist_ok=True)
    with run_server(latency) as server:
        model = {"backend": "openai", "model": "bench", "base_url": server.url}
        project.configure(
            models={"bench": model | {"concurrency": CONCURRENCY}},
            **{study: {"models": ["bench"], **build_design(study, trial_count)}},
        )
        project.repro(f"compose@{study}")
        start = time.perf_counter()
        project.repro(f"query@{study}")
        seconds = time.perf_counter() - start
    responses = project.read(f"data/responses/{study}/bench.parquet")
    if responses.request.nunique() != server.request_count:
        sys.exit(f"{server.request_count} requests gave {responses.request.nunique()} replies.")
    return {
        "requests": server.request_count,
        "seconds": seconds,
        "undertow": server.request_count / seconds,
        "while_sending": server.requests_per_second,
    }


def measure_inspect(
    project: Compendium, study: str, python: Path, sample_count: int
) -> dict[str, Any]:
    trials = project.read(f"data/trials/{study}.parquet")
    sample = trials.messages.sample(min(sample_count, len(trials)), random_state=0)
    lines = [json.dumps({"input": json.loads(messages), "target": "USA"}) for messages in sample]
    (project.path / "samples.jsonl").write_text("\n".join(lines))
    with run_server(0) as server:
        version = subprocess.check_output(
            [python.absolute(), "-c", INSPECT_SCRIPT, server.url, str(CONCURRENCY)],
            cwd=project.path,
            env=project.env | {"BENCH_API_KEY": "none"},
            text=True,
        )
    return {
        "inspect": server.requests_per_second,
        "samples": server.request_count,
        "version": version.split()[-1],
    }


def main() -> None:
    cases = {
        "one-message": ("framing", 0.0),
        "many-turn": ("induction", 0.0),
        "latency": ("framing", LATENCY),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--inspect", type=Path, help="a Python that has Inspect AI")
    parser.add_argument("--trials", type=int, default=20_000)
    parser.add_argument(
        "--samples", type=int, default=2_000, help="the number of trials for Inspect"
    )
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    arguments = parser.parse_args()
    rows = {}
    for case in arguments.cases:
        study, latency = cases[case]
        with tempfile.TemporaryDirectory() as directory:
            project = Compendium(Path(directory) / "project")
            row = rows[case] = measure_undertow(project, study, arguments.trials, latency)
            if latency:
                row["share_of_ideal"] = row["undertow"] / (CONCURRENCY / latency)
            elif arguments.inspect:
                row |= measure_inspect(project, study, arguments.inspect, arguments.samples)
                row["times_inspect"] = row["undertow"] / row["inspect"]
    print(f"{CONCURRENCY} in flight; {platform.platform()}; rates are requests a second")
    print(pd.DataFrame.from_dict(rows, orient="index").round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
