"""The schema of `Request.attention_edit`, and the heads and tokens that an edit selects.

No field has a default that affects a reply, so a request's hash determines its result.
"""

import random
from collections.abc import Callable
from itertools import product

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from undertow.core.model_config import Section
from undertow.core.types import Message
from undertow.inference.local.tokens import get_common_prefix_length

Span = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
"""The index of a message, and the start and end offsets of characters in its content."""


class HeadScoring(Section):
    """The sequences of random tokens, each presented twice, on which heads are scored."""

    seed: int
    sequence_count: PositiveInt = Field(le=256)
    sequence_length: int = Field(ge=2, le=256)


class HeadSelection(Section):
    """The `share` of all heads with the highest induction scores, or a control for them."""

    scoring: HeadScoring
    share: float = Field(gt=0, le=0.5)
    random_seed: str | None = None
    """If set, each of those heads is replaced by another, drawn at random from its layer."""

    def select_heads(self, scores: np.ndarray) -> np.ndarray:
        """Return whether each head is selected, given `scores` of shape (layer, head)."""
        heads = list(product(*map(range, scores.shape)))
        heads_by_rank = sorted(heads, key=lambda head: -scores[head])
        selected = heads_by_rank[: max(round(self.share * len(heads)), 1)]
        if self.random_seed is not None:
            # `random()` is the one method whose output Python keeps the same between versions.
            rng = random.Random(self.random_seed)
            priorities = {head: rng.random() for head in heads}
            available = sorted(heads_by_rank[len(selected) :], key=priorities.__getitem__)
            for index, (layer, _) in enumerate(selected):
                # If the layer has no head left, the nearest layer provides one.
                distances = [abs(other_layer - layer) for other_layer, _ in available]
                selected[index] = available.pop(distances.index(min(distances)))
        is_selected = np.zeros(scores.shape, bool)
        is_selected[tuple(np.transpose(selected))] = True
        return is_selected


class AttentionEdit(Section):
    """A change in the attention to `spans`, for every token from the last message on."""

    spans: list[Span]
    """If empty, attention is unchanged."""
    boost: FiniteFloat | None = None
    """Added to the attention logits of `spans`. If None, they are masked."""
    heads: HeadSelection | None = None
    """If None, all heads are edited."""
    report_scores: HeadScoring | None = None
    """If set, nothing is generated, and the reply is a CSV of every head's induction score."""


def find_span_tokens(
    messages: list[Message], span: Span, encode: Callable[[list[Message]], np.ndarray]
) -> range:
    """Return the indexes of the tokens in `encode(messages)` that overlap `span`.

    They are the tokens that change when the span is replaced, so no offset mapping is needed, and
    the chat template may trim, escape or merge the messages.
    """
    index, start, end = span
    token_ids, content = encode(messages), messages[index]["content"]
    prefix_length = suffix_length = len(token_ids)
    for replacement in "0Z":  # the span itself may start or end with one of them
        message = messages[index] | {"content": content[:start] + replacement + content[end:]}
        other_ids = encode([*messages[:index], message, *messages[index + 1 :]])
        prefix_length = min(prefix_length, get_common_prefix_length(token_ids, other_ids))
        common_length = get_common_prefix_length(token_ids[::-1], other_ids[::-1])
        suffix_length = min(suffix_length, common_length)
    return range(prefix_length, len(token_ids) - suffix_length)
