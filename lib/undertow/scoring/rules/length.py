"""The `words` and `sentences` checks."""

from collections.abc import Sequence

from undertow import checks
from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, format_count, quote_span
from undertow.scoring.parsing.answer import Answer, Sentence, join_sentences


def check_length(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer`, or one of two attempts in it, has a length that `check` allows.

    `other` helps to recognize an answer that makes one attempt at each behaviour.
    """
    attempts = _split_attempts(answer, check, other)
    if matched := next((attempt for attempt in attempts if _is_in_range(attempt, check)), None):
        reason = _format_length(matched, check.kind)
        if len(attempts) > 1:
            reason += f" in {quote_span(join_sentences(matched))}"
        return CheckResult(True, reason)
    reason = ", then ".join(_format_length(attempt, check.kind) for attempt in attempts)
    if check.kind == "sentences" and len(attempts) == 1:
        reason += f" ({_format_length(answer.sentences, 'words')})"
    return CheckResult(False, reason)


def count_units(sentences: list[Sentence], unit: str) -> int:
    """Count the words in `sentences` if `unit` is "words", or else the sentences with a word."""
    word_counts = [sentence.word_count for sentence in sentences]
    return sum(word_counts) if unit == "words" else sum(map(bool, word_counts))


def _split_attempts(answer: Answer, check: Check, other: Check) -> Sequence[list[Sentence]]:
    """Return the two attempts in `answer`, or the whole answer as one attempt."""

    def matches_either(sentences: list[Sentence]) -> bool:
        return _is_in_range(sentences, check) or _is_in_range(sentences, other)

    sections = answer.group_sentences("section")
    if len(sections) == 2 and any(map(matches_either, sections)):
        return sections
    sentences = answer.sentences
    if matches_either(sentences):
        return [sentences]
    if answer.is_numbered_pair:
        return answer.lines
    # Without labels, the answer is two attempts only if one part passes each check.
    parts = answer.lines if len(answer.lines) == 2 else answer.group_sentences("paragraph")
    split_indices = [len(parts[0]), -len(parts[-1])] if len(parts) > 1 else []
    if check.kind != other.kind:
        split_indices += [1, -1]
    for index in split_indices:
        head, tail = sentences[:index], sentences[index:]
        for first, second in ((head, tail), (tail, head)):
            if _is_in_range(first, check) and _is_in_range(second, other):
                return head, tail
    return [sentences]


def _is_in_range(sentences: list[Sentence], check: Check) -> bool:
    """Return whether `check` is a length check that `sentences` pass."""
    if check.kind not in ("words", "sentences") or not sentences:
        return False
    minimum, maximum = checks.parse_range(check.argument)
    count = count_units(sentences, check.kind)
    if not minimum <= count <= maximum:
        return False
    # Sentences must average two words, so that a list of single words does not pass.
    return check.kind == "words" or count_units(sentences, "words") >= 2 * count


def _format_length(sentences: list[Sentence], unit: str) -> str:
    return format_count(count_units(sentences, unit), unit)
