"""Keep the last loaded model in memory between interactive calls."""

from collections.abc import Callable
from typing import Any

from undertow.core import paths

_entries: dict[str, tuple[object, Any]] = {}


def get_or_load[T](kind: str, key: object, load: Callable[[], T]) -> T:
    """Return `load()`. In draft mode, cache one value per `kind`, for as long as `key` is equal."""
    if not paths.is_draft_mode():
        return load()
    if kind not in _entries or _entries[kind][0] != key:
        _entries.pop(kind, None)  # evict first, because two models may not fit in memory
        _entries[kind] = key, load()
    return _entries[kind][1]
