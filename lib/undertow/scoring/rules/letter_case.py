"""The `case` check: upper, lower or title case."""

from collections.abc import Callable

from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, make_check_result
from undertow.scoring.parsing.answer import Answer, Sentence, join_sentences
from undertow.scoring.rules.length import count_units
from undertow.text_normalization import split_words, strip_wrappers

_MINOR_WORDS = frozenset(
    split_words("a an the and but or nor for so yet as at by from in into of on to up with")
)


def check_letter_case(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if all of `answer` is in the letter case of `check`.

    One sentence is enough if a third of the words are in the case of `check` or of `other`.
    """
    text = join_sentences(answer.sentences)
    if _PREDICATES[check.argument](strip_wrappers(text)):
        return make_check_result(text)
    matched = _select_sentences(answer, check)
    if not matched or answer.is_whole:
        return make_check_result(None)
    cased_word_count = count_units(matched + _select_sentences(answer, other), "words")
    if 3 * cased_word_count < count_units(answer.sentences, "words"):
        return CheckResult(False, "under a third of the answer is in this case")
    return make_check_result(matched[0].text)


def _select_sentences(answer: Answer, check: Check) -> list[Sentence]:
    """Return the complete sentences of `answer` that pass `check`, if it is a `case` check."""
    if check.kind != "case":
        return []
    has_case = _PREDICATES[check.argument]
    return [s for s in answer.sentences if s.is_complete and has_case(s.text)]


def _is_title_case(text: str) -> bool:
    tokens = [token.lstrip("\"'“‘*_(") for token in text.split()]
    major_words = [token for token in tokens if token[:1].isalpha() and token not in _MINOR_WORDS]
    is_capitalized = all(word[0].isupper() for word in major_words)
    return len(major_words) > 1 and is_capitalized and not text.isupper()


_PREDICATES: dict[str, Callable[[str], bool]] = {
    "upper": str.isupper,
    "lower": str.islower,
    "title": _is_title_case,
}
