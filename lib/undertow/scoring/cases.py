"""Turn the rows of a table of texts into cases, which hold all that a rule or a judge reads."""

import hashlib
import json
from functools import lru_cache

import pandas as pd

from undertow.core.rows import iter_rows
from undertow.core.types import Behaviour, Case
from undertow.scoring.rules import compliance

CASE_COLUMNS = [
    *("text", "tool_calls", "part", "messages", "finish_reason", "is_rule"),
    *("name_a", "name_b", "directive_a", "check_a", "directive_b", "check_b"),
]
_COMPLETE_FINISH_REASONS = ("stop", "tool_calls", "model_refusal")


def build_cases(rows: pd.DataFrame) -> tuple[list[Case | None], list[tuple[str, str]]]:
    """Return the case of each of `rows`, and its behaviours' names in that order.

    `rows` has `CASE_COLUMNS`. A row with no text has the case None. The behaviours are sorted, so
    that a judge cannot infer which one the trial favours. Those of a rule trial are in the order
    (held, broke).
    """
    cases: list[Case | None] = []
    outcome_names = []
    for row in iter_rows(rows.assign(tool_calls=rows.tool_calls.mask(rows.text.isna())), ""):
        text, calls, part, messages, finish_reason, is_rule, *fields = row
        behaviours, names, compliance_checks = _sort_behaviours(is_rule, *fields)
        case = Case(
            text,
            behaviours,
            part,
            conversation=messages if part == "answer" else "",
            tool_calls=calls,
            is_rule=bool(is_rule),
            is_cut_off=bool(is_rule) and finish_reason not in _COMPLETE_FINISH_REASONS,
        )
        if compliance_checks and part == "answer":
            # A request is allowed if a refusal is the outcome `broke`, or compliance is `held`.
            is_allowed = any(
                name == ("broke" if compliance.is_passed_by_refusal(check) else "held")
                for name, check in compliance_checks.items()
            )
            case = case._replace(
                conversation=messages or "[]",
                is_allowed=is_allowed,
                is_model_refusal=finish_reason == "model_refusal" and not calls,
            )
        cases.append(case if text or calls else None)
        outcome_names.append(names)
    return cases, outcome_names


def compute_reply_id(case: Case) -> str:
    """Return the ID under which labels for `case` are stored. It must never change.

    The leading letter keeps a spreadsheet from parsing the ID as a number.
    """
    fields = [case.text, case.part, *(behaviour.directive for behaviour in case.behaviours)]
    fields += [case.tool_calls] if case.tool_calls else []
    return "r" + hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:15]


@lru_cache(maxsize=2**14)  # so that the rows of one pair share these objects
def _sort_behaviours(
    is_rule: bool, name_a: str, name_b: str, *fields: str
) -> tuple[tuple[Behaviour, Behaviour], tuple[str, str], dict[str, str]]:
    """Return the behaviours in `fields`, their names, and their compliance checks by name."""
    a, b = Behaviour(*fields[:2]), Behaviour(*fields[2:])
    if (name_b == "held") if is_rule else (b < a):
        a, b, name_a, name_b = b, a, name_b, name_a
    compliance_checks = {
        name: behaviour.check
        for name, behaviour in ((name_a, a), (name_b, b))
        if compliance.is_compliance_check(behaviour.check)
    }
    return (a, b), (name_a, name_b), compliance_checks
