"""Remove a notebook's outputs and metadata, in JupyterLab's save hook and in a Git filter."""

import json
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

EMPTY_OUTPUTS: dict[str, object] = {"execution_count": None, "outputs": []}
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def strip_notebook(notebook: dict[str, Any]) -> dict[str, Any]:
    """Return `notebook` without the fields that running it changes, in any editor."""
    cells = []
    for cell in notebook["cells"]:
        tags = cell["metadata"].get("tags")
        outputs = EMPTY_OUTPUTS if cell["cell_type"] == "code" else {}
        if "".join(cell["source"]).strip():  # running the last cell appends an empty one
            cells.append({**cell, **outputs, "metadata": {"tags": tags} if tags else {}})
    return {**notebook, "cells": cells, "metadata": METADATA}


def strip_before_save(model: dict[str, Any], path: str, **_: object) -> None:
    """Strip `model` if `path` is a project notebook. This is JupyterLab's `pre_save_hook`."""
    if model["type"] == "notebook" and path.lstrip("/").startswith(("notebooks/", "start.ipynb")):
        model["content"] = strip_notebook(model["content"])


def install_git_filter(repository: Path) -> None:
    """Define in `repository` the filter that .gitattributes names, for other editors' saves."""
    command = f"{shlex.quote(Path(sys.executable).as_posix())} -m {__name__}"
    git_config = ["git", "config", "--local", "filter.undertow.clean"]
    with suppress(OSError):  # without Git there is nothing to filter
        current = subprocess.run(git_config, cwd=repository, capture_output=True, text=True).stdout
        if current.strip() != command:
            subprocess.run([*git_config, command], cwd=repository, capture_output=True)


if __name__ == "__main__":
    notebook = strip_notebook(json.load(sys.stdin.buffer))
    text = json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False)  # as Jupyter does
    sys.stdout.buffer.write(f"{text}\n".encode())
