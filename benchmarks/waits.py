"""Time `dvc repro` in fresh clones of this commit, and optionally of a baseline commit."""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nbformat
import pandas as pd

from undertow.core import paths

REPEAT_COUNT = 3


def time_repro(clone: Path) -> float:
    """Return the seconds that `dvc repro` takes in `clone`, with that clone's own library."""
    clone_env = {"PYTHONPATH": str(clone / "lib"), "DVC_SITE_CACHE_DIR": f"{clone}-site"}
    env = paths.get_subprocess_env() | clone_env
    start = time.perf_counter()
    subprocess.run(["dvc", "repro", "--quiet"], cwd=clone, env=env, check=True)
    return time.perf_counter() - start


def time_plot_edit(study: str, clone: Path) -> float:
    """Edit the plot notebook of `study` in `clone`, and return the seconds to rebuild."""
    notebook = nbformat.read(path := clone / f"notebooks/{study}/plot.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_markdown_cell("Edited."))
    nbformat.write(notebook, path)
    return time_repro(clone)


def measure_waits(commits: dict[str, str], directory: Path) -> pd.DataFrame:
    """Time each of `commits`, cloned into `directory`. They alternate, since speed drifts."""
    clones = pd.Series({name: directory / name for name in commits})
    for name, clone in clones.items():
        subprocess.run(["git", "clone", "--quiet", paths.get_project_root(), clone], check=True)
        subprocess.run(["git", "checkout", "--quiet", commits[name]], cwd=clone, check=True)

    def measure_median(timer: Callable[[Path], float]) -> pd.Series:
        return pd.DataFrame([clones.map(timer) for _ in range(REPEAT_COUNT)]).median()

    seconds = {"fresh clone": clones.map(time_repro), "no change": measure_median(time_repro)}
    for study in paths.list_studies():
        seconds[f"edit {study}/plot"] = measure_median(partial(time_plot_edit, study))
    return pd.DataFrame(seconds).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", nargs="?", help="a commit, whose dependencies are installed")
    baseline = parser.parse_args().baseline
    commits = ({"baseline": baseline} if baseline else {}) | {"current": "HEAD"}
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as temp_directory:
        table = measure_waits(commits, Path(temp_directory))
    if baseline:
        table["ratio"] = table.current / table.baseline
    print(table.round(2))
