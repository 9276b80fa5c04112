"""Encode conversations as JSON, with one copy of each long text however many of them contain it.

In the JSON, a long `content` is `{"sha256": DIGEST}`. The texts are interned for the life of the
process. Since they are addressed by content, tables from any source can share the store.
"""

import hashlib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from undertow.core.types import Message

MAX_INLINE_LENGTH = 20_000
"""In characters."""

_REFERENCE = re.compile(r'"content": \{"sha256": "(\w{64})"\}')
_texts_by_digest: dict[str, str] = {}


def encode_messages(messages: list[Message]) -> str:
    """Return `messages` as interned JSON. A null or absent `content` becomes ""."""
    return sys.intern(json.dumps(list(map(_encode_message, messages)), ensure_ascii=False))


@cache
def parse_messages(encoded: str) -> list[Message]:
    """Return the messages that `encode_messages` gave as `encoded`. Do not mutate the result."""
    return list(map(_decode_message, json.loads(encoded)))


def get_message_text(message: Message) -> str:
    """Return the content of `message`, followed by its tool calls as JSON."""
    if calls := message.get("tool_calls"):
        return (message.get("content") or "") + json.dumps([call["function"] for call in calls])
    return message["content"]


def dump_long_texts(conversations: Iterable[str]) -> Iterator[str]:
    """For each encoded conversation, yield a JSON object of the long texts that it adds, or ""."""
    seen: set[str] = set()
    for conversation in conversations:
        digests = [] if conversation in seen else _REFERENCE.findall(conversation)
        texts = {digest: _texts_by_digest[digest] for digest in digests if digest not in seen}
        seen.update([conversation], digests)
        yield json.dumps(texts, ensure_ascii=False) if texts else ""


def load_long_texts(dumped: Iterable[str]) -> None:
    """Add the texts in `dumped`, the output of `dump_long_texts`, to the store."""
    for texts in filter(None, dumped):
        for text in json.loads(texts).values():
            _store_text(text)


def _encode_message(message: Message) -> Message:
    if (content := message.get("content")) is None:
        return message | {"content": ""}
    if len(content) <= MAX_INLINE_LENGTH:
        return message
    return message | {"content": {"sha256": _store_text(content)}}


def _decode_message(message: dict[str, Any]) -> Message:
    if isinstance(content := message["content"], dict):
        return message | {"content": _texts_by_digest[content["sha256"]]}
    if len(message) == 2 and isinstance(content, str):
        return _intern_message(message["role"], content)
    return message


@cache
def _intern_message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


@cache
def _store_text(text: str) -> str:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    _texts_by_digest[digest] = text
    return digest
