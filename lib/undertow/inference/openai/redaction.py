"""Remove secrets from what a server sends, before any of it is shown or stored."""

import html
import re
from collections.abc import Iterable
from typing import Any

PLACEHOLDER = "[key]"
MIN_UNAMBIGUOUS_LENGTH = 12
"""A shorter secret, such as `ollama` or `EMPTY`, may be an ordinary word in a reply."""
MASKED_KEY = r"\bsk-[\w*-]{8,}"
"""OpenAI's errors quote the first and last characters of a key."""


class Redactor:
    """Replaces `secrets`, whether they are literal or escaped for JSON, a URL or HTML."""

    def __init__(self, secrets: Iterable[str]) -> None:
        # Longest first, because one secret may contain another.
        ordered = sorted(filter(None, secrets), key=len, reverse=True)
        long = [_build_pattern(text) for text in ordered if len(text) >= MIN_UNAMBIGUOUS_LENGTH]
        short = [rf"(?<!\w){_build_pattern(text)}(?!\w)" for text in ordered[len(long) :]]
        self._reply_pattern = re.compile("|".join(long)) if long else None
        self._error_pattern = re.compile("|".join([*long, *short, MASKED_KEY]))

    def redact_reply(self, payload: Any) -> Any:
        """Return the decoded JSON `payload` without the secrets that cannot be ordinary words."""
        return _replace_matches(self._reply_pattern, payload) if self._reply_pattern else payload

    def redact_error(self, error: Any) -> Any:
        """Return `error`, which is text or decoded JSON, without any secret."""
        return _replace_matches(self._error_pattern, error)


def _build_pattern(secret: str) -> str:
    return "".join(map(_build_character_pattern, secret))


def _build_character_pattern(character: str) -> str:
    # An error may quote another server's JSON, which doubles the backslashes at each level.
    code, literal = ord(character), re.escape(character)
    percent_encoded = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    forms = [literal, rf"(?i:\\{{1,8}}u{code:04x}|{percent_encoded})"]
    if not character.isalnum():
        forms += [rf"\\{{1,8}}{literal}", rf"(?i:&#0*{code};|&#x0*{code:x};)"]
        forms += [r"\+" if character == " " else re.escape(html.escape(character))]
    return f"(?:{'|'.join(dict.fromkeys(forms))})"


def _replace_matches(pattern: re.Pattern[str], value: Any) -> Any:
    if isinstance(value, str):
        return pattern.sub(PLACEHOLDER, value)
    if isinstance(value, list):
        return [_replace_matches(pattern, item) for item in value]
    if isinstance(value, dict):
        return {key: _replace_matches(pattern, item) for key, item in value.items()}
    return value
