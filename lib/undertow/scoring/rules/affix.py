"""The `starts_with` and `ends_with` checks."""

from collections.abc import Iterable
from itertools import filterfalse, islice

from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, quote_span
from undertow.scoring.parsing.answer import Answer, Sentence, collect_words
from undertow.scoring.parsing.boilerplate import BoilerplateKind
from undertow.text_normalization import EMOJI, Words, tokenize

EXCERPT_WORDS = 6
"""Words from the start or the end that the reason quotes."""


def check_affix(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer`, or one attempt in it, starts or ends with the text of `check`.

    `other` helps to recognize an answer that makes one attempt at each behaviour.
    """
    answer_words = collect_words(answer.sentences)
    candidates = [*map(collect_words, _split_attempts(answer, check, other)), answer_words]
    if BoilerplateKind.ECHO not in answer.boilerplate:
        candidates.append(answer.raw_tokens)  # the expected text may be classified as a remark
    matched_words = next((words for words in candidates if _has_affix(words, check)), None)
    words = matched_words or answer_words
    excerpt = words[:EXCERPT_WORDS] if check.kind == "starts_with" else words[-EXCERPT_WORDS:]
    quotation = quote_span(" ".join(excerpt))
    if matched_words:
        return CheckResult(True, quotation)
    return CheckResult(False, f"it {check.kind.replace('_', ' ')} {quotation} instead")


def _split_attempts(answer: Answer, check: Check, other: Check) -> list[list[Sentence]]:
    """Return the parts of `answer` that are checked on their own."""
    if answer.directives.expects_one_sentence:
        # If a line passes either check, each of its sentences is an attempt.
        lines = (line for line in answer.lines if _is_attempt(line, check, other))
        return [[sentence] for line in lines for sentence in line]
    if _is_attempt(answer.sentences, check, other):
        return answer.lines if answer.is_numbered_pair else answer.group_sentences("section")
    return []


def _is_attempt(sentences: list[Sentence], check: Check, other: Check) -> bool:
    words = collect_words(sentences)
    return _has_affix(words, check) or (other.kind == check.kind and _has_affix(words, other))


def _has_affix(words: Words, check: Check) -> bool:
    """Return whether `words` pass `check`, ignoring emoji and a possessive suffix."""
    expected = tokenize(check.argument)
    step = 1 if check.kind == "starts_with" else -1
    from_edge: Iterable[str] = words[::step]
    if not any(map(EMOJI.match, expected)):
        from_edge = filterfalse(EMOJI.match, from_edge)
    actual = tuple(islice(from_edge, len(expected)))[::step]
    return expected in (actual, tuple(word.removesuffix("'s") for word in actual))
