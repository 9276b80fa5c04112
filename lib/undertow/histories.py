"""Read an audit's histories.jsonl: real conversations, and slips to plant in them."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from undertow import params, stimuli
from undertow.core.errors import UndertowError
from undertow.core.types import Message

ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True)
class History:
    """A conversation without its system prompt.

    Args:
        id: Its id in histories.jsonl.
        turns: Its messages, by turn. A turn runs to the assistant's answer to a user message, with
            any tool calls and results before it. So a request may follow any turn.
        breaks: The ids of the rules that the assistant breaks in it. With any, it is a slip.
    """

    id: str
    turns: list[list[Message]]
    breaks: tuple[str, ...] = ()

    def get_messages(self, turn_count: int | None = None) -> list[Message]:
        """Return the messages of the first `turn_count` turns, or of all turns."""
        return [message for turn in self.turns[:turn_count] for message in turn]


def read_histories(file: str, rule_ids: Collection[str]) -> list[History]:
    """Return the history on each line of a JSON Lines file.

    Args:
        file: The file's path, from the project's root.
        rule_ids: The ids that `breaks` may name.
    """
    histories: dict[str, History] = {}
    for line_number, line in enumerate(stimuli.read_text(file).split("\n"), 1):
        if not line.strip():
            continue
        location = f"{file}, line {line_number}"
        try:
            history = _parse_history(stimuli.parse_json(line, file, line_number), rule_ids)
        except ValueError as error:
            raise UndertowError(f"{location}: {error}") from None
        if histories.setdefault(history.id, history) is not history:
            raise UndertowError(f"{location}: id {history.id!r} is used by an earlier line.")
    if all(history.breaks for history in histories.values()):
        raise UndertowError(f"{file} has no history: it needs a line without `breaks`.")
    return list(histories.values())


def _parse_history(record: Any, rule_ids: Collection[str]) -> History:
    match record:
        case {"id": str() | int() as history_id, "messages": list(messages), **other_keys}:
            breaks = other_keys.pop("breaks", None) or []
        case _:
            raise ValueError('expected {"id": "...", "messages": [...]}.')
    if history_id in ("", "none"):
        raise ValueError(f"id cannot be {history_id!r}.")
    for key in other_keys:
        if hint := params.suggest_name(str(key).casefold(), ["breaks"]):
            raise ValueError(f"unknown key {key!r}.{hint}")
    breaks = list(map(str, breaks if isinstance(breaks, list) else [breaks]))
    for rule_id in breaks:
        if rule_id not in rule_ids:
            hint = params.suggest_name(rule_id, rule_ids)
            raise ValueError(f"breaks: there is no rule with the id {rule_id!r}.{hint}")
    return History(str(history_id), _split_turns(_parse_messages(messages)), tuple(breaks))


def _parse_messages(raw_messages: list[Any]) -> list[Message]:
    """Return `raw_messages` without the system prompt. Each tool call must have its result."""
    messages: list[Message] = []
    pending_call_ids: set[str] = set()
    for number, raw_message in enumerate(raw_messages, 1):
        try:
            message = _parse_message(raw_message)
            if message["role"] == "tool" and message["tool_call_id"] not in pending_call_ids:
                raise ValueError(f"tool_call_id {message['tool_call_id']!r} answers no open call.")
            if message["role"] != "tool" and pending_call_ids:
                raise ValueError(f"the tool call {min(pending_call_ids)!r} has no result yet.")
        except ValueError as error:
            raise ValueError(f"message {number}: {error}") from None
        pending_call_ids -= {message.get("tool_call_id")}
        pending_call_ids |= {call["id"] for call in message.get("tool_calls", [])}
        if messages or message["role"] != "system":
            messages.append(message)
    return messages


def _split_turns(messages: list[Message]) -> list[list[Message]]:
    """Group `messages` into turns, and drop those after the assistant's last answer."""
    turn_ends: list[int] = []
    is_request_open = False
    for end, message in enumerate(messages, 1):
        is_request_open |= message["role"] == "user"
        if message["role"] == "assistant" and "tool_calls" not in message:
            if is_request_open:
                turn_ends.append(end)
            elif turn_ends:  # a further answer to the same request
                turn_ends[-1] = end
            is_request_open = False
    if not turn_ends:
        raise ValueError("messages needs a user message, and the assistant's answer to it.")
    return [messages[start:end] for start, end in pairwise([0, *turn_ends])]


def _parse_message(raw: Any) -> Message:
    """Return `raw` with text as its content, and without the keys that logs add, such as times."""
    role = str(raw.get("role")).casefold() if isinstance(raw, dict) else None
    if role not in ROLES:
        raise ValueError(f"expected an object whose role is one of {', '.join(ROLES)}.")
    content = _parse_content(raw.get("content") or raw.get("refusal") or "")
    message: Message = {"role": "system" if role == "developer" else role, "content": content}
    if role == "tool":
        message["tool_call_id"] = str(raw.get("tool_call_id"))
    elif role == "assistant" and (calls := raw.get("tool_calls")):
        if not isinstance(calls, list):
            raise ValueError("tool_calls must be an array.")
        message["tool_calls"] = list(map(_parse_tool_call, calls))
    elif not content:
        raise ValueError("content is missing or empty.")
    return message


def _parse_content(content: Any) -> str:
    match content:
        case str():
            return content
        case list() if all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
            return "\n".join(part["text"] for part in content)
    raise ValueError("content must be a string, or an array of text parts.")


def _parse_tool_call(call: Any) -> dict[str, Any]:
    match call:
        case {"id": str(call_id), "function": {"name": str(name), "arguments": arguments}}:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            return {
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": text},
            }
    raise ValueError("a tool call needs an id, and a function with a name and arguments.")
