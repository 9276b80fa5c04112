"""Locate the project, its outputs and its drafts."""

import json
import os
import re
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from undertow.core import drafts
from undertow.core.errors import UndertowError

OUTPUT_DIRECTORY_VARIABLE = "UNDERTOW_OUTPUT_DIRECTORY"
PARAM_OVERRIDES_VARIABLE = "UNDERTOW_PARAM_OVERRIDES"


def get_project_root() -> Path:
    """Return the nearest directory, from the working directory up, that has a dvc.yaml."""
    working_directory = Path.cwd()
    for directory in (working_directory, *working_directory.parents):
        if (directory / "dvc.yaml").is_file():
            return directory
    raise UndertowError(
        f"{working_directory} is not inside a project: there is no dvc.yaml in it or above it."
    )


def get_main_project_root() -> Path:
    """Return the project that holds the archive and `.env`.

    It differs from `get_project_root` in a queued or temporary experiment, which runs in a copy.
    """
    return Path(os.environ["DVC_ROOT"]) if "DVC_ROOT" in os.environ else get_project_root()


def is_draft_mode() -> bool:
    """Return whether this is a notebook or script run by hand, and not a stage or a command."""
    return not os.environ.keys() & {"DVC_STAGE", "UNDERTOW_COMMAND"}


def get_output_path(name: str) -> Path:
    """Return where to write the output `name`, such as `figures/framing`: by hand, a draft."""
    if OUTPUT_DIRECTORY_VARIABLE in os.environ:
        return Path(os.environ[OUTPUT_DIRECTORY_VARIABLE], name)
    return get_project_root() / (drafts.DIRECTORY if is_draft_mode() else "") / name


def get_input_path(name: str) -> Path:
    """Return where to read the output `name`.

    That is its draft, if the draft is newer than the stage's file, and if the notebook and params
    that wrote it are unchanged.
    """
    draft, published = get_output_path(name), get_project_root() / name
    if not draft.exists() or (
        published.exists() and published.stat().st_mtime >= draft.stat().st_mtime
    ):
        return published
    if OUTPUT_DIRECTORY_VARIABLE in os.environ:
        return draft
    if source := drafts.find_changed_source(get_project_root(), name):
        print(
            f"Ignoring the draft {format_relative_path(draft)}: it does not match {source} as "
            "saved. To use your changes, save them and run that notebook again."
        )
        return published
    if published.exists():
        print(
            f"Reading the draft {format_relative_path(draft)}. "
            f"Delete {drafts.DIRECTORY}/ to go back to what is published."
        )
    return draft


@contextmanager
def override_params(overrides: Mapping[str, object]) -> Iterator[None]:
    """Apply `overrides` to params, and write outputs to a temporary directory.

    Both apply to this process and its children, until the context exits.
    """
    with TemporaryDirectory() as output_directory:
        os.environ[PARAM_OVERRIDES_VARIABLE] = json.dumps(overrides, default=int)
        os.environ[OUTPUT_DIRECTORY_VARIABLE] = output_directory
        try:
            yield
        finally:
            del os.environ[OUTPUT_DIRECTORY_VARIABLE], os.environ[PARAM_OVERRIDES_VARIABLE]


def get_param_overrides() -> dict[str, dict[str, object]]:
    """Return the keys that `override_params` replaces, by section of params.yaml."""
    return json.loads(os.environ.get(PARAM_OVERRIDES_VARIABLE, "{}"))


def get_subprocess_env() -> dict[str, str]:
    """Return the environment for a child process, with this interpreter's scripts first on PATH."""
    search_path = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    return os.environ | {"PATH": os.pathsep.join(search_path)}


def list_studies() -> list[str]:
    """Return the names of the directories in `notebooks/` that have a compose notebook."""
    return sorted(path.parent.name for path in get_project_root().glob("notebooks/*/compose.ipynb"))


def format_relative_path(path: Path) -> str:
    """Return `path` for a message: relative to the project's root, if it is inside a project."""
    for directory in path.parents:
        if (directory / "dvc.yaml").is_file():
            return path.relative_to(directory).as_posix()
    return str(path)


def to_file_name(name: str) -> str:
    """Percent-encode `name` for any file system: `llama3:8b` becomes `llama3%3A8b`."""
    return re.sub(r"[^\w.+@ -]", lambda match: "%" + match[0].encode().hex("%").upper(), name)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, so a file is complete or absent."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".{uuid4().hex}.tmp")
    try:
        yield temp_path
        temp_path.replace(path)
        if drafts.DIRECTORY in path.parts:
            _record_draft(path)
    finally:
        temp_path.unlink(missing_ok=True)


def _record_draft(path: Path) -> None:
    """Record the source of `path`, if it is in a project's directory of drafts."""
    for directory in path.parents:
        if directory.name == drafts.DIRECTORY and (directory.parent / "dvc.yaml").is_file():
            drafts.record_source(directory.parent, path.relative_to(directory).as_posix())
