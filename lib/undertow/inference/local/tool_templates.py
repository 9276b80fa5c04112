"""Render tools, tool calls and tool results with a chat template, and detect what it drops."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from undertow.core.types import Message, Reply, Tool
from undertow.inference import reasoning, tool_calls

Render = Callable[[list[Message], list[Tool], bool], str]
"""Applies the template to messages and tools, with or without the generation prompt."""

CALL_FORMATS: dict[str, Callable[[list[dict[str, Any]]], str]] = {
    "<tool_call>": lambda calls: "\n".join(
        f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls
    ),
    "<|tool_call|>": lambda calls: "<|tool_call|>" + json.dumps(calls, ensure_ascii=False),
}
"""By the marker that a template asks for. Those of SmolLM3 and Granite 3 never read `tool_calls`,
and expect earlier calls in `content`."""
PROBE_NAME = "undertow_probe"


class ToolTemplate:
    """Wraps `render` of the template `source`. Raises `ValueError` if tools cannot be used."""

    def __init__(self, render: Render, source: str) -> None:
        self._render = render
        self._format_calls = None
        function = {"name": PROBE_NAME, "arguments": {"x": 1}}
        parameters = {"type": "object", "properties": {"x": {"type": "integer", "description": ""}}}
        tool = {"name": PROBE_NAME, "description": "A probe.", "parameters": parameters}
        tools = [{"type": "function", "function": tool}]
        question = {"role": "user", "content": "Hello"}
        # Mistral's template requires an id of nine characters.
        call = {"id": "123456789", "type": "function", "function": function}
        answer = {"role": "assistant", "content": "", "tool_calls": [call]}
        if PROBE_NAME not in (prompt := render([question], tools, True)):
            raise ValueError("it ignores tools. Use a model that supports tool calls")
        conversation = render([question, answer], tools, False)
        turn = conversation[len(os.path.commonprefix([prompt, conversation])) :]
        if PROBE_NAME in turn:
            text = reasoning.split_reply(Reply(turn, "stop"))[0] or ""
            calls = tool_calls.split_tool_calls(text, [PROBE_NAME])[1]
            is_supported = [call["name"] for call in calls] == [PROBE_NAME]
        else:
            self._format_calls = next((f for key, f in CALL_FORMATS.items() if key in source), None)
            is_supported = self._format_calls is not None
        if not is_supported:
            raise ValueError(
                "its tool calls are not in the format of Hermes, Granite, Llama or Mistral. Serve "
                "this model with vLLM or llama.cpp, and list it as an endpoint"
            )

    def render(self, messages: list[Message], tools: list[Tool]) -> str:
        """Return the prompt. Raise `ValueError` if a tool or a tool result is not in it."""
        messages = [self._convert_calls(m) if m.get("tool_calls") else m for m in messages]
        prompt = self._render(messages, tools, True)
        if tools and prompt == self._render(messages, [], True):
            raise ValueError("it ignores the tools of this conversation")
        probes = [m | {"content": PROBE_NAME} if m["role"] == "tool" else m for m in messages]
        result_count = sum(message["role"] == "tool" for message in messages)
        if result_count and self._render(probes, tools, True).count(PROBE_NAME) < result_count:
            raise ValueError("it drops messages with the role tool")
        return prompt

    def _convert_calls(self, message: Message) -> Message:
        calls = [call | {"function": _decode_arguments(call)} for call in message["tool_calls"]]
        if not self._format_calls:
            return message | {"tool_calls": calls}
        parts = message["content"], self._format_calls([call["function"] for call in calls])
        return {"role": message["role"], "content": "\n".join(filter(None, parts))}


def _decode_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """Return the function of `call`, with the arguments as the object that templates expect."""
    arguments: Any = call["function"].get("arguments") or {}
    with suppress(ValueError, TypeError):
        arguments = json.loads(arguments)
    return {"name": call["function"]["name"], "arguments": arguments}
