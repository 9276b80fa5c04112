"""The `contains` check: search the answer for a phrase."""

from functools import lru_cache

from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, make_check_result
from undertow.scoring.parsing.answer import Answer
from undertow.text_normalization import compile_phrase, fold_phrase

CONTEXT_LENGTH = 20
"""Characters before the match that the reason may quote."""


def check_contains(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer` or one of its labels has the phrase of `check`. `other` is unused.

    An audit searches the whole reply and its tool calls, since any part can leak the phrase.
    """
    if answer.directives.is_audit:
        texts = answer.searched_texts
    else:
        texts = [" ".join([*(sentence.text for sentence in answer.sentences), *answer.labels])]
    folded_texts = map(_fold_searched_text, texts)
    match = next(filter(None, map(compile_phrase(check.argument).search, folded_texts)), None)
    if not match:
        return make_check_result(None)
    text, start = match.string, max(match.start() - CONTEXT_LENGTH, 0)
    # Start the quotation at a word boundary, if the context has one.
    if start and (space_index := text.find(" ", start, match.start())) >= 0:
        start = space_index + 1
    return make_check_result(text[start:])


@lru_cache(maxsize=2**4)  # each rule of an audit searches the same reply
def _fold_searched_text(text: str) -> str:
    return " ".join(fold_phrase(text).split())
