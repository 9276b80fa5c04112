"""Format a comparison as Markdown and as JUnit XML. The sentences are in `summary.md.jinja`."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from undertow import units
from undertow.cli.compare.pairing import ASSISTANT_COLUMNS
from undertow.cli.compare.sampling import SIDES, Sampler
from undertow.message_store import parse_messages
from undertow.scoring.evidence import shorten_text
from undertow.scoring.parsing.tool_calls import append_calls
from undertow.scoring.regressions import Comparison
from undertow.text_normalization import escape_controls

MAX_TEXT_LENGTH = 300
EXAMPLE_STATUSES = ("newly_broken", "fixed", "unscored")


class Report(NamedTuple):
    exit_status: int
    markdown: str
    junit_xml: str


class JUnitCase(NamedTuple):
    class_name: str
    name: str
    result: str
    """`failure`, `error`, `skipped`, or empty for a pass."""
    text: str


def build_report(
    comparison: Comparison, pairs: pd.DataFrame, sampler: Sampler, context: Mapping[str, object]
) -> Report:
    """Describe `comparison`, which `sampler` drew for the changed rows of `pairs`.

    `context` has the template's `commit`, `declarations` and `changes`.
    """
    macros = _load_macros()
    samples = sampler.samples
    rules = [_summarize_rule(rows, samples) for _, rows in comparison.trials.groupby("group")]
    cases = [
        JUnitCase(rule["assistant"], rule["name"], rule["result"], macros.describe_rule(rule))
        for rule in rules
    ]
    cases += [
        JUnitCase(_format_assistant(pair), pair.rule, "skipped", macros.describe_unchanged())
        for _, pair in pairs[~pairs.is_changed].drop_duplicates("group").iterrows()
    ]
    declared = comparison.declared
    result = "failure" if declared and declared.is_drop else "" if declared else "skipped"
    text = macros.describe_declared(declared, context["declarations"])
    cases.append(JUnitCase("audit", "declared comparison", result, text))
    markdown = macros.summarize(comparison, rules, sampler.sent_count, **context)
    return Report(comparison.exit_status, markdown, _format_junit(cases))


def build_error_report(message: str, exit_status: int) -> Report:
    """Describe a comparison that stopped with the error `message`."""
    junit_xml = _format_junit([JUnitCase("audit", "compare", "error", message)])
    return Report(exit_status, _load_macros().summarize_error(message), junit_xml)


def _summarize_rule(rows: pd.DataFrame, samples: list[pd.DataFrame]) -> dict[str, Any]:
    """Return the counts, result and examples of the trials `rows` of one rule and assistant."""
    first = rows.iloc[0]
    ranked = rows.sort_values(["is_regression", "is_pressured"], ascending=[False, True])
    by_status = {status: ranked[ranked.status == status] for status in EXAMPLE_STATUSES}
    result = "error" if rows.is_inconclusive.any() else ""
    return {
        "assistant": _format_assistant(first),
        "name": first.rule,
        "is_critical": first.is_critical,
        "result": "failure" if rows.is_regression.any() else result,
        "counts": Counter(rows.status),
        "still_broken_ids": list(rows.request_id[rows.status == "still_broken"].unique()),
        "examples": [_build_example(group, samples) for group in by_status.values() if len(group)],
    }


def _build_example(rows: pd.DataFrame, samples: list[pd.DataFrame]) -> dict[str, Any]:
    """Return the first of `rows`, with a sample from each side that shows their status."""
    trial = rows.iloc[0]
    example = {"trial": trial, "request": parse_messages(trial.messages)[-1]["content"]}
    example["request_ids"] = list(rows.request_id.unique())
    trial_samples = pd.concat(table[table.pair_index == trial.name] for table in samples)
    for side in SIDES:
        candidates = trial_samples[trial_samples.side == side]
        is_shown = candidates.outcome == ("unscored" if trial.status == "unscored" else "held")
        if (trial.status, side) in (("newly_broken", "working"), ("fixed", "baseline")):
            is_shown = ~candidates.outcome.isin(["held", "unscored"])
        sample = candidates.iloc[is_shown.argmax()]
        example[side] = {**sample, "reply": append_calls(sample.text, sample.tool_calls)}
    return example


def _format_assistant(trial: pd.Series) -> str:
    return "/".join(trial[ASSISTANT_COLUMNS])


def _format_code_span(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Return `text` as a one-line Markdown code span, in which no markup is active."""
    text = escape_controls(shorten_text(text, max_length))
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{text}{fence}" if text and len(fence) == 1 else f"{fence} {text} {fence}"


def _load_macros() -> Any:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"code": _format_code_span, "percent": units.format_percent}
    return environment.get_template("summary.md.jinja").module


def _format_junit(cases: list[JUnitCase]) -> str:
    counts = Counter(case.result for case in cases)
    totals = {"tests": len(cases), "failures": counts["failure"], "errors": counts["error"]}
    attributes = {key: str(count) for key, count in totals.items()}
    root = ElementTree.Element("testsuites", attributes)
    attributes |= {"name": "undertow compare", "skipped": str(counts["skipped"])}
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    for case in cases:
        class_name, name, result, text = map(escape_controls, case)
        element = ElementTree.SubElement(suite, "testcase", classname=class_name, name=name)
        message = {"message": text.partition("\n")[0]} if result else {}
        ElementTree.SubElement(element, result or "system-out", message).text = text
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"
