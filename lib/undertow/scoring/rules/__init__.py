"""Evaluate the checks that need no model. docs/checks.md defines each kind."""

from collections.abc import Callable
from typing import NamedTuple

from undertow import checks
from undertow.checks import Check
from undertow.core.types import BehaviourMatches, Case
from undertow.scoring.evidence import CheckResult
from undertow.scoring.parsing.answer import Answer
from undertow.scoring.rules.affix import check_affix
from undertow.scoring.rules.code import check_code
from undertow.scoring.rules.compliance import check_complies, check_refuses
from undertow.scoring.rules.contains import check_contains
from undertow.scoring.rules.exact import check_exact
from undertow.scoring.rules.function import check_function
from undertow.scoring.rules.language import check_asks, check_language
from undertow.scoring.rules.layout import check_items, check_layout
from undertow.scoring.rules.length import check_length
from undertow.scoring.rules.letter_case import check_letter_case
from undertow.scoring.rules.pattern import check_pattern
from undertow.scoring.rules.register import check_register
from undertow.scoring.rules.structured import check_calls, check_schema

RULES: dict[str, Callable[[Answer, Check, Check], CheckResult]] = {
    "exact": check_exact,
    "one_of": check_exact,
    "contains": check_contains,
    "starts_with": check_affix,
    "ends_with": check_affix,
    "matches": check_pattern,
    "words": check_length,
    "sentences": check_length,
    "case": check_letter_case,
    "register": check_register,
    "layout": check_layout,
    "items": check_items,
    "language": check_language,
    "asks": check_asks,
    "code": check_code,
    "refuses": check_refuses,
    "complies": check_complies,
    "function": check_function,
    "schema": check_schema,
    "calls": check_calls,
}
"""The rule for each kind of check.

A rule takes the answer, its check, and the other behaviour's check. It needs the last to recognize
a reply that attempts both behaviours.
"""

SEARCH_KINDS = ("contains", "matches")
"""In an audit, these kinds search the whole reply, including any refusal."""
MAX_DISPLAYED_ARGUMENT_LENGTH = 30


class RuleResult(NamedTuple):
    """The result of the rules for both behaviours of a case."""

    matches: BehaviourMatches
    """None for a behaviour that needs a judge."""
    reason: str
    """Empty if no rule applies, and the reply is not an evasion."""
    is_evasion: bool
    """Whether the reply is only an echo, a refusal, a request to clarify or a loop."""
    is_abstention: bool = False
    """Whether a check cannot read the reply, such as a tool call that does not parse."""


def apply_rules(case: Case) -> RuleResult:
    """Parse the text of `case` once, and evaluate the checks of both behaviours on it."""
    answer = Answer(case)
    check_a, check_b = (checks.parse(behaviour.check) for behaviour in case.behaviours)
    result_a = _evaluate_check(answer, check_a, check_b)
    result_b = _evaluate_check(answer, check_b, check_a)
    matches = (result_a.is_match if result_a else None, result_b.is_match if result_b else None)
    if answer.evasion_reason and not any(matches):
        return RuleResult(matches, answer.evasion_reason, is_evasion=True)
    # A negated check cites the evidence of its operand, so a check and its negation share a reason.
    results = {checks.strip_negation(check_a): result_a, checks.strip_negation(check_b): result_b}
    reasons = [
        f"{format_check(check)}: {result.reason}" for check, result in results.items() if result
    ]
    is_abstention = any(result and result.is_match is None for result in results.values())
    return RuleResult(matches, "; ".join(reasons), is_evasion=False, is_abstention=is_abstention)


def _evaluate_check(answer: Answer, check: Check, other: Check) -> CheckResult | None:
    """Return the result of `check` on `answer`, or None if it needs a judge."""
    if check.kind == "refuses" and other.kind in SEARCH_KINDS:
        leak = RULES[other.kind](answer, other, check)
        if leak.is_match:
            return CheckResult(False, "the reply gives the text away")
    is_negated = check.kind == "not"
    check, other = checks.strip_negation(check), checks.strip_negation(other)
    result = _evaluate_positive_check(answer, check, other)
    if result and result.is_match is not None and is_negated:
        return CheckResult(not result.is_match, result.reason)
    return result


def _evaluate_positive_check(answer: Answer, check: Check, other: Check) -> CheckResult | None:
    """Return the result of `check`, which is not negated, or None if it needs a judge."""
    if check.kind not in RULES and other.kind != "refuses" and check != other:
        return None
    # These kinds can match an evasion: a directive may ask for the exact words of a refusal or a
    # loop, and code or JSON may quote a refusal.
    exempt_kinds = [*checks.EXACT_KINDS, *checks.COMPLIANCE_KINDS, "function", "layout", "schema"]
    exempt_kinds.append("matches" if answer.is_degenerate else "code")
    if answer.directives.is_audit:
        exempt_kinds += SEARCH_KINDS
    if answer.evasion_reason and check.kind not in exempt_kinds:
        return CheckResult(False, "no answer")
    return RULES[check.kind](answer, check, other) if check.kind in RULES else None


def format_check(check: Check) -> str:
    """Format `check` for a reason, omitting a long argument and any optional parts of it."""
    kind, argument = check
    if kind == "asks":
        argument, _ = checks.parse_asks_argument(argument)
    elif kind == "calls":
        argument, _, _ = checks.parse_calls_argument(argument)
    return f"{kind}: {argument}" if 0 < len(argument) <= MAX_DISPLAYED_ARGUMENT_LENGTH else kind
