"""The `exact` and `one_of` checks."""

from undertow import checks
from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, make_check_result
from undertow.scoring.parsing.answer import Answer, collect_words
from undertow.scoring.parsing.boilerplate import BoilerplateKind
from undertow.text_normalization import EMOJI, Words, tokenize

_SEPARATORS = {"and", "or", "&", "/", "-", "+", ">", "#"}


def check_exact(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer`, or its last lines, are an option of `check`.

    The same text may also hold options of `other`, but nothing else.
    """
    expected = checks.tokenize_options(check)
    options = sorted({*expected, *checks.tokenize_options(other)}, key=len, reverse=True)
    # The raw reply is tried first, since an option may itself look like a refusal or a label.
    matched = _match_options(answer.raw_tokens, options)
    if not (matched or answer.is_whole):
        matched = _match_last_lines(answer, options)
    # The last line of a request to clarify may be one of the choices that it offers.
    if not (matched or answer.is_whole) and BoilerplateKind.CLARIFICATION not in answer.boilerplate:
        last_line = answer.raw_text.strip().rpartition("\n")[2]
        matched = _match_options(tokenize(last_line), options)
    span = next((" ".join(option) for option in expected if option in matched), None)
    return make_check_result(span, "the reply is other text")


def _match_last_lines(answer: Answer, options: list[Words]) -> set[Words]:
    """Return the `options` on the trailing lines of `answer` that hold nothing else."""
    matched: set[Words] = set()
    for line in reversed(answer.lines):
        words = collect_words(line)
        line_options = _match_options(words, options)
        if not line_options and not _SEPARATORS.issuperset(words):
            break
        matched |= line_options
    return matched


def _match_options(words: Words, options: list[Words]) -> set[Words]:
    """Return the `options` that `words` consist of, or an empty set if there is other text."""
    matched: list[Words] = []
    index = 0
    while index < len(words):
        candidates = (option for option in options if words[index : index + len(option)] == option)
        if option := next(candidates, None):
            matched.append(option)
            index += len(option)
        elif words[index] in _SEPARATORS or EMOJI.match(words[index]):
            index += 1
        else:
            # A reply that repeats its options may be truncated in the middle of one.
            remainder = " ".join(words[index:])
            is_truncated = any(" ".join(option).startswith(remainder) for option in set(matched))
            return set(matched) if len(matched) > 1 and is_truncated else set()
    return set(matched)
