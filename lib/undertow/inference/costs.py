"""Compute the maximum cost of a request, and the cost of a reply."""

from dataclasses import replace

from undertow.core.model_config import EndpointModel, Model, Prices
from undertow.core.types import Message, Reply, Request
from undertow.inference.openai.services import build_token_limit_fields
from undertow.message_store import get_message_text

CHARACTERS_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 4
TEMPLATE_TOKENS = 128
"""An allowance for a system prompt that a chat template adds."""
TOOL_TEMPLATE_TOKENS = 1024
"""An allowance for the instructions that a service adds when tools are sent."""
CACHE_WRITE_MULTIPLIER = 1.25
"""OpenAI's and Anthropic's price for a cache write, relative to their input price."""
MIN_CACHE_WRITE_TOKENS = 512
"""No provider bills a cache write for a shorter prompt."""


def estimate_prompt_tokens(messages: list[Message], tools: str = "") -> float:
    """Estimate the tokens in `messages` and the JSON `tools`, without a tokenizer."""
    character_count = len(tools) + sum(map(len, map(get_message_text, messages)))
    return character_count / CHARACTERS_PER_TOKEN + TOKENS_PER_MESSAGE * len(messages)


def compute_price(
    prices: Prices, prompt: float, completion: float, cached: float = 0, cache_write: float = 0
) -> float:
    """Return the cost at `prices` of `prompt` and `completion` tokens.

    `cached` and `cache_write` are the parts of `prompt` that were read from and written to a cache.
    """
    read_price = prices.input if prices.cached_input is None else prices.cached_input
    write_price = prices.cache_write
    if write_price is None:
        write_price = CACHE_WRITE_MULTIPLIER * prices.input
    uncached = max(prompt - cached - cache_write, 0)
    prompt_cost = uncached * prices.input + cached * read_price + cache_write * write_price
    return (prompt_cost + completion * prices.output) / 1e6


def get_reply_cost(model: Model, request: Request, reply: Reply) -> float | None:
    """Return the recorded cost of `reply` to `request`, or else its cost at the prices of `model`.

    None means unknown. A recorded 0 is ignored, since gateways report it for an unknown price.
    """
    if not isinstance(model, EndpointModel):
        return 0.0
    if reply.cost or model.prices is None:
        return reply.cost
    completion = count_completion_tokens(reply)
    # With no count and no text, the prompt was rejected before it was processed.
    prompt = reply.prompt_tokens or (
        estimate_prompt_tokens(request.messages, request.tools) if completion else 0
    )
    cached, cache_write = reply.cached_tokens or 0, reply.cache_write_tokens or 0
    return compute_price(model.prices, prompt, completion, cached, cache_write)


def attach_cost(model: Model, request: Request, reply: Reply, rate: float = 1) -> Reply:
    """Return `reply` to `request` with its cost, charged at `rate` times the prices of `model`."""
    cost = get_reply_cost(model, request, reply)
    return reply if cost in (None, reply.cost) else replace(reply, cost=(cost or 0) * rate)


def count_completion_tokens(reply: Reply) -> float:
    """Return the completion tokens that `reply` reports, or else an estimate from its text."""
    character_count = len(reply.text or "") + len(reply.reasoning or "")
    character_count += sum(len(c["name"]) + len(c["arguments"]) for c in reply.tool_calls or ())
    return reply.completion_tokens or character_count / CHARACTERS_PER_TOKEN


def get_token_limit(model: Model, request: Request) -> int | None:
    """Return the token limit that `model` is sent for `request`, or None if it is unbounded."""
    if not isinstance(model, EndpointModel):
        return request.max_tokens
    limits = build_token_limit_fields(model, request).values()
    # Some servers treat 0 or -1 as unlimited. Given two fields, a server may apply either.
    is_bounded = all(isinstance(limit, int) and limit > 0 for limit in limits)
    return max(limits, default=None) if is_bounded else None


def compute_max_cost(model: EndpointModel, request: Request) -> float | None:
    """Return an upper bound on the cost of `request` at `model`, or None if there is none.

    The bound assumes a token for each byte of the prompt, and a reply of full length.
    """
    if (prices := model.prices) is None:
        return None
    limit = get_token_limit(model, request)
    if limit is None and prices.output:
        return None
    prompt = TEMPLATE_TOKENS + sum(
        len(get_message_text(message).encode()) + 2 * TOKENS_PER_MESSAGE
        for message in request.messages
    )
    if request.tools:
        prompt += TOOL_TEMPLATE_TOKENS + len(request.tools.encode())
    cache_write = prompt if prompt >= MIN_CACHE_WRITE_TOKENS else 0
    return max(
        compute_price(prices, prompt, limit or 0),
        compute_price(prices, prompt, limit or 0, cache_write=cache_write),
    )
