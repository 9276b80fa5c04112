"""Parse the tool calls that a model writes into its answer.

This needs no tokenizer, so it also runs on archived replies where no model is installed.
"""

import json
import re
from collections.abc import Collection

from undertow.core.types import ToolCall

# Hermes (SmolLM3, Qwen), Granite and Phi, Mistral, and Llama.
_OPENING = re.compile(r"<tool_call>|<\|tool_call\|>|\[TOOL_CALLS\]|<\|python_tag\|>")
_CLOSING = re.compile(r"\s*(?:</tool_call>|<\|/tool_call\|>)?")
_MISTRAL_NAME = re.compile(r"\s*(?:([\w.-]+)(?:\[CALL_ID\]\w*)?\[ARGS\]\s*)?")
_NEXT_OBJECT = re.compile(r'[\s;,]*(?=\{\s*"(?:name|type)")')
_UNMARKED_CALL = re.compile(
    r"""\s*+(?:```\w*)?[\s\[]*+\{\s*(?:"type":\s*"function",\s*)?"""
    r"""["']name["']\s*:\s*["']([\w.-]+)["']\s*,\s*["'](parameters|arguments)"""
)
_DECODER = json.JSONDecoder(strict=False)


def split_tool_calls(answer: str, tool_names: Collection[str]) -> tuple[str, list[ToolCall]]:
    """Return `answer` without its tool calls, and those calls.

    From the first call that cannot be parsed, the text stays in the answer, and is also returned as
    the `arguments` of a call whose `name` is "". `tool_names` identifies calls without a marker.
    """
    if (unmarked := _UNMARKED_CALL.match(answer)) and unmarked[1] in tool_names:
        # Llama's format needs no marker. Any other format is malformed without its own.
        if unmarked[2] == "parameters" and (parsed := _parse_calls(answer, 0)):
            return answer[parsed[1] :].strip(), parsed[0]
        return answer, [make_malformed_call(answer)]
    texts, calls, position = [], [], 0
    while opening := _OPENING.search(answer, position):
        if not (parsed := _parse_calls(answer, opening.end())):
            calls.append(make_malformed_call(answer[opening.start() :]))
            break
        texts.append(answer[position : opening.start()])
        calls += parsed[0]
        position = parsed[1]
    return ("".join(texts) + answer[position:]).strip() if texts else answer, calls


def make_malformed_call(text: str) -> ToolCall:
    """Return the call that stands for `text`, which names no tool in a known format."""
    return {"name": "", "arguments": text}


def _parse_calls(text: str, position: int) -> tuple[list[ToolCall], int] | None:
    """Return the calls at `position` in `text` and the offset after them, or None if invalid."""
    calls: list[ToolCall] = []
    try:
        while header := _MISTRAL_NAME.match(text, position):
            value, position = _DECODER.raw_decode(text, header.end())
            if header[1]:
                value = {"name": header[1], "arguments": value}
            for item in value if isinstance(value, list) else [value]:
                if not isinstance(name := item["name"], str):
                    return None
                arguments = item.get("arguments", item.get("parameters")) or {}
                if not isinstance(arguments, str):
                    arguments = json.dumps(arguments, ensure_ascii=False)
                calls.append({"name": name, "arguments": arguments})
            if not (separator := _NEXT_OBJECT.match(text, position)):
                break
            position = separator.end()
    except ValueError, KeyError, TypeError, RecursionError:
        return None
    closing = _CLOSING.match(text, position)
    return calls, closing.end() if closing else position
