"""The `matches` check: search the whole reply for a regular expression."""

import re

from undertow.checks import Check
from undertow.scoring.evidence import CheckResult, make_check_result
from undertow.scoring.parsing.answer import Answer


def check_pattern(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if the pattern of `check` is in `answer` or its tool calls. `other` is unused."""
    match = next(filter(None, map(re.compile(check.argument).search, answer.searched_texts)), None)
    # A loop carries out a directive only if the pattern matches all of it.
    needs_full_match = answer.is_degenerate and not answer.directives.is_audit
    if not match or (needs_full_match and match[0].strip() != match.string.strip()):
        return make_check_result(None)
    return make_check_result(match[0])
