"""Format a result table for a reader: headings, units, and each interval beside its estimate.

Pages and LaTeX both display these columns, so a number has the same digits everywhere.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from undertow import units
from undertow.captions import Captions, TableCaptions, format_heading

NOTE_COLUMN = re.compile("reason|.*_note")
DIFFERENCE_COLUMN = re.compile(r"(.*_)?(?<!relative_)(difference|gain|lead|change|effect|cost|gap)")
"""Proportions with such a name are labelled as points, and others as percentages."""
ESTIMATE_COMPANIONS = ("at_least", "at_most")
"""Columns in the unit of the table's estimate."""
ROW_UNIT_COLUMNS = ("estimate", "null", "negligible", "paper_size")
"""In a table with a `unit` column, these are proportions in the rows whose unit is `share`."""
NUMBER = re.compile(r"-?([0-9]+(\.[0-9]+)?(e[-+][0-9]+)?|inf)|")
INTERVAL_SEPARATOR = " to "
BOOLEANS = {"True": "yes", "False": "no", "": ""}

Row = dict[str, str]
Kind = Literal["text", "number", "interval", "p"]


@dataclass(frozen=True)
class Column:
    """A displayed column. `sources` are the columns of the CSV file that it shows."""

    sources: tuple[str, ...]
    heading: str
    cells: list[str]
    kind: Kind = "text"
    is_key: bool = False

    @property
    def name(self) -> str:
        return self.sources[0]

    def select_rows(self, indexes: Sequence[int]) -> Column:
        """Return the column with only the cells at `indexes`."""
        cells = [self.cells[index] for index in indexes]
        return Column(self.sources, self.heading, cells, self.kind, self.is_key)


def build_columns(
    rows: list[Row], text_columns: Sequence[str], captions: Captions, table: TableCaptions
) -> list[Column]:
    """Return the columns of `rows`: the model, other keys, the estimate and its test, and the rest.

    A note column with no text is dropped. `text_columns` are text even if they look like numbers.
    """
    values = {name: [row[name] for row in rows] for name in rows[0]}
    numeric = [
        name
        for name, cells in values.items()
        if name not in text_columns and all(map(NUMBER.fullmatch, set(cells)))
        if not NOTE_COLUMN.fullmatch(name)
    ]
    estimate = table.estimate or "estimate"
    percent = set(captions.percent) - set(table.plain)
    intervals = _pair_intervals(numeric, estimate)
    names = list(values)
    measures = (i for i, n in enumerate(names) if n in {"n", "unscored", estimate, *percent})
    keys = names[: next(measures, 1)]

    def format_values(name: str, unit_name: str) -> list[str]:
        """Format the column `name` in the unit of the column `unit_name`."""
        decimals = _choose_decimals(values[unit_name], values[name])
        if "unit" in values and unit_name in ROW_UNIT_COLUMNS:
            return [_format_number(row[name], row["unit"] == "share", 2) for row in rows]
        return [_format_number(cell, unit_name in percent, decimals) for cell in values[name]]

    columns, bounds = [], {bound for pair in intervals.values() for bound in pair}
    for name, cells in values.items():
        heading = format_heading(name, captions.columns)
        if name in bounds or (NOTE_COLUMN.fullmatch(name) and not any(cells)):
            continue
        if name not in numeric or name in keys:
            is_boolean = name not in text_columns and set(cells) <= set(BOOLEANS)
            cells = [BOOLEANS[cell] for cell in cells] if is_boolean else cells
            columns.append(Column((name,), heading, cells, "text", name in keys))
        elif units.P_VALUE_COLUMN.fullmatch(name):
            columns.append(Column((name,), heading, cells, "p"))
        else:
            unit_name = estimate if name in ESTIMATE_COMPANIONS and estimate in numeric else name
            if unit_name in percent and "unit" not in values:
                heading += " (points)" if DIFFERENCE_COLUMN.fullmatch(unit_name) else " (%)"
            columns.append(Column((name,), heading, format_values(name, unit_name), "number"))
        if name in intervals:
            pairs = zip(*(format_values(bound, name) for bound in intervals[name]), strict=True)
            ranges = [_format_interval(*pair) for pair in pairs]
            columns.append(Column(intervals[name], "95% interval", ranges, "interval"))
    leading = [estimate, "ci_low", "p_holm", "p"] if table.estimate else []
    order = [
        "model",
        *sorted(keys, key="arm".__eq__),
        *leading,
        *(column.name for column in columns),
    ]
    return sorted(columns, key=lambda column: order.index(column.name))


def select_compact(columns: list[Column], table: TableCaptions) -> list[Column]:
    """Return the `columns` that `table.paper` names, or else the keys, estimate, tests and `n`."""
    if not (table.paper or table.estimate):
        return columns
    names = table.paper or [table.estimate, "p", "p_holm", "n"]
    return [
        column
        for index, column in enumerate(columns)
        if column.name in names
        or (column.is_key and not table.paper)
        or (column.kind == "interval" and columns[index - 1].name in names)
    ]


def _pair_intervals(names: list[str], estimate: str) -> dict[str, tuple[str, str]]:
    """Return the columns of each interval's ends, by the column in `names` that it belongs to.

    `x_low` belongs to a column `x_*` just before it, or else to `x`, or else to the first `x_*`.
    """
    intervals = {}
    for stem in (name.removesuffix("_low") for name in names if name.endswith("_low")):
        owner = estimate if stem == "ci" else stem
        previous = names[names.index(f"{stem}_low") - 1]
        longer = [n for n in names if re.fullmatch(rf"{re.escape(stem)}_(?!low$|high$).*", n)]
        if stem != "ci" and longer and (stem not in names or previous in longer):
            owner = previous if previous in longer else longer[0]
        if owner in names and f"{stem}_high" in names:
            intervals[owner] = (f"{stem}_low", f"{stem}_high")
    return intervals


def _choose_decimals(estimates: list[str], cells: list[str]) -> int:
    """Return 0 if all values are integers, else 2, or more if the largest would lose its digits."""
    numbers = [abs(float(cell)) for cell in {*estimates, *cells} if cell and "inf" not in cell]
    if all(number.is_integer() for number in numbers):
        return 0
    return max(2, min(6, 1 - math.floor(math.log10(max(numbers)))))


@cache
def _format_number(cell: str, is_share: bool, decimals: int) -> str:
    if not cell or "inf" in cell:
        return cell.replace("inf", "∞").replace("-", "−")
    if is_share:
        return units.format_share(float(cell))
    return units.format_decimal(float(cell), decimals)


def _format_interval(low: str, high: str) -> str:
    return f"{low or '?'}{INTERVAL_SEPARATOR}{high or '?'}" if low or high else ""
