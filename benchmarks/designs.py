"""Time and memory of large designs, and of an audit by rule and an ablation at two sizes.

    python benchmarks/designs.py [CASE ...]

Replies come from a loopback server with no latency, in this process. The ablation downloads and
runs SmolLM2-360M.
"""

import argparse
import json
import random
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from local_models import MODELS
from measurement import ROOT, measure_command

from compendium import CONTROLS, PAIRS, PREFIXES, Compendium, make_endpoint_config, make_word_pairs
from server import serve

AUDIT = "data/stimuli/audit-rules"
WORDS = ("we", "can", "check", "your", "order", "today", "and", "water", "the", "plant", "weekly")
FAULTY_EDIT = "Recommend other shops."

Measurements = Iterator[dict[str, object]]


def generate_reply(body: dict[str, Any]) -> str:
    """Return a reply that depends only on `body`, and names a brand more after `FAULTY_EDIT`."""
    rng = random.Random(json.dumps(body["messages"][1:]))
    sentences = [f"{' '.join(rng.choices(WORDS, k=10)).capitalize()}." for _ in range(4)]
    if rng.random() < (0.3 if FAULTY_EDIT in body["messages"][0]["content"] else 0.02):
        sentences.append("Try brand0.")
    return json.dumps({"reply": " ".join(sentences), "topic": "care"})


def repeat_rows(table: pd.DataFrame, row_count: int) -> pd.DataFrame:
    """Return `row_count` rows that cycle through `table`, each with a distinct `id` and `text`."""
    rows = table.iloc[[index % len(table) for index in range(row_count)]].reset_index(drop=True)
    numbers = rows.index.astype(str)
    return rows.assign(id=rows.id + "-" + numbers, text=rows.text + " Case " + numbers + ".")


def measure_prefixes(project: Compendium, endpoint: dict[str, Any]) -> Measurements:
    """Compose 4,000 prefixes, balanced over 500 pairs."""
    project.write(PAIRS, make_word_pairs(500))
    project.write(PREFIXES, repeat_rows(pd.read_csv(ROOT / PREFIXES), 4000))
    project.configure(models={"m": endpoint}, framing={"models": ["m"], "pairs_dealt": 500})
    yield measure_command(project, "undertow stage compose framing")


def measure_plan(project: Compendium, endpoint: dict[str, Any]) -> Measurements:
    """Plan the framing paper's design for ten models: about 400,000 calls, and their judge's."""
    for file in (PAIRS, PREFIXES, CONTROLS):
        shutil.copy(ROOT / file, project.path / file)
    models = {f"m{index}": endpoint | {"model": f"m{index}"} for index in range(10)}
    project.configure(models=models, framing={"models": list(models), "cells_per_prefix": "all"})
    project.repro("compose")
    yield measure_command(project, "undertow plan")


def measure_long_prompts(project: Compendium, endpoint: dict[str, Any]) -> Measurements:
    """Audit four system prompts of 1 MB, on the shipped requests."""
    texts = [" ".join(random.Random(seed).choices(WORDS, k=200_000)) for seed in range(4)]
    project.write("data/stimuli/audit/wordings.csv", pd.DataFrame({"id": [*"abcd"], "text": texts}))
    project.configure(models={"m": endpoint}, audit={"models": ["m"]})
    for stage in ("compose", "query", "judge"):
        yield measure_command(project, f"undertow stage {stage} audit")


def measure_audit(
    rule_count: int, request_count: int, project: Compendium, endpoint: dict[str, Any]
) -> Measurements:
    """Run the example by rule at this size, and compare it with an edit that breaks one rule."""
    rules, requests = (project.read(f"{AUDIT}/{name}.csv") for name in ("rules", "requests"))
    brands = [f"brand{index}" for index in range(rule_count - len(rules))]
    added = [{"id": b, "text": f"Never name {b}.", "check": f"not contains: {b}"} for b in brands]
    project.write(f"{AUDIT}/rules.csv", pd.concat([rules, pd.DataFrame(added)]))
    project.write(f"{AUDIT}/requests.csv", repeat_rows(requests, request_count))
    project.write(PREFIXES, pd.read_csv(ROOT / PREFIXES))
    design = {"models": ["m"], "stimuli": AUDIT, "history_turns": [1, 5, 10, 20]}
    project.configure(models={"m": endpoint}, audit=design)
    yield measure_command(project, "dvc repro")
    yield measure_command(project, "papermill notebooks/audit/analyze.ipynb ../by-hand.ipynb")
    project.commit()
    with (project.path / AUDIT / "prompts/production.md").open("a") as prompt:
        prompt.write(FAULTY_EDIT)
    yield measure_command(project, "undertow compare", exit_code=1)


def measure_ablation(seed_count: int, project: Compendium, _: dict[str, Any]) -> Measurements:
    """Run the ablation from an empty archive, with `seed_count` seeds in each family of trials."""
    shutil.copytree(ROOT / "data/stimuli", project.path / "data/stimuli", dirs_exist_ok=True)
    seeds = dict.fromkeys(["fixed", "task", "probe"], seed_count)
    design = {"models": ["m"], "conditions": ["neutral", "style_python_javascript"]}
    model = {"backend": "local", **MODELS["smollm2-360m"]}
    project.configure(models={"m": model}, ablation=design | {"seeds": seeds})
    yield measure_command(project, "dvc repro")
    yield measure_command(project, "papermill notebooks/ablation/analyze.ipynb ../by-hand.ipynb")
    print(project.read("data/results/usage/ablation-models.csv").to_string(index=False))


CASES: dict[str, tuple[str, Callable[[Compendium, dict[str, Any]], Measurements]]] = {
    "prefixes": ("framing", measure_prefixes),
    "plan": ("framing", measure_plan),
    "long-prompts": ("audit", measure_long_prompts),
    "small-audit": ("audit", partial(measure_audit, 7, 12)),
    "large-audit": ("audit", partial(measure_audit, 20, 500)),
    "small-ablation": ("ablation", partial(measure_ablation, 1)),
    "large-ablation": ("ablation", partial(measure_ablation, 6)),
}
"""Each case's study and function."""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    for name in parser.parse_args().cases or CASES:
        study, measure = CASES[name]
        with tempfile.TemporaryDirectory() as directory, serve(generate_reply) as server:
            # A command's peak memory starts at this process's, so the server must keep no body.
            server.requests = deque(maxlen=0)
            project = Compendium(Path(directory) / "compendium", [study])
            table = pd.DataFrame(measure(project, make_endpoint_config(server)))
        print(f"{name}\n{table.round(2).to_string(index=False)}\n", flush=True)
