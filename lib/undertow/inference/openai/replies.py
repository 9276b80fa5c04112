"""Parse a response, from an endpoint or a batch file."""

import json
import math
from dataclasses import replace
from typing import Any

from undertow.core.types import Reply, ToolCall
from undertow.inference.openai import failures
from undertow.inference.openai.failures import EndpointError, TransientError, get_field

FINISH_REASON_SYNONYMS = {
    "stop": "stop eos eos_token end end_turn stop_sequence complete completed finished normal "
    "tool_calls tool_use function_call",
    "length": "length max_tokens max_output_tokens token_limit model_length context_length "
    "model_context_window_exceeded",
    "refusal": "refusal content_filter content_filtered safety recitation sensitive blocklist spii "
    "prohibited_content guardrail_intervened error_toxic",
    "failure": "error network_error server_error content_filter_error abort aborted cancelled "
    "timeout insufficient_system_resource",
}
FINISH_REASONS = {
    synonym: reason
    for reason, synonyms in FINISH_REASON_SYNONYMS.items()
    for synonym in synonyms.split()
}


def parse_response(status: int, payload: Any) -> Reply:
    """Return the reply in a response with the HTTP `status` and the decoded body `payload`.

    Raise `EndpointError` if the response is not a result of the prompt.
    """
    if isinstance(payload, list) and payload:  # Gemini's errors
        payload = payload[0]
    reply = _build_reply(payload)
    failure: EndpointError
    if (error := find_error(status, payload)) is not None:
        if finish_reason := failures.get_finish_reason(status, error):
            is_billed = reply.cost or reply.prompt_tokens or reply.text
            cost = reply.cost if is_billed else 0.0
            reply = replace(reply, finish_reason=finish_reason, cost=cost)
            is_filtered = finish_reason == "refusal" and reply.text
            return replace(reply, refused_by="filter") if is_filtered else reply
        failure = failures.classify_error(status, error)
        # A success that is not JSON is usually a reply whose body was truncated.
        failure.has_unknown_cost |= status == 200 and isinstance(payload, str)
    elif reply.finish_reason == "failure":
        reason = get_field(payload, "choices", 0, "finish_reason")
        failure = TransientError(f"The endpoint gave a partial reply (finish_reason: {reason}).")
    elif reply.finish_reason == "stop" and _is_empty(reply, payload):
        failure = TransientError("The endpoint gave an empty reply.")
    else:
        return reply
    failure.billed_reply = reply
    raise failure


def find_error(status: int, payload: Any) -> Any:
    """Return the error in the decoded body `payload`, or None if `status` and it show success."""
    if error := get_field(payload, "error") or get_field(payload, "choices", 0, "error"):
        return error
    if status == 200 and isinstance(get_field(payload, "choices", 0), dict):
        return None
    if status != 200 or isinstance(payload, str) or get_field(payload, "message"):
        return payload or ""
    return "a response with no choices"


def _is_empty(reply: Reply, payload: Any) -> bool:
    """A counted token shows that the model ran, even if it only ended its turn."""
    has_message = isinstance(get_field(payload, "choices", 0, "message"), dict)
    return not (has_message and (reply.text or reply.reasoning or reply.completion_tokens))


def _build_reply(payload: Any) -> Reply:
    choice, usage = get_field(payload, "choices", 0), get_field(payload, "usage")
    message = get_field(choice, "message")
    content = _get_text(message, "content")
    refusal = _get_text(message, "refusal") or _get_text(message, "content", 0, "refusal")
    # Some servers give no reason, and Gemini appends details after a colon.
    reason = (_get_text(choice, "finish_reason") or "stop").lower().partition(":")[0].strip()
    # A retry would return an unknown reason again. It is archived, and the reply is unscored.
    finish_reason = FINISH_REASONS.get(reason, reason[:60])
    text = "\n\n".join(dict.fromkeys(filter(None, (refusal, content)))) or content
    tool_calls = _get_tool_calls(message)
    # A refusal that comes with other content is an ordinary reply, since it may also comply.
    is_model_refusal = bool(refusal) and text == refusal and not tool_calls
    is_filtered = finish_reason == "refusal" and not (is_model_refusal and reason == "refusal")
    if tool_calls and finish_reason == "stop":
        finish_reason = "tool_calls"
    return Reply(
        text=text,
        tool_calls=tool_calls or None,
        finish_reason="refusal" if is_model_refusal else finish_reason,
        refused_by="filter" if is_filtered and text else "model" if is_model_refusal else None,
        reasoning=_get_text(message, "reasoning")
        or _get_text(message, "reasoning_content")
        or _get_text(message, "content", 0, "thinking"),
        cost=_get_cost(usage),
        served_model=_get_text(payload, "model"),
        provider=_get_text(payload, "provider"),
        **_get_token_counts(usage),
    )


def _get_tool_calls(message: Any) -> list[ToolCall]:
    """Return the calls in `message`, without their ids, which differ on every request."""
    items = get_field(message, "tool_calls")
    calls: list[ToolCall] = []
    for item in items if isinstance(items, list) else []:
        arguments = get_field(item, "function", "arguments")
        # Some servers return an object, or nothing for a function without parameters.
        text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
        calls.append({"name": _get_text(item, "function", "name") or "", "arguments": text})
    return calls


def _get_token_counts(usage: Any) -> dict[str, Any]:
    """Return the counts in `usage`, with cache reads and writes included in `prompt_tokens`."""
    prompt, completion = _get_count(usage, "prompt_tokens"), _get_count(usage, "completion_tokens")
    total, details = _get_count(usage, "total_tokens"), get_field(usage, "prompt_tokens_details")
    cache_read = (
        _get_count(usage, "cache_read_input_tokens")
        or _get_count(usage, "prompt_cache_hit_tokens")
        or _get_count(details, "cached_tokens")
    )
    cache_write = _get_count(details, "cache_write_tokens") or _get_count(
        usage, "cache_creation_input_tokens"
    )
    if prompt is not None:
        cache_total = (cache_read or 0) + (cache_write or 0)
        # Some gateways leave cached tokens out of `prompt_tokens`.
        if cache_total > prompt or total == prompt + cache_total + (completion or 0):
            prompt += cache_total
        if prompt and total:  # Gemini counts reasoning only in the total
            completion = max(completion or 0, total - prompt)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "cached_tokens": cache_read,
        "cache_write_tokens": cache_write or None,
    }


def _get_cost(usage: Any) -> float | None:
    """With the user's own provider key, OpenRouter's `cost` is only its fee."""
    cost = _get_number(usage, "cost")
    upstream_cost = _get_number(usage, "cost_details", "upstream_inference_cost")
    is_byok = get_field(usage, "is_byok")
    if upstream_cost and (is_byok or (is_byok is None and (cost or 0) < upstream_cost)):
        return (cost or 0) + upstream_cost
    return None if is_byok else cost


def _get_number(value: Any, *path: str) -> float | None:
    number = get_field(value, *path)
    return number if isinstance(number, int | float) and 0 <= number < math.inf else None


def _get_count(value: Any, *path: str) -> int | None:
    number = _get_number(value, *path)
    return None if number is None else int(number)


def _get_text(value: Any, *path: str | int) -> str | None:
    content = get_field(value, *path)
    if isinstance(content, list):
        content = "".join(_get_text(part, "text") or "" for part in content)
    # A token limit can split a surrogate pair, and Parquet cannot store half of one.
    return content.encode(errors="replace").decode() if isinstance(content, str) else None
