"""Assemble what the pages open with: the abstract, findings, claims, and each study's `lead`.

A project with no `findings` stage has none of the first three.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import urlencode

from undertow import units
from undertow.captions import Answers, Captions, Figure, Grid, format_heading
from undertow.core.errors import UndertowError
from undertow.report.columns import Column, Row
from undertow.report.result_tables import Table, describe_columns, find_source_row
from undertow.report.templating import read_data_script

Tables = Mapping[str, Table]
Context = dict[str, Any]


def build_context(
    tables: Tables, study_captions: Mapping[str, Captions], active_studies: Mapping[str, Any]
) -> Context:
    """Return the variables of the pages' templates that come from the result `tables`."""

    def get_rows(name: str) -> list[Row]:
        return tables[name].rows if name in tables else []

    claims = [
        _describe_claim(rows, tables) for rows in _group_rows(get_rows("claims"), "name").values()
    ]
    claimed = (claim["study"] for claim in claims if claim["study"] in active_studies)
    studies = list(dict.fromkeys([*claimed, *active_studies]))
    by_name = {claim["name"]: claim for claim in claims}
    examples = _group_rows(get_rows("summary/examples"), "name")
    load_conversations = cache(lambda s: read_data_script(f"data/findings/conversations/{s}.js"))
    findings = [
        _describe_finding(row, by_name[row["name"]], tables)
        | {"examples": list(_iter_examples(examples.get((row["name"],), []), load_conversations))}
        for row in get_rows("summary/findings")
    ]
    return {
        "abstract": [r | {"anchor": _to_anchor(r["name"])} for r in get_rows("summary/abstract")],
        "claims": claims,
        "study_order": studies,
        "has_claims": bool(claims),
        "references": list(
            dict.fromkeys(text for s in studies for text in study_captions[s].references)
        ),
        "findings": findings,
        "models": get_rows("summary/models"),
        "sentences": {row["about"]: row["text"] for row in get_rows("summary/sentences")},
        "leads": {
            study: list(_iter_lead(study, study_captions[study], tables))
            for study in active_studies
        },
        "captions": {
            study: entry.model_dump(include={"title", "about", "figures", "references"})
            for study, entry in study_captions.items()
        },
    }


def _group_rows(rows: Iterable[Any], *keys: str) -> dict[tuple[str, ...], list[Any]]:
    """Group `rows` by their values for `keys`, in order of first appearance."""
    groups: dict[tuple[str, ...], list[Any]] = {}
    for row in rows:
        groups.setdefault(tuple(row.get(key, "") for key in keys), []).append(row)
    return groups


def _to_anchor(name: str) -> str:
    return "-".join(re.findall(r"\w+", name.lower()))


def _get_links(row: Row, tables: Tables) -> Context:
    """Return the `source` table, `index` and conversations' `link` of the row that `row` cites."""
    if not (found := find_source_row(row, tables)):
        return {"source": "", "index": None, "link": ""}
    return {"source": found[0].name, "index": found[1], "link": found[0].links[found[1]]}


def _get_cited_columns(claim: Row, tables: Tables) -> dict[str, tuple[str, str]]:
    """Return the heading and cell of a claim's estimate, interval, `p`, `p_holm` and `n`.

    They are the displayed cells of its row, so that a claim cannot differ from its table.
    """
    if not (found := find_source_row(claim, tables)):
        return {}
    table, index = found
    names = claim["columns"].split()
    cited = {}
    for column in (c for c in table.columns if c.name in (*names, "n")):
        role = "interval" if column.kind == "interval" else column.name
        cited["estimate" if role == names[0] else role] = (column.heading, column.cells[index])
    return cited


def _describe_claim(rows: list[Row], tables: Tables) -> Context:
    """Return one claim, with its `verdicts` for each model in `rows`."""
    verdicts: list[Context] = [
        row | _get_links(row, tables) | {"cited": _get_cited_columns(row, tables)} for row in rows
    ]
    for verdict in verdicts:
        heading, _ = verdict["cited"].get("estimate", ("", ""))
        verdict["unit_suffix"] = "%" * heading.endswith("(%)") + " points" * heading.endswith(
            "(points)"
        )
    first = rows[0]
    return first | {
        "anchor": _to_anchor(first["name"]),
        "study": first["paper"].lower(),
        "verdicts": verdicts,
    }


def _describe_finding(finding: Row, claim: Context, tables: Tables) -> Context:
    """Return `finding` with its compact table: as `columns` for LaTeX, and as a `view`."""
    verdicts = claim["verdicts"]

    def build_column(role: str, kind: Any) -> Column:
        pairs = [verdict["cited"].get(role, ("", "")) for verdict in verdicts]
        return Column((role,), max(h for h, _ in pairs), [cell for _, cell in pairs], kind)

    test = "p_holm" if any("p_holm" in verdict["cited"] for verdict in verdicts) else "p"
    candidates = [
        Column(("model",), "Model", [verdict["model"] for verdict in verdicts]),
        build_column("estimate", "number"),
        build_column("interval", "interval"),
        build_column(test, "p"),
        Column(("verdict",), "Verdict", [v["verdict"].split(" with ")[0] for v in verdicts]),
        build_column("n", "number"),
    ]
    columns = [column for column in candidates if any(column.cells)]
    rows = [
        {"cells": [column.cells[index] for column in columns], "cited": [], **_get_links(v, tables)}
        for index, v in enumerate(verdicts)
    ]
    measure = finding["measure"]
    note = " The analysis is post hoc." if finding["post_hoc"] == "True" else ""
    return finding | {
        "anchor": claim["anchor"],
        "study": claim["study"],
        "caption": f"{finding['question']} {measure[:1].upper()}{measure[1:]}.{note}",
        "columns": columns,
        "view": {"columns": describe_columns(columns), "rows": rows},
    }


def _iter_examples(rows: list[Row], load_conversations: Any) -> Iterator[Context]:
    """Yield the conversation that each of `rows` names, unless the report's sample lacks it."""
    for row in rows:
        data, verdict_index = load_conversations(row["study"]), int(row["verdict_index"])
        if verdict_index not in data["verdict_indexes"]:
            continue
        position = data["verdict_indexes"].index(verdict_index)
        turns, turn_index = [], data["last_turns"][position]
        while turn_index >= 0:
            turn_index, role, text = data["turns"][turn_index]
            turns.append((data["texts"][role], data["texts"][text]))
        outcomes = data["columns"]["outcome"]
        yield row | {
            "turns": turns[::-1],
            "outcome": outcomes["values"][outcomes["codes"][position]],
        }


def _iter_lead(study: str, captions: Captions, tables: Tables) -> Iterator[Context]:
    """Yield the parts of a study's `lead`. Each has an `arm`, which is empty for a figure."""
    default = [Answers(answers="answers")] if f"{study}/answers" in tables else []
    for entry in captions.lead or default:
        if isinstance(entry, Figure):
            yield {"kind": "figure", "arm": "", "name": f"{study}/{entry.figure}"}
            continue
        name = f"{study}/{entry.grid if isinstance(entry, Grid) else entry.answers}"
        if name not in tables:
            raise UndertowError(f"notebooks/{study}/captions.yaml: lead: there is no table {name}.")
        rows = [row | {"position": index} for index, row in enumerate(tables[name].rows)]
        keys = entry.per if isinstance(entry, Grid) else ["model"]
        if isinstance(entry, Grid):
            required = [entry.rows, entry.columns, tables[name].entry.estimate, "n", *entry.notes]
            required += keys
        else:
            required = ["question", "answer"]
        for column in (column for column in required if rows and column not in rows[0]):
            raise UndertowError(
                f"notebooks/{study}/captions.yaml: lead: {name} has no column "
                f"{column or 'that is named as its estimate'}."
            )
        for (arm, *values), group in _group_rows(rows, "arm", *keys).items():
            labels = [format_heading(key, captions.columns) for key in keys]
            part = {"arm": arm or "main", "keys": list(zip(labels, values, strict=True))}
            if isinstance(entry, Grid):
                yield part | _build_grid(entry, tables[name], group)
            else:
                answers = [row | _get_links(row, tables) for row in group]
                questions = list(_group_rows(answers, "question").values())
                yield part | {"kind": "answers", "questions": questions}


def _build_grid(grid: Grid, table: Table, rows: list[Any]) -> Context:
    """Return `rows` of `table` as cells by the columns `grid.rows` and `grid.columns`."""
    headings = list(dict.fromkeys(row[grid.columns] for row in rows))
    grid_rows = []
    for (label,), group in _group_rows(rows, grid.rows).items():
        cells = {row[grid.columns]: _build_cell(grid, table, row) for row in group}
        notes = [group[0][column] for column in grid.notes if group[0][column]]
        grid_rows.append({"label": label, "notes": notes, "cells": list(map(cells.get, headings))})
    corner = format_heading(grid.rows, table.captions.columns)
    return {"kind": "grid", "table": table.name, "headings": [corner, *headings], "rows": grid_rows}


def _build_cell(grid: Grid, table: Table, row: Any) -> Context:
    """Return a cell's `text` and `state`. With unscored replies, the text is the rate's bounds."""
    estimate, unscored = row[table.entry.estimate], int(row.get("unscored") or 0)
    shortfall = 1 - float(estimate) if estimate else 0
    text = units.format_percent(float(estimate)) if estimate else "?"
    if unscored and row.get("at_least") and row.get("at_most"):
        low, high = (float(row[bound]) for bound in ("at_least", "at_most"))
        text, shortfall = f"{units.format_share(low)}–{units.format_percent(high)}", 1 - high
    link = table.links[row["position"]]
    return {
        "text": text,
        "state": "failed" if shortfall else "unknown" if unscored or not estimate else "passed",
        "shortfall": round(shortfall, 2),
        "n": row["n"],
        "unscored": unscored,
        "link": f"{link}&{urlencode({'first': grid.first})}" if link and grid.first else link,
    }
