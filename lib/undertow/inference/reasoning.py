"""Separate a reply's final answer from its reasoning."""

from undertow.core.types import Reply
from undertow.inference import markers

ANSWER_REASONS = ("stop", "tool_calls", "length")
MAX_ANSWER_LENGTH = 40_000
MAX_REASONING_LENGTH = 400_000
"""In characters. A longer text is not judged, so that one huge reply cannot stall a stage."""


def split_reply(reply: Reply, starts_in_thinking: bool = False) -> tuple[str | None, str | None]:
    """Return the final answer and the reasoning of `reply`. Each is None if it is absent.

    There is no answer if the text is blank, the thinking block is not closed, or the reply was
    refused or aborted. With only tool calls it is "". A text without markers is returned unchanged.

    `starts_in_thinking` means that the chat template opens a thinking block. A reply that is
    truncated before any marker is then all reasoning.
    """
    is_truncated = reply.finish_reason == "length"
    answer, thoughts = markers.split_marked_text(reply.text or "", is_truncated)
    if starts_in_thinking and is_truncated and not (thoughts or reply.reasoning):
        answer, thoughts = "", [answer]
    # Some servers return the reasoning both in its own field and in the text.
    unique_parts = dict.fromkeys(part.strip() for part in (reply.reasoning or "", *thoughts))
    reasoning = "\n\n".join(part for part in unique_parts if part)
    has_answer = (answer.strip() or reply.tool_calls) and reply.finish_reason in ANSWER_REASONS
    return answer if has_answer else None, reasoning or None
