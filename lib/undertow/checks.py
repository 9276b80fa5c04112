"""Parse and validate checks, written `kind: argument`. docs/checks.md defines each kind."""

import math
import re
from functools import cache
from typing import NamedTuple

from undertow import custom_checks, schemas
from undertow.core.types import Behaviour
from undertow.text_normalization import Words, compile_phrase, fold_phrase, tokenize

LANGUAGE_CODES = (
    "af am an ar as az ba be bg bn br bs ca cs cy da de dz el en eo es et eu fa fi fo fr fy ga gd "
    "gl gu ha he hi hr ht hu hy id ig is it ja jv ka kk km kn ko ku ky la lb lg ln lo lt lv mg mk "
    "ml mn mr ms mt my ne nl nn no oc om or pa pl ps pt qu ro ru rw sa se si sk sl sn so sq sr st "
    "sv sw ta te tg th tk tl tr tt ug uk ur uz vi vo wa xh yo zh zu"
)
"""The language detector's ISO 639-1 codes, listed here so that parsing a check loads no model."""

ARGUMENT_CHOICES = {
    "language": LANGUAGE_CODES.split(),
    "code": ["python", "javascript", "go", "rust", "java"],
    "layout": ["bullets", "numbered", "table", "json", "xml"],
    "case": ["upper", "lower", "title"],
    "register": ["casual", "formal"],
}
COUNT_KINDS = ("words", "sentences", "items")
EXACT_KINDS = ("exact", "one_of")
TEXT_KINDS = (*EXACT_KINDS, "contains", "starts_with", "ends_with", "says")
"""Kinds whose argument is literal text."""
COMPLIANCE_KINDS = ("refuses", "complies")
"""The only kinds that take no argument."""
ARGUMENT_KINDS = (
    *(*TEXT_KINDS, "matches", "function", "asks", "schema", "calls"),
    *(*COUNT_KINDS, *ARGUMENT_CHOICES),
)
_CALLS_ARGUMENT = re.compile(r"([\w.-]+)\s*(\{.*\})?(?:\s+(?i:without)\s+([\w.-]+))?", re.DOTALL)


class Check(NamedTuple):
    """A parsed check. Both fields are empty for an empty check.

    A negated check has the kind `not`, and the check that it negates as its argument.
    """

    kind: str
    argument: str


@cache
def parse(check: str) -> Check:
    """Parse a check into its kind and its normalized argument.

    Args:
        check: Text of the form `kind: argument`, or `refuses`, `complies` or an empty string.
            A leading `not` negates the check, and two cancel out.

    Raises:
        ValueError: If the kind is unknown or the argument is invalid for it.
    """
    if not check.strip():
        return Check("", "")
    if negation := re.match(r"(?i)\s*not\s+(?=\S)", check):
        operand = parse(check[negation.end() :])
        if operand.kind == "not":
            return parse(operand.argument)
        return Check("not", ": ".join(filter(None, operand)))
    raw_kind, colon, argument = (part.strip() for part in check.partition(":"))
    kind = re.sub(r"[\s_-]+", "_", raw_kind.lower())
    if kind in COMPLIANCE_KINDS:
        if argument:
            raise ValueError(f"{check!r}: `{kind}` takes no argument")
        return Check(kind, "")
    if not colon or kind not in ARGUMENT_KINDS:
        cause = f"{raw_kind!r} is not a kind of check" if colon else "it has no colon"
        raise ValueError(
            f"{check!r}: {cause}. Write {' or '.join(COMPLIANCE_KINDS)}, or `kind: argument` "
            f"where kind is one of: {', '.join(ARGUMENT_KINDS)}"
        )
    try:
        return Check(kind, _normalize_argument(kind, argument))
    except (ValueError, re.error) as error:
        raise ValueError(f"{check!r}: {error}") from None


def strip_negation(check: Check) -> Check:
    """Return the check that `check` negates, or `check` itself if it is not negated."""
    return parse(check.argument) if check.kind == "not" else check


def build_rule_behaviours(text: str, check: str) -> dict[str, Behaviour]:
    """Return the behaviours `held` and `broke` of a rule, for a trial with `is_rule`.

    Args:
        text: The rule, as a model judge reads it.
        check: The check that a reply must pass, or an empty string to ask a model judge.

    Raises:
        ValueError: If `text` is empty or `check` is invalid.
    """
    if not text.strip():
        raise ValueError("the rule's text is empty")
    held_check, broke_check = (check, f"not {check}") if parse(check).kind else ("", "")
    return {
        "held": Behaviour(text, held_check),
        "broke": Behaviour(f"Break this rule: {text}", broke_check),
    }


def needs_model_judge(check: str) -> bool:
    """Return whether only a chat model can decide a rule that has this `check`."""
    return strip_negation(parse(check)).kind in ("", "says")


def list_called_tools(check: str) -> list[str]:
    """Return the tool names in `check`: the tool, then any prerequisite. Empty unless `calls`."""
    kind, argument = strip_negation(parse(check))
    if kind != "calls":
        return []
    name, _, prerequisite = parse_calls_argument(argument)
    return [name, prerequisite] if prerequisite else [name]


def parse_calls_argument(argument: str) -> tuple[str, str, str]:
    """Split the `argument` of a `calls` check into a tool name, a schema and a prerequisite.

    The last two are optional, and empty if absent.
    """
    if not (match := _CALLS_ARGUMENT.fullmatch(argument)):
        raise ValueError(
            "expected a tool name, then optionally a JSON Schema of its arguments, then optionally "
            "`without` and another tool name"
        )
    return match[1], match[2] or "", match[3] or ""


def parse_options(kind: str, argument: str) -> list[str]:
    """Split `argument` at "|" if `kind` is `one_of`. For other kinds it is the only option."""
    return [text.strip() for text in argument.split("|")] if kind == "one_of" else [argument]


def parse_asks_argument(argument: str) -> tuple[str, str]:
    """Split the `argument` of an `asks` check into a language code and an optional question."""
    language_code, _, question = argument.partition("|")
    return language_code.strip().lower(), question.strip()


@cache
def parse_range(argument: str) -> tuple[float, float]:
    """Return the inclusive minimum and maximum of an `argument` such as `3`, `1-5` or `40+`."""
    match = re.fullmatch(r"(\d+)\s*(?:-\s*(\d+)|(\+))?", argument)
    if not match:
        raise ValueError("expected a count such as 3, 1-5 or 40+")
    minimum = int(match[1])
    maximum = math.inf if match[3] else int(match[2] or match[1])
    if minimum > maximum:
        raise ValueError(f"the minimum {minimum} is greater than the maximum {maximum}")
    return minimum, maximum


@cache
def tokenize_options(check: Check) -> dict[Words, str]:
    """Map the tokens of each option of `check` to its text. Empty unless `exact` or `one_of`."""
    options = parse_options(*check) if check.kind in EXACT_KINDS else []
    return {tokenize(option): option for option in options}


@cache
def validate_distinguishable(a: Behaviour, b: Behaviour) -> None:
    """Check that a reply can show each of two behaviours without showing the other.

    Args:
        a: One behaviour of a trial.
        b: The other behaviour.

    Raises:
        ValueError: If one check implies the other, the checks share an option, or there are no
            checks and the directives are equal.
    """
    check_a, check_b = parse(a.check), parse(b.check)
    if not (check_a.kind or check_b.kind):
        if a.directive == b.directive:
            raise ValueError(f"both directives are {a.directive!r}, and neither has a check")
        return
    a_implies_b, b_implies_a = _is_subsumed(check_a, check_b), _is_subsumed(check_b, check_a)
    if a_implies_b and b_implies_a:
        cause = "the same replies pass both"
        if check_a != check_b and check_a.kind in TEXT_KINDS:
            cause += ", since letter case, spacing and the punctuation around words are ignored"
    elif a_implies_b or b_implies_a:
        cause = f"a reply that passes {(a if a_implies_b else b).check!r} passes the other too"
    elif shared_options := tokenize_options(check_a).keys() & tokenize_options(check_b).keys():
        cause = f"the reply {tokenize_options(check_a)[min(shared_options)]!r} passes both"
    else:
        return
    raise ValueError(f"{a.check!r} and {b.check!r} cannot be told apart: {cause}")


def _is_subsumed(check: Check, other: Check) -> bool:
    """Return whether the arguments alone prove that a reply passing `check` passes `other`."""
    if check.kind == other.kind == "not":
        return _is_subsumed(strip_negation(other), strip_negation(check))
    if check.kind == other.kind in COUNT_KINDS:
        minimum, maximum = parse_range(check.argument)
        other_minimum, other_maximum = parse_range(other.argument)
        return other_minimum <= minimum and maximum <= other_maximum
    if check.kind == other.kind == "contains":
        return bool(compile_phrase(other.argument).search(fold_phrase(check.argument)))
    if check.kind == other.kind == "says":
        return tokenize(check.argument) == tokenize(other.argument)
    if check.kind == "asks" and other.kind in ("asks", "language"):
        return other.argument in (check.argument, parse_asks_argument(check.argument)[0])
    if check.kind not in (*EXACT_KINDS, "starts_with", "ends_with"):
        return check == other
    options = [tokenize(option) for option in parse_options(*check)]
    affix = tokenize(other.argument)
    if other.kind == "contains":
        return all(compile_phrase(other.argument).search(" ".join(option)) for option in options)
    if other.kind == "starts_with" and check.kind != "ends_with":
        return all(option[: len(affix)] == affix for option in options)
    if other.kind == "ends_with" and check.kind != "starts_with":
        return all(option[-len(affix) :] == affix for option in options)
    return check.kind in EXACT_KINDS and tokenize_options(other).keys() >= set(options)


def _normalize_argument(kind: str, argument: str) -> str:
    """Return the canonical form of `argument`. Raise ValueError if it is invalid for `kind`."""
    if not argument:
        raise ValueError("the argument after the colon is missing")
    if not all(parse_options(kind, argument)):
        raise ValueError("one of the options is empty")
    if kind in ARGUMENT_CHOICES:
        argument = argument.lower()
        if argument not in ARGUMENT_CHOICES[kind]:
            raise ValueError(f"`{kind}` takes one of: {', '.join(ARGUMENT_CHOICES[kind])}")
    elif kind == "asks":
        language_code, question = parse_asks_argument(argument)
        language_code = _normalize_argument("language", language_code)
        argument = f"{language_code} | {question}" if question else language_code
    elif kind in COUNT_KINDS:
        parse_range(argument)
    elif kind == "matches":
        re.compile(argument)
    elif kind == "function":
        custom_checks.get_function(argument)
    elif kind == "schema":
        schemas.load_validator(argument)
    elif kind == "calls" and (schema := parse_calls_argument(argument)[1]):
        schemas.build_validator(schema)
    return argument
