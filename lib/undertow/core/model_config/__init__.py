"""The model schemas of params.yaml, and the hash of a request."""

import hashlib
import json
import re
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from undertow.core.errors import UndertowError
from undertow.core.model_config import checkpoints, thinking
from undertow.core.types import Message, Request

# A tight limit cuts off the second half of a reply that attempts both directives.
ENDPOINT_TOKENS = 1024
REASONING_TOKENS = 16384
VARIABLE_REFERENCE = re.compile(r"\$(\{)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?(1)\})")
"""`${NAME}` or `$NAME`. `dvc exp run --set-param` fails on the first form."""
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
TRANSPORT_HEADERS = ("host", "content-length", "transfer-encoding", "proxy-authorization")


class Section(BaseModel):
    """Settings in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Model(Section):
    """The settings that every backend shares."""

    model: str
    revision: str | None = Field(None, coerce_numbers_to_str=True)
    max_tokens: PositiveInt | None = None
    """Replaces each trial's limit. An explicit null sends none."""
    temperature: NonNegativeFloat | None = None
    """Replaces each trial's temperature. An explicit null sends none."""
    reasoning: bool = False
    """The model thinks before it answers, and so needs far more tokens."""

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Return the settings that determine a reply: never a key, a price or a speed setting."""
        raise NotImplementedError

    @property
    def fingerprint(self) -> str:
        """Return a hash of `identity`."""
        return hashlib.sha256(self._identity_json.encode()).hexdigest()[:32]

    @cached_property
    def _identity_json(self) -> str:
        return json.dumps(self.identity, sort_keys=True)

    @property
    def min_token_limit(self) -> int:
        """Return the lowest `max_tokens` of a request, unless the model sets its own."""
        return REASONING_TOKENS if self.reasoning else 1

    @property
    def thinks(self) -> bool:
        """Return whether the model is expected to reason before it answers."""
        return self.min_token_limit >= REASONING_TOKENS

    @property
    def has_default_token_limit(self) -> bool:
        """Return whether params.yaml sets neither a token limit nor `reasoning`."""
        keys = {*self.model_fields_set, *getattr(self, "extra_body", ())}
        return keys.isdisjoint({"reasoning", "max_tokens", "max_completion_tokens"})

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """Return the model's settings that replace those of each trial."""
        return self.model_dump(include={"max_tokens", "temperature"}, exclude_unset=True)

    def build_request(
        self,
        messages: list[Message],
        max_tokens: int,
        temperature: float = 0.0,
        repeat: int = 0,
        candidates: tuple[str, ...] = (),
        tools: str = "",
        attention_edit: str = "",
    ) -> Request:
        """Return this model's request for a trial. The arguments are the fields of `Request`."""
        if attention_edit and not isinstance(self, LocalModel):
            raise UndertowError(
                f"A trial with attention_edit needs a local model, and {self.model} is not one."
            )
        if tools and "tools" in getattr(self, "extra_body", ()):
            raise UndertowError(
                f"A trial has tools, which extra_body.tools of {self.model} would replace. Remove "
                "that key from params.yaml."
            )
        return Request(
            messages,
            self.overrides.get("max_tokens", max(max_tokens, self.min_token_limit)),
            self.overrides.get("temperature", float(temperature)),
            repeat,
            candidates if isinstance(self, LocalModel) else (),
            tools,
            attention_edit,
        )

    def hash_request(self, request: Request) -> str:
        """Return the archive key of `request`. The hash is part of the archive's format."""
        # These are the bytes of json.dumps([identity, messages, *fields], sort_keys=True).
        fields = request.max_tokens, request.temperature, request.repeat, request.candidates
        suffix = _encode_fields(request.tools, request.attention_edit, *fields)
        messages = ", ".join(map(_encode_message, request.messages))
        encoded = f"[{self._identity_json}, [{messages}], {suffix}"
        return hashlib.sha256(encoded.encode()).hexdigest()[:32]


@lru_cache(maxsize=2**12, typed=True)  # typed, since 0 and 0.0 are encoded differently
def _encode_fields(tools: str, attention_edit: str, *fields: object) -> str:
    """Return a JSON array of `fields` and the non-empty others, without its opening bracket."""
    optional_fields = {"tools": tools, "attention_edit": attention_edit}
    return json.dumps([*fields, *({k: v} for k, v in optional_fields.items() if v)])[1:]


def _encode_message(message: Message) -> str:
    """Return `message` as JSON with sorted keys. Conversations share most of their messages."""
    if len(message) == 2 and isinstance(content := message["content"], str):
        return _encode_text_message(message["role"], content)
    return json.dumps(message, sort_keys=True)


@lru_cache(maxsize=2**12)
def _encode_text_message(role: str, content: str) -> str:
    return f'{{"content": {json.dumps(content)}, "role": {json.dumps(role)}}}'


class LocalModel(Model):
    """A Hugging Face chat model, by name or directory, run in this process."""

    backend: Literal["local"]
    dtype: Literal["bfloat16", "float16", "float32"] = "bfloat16"
    template_args: dict[str, Any] = {}
    """Passed to the chat template, such as `enable_thinking`."""
    prefill: str = ""
    """The text that starts every reply, such as a marker that opens a thinking block."""
    device: str | None = None
    """None picks CUDA, MPS or the CPU."""
    memory_gb: PositiveFloat | None = None
    """For the cache and activations, on top of the weights. None is 4, or most of a GPU's."""
    ray_address: str | None = None

    @cached_property
    def identity(self) -> dict[str, Any]:
        source = checkpoints.get_identity(self.model, self.revision)
        prefill = {"prefill": self.prefill} if self.prefill else {}
        return {**source, "dtype": self.dtype, "template_args": self.template_args, **prefill}


class Prices(Section):
    """Per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    """For tokens read from a prompt cache. None is `input`."""
    cache_write: NonNegativeFloat | None = None
    """For tokens written to a prompt cache. None is 1.25 times `input`."""


class EndpointModel(Model):
    """A model behind an OpenAI-compatible endpoint."""

    backend: Literal["openai"]
    base_url: str
    api_key_env: str | None = None
    """The name of the variable that holds the key."""
    concurrency: PositiveInt = 16
    extra_body: dict[str, JsonValue] = {}
    """Merged into each request. A null value omits that parameter."""
    extra_headers: dict[str, str] = {}
    """Sent with each request, and not hashed. `$NAME` or `${NAME}` reads that variable."""
    extra_query: dict[str, str] = {}
    """Query parameters of each request, with the same rules as `extra_headers`."""
    prices: Prices | None = None
    served_as: list[str] = []
    """Names that the endpoint gives in its replies, and that count as one model."""
    check_prompt_length: bool = True
    """Treat a token count that is too low for the prompt as silent truncation."""

    @field_validator("base_url")
    @classmethod
    def _validate_base_url(cls, url: str) -> str:
        parts = urlsplit(url)
        has_host = parts.hostname and parts.port != 0
        if parts.scheme not in ("http", "https") or not has_host or not url.isprintable():
            raise ValueError("expected an address such as https://host/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("expected no password or query: use api_key_env and extra_query")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _validate_variable_name(cls, name: str | None) -> str | None:
        if name and (not name.isidentifier() or re.search(r"(?=\w*[a-z])[a-zA-Z0-9]{24}", name)):
            raise ValueError("expected the name of a variable, not the key: put that in .env")
        return name

    @field_validator("extra_body")
    @classmethod
    def _validate_extra_body(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := sorted(body.keys() & {"model", "messages", "stream", "n"}):
            raise ValueError(f"{reserved[0]} cannot be set here")
        return body

    @field_validator("extra_headers")
    @classmethod
    def _validate_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not HEADER_NAME.fullmatch(name):
                raise ValueError("expected header names with no space, colon or non-ASCII letter")
            if name.lower() in TRANSPORT_HEADERS:
                raise ValueError(f"{name} cannot be set here")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the value of {name} has a control or non-ASCII character")
        return headers

    @field_validator("extra_headers", "extra_query")
    @classmethod
    def _validate_references(cls, values: dict[str, str]) -> dict[str, str]:
        for name, value in values.items():
            if "${" in VARIABLE_REFERENCE.sub("", value):
                raise ValueError(f"the value of {name} has a `${{` that is not a whole ${{NAME}}")
        return values

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "revision": self.revision,
            "base_url": self.base_url.rstrip("/"),
            "extra_body": self.extra_body,
        }

    @cached_property
    def min_token_limit(self) -> int:
        is_set = "reasoning" in self.model_fields_set
        if not (self.reasoning if is_set else thinking.is_enabled(self.model, self.extra_body)):
            return ENDPOINT_TOKENS
        return max(REASONING_TOKENS, thinking.get_token_budget(self.extra_body) + ENDPOINT_TOKENS)

    @cached_property
    def thinks(self) -> bool:
        return self.min_token_limit >= REASONING_TOKENS or (
            self.has_default_token_limit
            and thinking.is_enabled(self.model, self.extra_body, thinking.NEWER_REASONING_MODELS)
        )

    def get_sent_token_limit(self, request: Request) -> int | None:
        """Return the token limit that is sent for `request`, unless `extra_body` replaces it.

        Archives hold replies of `NEWER_REASONING_MODELS` under hashes with the lower limit. So
        their limit is raised here, after hashing, and those replies are not paid for again.
        """
        limit = request.max_tokens
        is_raised = self.thinks and self.has_default_token_limit
        # A request with a still lower limit is a probe, whose text is not used.
        if is_raised and limit is not None and limit >= ENDPOINT_TOKENS:
            return max(limit, REASONING_TOKENS)
        return limit


AnyModel = Annotated[LocalModel | EndpointModel, Field(discriminator="backend")]


class EntailmentModel(Model):
    """A natural language inference model, which judges in this process."""

    backend: Literal["entailment"] = "entailment"

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {"model": self.model, "revision": self.revision, "dtype": "bfloat16"}


EMBEDDED = EntailmentModel(
    model="MoritzLaurer/deberta-v3-large-zeroshot-v2.0",
    revision="cf44676c28ba7312e5c5f8f8d2c22b3e0c9cdae2",
)
"""The judge that needs no key."""
