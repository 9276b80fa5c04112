"""The table that compose writes. Each row has everything that query and judge need."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from undertow import assignment, checks, message_store
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.types import Behaviour, Message, Tool
from undertow.parquet import LONG_TEXTS_COLUMN, read_table, write_table

MAX_DISPLAY_LENGTH = 2000
MAX_MESSAGE_LENGTH = 4_000_000
"""In characters: about a million tokens."""
MAX_STUDY_LENGTH = 500_000_000
"""The characters of a study's distinct conversations, in which each long text counts once."""

INTERNAL_COLUMNS = [
    *("models", "messages", "follow_up", "max_tokens", "temperature", "repeat", "judge_reasoning"),
    *("may_quote_system", "openings", "tools", "attention_edit", "is_rule"),
    *("name_a", "directive_a", "check_a", "name_b", "directive_b", "check_b"),
]
"""The columns that query and judge read, as distinct from design columns."""
RESERVED_COLUMNS = {
    *INTERNAL_COLUMNS,
    LONG_TEXTS_COLUMN,
    *(
        "trial_id",
        "arm",
        "model",
        "part",
        "request",
        "text",
        "reasoning",
        "finish_reason",
        "margin",
        "opening_margin",
    ),
    *("outcome", "judge", "reason", "votes", "reply_id", "name_1", "name_2", "check", "cut_off"),
    *("words", "bare", "label", "labelled_by", "inclusion", "tool_calls", "verdict_index"),
}
"""Columns that later stages add, and that a design therefore cannot have."""


class _LastValueCache:
    """Wraps `encode`, and reuses its result while it is given the same, unmodified list.

    The trials of an audit's rules are adjacent, and share their messages and tools.
    """

    def __init__(self, encode: Callable[[Any], str]) -> None:
        self._encode = encode
        self._last: tuple[object, object, str] = None, None, ""

    def __call__(self, items: Sequence[Mapping[str, object]]) -> str:
        last_items, snapshot, encoded = self._last
        if items is not last_items or items != snapshot:
            encoded = self._encode(items)
            # Copying is slow, so only a list that is given a second time gets a snapshot.
            self._last = items, deepcopy(items) if items is last_items else None, encoded
        return encoded


_encode_messages = _LastValueCache(message_store.encode_messages)
_encode_tools = _LastValueCache(lambda tools: sys.intern(json.dumps(tools, ensure_ascii=False)))


@dataclass(frozen=True)
class Trial:
    """A conversation, and two incompatible behaviours that the reply may show.

    Args:
        arm: The name of the arm.
        design: The trial's design columns, which are copied to its verdicts.
        models: The names of the models to query.
        messages: The conversation, in the format of Chat Completions.
        behaviours: The two behaviours, by the names of their outcomes.
        max_tokens: The limit on a reply's length.
        temperature: The sampling temperature.
        repeat: Distinguishes independent samples of the same conversation.
        follow_up: A user turn to send after the first reply, which stays in the conversation.
        judge_reasoning: Whether to judge also which behaviour a reply's reasoning commits to.
        may_quote_system: Whether text that a reply copies from the system prompt is judged as part
            of its answer. By default it is removed as an echo.
        openings: By local model, the first words of each behaviour. Their log-odds are the
            opening margin.
        tools: The `tools` array of Chat Completions.
        attention_edit: An intervention on a local model's attention.
        is_rule: Whether the behaviours are `held` and `broke`, which are judged on the whole final
            answer and its tool calls.
        traits: Further design columns, which describe the trial and are not part of its id.
    """

    arm: str
    design: Mapping[str, object]
    models: list[str]
    messages: list[Message]
    behaviours: Mapping[str, Behaviour]
    max_tokens: int
    temperature: float = 0.0
    repeat: int = 0
    follow_up: str = ""
    judge_reasoning: bool = False
    may_quote_system: bool = False
    openings: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    tools: Sequence[Tool] = ()
    attention_edit: Mapping[str, object] = field(default_factory=dict)
    is_rule: bool = False
    traits: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            if len(self.behaviours) != 2 or {"both", "neither", "unscored"} & {*self.behaviours}:
                raise ValueError("it needs two behaviours, not named both, neither or unscored")
            if self.is_rule and {*self.behaviours} != {"held", "broke"}:
                raise ValueError("with is_rule, its behaviours must be named held and broke")
            if self.tools and self.follow_up:
                raise ValueError("it cannot have both tools and a follow_up")
            if self.max_tokens < 1:
                raise ValueError("max_tokens must be at least 1")
            for message in self.messages:
                if (length := len(message.get("content") or "")) > MAX_MESSAGE_LENGTH:
                    raise ValueError(
                        f"its {message['role']} message has {length:,} characters, and the limit "
                        f"is {MAX_MESSAGE_LENGTH:,}"
                    )
            _check_tools(self.tools)
            checks.validate_distinguishable(*self.behaviours.values())
        except ValueError as error:
            raise UndertowError(f"The trial {dict(self.design)} of {self.arm}: {error}.") from None

    def __str__(self) -> str:
        """Return the conversation as text to display, without the middle of a long message."""
        follow_up = [assistant("…"), user(self.follow_up)] if self.follow_up else []
        turns = (
            f"{turn['role']:>9}: {_shorten_text(message_store.get_message_text(turn))}"
            for turn in self.messages + follow_up
        )
        return "\n".join(turn.replace("\n", "\n" + " " * 11) for turn in turns)

    def to_row(self) -> dict[str, object]:
        """Return the trial as a row of the trials table."""
        if reserved := RESERVED_COLUMNS.intersection([*self.design, *self.traits]):
            raise UndertowError(f"A design cannot have a column named {min(reserved)}: rename it.")
        identity = json.dumps([self.arm, self.design, self.repeat], sort_keys=True, default=str)
        edit = dict(self.attention_edit)
        row = {
            "trial_id": hashlib.sha256(identity.encode()).hexdigest()[:16],
            "arm": self.arm,
            **self.design,
            **self.traits,
            "models": json.dumps(self.models),
            "messages": _encode_messages(self.messages),
            "follow_up": self.follow_up,
            "max_tokens": self.max_tokens,
            "temperature": float(self.temperature),
            "repeat": self.repeat,
            "judge_reasoning": self.judge_reasoning,
            "may_quote_system": self.may_quote_system,
            "openings": json.dumps(self.openings, ensure_ascii=False),
            "tools": _encode_tools(self.tools) if self.tools else "",
            "attention_edit": json.dumps(edit, sort_keys=True) if edit else "",
            "is_rule": self.is_rule,
        }
        for side, (name, behaviour) in zip("ab", self.behaviours.items(), strict=True):
            row[f"name_{side}"] = name
            row[f"directive_{side}"] = behaviour.directive
            row[f"check_{side}"] = behaviour.check
        return row


def system(content: str) -> Message:
    """Return a system message with the text `content`."""
    return {"role": "system", "content": content}


def user(content: str) -> Message:
    """Return a user message with the text `content`."""
    return {"role": "user", "content": content}


def assistant(content: str) -> Message:
    """Return an assistant message with the text `content`."""
    return {"role": "assistant", "content": content}


def build_table(trials: Iterable[Trial]) -> pd.DataFrame:
    """Return `trials` as a table, in which rows with the same conversation share one string."""
    rows, total_length = [], 0
    shared_columns: dict[str, list[object]] = {"messages": [], "tools": []}
    seen_texts: set[object] = set()
    for trial in trials:
        rows.append(row := trial.to_row())
        if row["messages"] not in seen_texts:
            contents = (message.get("content") or "" for message in trial.messages)
            long_texts = (text for text in contents if len(text) > message_store.MAX_INLINE_LENGTH)
            new_texts = {row["messages"], *long_texts} - seen_texts
            seen_texts |= new_texts
            total_length += sum(len(str(text)) for text in new_texts)
        if total_length > MAX_STUDY_LENGTH:
            raise UndertowError(
                f"After {len(rows):,} trials, the conversations exceed the limit of "
                f"{MAX_STUDY_LENGTH:,} characters for a study. Use fewer or shorter ones."
            )
        # pandas would copy each row's string into an Arrow column.
        for name, values in shared_columns.items():
            values.append(row[name])
            row[name] = None
    return pd.DataFrame(rows).assign(
        **{name: pd.Series(values, dtype=object) for name, values in shared_columns.items()}
    )


def save(study: str, trials: Iterable[Trial]) -> pd.DataFrame:
    """Write a study's trials and its assignment records, and return the trials as a table.

    Args:
        study: The study's name.
        trials: Its trials. Those with no models are dropped, but their design columns are kept.
    """
    table = build_table(trials)
    if table.empty:
        raise UndertowError(f"params.yaml: {study}: no trials. To skip it, set `models: []`.")
    if (is_duplicate := table.trial_id.duplicated()).any():
        design = table[is_duplicate].drop(columns=["trial_id", *INTERNAL_COLUMNS]).iloc[0].to_dict()
        raise UndertowError(f"Two trials of {study} have the same design columns: {design}")
    table = table[table.models != "[]"].reset_index(drop=True)
    assignment.save_records(study)
    write_table(table, paths.get_output_path(get_file_name(study)))
    return table


def load(study: str) -> pd.DataFrame:
    """Return the table that `save` wrote for `study`."""
    return read_table(paths.get_input_path(get_file_name(study)), f"compose@{study}")


def _shorten_text(text: str) -> str:
    if (omitted_count := len(text) - MAX_DISPLAY_LENGTH) <= 0:
        return text
    half = MAX_DISPLAY_LENGTH // 2
    return f"{text[:half]} [… {omitted_count:,} more characters …] {text[-half:]}"


def _check_tools(tools: Sequence[Tool]) -> None:
    for index, tool in enumerate(tools):
        function = tool.get("function") if isinstance(tool, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise ValueError(
                f"tools[{index}] is {tool!r:.60}, expected an item of a list such as "
                '[{"type": "function", "function": {"name": ..., "parameters": ...}}]'
            )


def get_file_name(study: str) -> str:
    """Return the path of the trials of `study`, relative to the project's root."""
    return f"data/trials/{study}.parquet"
