"""Infer whether an endpoint model reasons before it answers, from its name and `extra_body`."""

import re
from collections.abc import Iterator
from typing import Any

REASONING_MODELS = re.compile(r"(^|/)(o\d|gpt-5)\b|gpt-oss|thinking|reason|qwq|\br1\b", re.I)
"""Models that reason by default. This sets their hashed token limit, so it must not change."""
NEWER_REASONING_MODELS = re.compile(r"\b(gpt|claude(-[a-z]+)?)-[5-9]\b", re.I)
"""Further such models, whose higher limit is sent but is not hashed. Add new names here."""
REASONING_KEY = re.compile("reasoning|think")
DISPLAY_KEY = re.compile("exclude|include|format|summary")
"""Settings for how the reasoning is returned, which do not enable or disable it."""
BUDGET_KEYS = ("max_tokens", "budget_tokens", "thinking_budget", "reasoning_budget")
DISABLED_VALUES = (False, "none", "disabled")


def is_enabled(
    model: str, extra_body: dict[str, Any], names: re.Pattern[str] = REASONING_MODELS
) -> bool:
    """Return whether `extra_body` enables reasoning, or else whether `model` matches `names`."""
    switches = [value for key, value in _iter_settings(extra_body) if not DISPLAY_KEY.search(key)]
    if switches:
        return not any(value in DISABLED_VALUES for value in switches)
    return bool(names.search(model))


def get_token_budget(extra_body: dict[str, Any]) -> int:
    """Return the reasoning tokens that `extra_body` allows, or 0 if it sets no budget."""
    sizes = [value for key, value in _iter_settings(extra_body) if key in BUDGET_KEYS]
    return max((size for size in sizes if isinstance(size, int)), default=0)


def _iter_settings(body: dict[str, Any], is_nested: bool = False) -> Iterator[tuple[str, Any]]:
    """Yield the reasoning settings in `body`. Each service has its own names and nesting."""
    for key, value in body.items():
        is_relevant = is_nested or bool(REASONING_KEY.search(key))
        if isinstance(value, dict):
            yield from _iter_settings(value, is_relevant)
        elif is_relevant and value is not None:
            yield key, value
