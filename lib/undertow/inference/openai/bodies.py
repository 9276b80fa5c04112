"""Build the request body that each service needs."""

import json
import re
from typing import Any

from undertow.core.model_config import EndpointModel
from undertow.core.types import Message, Request
from undertow.inference import costs
from undertow.inference.openai.services import build_token_limit_fields, is_openai

# If omitted, these take the defaults of the server or of the model's generation config. vLLM and
# llama.cpp each have their own name for the repetition penalty.
NEUTRAL_SAMPLING = {
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,
}
OTHER_VENDOR_URLS = re.compile(r"api\.anthropic\.com|\.googleapis\.com")
NO_COMPRESSION = {"id": "context-compression", "enabled": False}
MIN_CACHED_TOKENS = 1024
"""The shortest prefix that most providers cache."""
CACHE_LOOKBACK_MESSAGES = 20
"""How many messages before a `cache_control` marker Anthropic searches for a cached prefix."""


def build_request_body(model: EndpointModel, request: Request) -> dict[str, Any]:
    """Return the JSON body of the chat completion that sends `request` to `model`."""
    # Some services reject an empty text beside tool calls.
    messages = [
        message | {"content": message["content"] or None} if "tool_calls" in message else message
        for message in request.messages
    ]
    fields: dict[str, Any] = {
        "model": model.model,
        "messages": messages,
        "tools": json.loads(request.tools or "null"),
        "temperature": request.temperature,
        **build_token_limit_fields(model, request),
    }
    if "openrouter" in model.base_url:
        fields |= model.extra_body | _build_openrouter_fields(model.extra_body)
        if model.model.startswith("anthropic/") and "cache_control" not in fields:
            fields["messages"] = _add_cache_markers(messages, request)
    elif is_openai(model) or OTHER_VENDOR_URLS.search(model.base_url):
        fields |= model.extra_body
    else:
        fields |= NEUTRAL_SAMPLING | model.extra_body
    return {name: value for name, value in fields.items() if value is not None}


def _build_openrouter_fields(extra_body: dict[str, Any]) -> dict[str, Any]:
    """Stop OpenRouter from dropping unsupported parameters and compressing long prompts."""
    plugins = list(extra_body.get("plugins") or [])
    if str(NO_COMPRESSION["id"]) not in str(plugins):
        plugins.append(NO_COMPRESSION)
    provider = {"require_parameters": True, **(extra_body.get("provider") or {})}
    return {"provider": provider, "plugins": plugins}


def _add_cache_markers(messages: list[Message], request: Request) -> list[Any]:
    """Mark the history in `messages` for Anthropic's cache, so longer conversations reuse it."""
    marked: list[Any] = list(messages)
    for end in (len(messages) - 1, len(messages) - 1 - CACHE_LOOKBACK_MESSAGES):
        token_count = costs.estimate_prompt_tokens(request.messages[:end], request.tools)
        if end > 0 and token_count >= MIN_CACHED_TOKENS and (last := messages[end - 1])["content"]:
            part = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}
            marked[end - 1] = {**last, "content": [part]}
    return marked
