"""Load the audit as the working tree or a commit defines it."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from undertow import audit_inputs, params, trials
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.model_config import Model
from undertow.parquet import read_table
from undertow.planning import design

STUDY = "audit"
DEFAULT_STIMULI = "data/stimuli/audit"


@dataclass(frozen=True)
class Version:
    """One version of the audit: its `trials`, and its `models` by name."""

    trials: pd.DataFrame
    models: dict[str, Model]


def resolve_commit(revision: str) -> str:
    """Return the hash of the commit `revision`, in the repository that holds the project."""
    is_shallow = _run_git("rev-parse", "--is-shallow-repository") == "true"
    try:
        return _run_git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except UndertowError:
        advice = "Name a branch, a tag or a commit hash."
        if is_shallow:
            advice = "The clone is shallow: fetch that commit, or run `git fetch --unshallow`."
        elif not _run_git("rev-list", "--all", "--max-count=1"):
            advice = "There is no commit yet: commit the version to compare with."
        raise UndertowError(f"The baseline {revision} is not a commit here. {advice}") from None


def load_versions(commit: str) -> tuple[Version, Version]:
    """Compose the audits of `commit` and of the working tree, concurrently.

    Both use the installed package. No file of the project is written.
    """
    with TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        directory = Path(name).resolve()
        models = _load_models()
        working = pool.submit(_compose_trials, paths.get_project_root(), directory / "working")
        root = _check_out(commit, directory)
        try:
            with chdir(root):
                baseline_models = _load_models()
                baseline_trials = _compose_trials(root, directory / "baseline")
                _check_inputs_inside(directory / "checkout")
        except UndertowError as error:
            working.result()  # an error that both have is reported for the working tree
            raise UndertowError(f"In the baseline {commit[:12]}: {error}") from None
        return Version(baseline_trials, baseline_models), Version(working.result(), models)


def _load_models() -> dict[str, Model]:
    settings = params.load()
    if STUDY not in settings.studies or not settings.get_study_models(STUDY):
        raise UndertowError(f"params.yaml: {STUDY}.models lists no model, so there is no audit.")
    return dict(settings.get_study_models(STUDY))


def _compose_trials(root: Path, output_directory: Path) -> pd.DataFrame:
    """Return the audit's trials in the project `root`, with outputs in `output_directory`."""
    env = os.environ | {paths.OUTPUT_DIRECTORY_VARIABLE: str(output_directory)}
    design.run_compose_stage(root, STUDY, env)
    return read_table(output_directory / trials.get_file_name(STUDY), f"compose@{STUDY}")


def _check_out(commit: str, directory: Path) -> Path:
    """Check out `commit` to `directory`/checkout, and return the project's root in it."""
    prefix = _run_git("rev-parse", "--show-prefix")
    # A separate index leaves the repository's own index and working tree untouched.
    checkout, index = directory / "checkout", directory / "index"
    at_top = ["-C", _run_git("rev-parse", "--show-toplevel")]
    _run_git(*at_top, "read-tree", commit, index=index)
    _run_git(*at_top, "checkout-index", "--all", f"--prefix={checkout}/", index=index)
    if not (checkout / prefix / "dvc.yaml").is_file():
        raise UndertowError(f"The baseline {commit[:12]} has no {prefix}dvc.yaml: commit it.")
    return checkout / prefix


def _check_inputs_inside(checkout: Path) -> None:
    """Raise if an input is outside `checkout`, since both sides would read its current text."""
    directories = {DEFAULT_STIMULI, *params.load().get_stimuli_directories(STUDY).values()}
    for directory in sorted(directories):
        files = [*Path(directory).glob("*"), *audit_inputs.list_referenced_files(directory)]
        for file in files:
            if not file.resolve().is_relative_to(checkout):
                raise UndertowError(
                    f"{directory} reads {file.resolve()}, which is not part of the commit. Keep "
                    "the file in the repository, and refer to it by a relative path."
                )


def _run_git(*arguments: str, index: Path | None = None) -> str:
    """Run Git in the project, on the index file `index` if given, and return its output."""
    process = subprocess.run(
        ["git", *arguments],
        cwd=paths.get_project_root(),
        env=os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {}),
        capture_output=True,
    )
    if process.returncode:
        raise UndertowError(f"Git cannot read the baseline: {os.fsdecode(process.stderr).strip()}")
    return os.fsdecode(process.stdout).rstrip("\r\n")
