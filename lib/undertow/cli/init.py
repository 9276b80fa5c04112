"""`undertow init`: a new project, made from the files that this package was built with."""

import shutil
import subprocess
from pathlib import Path

import undertow
from undertow.cli import pipeline, stripping
from undertow.core.errors import UndertowError
from undertow.params import suggest_name

PACKAGE = Path(undertow.__file__).resolve().parent  # as installed, even inside a project
# A wheel carries the project's files under `template`; in a checkout they are at its root.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent.parent
COMMON_PATHS = [
    *("dvc.yaml", ".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore", ".gitattributes"),
    *("docs", "data/labels/README.md"),
]
COMPENDIUM_PATHS = [
    *("pyproject.toml", "constraints.txt", "environment.yml", "Makefile", "LICENSE"),
    *(".python-version", "start.ipynb", "notebooks", "tests"),
    *("data/stimuli", "data/reference", "data/presets"),
]
AUDIT_PATHS = [
    *("notebooks/audit", "notebooks/captions.yaml", "notebooks/tables.yaml"),
    *(f"notebooks/{name}.ipynb" for name in ("query", "judge", "validate", "explore")),
    *("data/stimuli/audit-prefixes", "data/stimuli/framing/prefixes.csv"),
    "data/stimuli/framing/controls.csv",
]
AUDIT_EXAMPLE, AUDIT_STIMULI = "data/stimuli/audit-rules", "data/stimuli/audit"
COMPENDIUM_README = """\
# An Undertow compendium

Edit `params.yaml` (see `docs/params.md`), run `undertow plan` to see what it will ask for, then
`dvc repro`. Open `report/index.html`, or the notebooks with `undertow lab`. `undertow pack` readies
the replies for Git.
"""
AUDIT_README = """\
# An Undertow audit

Put your endpoint in `params.yaml`. Replace the example in `data/stimuli/audit/` with your prompt,
rules and requests: [the manual](docs/audit.md) describes each file.

```sh
undertow plan     # the calls and their cost
dvc repro         # prints the result, and writes report/audit.html
undertow pack     # readies the replies for Git: commit them as the baseline
undertow compare  # after an edit: what it fixed, and what it broke
```
"""


def init_project(directory: Path, preset: str) -> list[str]:
    """Create a project in `directory`, with the params of `preset`. Return lines to print."""
    presets = {path.stem: path for path in (TEMPLATE / "data/presets").glob("*.yaml")}
    if preset not in presets:
        raise UndertowError(f"There is no preset {preset}.{suggest_name(preset, presets)}")
    if directory.exists() and not (directory.is_dir() and not any(directory.iterdir())):
        raise UndertowError(f"{directory} exists and is not an empty directory. Name another.")
    if not shutil.which("git"):
        raise UndertowError("A project is a Git repository, and `git` is not installed.")
    for name in COMMON_PATHS + (AUDIT_PATHS if preset == "audit" else COMPENDIUM_PATHS):
        _copy_path(TEMPLATE / name, directory / name)
    shutil.copyfile(presets[preset], directory / "params.yaml")
    if preset == "audit":
        _set_up_audit(directory)
        (directory / "README.md").write_text(AUDIT_README, newline="\n")
    else:
        _copy_path(PACKAGE, directory / "lib/undertow")
        (directory / "README.md").write_text(COMPENDIUM_README, newline="\n")
    subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)
    stripping.install_git_filter(directory)
    return [f"Made {directory}. There, edit params.yaml, then run `dvc repro`."]


def _copy_path(source: Path, destination: Path) -> None:
    """Copy the file or directory `source`, without caches."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        ignore = shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints", "template")
        shutil.copytree(source, destination, ignore=ignore)
    else:
        shutil.copyfile(source, destination)


def _set_up_audit(directory: Path) -> None:
    """Make the example by rule the audit of the project in `directory`, and its only study."""
    _copy_path(TEMPLATE / AUDIT_EXAMPLE, directory / AUDIT_STIMULI)
    for path in (directory / AUDIT_STIMULI).glob("*.csv"):  # the paths of prompts and schemas
        _replace_text(path, AUDIT_EXAMPLE, AUDIT_STIMULI)
    _replace_text(directory / "notebooks/explore.ipynb", "framing/strategies", "audit/grid")
    for name in ("query", "judge", "validate"):  # the study that they run on by hand
        _replace_text(directory / f"notebooks/{name}.ipynb", r"\"framing\"", r"\"audit\"")
    pipeline.prune_pipeline(directory)


def _replace_text(path: Path, old: str, new: str) -> None:
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
