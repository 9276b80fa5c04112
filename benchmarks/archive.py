"""Time and memory of a small study's query stage, beside a large archive and an empty one.

    python benchmarks/archive.py [--replies 1000000]

The large archive holds synthetic replies to other requests. Each run is `dvc repro --force` of the
fingerprint and query stages, with every reply of the study archived. Linux and macOS only.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from undertow.archive import files
from undertow.core.types import Reply

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from compendium import Compendium, make_endpoint_config  # noqa: E402
from server import serve  # noqa: E402

REPLIES_PER_FILE = 50_000
# A separate process, because a child inherits its parent's peak resident set size.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def fill_archive(project: Compendium, count: int) -> None:
    rng = random.Random(0)
    words = [f"word{number}" for number in range(5000)]

    def make_reply() -> Reply:
        text = " ".join(rng.choices(words, k=40))
        return Reply(text, "stop", None, 60, 50, cost=1e-4, time="2026-10-01T12:00:00.000000Z")

    for start in range(0, count, REPLIES_PER_FILE):
        records = (
            (rng.randbytes(16).hex(), make_reply())
            for _ in range(min(REPLIES_PER_FILE, count - start))
        )
        files.write(project.path / f"data/archive/published/other/{start}.jsonl.gz", records)


def measure_stages(project: Compendium) -> dict[str, float]:
    command = [
        sys.executable,
        "-c",
        PEAK_MEMORY_SCRIPT,
        "dvc",
        "repro",
        "--quiet",
        "--force",
        "--single-item",
    ]
    start = time.perf_counter()
    peak = max(
        int(subprocess.check_output([*command, stage], cwd=project.path, env=project.env))
        for stage in ("fingerprint", "query@framing")
    )
    gigabyte = 1e9 if sys.platform == "darwin" else 1e6
    return {"seconds": time.perf_counter() - start, "peak_gb": peak / gigabyte}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--replies", type=int, default=1_000_000)
    count = parser.parse_args().replies
    with tempfile.TemporaryDirectory() as directory, serve(lambda body: "Hello") as server:
        empty, large = projects = [Compendium(Path(directory, name)) for name in ("empty", "large")]
        for project in projects:
            design = {"models": ["m"], "controls_per_cell": 5}
            project.configure(models={"m": make_endpoint_config(server)}, framing=design)
            project.repro("query@framing")
        fill_archive(large, count)
        rows = {"large, while indexing": measure_stages(large)}
        pairs = [(measure_stages(empty), measure_stages(large)) for _ in range(3)]
        for name, runs in zip(["empty", "large"], zip(*pairs, strict=True), strict=True):
            rows[name] = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        [index] = large.path.glob(".dvc/tmp/undertow/*.sqlite")
        print(f"{len(server.requests) // 2} trials; {count:,} other replies", end="; ")
        print(f"an index of {index.stat().st_size / 1e9:.2f} GB")
    table = pd.DataFrame(rows).T
    print(table.assign(times_empty=table.seconds / table.seconds["empty"]).round(2))


if __name__ == "__main__":
    main()
