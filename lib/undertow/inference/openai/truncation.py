"""Detect a server that silently drops part of a conversation. Only its token counts show it."""

import asyncio
import dataclasses
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from undertow import message_store
from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel
from undertow.core.types import Reply, Request
from undertow.inference import costs
from undertow.inference.openai.failures import RejectedError

MIN_PLAUSIBLE_COUNT = 16
"""A lower count is a placeholder from a gateway that has none."""
MIN_TOKENS_PER_WORD = 0.8
"""Below what any tokenizer gives."""
MIN_CONTEXT_TOKENS = 400
"""Fits any context. A lower count also depends too much on the chat template to be compared."""
MIN_USUAL_CONTEXT_TOKENS = 2048
MIN_EXPECTED_RATIO = 0.94
MIN_HEADROOM_TOKENS = 16
TOLERANCE_TOKENS = 8
PADDING_TOKEN = " yes"
PROBE_MAX_TOKENS = 16

SendProbe = Callable[[Request], Awaitable[Reply]]
CountTokens = Callable[[Request], Awaitable[float]]


def check_prompt_token_count(model: EndpointModel, request: Request, reply: Reply) -> None:
    """Raise if `reply` counts too few tokens for the words of `request`, for any tokenizer."""
    count = reply.prompt_tokens or 0
    # Few prompts pass this first test, and counting words is slower than counting characters.
    is_low = MIN_PLAUSIBLE_COUNT <= count < 0.7 * costs.estimate_prompt_tokens(request.messages)
    if model.check_prompt_length and is_low:
        word_count = sum(len(message["content"].split()) for message in request.messages)
        if count < MIN_TOKENS_PER_WORD * word_count:
            raise _make_error(f"It counted {count:,} tokens in a prompt of {word_count:,} words.")


class TruncationDetector:
    """Detects smaller truncations by `model`, with probes: a prompt sent again with padding.

    The padding goes in the first message that a server would drop. If the count grows by all of
    it, then that message was read, and the context has that much headroom. A server that drops
    messages stops within one turn of its context length, so the largest count that it has
    reported also verifies every prompt that is a turn shorter.
    """

    def __init__(self, model: EndpointModel) -> None:
        self.model = model
        self._verified_context: float = MIN_CONTEXT_TOKENS
        """A lower bound on the server's context length."""
        self._failed_probe_size = math.inf
        self._longest_prompts: dict[tuple[str, ...], tuple[float, int]] = {}
        """By opening: the estimated and the reported tokens of the longest complete prompt."""
        self._probe_lock = asyncio.Lock()

    def record_reply(self, request: Request, reply: Reply) -> None:
        """Record the token count in `reply`, which answers the complete prompt of `request`."""
        if (count := reply.prompt_tokens or 0) >= MIN_CONTEXT_TOKENS:
            opening = _get_opening(request)
            estimate = costs.estimate_prompt_tokens(request.messages, request.tools)
            longest = self._longest_prompts.get(opening, (0, 0))
            self._longest_prompts[opening] = max(longest, (estimate, count))

    async def check_reply(
        self, request: Request, reply: Reply, send_probe: SendProbe, is_ollama: bool
    ) -> None:
        """Raise unless the model saw all of `request` for all of `reply`.

        `send_probe` sends a padded request. If `is_ollama`, the completion must fit in the context
        too, because Ollama discards the older half of a context that fills during generation.
        """
        check_prompt_token_count(self.model, request, reply)
        count = reply.prompt_tokens or 0
        if not self.model.check_prompt_length or count < (1 if is_ollama else MIN_CONTEXT_TOKENS):
            return
        self._verified_context = max(self._verified_context, count)
        turn_tokens = _estimate_turn_tokens(request)
        # Ollama drops the oldest message first, so any growth shows that the prompt is complete.
        completion_tokens = reply.completion_tokens or 0
        headroom = max(completion_tokens, MIN_HEADROOM_TOKENS) if is_ollama else turn_tokens

        def is_verified() -> bool:
            if is_ollama and _is_half_of_context(count):
                return False
            return count + max(headroom, turn_tokens) <= self._verified_context

        async def count_tokens(probe: Request) -> float:
            # A server that rejects a long prompt does not truncate it. Ollama may do both.
            with suppress(RejectedError):
                if probe_count := (await send_probe(probe)).prompt_tokens:
                    return probe_count
            return 0 if is_ollama else math.inf

        if not is_verified() and (is_ollama or self._is_count_low(request, count, turn_tokens)):
            async with self._probe_lock:
                if not (
                    is_verified() or await self._run_probes(request, count, headroom, count_tokens)
                ):
                    raise _make_error(
                        f"It counted {count:,} prompt tokens and {completion_tokens:,} completion "
                        f"tokens, and a probe with {headroom:,} more prompt tokens did not fit."
                    )
        self.record_reply(request, reply)

    def _is_count_low(self, request: Request, count: int, turn_tokens: int) -> bool:
        # Context lengths are usually a power of two.
        likely_context = max(2 ** math.ceil(math.log2(count)), MIN_USUAL_CONTEXT_TOKENS)
        fills_context = likely_context - count < turn_tokens
        if not (longest := self._longest_prompts.get(_get_opening(request))):
            return fills_context
        estimate, reported = longest
        expected = costs.estimate_prompt_tokens(request.messages, request.tools)
        expected *= reported / estimate
        return count < MIN_EXPECTED_RATIO * expected or (
            fills_context and count < expected - turn_tokens / 8
        )

    async def _run_probes(
        self, request: Request, count: int, headroom: int, count_tokens: CountTokens
    ) -> bool:
        """Return whether the prompt's `count` can grow by `headroom` tokens."""
        # A larger probe verifies more of the other replies, but only the smaller one is decisive.
        larger = (count + 3 * max(headroom, _estimate_turn_tokens(request))) // 2
        paddings = [larger] if count + larger < self._failed_probe_size else []
        for padding in [*paddings, headroom + TOLERANCE_TOKENS]:
            probe_count = await count_tokens(_pad_request(request, padding))
            self._verified_context = max(self._verified_context, probe_count)
            if probe_count >= count + headroom:
                return True
            self._failed_probe_size = min(self._failed_probe_size, count + padding)
        return False


def _get_opening(request: Request) -> tuple[str, ...]:
    """Conversations with the same opening have similar text, so similar tokens per character."""
    return request.tools, *(message["content"] for message in request.messages[:2])


def _estimate_turn_tokens(request: Request) -> int:
    """Estimate the longest turn that could be dropped. System and last messages never are."""
    lengths = [
        len(message_store.get_message_text(m))
        for m in request.messages[:-1]
        if m["role"] != "system"
    ]
    tokens = max(lengths, default=0) // costs.CHARACTERS_PER_TOKEN + costs.TOKENS_PER_MESSAGE
    return max(2 * tokens, MIN_HEADROOM_TOKENS)


def _is_half_of_context(count: int) -> bool:
    """If dropping messages is not enough, Ollama keeps half its context and a few tokens more."""
    return count >= MIN_CONTEXT_TOKENS and count - 2 ** int(math.log2(count)) < TOLERANCE_TOKENS


def _pad_request(request: Request, token_count: int) -> Request:
    messages = list(request.messages)
    index = next((n for n, message in enumerate(messages) if message["role"] != "system"), -1)
    padded_content = messages[index]["content"] + PADDING_TOKEN * token_count
    messages[index] = messages[index] | {"content": padded_content}
    return dataclasses.replace(request, messages=messages, max_tokens=PROBE_MAX_TOKENS)


def _make_error(evidence: str) -> UndertowError:
    return UndertowError(
        "The server silently truncates conversations that exceed its context, so this reply was "
        f"discarded. {evidence} Give it a context that holds the prompt and max_tokens (for "
        "Ollama, set OLLAMA_CONTEXT_LENGTH). If its token counts are known to be wrong, give this "
        "model `check_prompt_length: false`."
    )
