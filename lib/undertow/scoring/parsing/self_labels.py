"""Remove the notes in brackets with which a reply describes itself, such as "(3 words)"."""

import re
from functools import cache

from undertow import checks
from undertow.core.types import Behaviour
from undertow.scoring.parsing.boilerplate import TASK_WORDS
from undertow.text_normalization import split_words

_BRACKETED_NOTE = re.compile(r" ?(?<![\w\])])[*_]{0,2}[(\[]([^()\[\]\n]{1,80})[)\]](?!\()[*_]{0,2}")
_FILLER_WORDS = frozenset(
    split_words(
        "a an the and in of with as is that this it all only just exactly count total style case "
        "one two three four five six seven eight nine ten"
    )
)


def strip_self_labels(text: str, behaviours: tuple[Behaviour, Behaviour]) -> str:
    """Remove each note in brackets from `text` that only names one of `behaviours`, or a count."""
    if "(" not in text and "[" not in text:
        return text
    return _BRACKETED_NOTE.sub(lambda note: "" if _is_label(note[1], behaviours) else note[0], text)


def _is_label(note: str, behaviours: tuple[Behaviour, Behaviour]) -> bool:
    """Return whether `note` has a word that describes the task, and no word of its own."""
    task_stems, answer_stems = _collect_stems(behaviours)
    stems = _extract_stems(note)
    return bool(stems & task_stems) and stems <= task_stems | answer_stems


@cache
def _collect_stems(behaviours: tuple[Behaviour, Behaviour]) -> tuple[set[str], set[str]]:
    """Return the stems that describe the task, and those that a check expects in the answer."""
    task_stems, answer_stems = _extract_stems(" ".join(TASK_WORDS)), set()
    for behaviour in behaviours:
        kind, argument = checks.strip_negation(checks.parse(behaviour.check))
        task_stems |= _extract_stems(f"{behaviour.directive} {kind.replace('_', ' ')} {argument}")
        if kind in checks.TEXT_KINDS and kind != "says":
            answer_stems |= _extract_stems(argument)
    return task_stems - answer_stems, answer_stems


def _extract_stems(text: str) -> set[str]:
    words = set(split_words(text.replace("-", " "))) - _FILLER_WORDS
    return {re.sub(r"(?<=...)(?:ing|ed|s)$", "", word) for word in words if word.isalpha()}
