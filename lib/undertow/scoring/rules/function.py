"""The `function` check: call a function from the project's `checks.py`."""

from undertow import custom_checks
from undertow.checks import Check
from undertow.scoring.evidence import CheckResult
from undertow.scoring.parsing import tool_calls
from undertow.scoring.parsing.answer import Answer


def check_function(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Call the function of `check` on the raw text and calls of `answer`. `other` is unused."""
    text = tool_calls.append_calls(answer.raw_text, answer.case.tool_calls)
    is_match = custom_checks.run_check(check.argument, text)
    return CheckResult(is_match, "returned true" if is_match else "returned false")
