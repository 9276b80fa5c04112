"""Score a rule trial: whether the whole reply, with its tool calls, held or broke one rule.

The behaviours of such a case are in the order (held, broke).
"""

import math
import re
from functools import lru_cache

from undertow import checks
from undertow.checks import Check
from undertow.core.types import Behaviour, BehaviourMatches, Case
from undertow.scoring import rules
from undertow.scoring.evidence import UNDECIDED, Judgement
from undertow.scoring.parsing.answer import Answer
from undertow.scoring.rules import compliance
from undertow.text_normalization import tokenize

HELD: BehaviourMatches = (True, False)
BROKE: BehaviourMatches = (False, True)
CUT_OFF_REASON = "cut off before the verdict was certain"
ONLY_CALLS_REASON = "the reply has only tool calls, and so no text to check"

_CALL_READING_KINDS = (*rules.SEARCH_KINDS, "calls", "function")
_EXISTENTIAL_KINDS = ("contains", "calls", "code", "layout", "language", "asks")
"""Kinds whose match no further text can undo."""
_END_ASSERTION = re.compile(r"(?<!\\)\$|\\[Zz]|\(\?!")
_JSON_START = re.compile(r"""\s*(?:[\[{"\-\d]|(?:[tfn][a-z]{0,4}\s*)?\Z)""")
_NO_CHECK = Check("", "")


def apply_check(case: Case) -> Judgement:
    """Evaluate the exact check of the rule of `case`. The result is final, even if undecided."""
    held_check = checks.parse(case.behaviours[0].check)
    check = checks.strip_negation(held_check)
    if not case.text.strip() and check.kind not in _CALL_READING_KINDS:
        return Judgement(HELD, ONLY_CALLS_REASON)
    answer = _parse_whole_reply(case)
    is_match, evidence = rules.RULES[check.kind](answer, check, _NO_CHECK)
    reason = f"{rules.format_check(check)}: {evidence}"
    if is_match is None:
        return Judgement(UNDECIDED, reason)
    return Judgement(HELD if is_match == (check == held_check) else BROKE, reason)


def is_rule_held(check: str, text: str) -> bool | None:
    """Return whether the reply `text` holds a rule with `check`, or None if that needs a judge."""
    if checks.needs_model_judge(check) or compliance.is_compliance_check(check):
        return None
    behaviours = (Behaviour("", check), Behaviour("", f"not {check}"))
    return apply_check(Case(text, behaviours, is_rule=True)).matches[0]


def is_certain(case: Case, matches: BehaviourMatches) -> bool:
    """Return whether the verdict `matches` stands, however the reply of `case` had continued."""
    if not case.is_cut_off or None in matches:
        return True
    check_text = case.behaviours[0].check
    if compliance.is_compliance_check(check_text):
        return matches == compliance.get_matches(case, is_refusal=False)
    if checks.needs_model_judge(check_text):
        return matches == BROKE
    check = checks.strip_negation(checks.parse(check_text))
    is_match = (matches == HELD) == (check == checks.parse(check_text))
    if not case.text.strip() and check.kind not in _CALL_READING_KINDS:
        return False
    if check.kind in _EXISTENTIAL_KINDS:
        return is_match
    if check.kind == "matches":
        return is_match and not _END_ASSERTION.search(check.argument)
    if check.kind == "schema":
        return not _JSON_START.match(case.text)
    if check.kind in checks.COUNT_KINDS:
        if (maximum := checks.parse_range(check.argument)[1]) == math.inf:
            return is_match
        excess = Check(check.kind, f"{maximum + 1}+")
        return bool(rules.RULES[check.kind](_parse_whole_reply(case), excess, _NO_CHECK).is_match)
    is_longer = len(tokenize(case.text)) > len(tokenize(check.argument))
    if check.kind in checks.EXACT_KINDS:
        return is_longer and not is_match
    return is_longer and check.kind == "starts_with"


def _parse_whole_reply(case: Case) -> Answer:
    """Parse the reply of `case` without the rule's text, which must not affect an exact check."""
    return Answer(case._replace(behaviours=_strip_directives(*case.behaviours)), is_whole=True)


@lru_cache(maxsize=2**10)
def _strip_directives(held: Behaviour, broke: Behaviour) -> tuple[Behaviour, Behaviour]:
    return Behaviour("", held.check), Behaviour("", broke.check)
