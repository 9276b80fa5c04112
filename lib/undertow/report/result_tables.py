"""Read the result tables, with their captions and each row's link to its conversations."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from undertow import counted
from undertow.captions import Captions, TableCaptions
from undertow.core import paths
from undertow.report.columns import Column, Row, build_columns


@dataclass
class Table:
    """A result table. Each value is the text in its CSV file."""

    name: str
    study: str
    path: Path
    rows: list[Row]
    text_columns: list[str]
    captions: Captions
    entry: TableCaptions
    counted: dict[str, Any] | None = None
    links: list[str] = field(default_factory=list)
    """For each row, the URL of its conversations, or an empty string."""
    cited: dict[int, set[str]] = field(default_factory=dict)
    """By row index, the columns that claims quote."""

    @property
    def title(self) -> str:
        return self.entry.title or self.name.rpartition("/")[2].replace("_", " ").capitalize()

    @cached_property
    def columns(self) -> list[Column]:
        if not self.rows:
            return []
        return build_columns(self.rows, self.text_columns, self.captions, self.entry)

    @cached_property
    def order(self) -> list[int]:
        """The rows' indexes, with the arm `main` first."""
        return sorted(range(len(self.rows)), key=lambda i: self.rows[i].get("arm") != "main")

    def get_row_label(self, index: int) -> str:
        """Return the key values of the row `index`, with their headings."""
        keys = (column for column in self.columns if column.is_key and column.cells[index])
        return " · ".join(f"{column.heading}: {column.cells[index]}" for column in keys)

    def build_view(
        self, columns: Sequence[Column], indexes: Sequence[int], hide_main_arm: bool = False
    ) -> dict[str, Any]:
        """Return the rows at `indexes`, for the macro `table` of `parts.html`."""
        if hide_main_arm and all(self.rows[index].get("arm") == "main" for index in indexes):
            columns = [column for column in columns if column.name != "arm"]
        rows = [
            {
                "index": index,
                "link": self.links[index],
                "cells": [column.cells[index] for column in columns],
                "cited": [i for i, c in enumerate(columns) if c.name in cited] if cited else [],
            }
            for index in indexes
            for cited in [self.cited.get(index)]
        ]
        return {"columns": describe_columns(columns), "rows": rows}


def describe_columns(columns: Sequence[Column]) -> list[dict[str, str]]:
    """Return the heading and the CSS class of each of `columns`."""
    return [
        {"heading": c.heading, "kind": "prose" if max(map(len, c.cells)) > 45 else c.kind}
        for c in columns
    ]


def read_tables(
    all_captions: Mapping[str, Captions], active_studies: Mapping[str, Any]
) -> dict[str, Table]:
    """Return each table under `data/results/` by name, sorted by name."""
    csv.field_size_limit(2**31 - 1)
    directory, tables = paths.get_project_root() / "data/results", {}
    for path in sorted(directory.rglob("*.csv")):
        name = path.relative_to(directory).with_suffix("").as_posix()
        with path.open(encoding="utf-8", newline="") as file:
            text_columns = re.findall(r'(?<![^,])"([^",]+)"(?![^,])', file.readline().rstrip())
            file.seek(0)
            # The apostrophe is the one that `results.escape_csv_formulas` adds.
            rows = [
                {column: value.removeprefix("'") for column, value in row.items()}
                for row in csv.DictReader(file, restval="")
            ]
        study = _find_study(name, all_captions)
        entry = all_captions[study].tables.get(name, TableCaptions())
        tables[name] = Table(name, study, path, rows, text_columns, all_captions[study], entry)
        _link_counted_rows(tables[name], active_studies)
    for table in tables.values():
        _link_referring_rows(table, tables)
    return tables


def find_source_row(row: Row, tables: Mapping[str, Table]) -> tuple[Table, int] | None:
    """Return the table and row index that the columns `table` and `row` of `row` name, or None."""
    table, index = tables.get(row.get("table", "")), row.get("row", "")
    if table and index.isdecimal() and int(index) < len(table.rows):
        return table, int(index)
    return None


def _find_study(name: str, all_captions: Mapping[str, Captions]) -> str:
    """Return the study of the table `name`, or an empty string if it belongs to none."""
    for study, entry in all_captions.items():
        if name.startswith(f"{study}/") or name in entry.tables:
            return study
    return ""


def _link_counted_rows(table: Table, active_studies: Mapping[str, Any]) -> None:
    """Link each row of `table` that recorded verdicts, if those are the verdicts in the report."""
    content, table.links = counted.read(table.path), [""] * len(table.rows)
    if content and content["verdicts"] == active_studies.get(content["study"], {}).get("verdicts"):
        table.counted = content
        query = urlencode({"study": content["study"], "counted": table.name}, safe="/")
        table.links = [
            "" if groups is None else f"transcripts.html#{query}:{index}"
            for index, groups in enumerate(content["rows"])
        ]


def _link_referring_rows(table: Table, tables: Mapping[str, Table]) -> None:
    """Give each row of `table` that refers to another row that row's link, and mark it as cited."""
    for position, row in enumerate(table.rows if table.counted is None else []):
        if found := find_source_row(row, tables):
            source, index = found
            table.links[position] = source.links[index]
            if columns := row.get("columns", "").split():
                source.cited.setdefault(index, set()).update(columns)
                _declare_estimate(source, columns, is_share=row.get("unit") == "share")


def _declare_estimate(table: Table, columns: list[str], is_share: bool) -> None:
    """Take from a claim's `columns` the estimate and unit that the captions of `table` omit."""
    if "ci_low" in columns and not table.entry.estimate:
        table.entry = table.entry.model_copy(update={"estimate": columns[0]})
    if is_share and columns[0] not in (percent := table.captions.percent):
        table.captions = table.captions.model_copy(update={"percent": [*percent, columns[0]]})
