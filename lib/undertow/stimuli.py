"""Reading and validating the files that users edit: CSV, workbooks, text and JSON."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError

from undertow.core import paths
from undertow.core.errors import UndertowError

MAX_BYTES = 20_000_000
MAX_HEADER_LINE = 50
MAX_JSON_DEPTH = 50
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")

Rows = Iterator[tuple[int, list[str]]]
"""The line number and the cells of the header, and then of each row."""

csv.field_size_limit(MAX_BYTES)  # a sheet of labels can hold a long chain of thought


def read(
    file: str | Path,
    columns: Sequence[str],
    may_be_empty: Sequence[str] = (),
    categories: Sequence[str] = (),
    others: bool = False,
    optional: Sequence[str] = (),
) -> pd.DataFrame:
    """Return a file's rows as a table of strings, indexed by line number.

    The file is a workbook, or text delimited by commas, semicolons, tabs or bars. Lines above the
    header are ignored. Invalid input raises an `UndertowError` with the file, line and cause.

    Args:
        file: The file's path, from the project's root.
        columns: The required columns. The values of the first must be unique.
        may_be_empty: The required columns that may have empty cells.
        categories: Columns in which spellings that differ only in case, spacing or a final full
            stop are replaced by the most frequent one.
        others: Whether to keep columns that are in neither `columns` nor `optional`.
        optional: Columns that are filled with empty strings if the file lacks them.
    """
    path = paths.get_project_root() / file
    name = paths.format_relative_path(path)
    try:
        _check_file_size(path)
        reader = _read_workbook_rows if path.suffix.casefold() in WORKBOOKS else _read_text_rows
        (_, header), *lines = reader(path, columns)
    except OSError as error:
        raise UndertowError(f"{name}: {error.strerror}.") from None
    width = _count_columns(header)
    rows = {}
    for line, cells in lines:
        cells = [cell.strip() for cell in (cells + [""] * width)[:width]]
        repeats_header = list(map(_normalize_column_name, cells)) == header[:width]
        if any(cells) and not repeats_header:
            rows[line] = cells

    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=header[:width], dtype=str)
    known_columns = [*columns, *optional]
    extra_columns = [
        column for column in header if others and column and column not in known_columns
    ]
    for column in optional:
        unknown = [other for other in header if other not in known_columns]
        if header.count(column) > 1:
            raise UndertowError(f"{name}: the header names {column} twice.")
        if column not in header:
            for typo in get_close_matches(column, unknown, 1, 0.8):
                raise UndertowError(f"{name}: the header names {typo}. Did you mean {column}?")
            table[column] = ""
    table = table[[*known_columns, *extra_columns]].rename_axis("line")
    table.attrs["file"] = name
    if table.empty:
        raise UndertowError(f"{name} has a header and no rows.")
    for column in columns:
        if column not in may_be_empty:
            raise_on_invalid_rows(table, table[column] == "", column, "is empty")
    raise_on_invalid_rows(
        table, table[columns[0]].duplicated(), columns[0], "is used by an earlier row"
    )
    for column in categories:
        spelling = table[column].str.normalize("NFKC").str.split().str.join(" ")
        table[column] = spelling.groupby(spelling.str.casefold().str.rstrip(".")).transform(
            lambda variants: variants.value_counts().index[0]
        )
    return table


def read_text(file: str | Path) -> str:
    """Return the content of a UTF-8 file, with no byte order mark and with `\\n` as its line break.

    Args:
        file: The file's path, from the project's root.
    """
    path = paths.get_project_root() / file
    name = paths.format_relative_path(path)
    try:
        _check_file_size(path)
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UndertowError(f"{name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        encoding = '"CSV UTF-8"' if path.suffix.casefold() == ".csv" else "UTF-8"
        raise UndertowError(f"{name} is not UTF-8 text. Save it as {encoding}.") from None


def parse_json(text: str, file: str, first_line: int = 1) -> Any:
    """Return the JSON value in `text`, which may be nested up to `MAX_JSON_DEPTH` levels deep.

    Args:
        text: The content of a file, or one line of it.
        file: The file's name, for an error.
        first_line: The number of the line on which `text` starts, for an error.
    """
    line, cause = first_line, f"JSON is nested more than {MAX_JSON_DEPTH} levels deep"
    try:
        level = [value := json.loads(text)]
        for _ in range(MAX_JSON_DEPTH + 1):
            containers = (node for node in level if isinstance(node, dict | list))
            level = [c for n in containers for c in (n.values() if isinstance(n, dict) else n)]
        if not level:
            json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
            return value
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        cause = f"invalid JSON at column {error.colno}: {error.msg}"
    except ValueError as error:  # NaN, half of a surrogate pair, or too many digits
        cause = f"invalid JSON: {error}"
    except RecursionError:
        pass
    raise UndertowError(f"{file}, line {line}: {cause}.")


def raise_on_invalid_rows(
    table: pd.DataFrame, is_invalid: pd.Series, column: str, cause: str
) -> None:
    """Raise an `UndertowError` that names the first invalid row, if there is one.

    Args:
        table: A table from `read`.
        is_invalid: Whether each row is invalid.
        column: The column whose value the message quotes.
        cause: The end of the message, such as `is empty`.
    """
    if is_invalid.any():
        line = is_invalid.idxmax()
        value = table.loc[line, column]
        cell = f"{column} {value!r}" if value else column
        raise UndertowError(f"{table.attrs['file']}, line {line}: {cell} {cause}.")


def parse_column(table: pd.DataFrame, column: str, parse: Callable[[str], object]) -> pd.Series:
    """Return the parsed values of a column.

    Args:
        table: A table from `read`.
        column: The column's name.
        parse: Parses one cell. A ValueError from it is reported with the file and line.
    """
    values = []
    for line, cell in table[column].items():
        try:
            values.append(parse(cell))
        except (ValueError, UndertowError) as error:
            raise UndertowError(f"{table.attrs['file']}, line {line}: {column}: {error}") from None
    return pd.Series(values, index=table.index)


def parse_boolean(cell: str) -> bool:
    """Parse `cell` as yes, y, true or 1, or as no, n, false or 0, in any letter case."""
    booleans = dict.fromkeys(["yes", "y", "true", "1"], True)
    booleans |= dict.fromkeys(["no", "n", "false", "0"], False)
    if (word := cell.casefold().rstrip(".")) not in booleans:
        raise ValueError(f"{cell!r} is not yes or no")
    return booleans[word]


def parse_score(cell: str) -> float:
    """Parse `cell` as a number such as 49.8, 49,8 or 49.8%. Empty, a dash or n/a gives NaN."""
    if cell.casefold() in ("", "-", "–", "—", "na", "n/a", "nan"):
        return float("nan")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise ValueError(f"{cell!r} could hold thousands or decimals. Write it without a comma.")
    if not re.fullmatch(r"-?\d*[.,]?\d+([eE][+-]?\d{1,2})?\s*%?", cell):
        raise ValueError(f"{cell!r} is not a number.")
    return float(cell.rstrip("%").replace(",", "."))


def _check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        name = paths.format_relative_path(path)
        raise UndertowError(f"{name} is over the limit of {MAX_BYTES // 10**6} MB.")


def _read_text_rows(path: Path, columns: Sequence[str]) -> Rows:
    name = paths.format_relative_path(path)
    lines = io.StringIO(read_text(path)).readlines() or [""]
    rows_by_source = {
        delimiter: [line.split(delimiter) for line in lines[:MAX_HEADER_LINE]]
        for delimiter in ",;\t|"
    }
    delimiter, start, header = _find_header(rows_by_source, columns, name)
    yield start, header
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells[_count_columns(header) :])):
                raise UndertowError(
                    f"{name}, line {line}: more cells than the header has. "
                    f"Put double quotes around text that holds {delimiter!r}."
                )
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UndertowError(f"{name}, line {line}: {error}. Check its double quotes.") from None


def _read_workbook_rows(path: Path, columns: Sequence[str]) -> Rows:
    name = paths.format_relative_path(path)
    try:
        workbook = pd.read_excel(
            path, None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise UndertowError(f"{name} cannot be read as a workbook: {error}") from None
    tabs = {tab: cells.to_numpy().tolist() or [[]] for tab, cells in workbook.items()}
    tab, start, header = _find_header(tabs, columns, name)
    for other, rows in tabs.items():
        headers = (set(map(_normalize_column_name, row)) for row in rows)
        if other != tab and any(set(columns) <= names for names in headers):
            raise UndertowError(
                f"{name}: the tabs {tab} and {other} both have the table. Keep one."
            )
    yield start, header
    yield from enumerate(tabs[tab][start:], start + 1)


def _normalize_column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def _count_columns(header: list[str]) -> int:
    return max(index for index, column in enumerate(header, 1) if column)


def _find_header(
    rows_by_source: dict[str, list[list[str]]], columns: Sequence[str], name: str
) -> tuple[str, int, list[str]]:
    """Return the source (delimiter or tab), line number and names of the best header candidate."""
    candidates = [
        (source, line, [_normalize_column_name(cell).strip('"') for cell in cells])
        for source, rows in rows_by_source.items()
        for line, cells in enumerate(rows[:MAX_HEADER_LINE], 1)
    ]
    best = max(
        candidates, key=lambda candidate: (len(set(candidate[2]) & set(columns)), -candidate[1])
    )
    _, line, header = best
    for column in columns:
        if header.count(column) != 1:
            problem = "twice" if column in header else f"nowhere; it needs {', '.join(columns)}"
            raise UndertowError(f"{name}, line {line}: the header names {column} {problem}.")
    return best
