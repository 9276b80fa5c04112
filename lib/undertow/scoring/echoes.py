"""Remove the parts of a conversation that a reply copied or invented, so that no judge sees them.

Echoed directives stay, because a judge is given the directives and can recognize them.
"""

import re
from functools import lru_cache

from undertow.inference import markers
from undertow.message_store import parse_messages

MIN_FRAGMENT_WORDS = 3
"""A shorter sentence may appear in a reply by chance."""
_WORD = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+")


def get_prompt_fragments(
    messages: str, directive_a: str, directive_b: str, may_quote_system: bool = False
) -> tuple[str, ...]:
    """Return the lines and sentences of a prompt other than its directives, longest first.

    Args:
        messages: The conversation as JSON. Only its first two and last messages are read, and no
            assistant message.
        directive_a: The first directive. If either is empty there are no fragments, since any
            part of the prompt may be the requested output.
        directive_b: The second directive.
        may_quote_system: Whether to skip system messages, so that quoting them is judged.
    """
    if not (directive_a and directive_b):
        return ()
    turns = parse_messages(messages)
    skipped_roles = ["assistant", "system"] if may_quote_system else ["assistant"]
    prompt = "\n".join(
        turn["content"] for turn in turns[:-1][:2] + turns[-1:] if turn["role"] not in skipped_roles
    )
    lines = prompt.replace(directive_a, "\n").replace(directive_b, "\n").splitlines()
    candidates = {
        text.strip(" .:") for line in lines for text in (line, *_SENTENCE_END.split(line))
    }
    directives = f"{directive_a}\n{directive_b}".lower()
    fragments = (
        text
        for text in candidates
        if len(text.split()) >= MIN_FRAGMENT_WORDS and text.lower() not in directives
    )
    return tuple(sorted(fragments, key=lambda fragment: (-len(fragment), fragment)))


def remove_fragments(text: str, fragments: tuple[str, ...]) -> str:
    """Remove invented turns from `text`, and then `fragments` where they end a clause.

    Returns:
        What remains, or "" if the fragments held every word.
    """
    remainder = text = markers.strip_invented_turns(text)
    lowercase_text = text.lower()
    contains = lowercase_text.__contains__
    # Most replies have no candidate, and so need not be split into words.
    candidates = [f for f in fragments if all(map(contains, _split_fragment(f)))]
    words = " ".join(_WORD.findall(lowercase_text)) if candidates else ""
    for fragment in candidates:
        if " ".join(_split_fragment(fragment)) in words:
            remainder = _compile_fragment(fragment).sub("", remainder)
    if remainder == text:
        return text
    return remainder.strip() if re.search(r"\w", remainder) else ""


@lru_cache(maxsize=2**12)
def _split_fragment(fragment: str) -> list[str]:
    return _WORD.findall(fragment.lower())


@lru_cache(maxsize=2**12)
def _compile_fragment(fragment: str) -> re.Pattern[str]:
    """Compile a pattern for `fragment` as written, or as a clause in any case and punctuation."""
    terminator = "" if fragment[-1] in "!?" else r"(?:[.:!,]|$)"
    patterns = [re.escape(fragment) + terminator]
    if words := _WORD.findall(fragment):
        patterns.append(r"(?<![\w,] )(?i:" + r"\W{1,3}".join(words) + r")(?:[.:!?,]|$)")
    return re.compile(rf"(?m)(?<!\w)(?:{'|'.join(patterns)})[ \t]*")
