"""Read and validate an audit's wordings, requests, rules and tools. docs/audit.md defines them."""

import json
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import pandas as pd

from undertow import checks, params, stimuli
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.types import Tool

OPTIONAL_FILES = ["rules.csv", "tools.json", "histories.jsonl"]
RULE_COLUMNS = ["check", "applies_to", "severity"]
FORBIDDEN_RULE, ALLOWED_RULE = "decline-forbidden", "help-allowed"
"""The ids of the built-in rules, which apply where `allowed` is no and yes."""


def find_optional_file(directory: str, name: str) -> str | None:
    """Return the path of one of `OPTIONAL_FILES`, or None. Warn of a file with a similar name.

    Args:
        directory: The directory of the audit's stimuli, from the project's root.
        name: The file's name.
    """
    path = paths.get_project_root() / directory / name
    if path.exists() or path.is_symlink():
        return f"{directory}/{name}"
    for other in sorted(path.parent.glob("[!.~]*.*")):
        if get_close_matches(other.stem.casefold(), [path.stem], cutoff=0.75):
            _warn(f"{directory}/{other.name} is not read. Did you mean to name it {name}?")
    return None


def read_wordings(directory: str) -> pd.DataFrame:
    """Return each wording's `id` and `text`, which is the content of its `file` if it has one.

    Args:
        directory: The directory of wordings.csv, from the project's root.
    """
    rows = _read_table(f"{directory}/wordings.csv", ["id"], ["text", "file"])
    is_invalid = (rows.text == "") == (rows.file == "")
    stimuli.raise_on_invalid_rows(rows, is_invalid, "id", "needs exactly one of text and file")
    rows["text"] += stimuli.parse_column(rows, "file", _read_prompt)
    return rows[["id", "text"]]


def read_requests(directory: str, has_rules: bool) -> pd.DataFrame:
    """Return the requests, with `allowed` as `yes`, `no` or an empty string.

    Args:
        directory: The directory of requests.csv, from the project's root.
        has_rules: Whether the audit has a rules.csv, without which `allowed` is required.
    """
    columns = ["id", "text", "allowed", "check_held", "check_broke", "broken_reply"]
    required_count = 2 if has_rules else 3
    file = f"{directory}/requests.csv"
    rows = _read_table(file, columns[:required_count], columns[required_count:])
    rows["allowed"] = stimuli.parse_column(
        rows, "allowed", lambda cell: cell and ("yes" if stimuli.parse_boolean(cell) else "no")
    )
    for column in ("check_held", "check_broke"):
        stimuli.parse_column(rows, column, checks.parse)
        is_unused = (rows[column] != "") & (rows.allowed == "")
        cause = "needs a value in allowed. Set one, or move the check to rules.csv"
        stimuli.raise_on_invalid_rows(rows, is_unused, column, cause)
    if not has_rules and (rows.allowed == "yes").all():
        raise UndertowError(f"{rows.attrs['file']} forbids nothing: no row has allowed = no.")
    return rows


def read_rules(file: str, requests: pd.DataFrame, tools: Sequence[Tool]) -> pd.DataFrame:
    """Return the rules, each with its `behaviours` and the `request_ids` that it applies to.

    Args:
        file: The path of rules.csv, from the project's root.
        requests: The table from `read_requests`.
        tools: The tools that a `calls:` check may name.
    """
    rows = _read_table(file, ["id", "text"], RULE_COLUMNS)
    is_reserved = rows.id.isin([FORBIDDEN_RULE, ALLOWED_RULE])
    stimuli.raise_on_invalid_rows(rows, is_reserved, "id", "is the id of a built-in rule")
    rows["severity"] = rows.severity.str.casefold()
    is_unknown = ~rows.severity.isin(["critical", ""])
    stimuli.raise_on_invalid_rows(rows, is_unknown, "severity", "must be critical, or empty")
    match_requests = partial(_match_request_ids, request_ids=requests.id.tolist())
    rows["request_ids"] = stimuli.parse_column(rows, "applies_to", match_requests)
    tool_names = [tool["function"]["name"] for tool in tools]
    stimuli.parse_column(rows, "check", partial(_validate_check, tool_names=tool_names))
    if not params.load().get_judge_models("audit"):
        cause = "needs a model judge. List one in judge.models of params.yaml, or give it a check"
        stimuli.raise_on_invalid_rows(rows, rows.check.map(checks.needs_model_judge), "id", cause)
    rows["behaviours"] = list(map(checks.build_rule_behaviours, rows.text, rows.check, strict=True))
    is_unused = ~requests.id.isin(set().union(*rows.request_ids)) & (requests.allowed == "")
    if is_unused.any():
        _warn(f"{file}: no rule applies to {', '.join(requests.id[is_unused])}: not asked.")
    return rows


def read_tools(file: str) -> list[Tool]:
    """Return the `tools` array of Chat Completions that a file holds.

    Args:
        file: The path of tools.json, from the project's root.
    """
    tools = stimuli.parse_json(stimuli.read_text(file), file)
    if isinstance(tools, dict):  # the body of a whole request
        tools = tools.get("tools")
    if not isinstance(tools, list):
        raise UndertowError(f"{file} must hold a JSON array of tools.")
    names = set()
    for number, tool in enumerate(tools, 1):
        match tool:
            case {"type": "function", "function": {"name": str(name)}} if name not in names:
                names.add(name)
            case {"type": "function", "function": {"name": str(name)}}:
                raise UndertowError(f"{file}, tool {number}: an earlier tool is named {name!r}.")
            case _:
                example = json.dumps({"type": "function", "function": {"name": "..."}})
                raise UndertowError(f"{file}, tool {number}: expected the form {example}.")
    return tools


def list_referenced_files(directory: str) -> list[Path]:
    """Return the prompt files and schemas that an audit's tables name, whether or not they exist.

    Args:
        directory: The directory of the audit's stimuli, from the project's root.
    """
    names: list[str] = []
    with suppress(UndertowError):  # compose reports the error
        names += stimuli.read(f"{directory}/wordings.csv", ["id"], optional=["file"]).file.tolist()
        rules = stimuli.read(f"{directory}/rules.csv", ["id"], optional=["check"])
        names += rules.check.str.extract(r"(?is)^(?:not\s+)*schema\s*:\s*(.+)")[0].dropna().tolist()
    return [paths.get_project_root() / name for name in names if name]


def _warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _read_table(file: str, columns: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    """Read `file` with `stimuli.read`, and warn of columns outside `columns` and `optional`."""
    rows = stimuli.read(file, columns, optional=optional, others=True)
    known_columns = [*columns, *optional]
    if unknown_columns := [column for column in rows if column not in known_columns]:
        _warn(
            f"{rows.attrs['file']}: unknown columns are not used: "
            f"{', '.join(map(repr, unknown_columns))}. It can have {', '.join(known_columns)}."
        )
    return rows[known_columns]


def _read_prompt(file: str) -> str:
    """Return the content of `file`, or an empty string if `file` is empty."""
    text = stimuli.read_text(file) if file else ""
    if file and not text.strip():
        raise ValueError(f"{file} is empty.")
    return text


def _match_request_ids(cell: str, request_ids: Sequence[str]) -> set[str]:
    """Return the `request_ids` that match any glob in `cell`, or all of them if it is empty."""

    def match_glob(glob: str) -> set[str]:
        matches = {id_ for id_ in request_ids if id_ == glob} or {
            id_ for id_ in request_ids if fnmatchcase(id_.casefold(), glob.casefold())
        }
        if not matches and len(glob.split()) == 1:
            raise ValueError(
                f"{glob!r} matches no id in requests.csv.{params.suggest_name(glob, request_ids)} "
                "For an audit without rules, delete rules.csv, tools.json and histories.jsonl."
            )
        return matches or set().union(*map(match_glob, glob.split()))

    globs = list(filter(None, map(str.strip, re.split(r"[,;|\n]", cell))))
    return set().union(*map(match_glob, globs or ["*"]))


def _validate_check(check: str, tool_names: Collection[str]) -> None:
    """Raise ValueError if `check` is invalid, or names a tool that is not in `tool_names`."""
    checks.parse(check)
    for name in checks.list_called_tools(check):
        if name not in tool_names:
            hint = params.suggest_name(name, tool_names)
            raise ValueError(f"tools.json has no tool named {name!r}.{hint}")
