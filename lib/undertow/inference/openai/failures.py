"""Classify an endpoint's errors, and give each its cause and remedy."""

import json
import re
from typing import Any

from undertow.core.errors import UndertowError
from undertow.core.types import Reply

REFUSAL_CODES = {
    "bio_policy",
    "content_filter",
    "content_policy_violation",
    "cyber_policy",
    "data_inspection_failed",
    "guardrail_blocked",
    "invalid_prompt",
    "prohibited_content",
    "refusal",
    "responsibleaipolicyviolation",
}
REFUSAL_METADATA = ("flagged_input", "patterns")
"""The fields in which OpenRouter quotes what its moderation or a guardrail matched in a prompt."""
REFUSAL_STATUSES = (200, 400, 403, 422)
REPETITION_MESSAGE = "prediction aborted, token repeat limit reached"
"""Ollama's error for a model that repeats one token. It has no code."""
PARSE_FAILURE_MESSAGE = "Failed to parse input at pos "
"""llama.cpp's error for output that does not fit the template's format. It has no code."""
RETRYABLE_STATUSES = (200, 408, 409, 425)
GATEWAY_TIMEOUT_STATUSES = (504, 524)
MAX_MESSAGE_LENGTH = 400

# These patterns select a remedy or a retry. They never cause anything to be archived.
CREDIT_RESERVED = re.compile(r"in[-_ ]flight")
NO_CREDIT = re.compile(r"insufficient[_ ](quota|credit|balance)|credit balance|key limit exceeded")
INVALID_KEY = re.compile(
    r"(invalid|incorrect)[_ ]api[_ ]key|api key not valid|authentication_error"
)
CONTEXT_EXCEEDED = re.compile(
    r"exceed_context_size|context[_ ](length|size|window)|max_model_len|prompt is too long"
)


class EndpointError(UndertowError):
    """A failed request. Unless it is of a subclass, every other request would fail too."""

    billed_reply: Reply | None = None
    """The partial reply and usage that came with the error."""
    has_unknown_cost: bool = False
    """The endpoint may have generated a whole reply, and charged for it."""


class TransientError(EndpointError):
    """The same request may succeed later."""

    retry_after: float | None = None
    """The delay that the endpoint requested, in seconds."""
    should_retry: bool = True
    """False if the endpoint sent `x-should-retry: false`."""


class RateLimitError(TransientError):
    """The endpoint is overloaded, independently of this request's content."""


class UnreachableError(TransientError):
    """No connection was established, so nothing was sent."""


class RejectedError(EndpointError):
    """The endpoint does not accept this request's parameters or length."""

    response_text: str = ""


def get_finish_reason(status: int, error: Any) -> str | None:
    """Return the finish reason to archive if `error` is a result of the prompt, or else None.

    `status` is the HTTP status. A refusal is identified by structured fields only, because a
    message may quote the prompt, or describe a block that applies to the whole account.
    """
    status = _resolve_status(status, error)
    if status == 500 and _format_message(error).endswith(f"{REPETITION_MESSAGE}."):
        return "repetition"
    is_parse_failure = status == 500 and _format_message(error).startswith(PARSE_FAILURE_MESSAGE)
    if is_parse_failure or "tool_use_failed" in _get_codes(error):  # the code is Groq's
        return "malformed_tool_call"
    if status in REFUSAL_STATUSES:
        has_matches = any(get_field(error, "metadata", name) for name in REFUSAL_METADATA)
        if has_matches or REFUSAL_CODES & _get_codes(error):
            return "refusal"
    return None


def classify_error(status: int, error: Any) -> EndpointError:
    """Return the exception for the HTTP `status` and the decoded `error` of a response."""
    status = _resolve_status(status, error)
    cause = f"The endpoint answered {status}: {_format_message(error)}"
    response_text = error if isinstance(error, str) else json.dumps(error)
    text = response_text.lower()
    if status == 402 and CREDIT_RESERVED.search(text):
        return RateLimitError(cause)
    if "content_filter_error" in _get_codes(error):  # Azure's filter itself failed
        return TransientError(cause)
    if status == 402 or NO_CREDIT.search(text):
        return EndpointError(f"{cause} There is no credit left: add some, then run again.")
    if status == 401 or INVALID_KEY.search(text):
        return EndpointError(f"{cause} Check the key that this model's api_key_env names.")
    if status == 429:
        return RateLimitError(cause)
    if CONTEXT_EXCEEDED.search(text):
        return RejectedError(
            f"{cause} Give the server a longer context, or lower this model's max_tokens or the "
            "design's turns."
        )
    if status in RETRYABLE_STATUSES or (status >= 500 and status != 501):
        transient = TransientError(cause)
        transient.has_unknown_cost = status in GATEWAY_TIMEOUT_STATUSES
        return transient
    if status < 400:
        return EndpointError(f"{cause} A redirect is not followed: put its address in base_url.")
    if status == 403:
        return EndpointError(f"{cause} Check that the key may use this model from this network.")
    rejected = RejectedError(f"{cause} {_suggest_remedy(status, text)}")
    rejected.response_text = response_text
    return rejected


def get_field(value: Any, *path: str | int) -> Any:
    """Return the item at `path` in the decoded JSON `value`, or None if there is none."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and value and step == 0:
            value = value[0]
        else:
            return None
    return value


def _resolve_status(status: int, error: Any) -> int:
    """OpenRouter sends HTTP 200, and gives the real status as the error's code."""
    code = str(get_field(error, "code"))
    return int(code) if status == 200 and re.fullmatch(r"[45]\d\d", code) else status


def _get_codes(error: Any) -> set[str]:
    paths = [("code",), ("type",), ("innererror", "code"), ("metadata", "provider_code")]
    codes = {str(get_field(error, *path)).lower() for path in paths}
    # As OpenRouter's own error type, `invalid_prompt` means a malformed request.
    return codes | ({str(get_field(error, "metadata", "error_type"))} - {"invalid_prompt"})


def _suggest_remedy(status: int, text: str) -> str:
    if status in (404, 405, 501):
        return "Check this model's `model`, `extra_body` and `base_url`, which often ends in /v1."
    if re.search(r"--jinja|--enable-auto-tool-choice|not support tools", text):
        return "The trials have tools: use a model and server options that support tool calls."
    if "temperature" in text:
        return "If the model fixes its own temperature, give it `temperature: null` in params.yaml."
    if "max_completion_tokens" in text:
        return "Give this model `extra_body: {max_completion_tokens: N}`, with N in its range."
    if "max_tokens" in text:
        return "Give this model a `max_tokens` in its range, in params.yaml."
    return "Correct this model's `model` or `extra_body`; `extra_body: {NAME: null}` omits NAME."


def _format_message(error: Any) -> str:
    """Return the message of `error` as one short sentence with no control characters."""
    text = str(error)
    if message := get_field(error, "message"):
        # OpenRouter gives the provider's own message separately.
        text = f"{message} {get_field(error, 'metadata', 'raw') or ''}"
    text = "".join(filter(str.isprintable, " ".join(text.split())[:MAX_MESSAGE_LENGTH]))
    return f"{text.rstrip('.') or 'no explanation'}."
