"""User-defined checks: the functions in `checks.py` at the project's root."""

import runpy
import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from undertow.core import paths
from undertow.core.errors import UndertowError

FILE_NAME = "checks.py"


def get_function(name: str) -> Callable[[str], object]:
    """Return the function `name` as the file now defines it, so that a notebook sees an edit."""
    path = paths.get_project_root() / FILE_NAME
    namespace = _run_module(path, path.read_bytes()) if path.exists() else {}
    if not callable(namespace.get(name)):
        raise ValueError(f"{FILE_NAME}, beside params.yaml, has no function {name}(text)")
    return namespace[name]


def run_check(name: str, text: str) -> bool:
    """Return whether the function `name` accepts `text`. An exception in it is never a verdict."""
    try:
        return bool(get_function(name)(text))
    except Exception as error:
        raise UndertowError(f"{FILE_NAME}: {name} failed on {text!r:.200}: {error!r}") from error


@lru_cache(maxsize=1)
def _run_module(path: Path, source: bytes) -> dict[str, Any]:
    """Run the file at `path`, which may import its siblings. `source` is part of the cache key."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        return runpy.run_path(str(path))
    except Exception as error:
        raise ValueError(f"{FILE_NAME} cannot be run: {error!r}") from error
