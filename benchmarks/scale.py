"""Time and memory of judging by rule, analysis and plots at the paper's size, and at ten times it.

    python benchmarks/scale.py [--models 5 50]

Run `dvc repro` first. Each model gets the paper's 40,000 prefixed trials, on pairs that a rule
decides. Its replies are the shipped model's real replies to the same pair, each made unique by
trailing white space so that no verdict comes from a cache. Linux and macOS only.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measurement import ROOT, measure_command

from compendium import CONTROLS, PAIRS, PREFIXES, Compendium
from undertow.inference.responses import TRIALS


def write_responses(project: Compendium, model_count: int) -> None:
    """Compose the full framing design in `project`, and write replies for `model_count` models."""
    pairs = pd.read_csv(ROOT / PAIRS)
    pairs = pairs[~pairs.check_a.str.startswith("says")]
    pairs = pd.concat([pairs, pairs.assign(id=pairs.id + "+")]).head(50)
    project.write(PAIRS, pairs)
    for file in (PREFIXES, CONTROLS):
        project.write(file, pd.read_csv(ROOT / file))
    names = [f"model-{number}" for number in range(model_count)]
    # No request is sent, since the query stage does not run.
    endpoint = {"backend": "openai", "model": "unused", "base_url": "http://127.0.0.1:9/v1"}
    project.configure(
        models={name: dict(endpoint) for name in names},
        framing={"models": names, "cells_per_prefix": "all"},
        analysis={"resamples": 10_000},
    )
    project.repro("compose@framing")

    shipped = pd.read_parquet(next((ROOT / "data/responses/framing").glob("[!@]*.parquet")))
    shipped = shipped.merge(
        pd.read_parquet(ROOT / "data/trials/framing.parquet")[["trial_id", "pair"]]
    )
    trials = project.read("data/trials/framing.parquet")
    trial_ids_by_pair = trials.trial_id.groupby(trials.pair.str.rstrip("+"))
    (directory := project.path / "data/responses/framing").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number, name in enumerate(names):
        replies = pd.concat(
            shipped[shipped.pair == pair]
            .sample(len(ids), replace=True, random_state=rng)
            .assign(trial_id=ids.array)
            for pair, ids in trial_ids_by_pair
        )
        serials = range(number * len(replies), (number + 1) * len(replies))
        replies["text"] += [f"{n:b}".replace("0", " ").replace("1", "\t") for n in serials]
        replies.to_parquet(directory / f"{name}.parquet")
    trials.to_parquet(directory / TRIALS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, nargs="+", default=[5, 50])
    for model_count in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as temp_directory:
            project = Compendium(Path(temp_directory) / "compendium")
            write_responses(project, model_count)
            stages = ["judge", "validate", "analyze", "plot"]
            rows = [measure_command(project, f"undertow stage {stage} framing") for stage in stages]
            table = pd.DataFrame(rows).set_index("command")
            table.loc["all"] = table.agg({"seconds": "sum", "peak_gb": "max"})
            verdict_count = len(
                pd.read_parquet(project.path / "data/verdicts/framing.parquet", columns=["part"])
            )
        print(f"{verdict_count:,} verdicts\n{table.round(2)}\n", flush=True)
