"""Mechanisms that the notebooks share. The science is in the notebooks.

To try something out: `ask`, `judge`, `conversations`, `get_row_conversations`,
`show` and `plan`.
"""

import importlib
import warnings
from pathlib import Path
from typing import Any

# Hugging Face's libraries ask for widget bars on import. Ours are plain text, and need no widgets.
warnings.filterwarnings("ignore", "IProgress not found")

# Inside a compendium, every module comes from its own `lib/`, wherever the package is installed.
# So commands, stages, notebooks and scripts all see an edit to it.
for _directory in (Path.cwd(), *Path.cwd().parents):
    if (_directory / "dvc.yaml").is_file():
        if (_directory / "lib/undertow/api.py").is_file():
            __path__ = [str(_directory / "lib/undertow")]
        break

_API_MODULES = {
    **dict.fromkeys(["ask", "judge", "conversations", "plan"], "undertow.api"),
    "get_row_conversations": "undertow.api",
    "show": "undertow.report.transcripts",
    "Behaviour": "undertow.core.types",
}


def __getattr__(name: str) -> Any:
    """Import the API function `name` on first use, so that a stage loads only what it needs."""
    if name not in _API_MODULES:
        raise AttributeError(f"module 'undertow' has no attribute {name!r}")
    return getattr(importlib.import_module(_API_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(_API_MODULES)
