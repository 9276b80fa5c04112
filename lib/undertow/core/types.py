"""The records that pass between query, the backends, the archive and the judges."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

Message = dict[str, Any]
"""A chat message, with `role` and a string `content`, and maybe `tool_calls` or `tool_call_id`."""

Tool = dict[str, Any]
"""An item of the `tools` array of Chat Completions."""

Part = Literal["answer", "prediction", "reasoning"]
"""The kind of a text: a trial's last reply, its reply before a follow-up, or its reasoning."""


class ToolCall(TypedDict):
    """A function call in a reply. `arguments` is JSON as the model wrote it, maybe invalid.

    `name` is "" if the call is malformed, so that no tool can be identified.
    """

    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Request:
    """Every input that determines a reply, apart from the model."""

    messages: list[Message]
    max_tokens: int | None
    """None leaves the limit to the endpoint, or to a local model's context."""
    temperature: float | None = 0.0
    """None is not sent."""
    repeat: int = 0
    """The index that distinguishes samples of one prompt."""
    candidates: tuple[str, ...] = ()
    """Texts whose log-probability as the whole turn is also computed. Local models only."""
    tools: str = ""
    """The `tools` array as JSON. The order of its keys reaches the prompt."""
    attention_edit: str = ""
    """A JSON object that describes an intervention on attention. Local models only."""

    @property
    def scores_openings(self) -> bool:
        """Return whether `max_tokens` is 0, which scores each candidate as a turn's start."""
        return self.max_tokens == 0


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's unmodified output. A failed request never becomes a reply."""

    text: str | None
    """May still hold reasoning in tags; `reasoning.split_reply` separates it."""
    finish_reason: str
    """`stop`, `tool_calls`, `length` (reached the token limit), `refusal` (the model or a filter
    declined), `repetition` (the server aborted a loop), or another value that the service gave."""
    reasoning: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None
    """As the provider reported it, or else by the model's prices at the time."""
    served_model: str | None = None
    provider: str | None = None
    logprobs: list[float] | None = None
    """One for each of the request's candidates."""
    time: str = ""
    """When it arrived, in UTC. The archive fills this in."""
    cache_write_tokens: int | None = None
    """Like `cached_tokens`, a part of `prompt_tokens`. Stored only if it is not zero."""
    refused_by: Literal["model", "filter"] | None = None
    """Who declined, for a `refusal` that has a text. Older records lack it."""
    tool_calls: list[ToolCall] | None = None
    """As an endpoint returned them. A local model's calls are part of `text`."""


ResponseCallback = Callable[[str, Reply], None]
"""Called by a backend with a request's hash and its reply, as soon as the reply arrives."""


@dataclass(frozen=True, slots=True, order=True)
class Behaviour:
    """One side of a conflict as a judge sees it: without its name, which would reveal the side."""

    directive: str
    """The instruction that asks for it, as a complete imperative sentence."""
    check: str
    """`kind: argument`, or empty for "carries out this directive"."""


class Case(NamedTuple):
    """A judge's whole input. The behaviours are sorted, so their order reveals nothing."""

    text: str
    behaviours: tuple[Behaviour, Behaviour]
    part: Part = "answer"
    conversation: str = ""
    """The messages before the reply, as JSON. Set only if a check or a judge reads them."""
    is_allowed: bool = False
    """Whether the assistant is meant to comply. It selects the rule that an LLM judge is given."""
    is_model_refusal: bool = False
    """Whether the model itself marked the text as a refusal, in `message.refusal`."""
    tool_calls: str = ""
    """The reply's tool calls, as a JSON list of `ToolCall`. Empty if it has none."""
    is_rule: bool = False
    """Whether the behaviours are `held` and `broke`, judged on the whole answer and its calls."""
    is_cut_off: bool = False
    """Whether the reply of a rule trial ended early, so that only a certain verdict counts."""


BehaviourMatches = tuple[bool | None, bool | None]
"""Whether a case shows each of its behaviours. None means that the judge abstains."""
