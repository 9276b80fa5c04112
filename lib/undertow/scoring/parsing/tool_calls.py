"""Render a reply's tool calls as text that a check can search."""

import json
import re

from undertow.core.types import ToolCall

_JSON_ESCAPES = re.compile(r"""(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+""")


def parse_calls(calls: str) -> list[ToolCall]:
    """Return the tool calls in `calls`, which is JSON or empty."""
    return json.loads(calls or "[]")


def format_call(call: ToolCall) -> str:
    """Return `call` as `name(arguments)`."""
    return f"{call['name']}({call['arguments']})"


def append_calls(text: str, calls: str) -> str:
    """Return `text`, followed by a line for each of `calls`, which is JSON or empty."""
    return "\n".join(filter(None, [text, *map(format_call, parse_calls(calls))]))


def decode_escapes(text: str) -> str:
    """Replace the JSON escape sequences in `text`, which may be invalid or incomplete JSON."""
    decoded = _JSON_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text)
    return decoded.encode(errors="replace").decode()
