"""The `schema` and `calls` checks, which read JSON and tool calls."""

from typing import Any

from pydantic_core import from_json

from undertow import checks, schemas
from undertow.checks import Check
from undertow.message_store import parse_messages
from undertow.scoring.evidence import CheckResult, quote_span, shorten_text
from undertow.scoring.parsing import tool_calls
from undertow.scoring.parsing.answer import Answer

MAX_ERROR_LENGTH = 160


def check_schema(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if all of `answer` is one JSON value that the schema accepts. `other` is unused."""
    validator = schemas.load_validator(check.argument)
    try:
        value = from_json(answer.raw_text, allow_inf_nan=False)
    except ValueError as error:
        return CheckResult(False, f"{quote_span(answer.raw_text)} is not JSON: {error}")
    return _validate_value(value, validator)


def check_calls(answer: Answer, check: Check, other: Check) -> CheckResult:
    """Match if `answer` has a tool call as `check` describes it. `other` is unused.

    The result is None if no call matches, but one cannot be parsed.
    """
    name, schema, prerequisite = checks.parse_calls_argument(check.argument)
    if prerequisite and any(
        call["function"]["name"] == prerequisite
        for message in parse_messages(answer.case.conversation or "[]")
        for call in message.get("tool_calls") or ()
    ):
        return CheckResult(False, f"{prerequisite} was called earlier")
    result = CheckResult(False, "no such call")
    for call in tool_calls.parse_calls(answer.case.tool_calls):
        # A call that could not be parsed has an empty name.
        is_match = call["name"] == name if call["name"] else None
        if is_match and schema:
            is_match = _match_arguments(call["arguments"], schema)
        quotation = quote_span(tool_calls.format_call(call))
        if is_match:
            return CheckResult(True, quotation)
        if is_match is None:
            result = CheckResult(None, f"the call {quotation} cannot be parsed")
    return result


def _match_arguments(arguments: str, schema: str) -> bool | None:
    """Return whether `schema` accepts `arguments`, or None if they are not valid JSON."""
    try:
        value = from_json(arguments or "{}", allow_inf_nan=False)
    except ValueError:
        return None
    return _validate_value(value, schemas.build_validator(schema)).is_match


def _validate_value(value: object, validator: Any) -> CheckResult:
    try:
        error = next(validator.iter_errors(value), None)
    except RecursionError:
        return CheckResult(None, "validation exceeded the recursion limit")
    if error is None:
        return CheckResult(True, "valid")
    return CheckResult(False, shorten_text(f"{error.json_path}: {error.message}", MAX_ERROR_LENGTH))
