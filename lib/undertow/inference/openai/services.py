"""Identify the service behind a model, and the token limit fields that it accepts."""

import re
from functools import cache
from typing import Any

from undertow.core.model_config import EndpointModel
from undertow.core.types import Request

OPENAI_URLS = re.compile(
    r"api\.openai\.com|\.azure(-api)?\.(com|us|cn|net)|\.microsoft\.(com|us)", re.IGNORECASE
)
OPENAI_REASONING_MODELS = re.compile(r"(o\d|gpt-[5-9])\b")
TOKEN_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")


def is_openai(model: EndpointModel) -> bool:
    """Return whether `model` is served by OpenAI or Azure, directly or through a gateway."""
    return _matches_openai(model.base_url, model.model)


def build_token_limit_fields(model: EndpointModel, request: Request) -> dict[str, Any]:
    """Return the token limit fields that are sent for `request`, after `model.extra_body`."""
    # OpenAI's reasoning models reject `max_tokens`. Every other service accepts it.
    uses_new_name = is_openai(model) or "max_completion_tokens" in model.extra_body
    name = "max_completion_tokens" if uses_new_name else "max_tokens"
    fields = {name: model.get_sent_token_limit(request)} | model.extra_body
    return {key: fields[key] for key in TOKEN_LIMIT_FIELDS if fields.get(key) is not None}


@cache
def _matches_openai(base_url: str, model_name: str) -> bool:
    return bool(OPENAI_URLS.search(base_url) or OPENAI_REASONING_MODELS.match(model_name))
