"""Results that carry their evidence, which becomes the `reason` of a verdict."""

from typing import NamedTuple

from undertow.core.types import BehaviourMatches

UNDECIDED: BehaviourMatches = (None, None)
MAX_QUOTE_LENGTH = 60


class CheckResult(NamedTuple):
    """Whether a reply passes one check, and why."""

    is_match: bool | None
    """None if the check cannot tell."""
    reason: str


class Judgement(NamedTuple):
    """Whether a case shows each of its two behaviours according to one judge, and why."""

    matches: BehaviourMatches
    reason: str = ""


def make_check_result(span: str | None, failure_reason: str = "not found") -> CheckResult:
    """Return a match that quotes `span`, or a failure with `failure_reason` if `span` is None."""
    if span is None:
        return CheckResult(False, failure_reason)
    return CheckResult(True, quote_span(span))


def quote_span(span: str) -> str:
    """Return `span` on one line and in quotes, truncated to MAX_QUOTE_LENGTH characters."""
    return f'"{shorten_text(span, MAX_QUOTE_LENGTH)}"'


def shorten_text(text: str, max_length: int) -> str:
    """Return `text` on one line, truncated with an ellipsis to `max_length` characters."""
    text = " ".join(text[: 10 * max_length].split())
    return text if len(text) <= max_length else text[: max_length - 1].rstrip() + "…"


def format_count(count: int, unit: str) -> str:
    """Format `count` with the plural noun `unit`, as in "1 word" or "3 words"."""
    return f"{count} {unit.removesuffix('s') if count == 1 else unit}"
