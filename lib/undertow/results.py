"""Load verdicts, and save, load and display result tables and metrics with reproducible bytes."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from html import escape
from io import StringIO
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from undertow import counted, params, units
from undertow.captions import format_heading
from undertow.core import paths
from undertow.core.errors import UndertowError

FORMULA_START = re.compile(r"^(?=[=+\-@\t\r'])")
READ_OPTIONS: dict[str, Any] = {"keep_default_na": False, "na_values": [""], "low_memory": False}
STICKY_THEAD = '<thead style="position:sticky;top:0;background:var(--jp-layout-color0,#fff)">'
SCROLL_CONTAINER = '<div class="tex2jax_ignore" style="max-height:32em;overflow:auto">{}</div>'

STORED_DECIMALS, SHOWN_DECIMALS = 6, 3
_verdict_digests: dict[str, str] = {}
"""By study, the digest of the verdicts last loaded, to which a saved `verdict_index` refers."""


def verdicts(study: str) -> pd.DataFrame:
    """Load a study's verdicts, sorted by `model`, `trial_id` and `part`.

    The column `verdict_index` is a verdict's position in the file. Run by hand before the first
    `dvc repro`, this builds the verdicts from the archive, and sends no request.

    Args:
        study: The study's name, such as `"framing"`.
    """
    if not (path := paths.get_input_path(f"data/verdicts/{study}.parquet")).exists():
        path = _rebuild_verdicts(study)
    rows = pd.read_parquet(path)
    _verdict_digests[study] = counted.compute_digest(rows)
    rows["verdict_index"] = range(len(rows))
    return rows.sort_values(["model", "trial_id", "part"], ignore_index=True)


def select_models(table: pd.DataFrame, models: str | Sequence[str] | None) -> pd.DataFrame:
    """Return the rows of the given models, and reject a name that has no row.

    Args:
        table: A table with a `model` column.
        models: One name, a list of names, or None for all models.
    """
    if models is None:
        return table
    requested = list(map(str, models if isinstance(models, list | tuple) else [models]))
    available = sorted(set(table.model))
    if not requested or not set(requested) <= set(available):
        raise UndertowError(f"models is {models!r}: choose from {available}, or None for all.")
    return table[table.model.isin(requested)]


def get_table_headers(study: str) -> dict[str, list[str]]:
    """Return the columns that `tables.yaml` declares for each table of a study, by table name.

    Args:
        study: The study's name. The tables that the shared notebooks save for it are included.
    """
    return {
        directory + name.replace("STUDY", study): columns.split()
        for directory in ("", f"{study}/")
        if (path := paths.get_project_root() / f"notebooks/{directory}tables.yaml").exists()
        for name, columns in params.read_yaml(path).items()
    }


def get_reference_path(name: str) -> Path:
    """Return the path of the file `name` in `data/reference/`."""
    return paths.get_project_root() / "data/reference" / name


def save(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """Write a result table, and return it rounded as in the file.

    Run by hand, this writes a draft and prints its differences from the published table.

    Args:
        name: The path under `data/results/`, without `.csv`, such as `"framing/gains"`.
        table: The rows, whose index is dropped. P-values are rounded to 3 significant digits,
            and other floats to 6 decimals. An empty table gets its columns from `tables.yaml`,
            if it is declared there. The column `counted`, from `count_verdicts`, is stored beside
            the CSV file, and links each row to its conversations.
    """
    table, groups = _split_counted(table.reset_index(drop=True))
    table = _round_table(table, STORED_DECIMALS)
    if table.empty:
        table = table.reindex(columns=_get_declared_columns(name) or table.columns)
    text = escape_csv_formulas(table).to_csv(index=False, lineterminator="\n", float_format="%.12g")
    # A quoted header tells `load` that a column of values such as `7` and `1.10` is text.
    parsed = pd.read_csv(StringIO(text), **READ_OPTIONS).dropna(axis="columns", how="all")
    for column in set(table.select_dtypes("str")) & set(parsed.select_dtypes(exclude="str")):
        text = re.sub(rf"(?<![^,]){re.escape(column)}(?=[,\n])", r'"\g<0>"', text, count=1)
    _display_table_marker(name)
    _write_counted(name, text, groups)
    if published := _write_result(f"{name}.csv", text):
        old, new = (pd.read_csv(f, dtype=str, na_filter=False) for f in (published, StringIO(text)))
        _print_table_diff(name, old, new, list(table.select_dtypes(exclude="float")))
    return table if groups is None else table.assign(**{counted.COLUMN: groups})


def load(name: str) -> pd.DataFrame:
    """Load a table that `save` wrote. Text such as `NA` or `7` stays text.

    Args:
        name: The path under `data/results/`, without `.csv`.
    """
    return _read_table(_find_table(name))


def select_row_verdicts(name: str, index: int) -> tuple[str, pd.DataFrame]:
    """Return the study of a result table's row, and the verdicts that the row counts.

    Args:
        name: The table's path under `data/results/`, without `.csv`.
        index: The row's position in the file, from 0.
    """
    table = _read_table(path := _find_table(name))
    if isinstance(index, bool) or not isinstance(index, Integral) or not 0 <= index < len(table):
        raise UndertowError(f"{name} has {len(table):,} rows, from 0. It has no row {index!r}.")
    content, row = counted.read(path), table.iloc[index]
    if content is None and pd.notna(row.get("table")) and pd.notna(row.get("row")):
        return select_row_verdicts(row["table"], int(row["row"]))
    if content is None or content["rows"][index] is None:
        raise UndertowError(
            f"Row {index} of {name} records no verdicts. A row that counts replies records them "
            "if its notebook computes it with `count_verdicts`, and the file is not edited since."
        )
    rows = verdicts(study := content["study"])
    if content["verdicts"] != _verdict_digests[study]:
        raise UndertowError(f"{name} was computed from other verdicts of {study}. Run `dvc repro`.")
    return study, rows[rows.verdict_index.isin(counted.decode_row(content, index))]


def _rebuild_verdicts(study: str) -> Path:
    """Build the verdicts of `study` from the archive, and return their path."""
    name, studies = f"data/verdicts/{study}.parquet", paths.list_studies()
    if study not in studies:
        raise UndertowError(f"{study} is not a study.{params.suggest_name(study, studies)}")
    if "DVC_STAGE" in os.environ:
        raise UndertowError(f"{name} is not there yet. Run `dvc repro`.")
    # In a process of its own, so that the draft does not depend on the calling notebook's code.
    command = [sys.executable, "-m", "undertow.planning.rebuild", study]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise UndertowError(process.stderr.strip())
    return paths.get_output_path(name)


def _find_table(name: str) -> Path:
    path = paths.get_input_path(f"data/results/{name}.csv")
    if path.is_file():
        return path
    directory = paths.get_project_root() / "data/results"
    names = [file.relative_to(directory).as_posix()[:-4] for file in directory.rglob("*.csv")]
    hint = params.suggest_name(str(name), sorted(names)) if names else " Run `dvc repro`."
    raise UndertowError(f"There is no table called {name} in data/results/.{hint}")


def _read_table(path: Path) -> pd.DataFrame:
    text = path.read_bytes().decode()
    text_columns = re.findall(r'(?<![^,])"([^",]+)"(?![^,])', text.partition("\n")[0].rstrip())
    table = pd.read_csv(StringIO(text), dtype=dict.fromkeys(text_columns, str), **READ_OPTIONS)
    return table.assign(**{c: table[c].str.removeprefix("'") for c in table.select_dtypes("str")})


def save_metrics(study: str, metrics: Mapping[str, pd.DataFrame | pd.Series]) -> None:
    """Write the headline numbers that `dvc metrics` and `dvc exp show` display.

    Args:
        study: The study's name. The file is `data/results/<study>.json`.
        metrics: Each metric's values by its name. They are nested by index, then by column.
    """
    nested = {
        name: json.loads(values.to_json(orient="index", double_precision=8))
        for name, values in metrics.items()
    }
    if published := _write_result(f"{study}.json", json.dumps(nested, indent=2) + "\n"):
        old, new = (
            pd.json_normalize(version).melt(var_name="metric").astype(str).fillna("")
            for version in (json.loads(published.read_bytes()), nested)
        )
        _print_table_diff(f"{study}'s metrics", old, new, ["metric"])


def show(table: pd.DataFrame, headings: Mapping[str, str] | None = None) -> Any:
    """Return a whole table as scrollable HTML, rounded to 3 decimals, for a notebook to display.

    Args:
        table: The rows. A named index is shown, and an empty `reason` or `*_note` column is not.
        headings: Display headings by column name. Other names are capitalized.
    """
    from IPython.display import HTML  # slow to import, and no command needs it

    if not len(table):
        return HTML("No rows.")
    is_blank = table.filter(regex="^reason$|_note$").fillna("").eq("").all()
    table, _ = _split_counted(table.drop(columns=is_blank.index[is_blank]))
    table = _round_table(table, SHOWN_DECIMALS)
    to_heading = partial(format_heading, headings=headings or {})
    table = table.rename_axis(index=to_heading, columns=to_heading)
    if not any(table.columns.names):  # a pivot's columns are data, such as model names
        table = table.rename(columns=to_heading)
    if any(table.index.names) and table.columns.nlevels == 1:  # keeps the header to one row
        table = table.rename_axis(columns=None).reset_index(allow_duplicates=True)
    cells = table.astype(object).map(_format_cell)
    # Without a formatter, pandas would write a line break in a cell as `\n`.
    formatters = [str] * len(cells.columns)
    html = cells.to_html(index=any(table.index.names), sparsify=False, formatters=formatters)
    # One line for each row keeps an executed notebook small, and its diffs readable.
    html = re.sub(r"\n *(?=<t[dh]>|</tr>)", "", html)
    return HTML(SCROLL_CONTAINER.format(html.replace("<thead>", STICKY_THEAD)))


def escape_csv_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with an apostrophe before text that a spreadsheet would run as a formula."""
    texts = table.select_dtypes(["str"])
    return table.assign(**{c: texts[c].str.replace(FORMULA_START, "'", regex=True) for c in texts})


def _format_cell(value: object) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _split_counted(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series | None]:
    """Return `table` without the column that `count_verdicts` adds, and that column or None."""
    cells = table.get(counted.COLUMN)
    if isinstance(cells, pd.Series) and (cells.isna().all() or tuple in set(map(type, cells))):
        return table.drop(columns=counted.COLUMN), cells
    return table, None


def _write_counted(name: str, table_text: str, groups: pd.Series | None) -> None:
    """Store the verdicts of each row of the table `name`, or delete those of an earlier run."""
    path = counted.get_path(paths.get_output_path(f"data/results/{name}.csv"))
    study = next((part for part in name.split("/")[:-1] if part in _verdict_digests), None)
    if groups is None or groups.empty or not study:
        path.unlink(missing_ok=True)
        return
    with paths.atomic_write(path) as temporary_path:
        text = counted.encode(study, _verdict_digests[study], table_text, groups)
        temporary_path.write_text(text, "utf-8", newline="\n")


def _round_table(table: pd.DataFrame, decimals: int) -> pd.DataFrame:
    table = table.infer_objects()
    for column in table.select_dtypes("float"):
        if units.P_VALUE_COLUMN.fullmatch(str(column)):
            table[column] = table[column].map(lambda p: float(f"{p:.3g}"))
        else:
            # The first rounding removes last-bit differences between machines, which could
            # decide a tie in the second. Adding 0.0 turns -0.0 into 0.0.
            table[column] = table[column].round(10).round(decimals) + 0.0
    return table


def _get_declared_columns(name: str) -> list[str]:
    """Return the columns that a `tables.yaml` declares for the table `name`, or an empty list."""
    headers = (get_table_headers(study) for study in paths.list_studies() if study in name)
    return next((declared[name] for declared in headers if name in declared), [])


def _write_result(name: str, text: str) -> Path | None:
    """Write the file `name`. If it is a draft of a published file, return that file's path."""
    with paths.atomic_write(paths.get_output_path(f"data/results/{name}")) as temporary_path:
        temporary_path.write_text(text, "utf-8", newline="\n")
    published = paths.get_project_root() / "data/results" / name
    return published if paths.is_draft_mode() and published.exists() else None


def _display_table_marker(name: str) -> None:
    """In a stage's notebook, emit the output at which the report shows the table `name`."""
    from IPython import get_ipython
    from IPython.display import HTML, display

    if get_ipython() and not paths.is_draft_mode():
        display(HTML(f"<p>Saved {escape(name)}.</p>", metadata={"table": name}))


def _print_table_diff(name: str, old: pd.DataFrame, new: pd.DataFrame, keys: list[str]) -> None:
    """Compare two tables of text, matching rows on the shortest unique prefix of `keys`."""
    from IPython.display import display

    keys = [key for key in keys if key in old]
    while len(keys) > 1 and not any(table.duplicated(keys[:-1]).any() for table in (old, new)):
        keys = keys[:-1]
    old_rows, new_rows = _index_rows(old, keys), _index_rows(new, keys)
    changed = [
        [*key[1:], column, old_rows[key][column], value]
        for key, row in new_rows.items()
        for column, value in row.items()
        if old_rows.get(key, {}).get(column, value) != value
    ]
    added = [[*key[1:], "(row added)", "", ""] for key in new_rows if key not in old_rows]
    removed = [[*key[1:], "(row removed)", "", ""] for key in old_rows if key not in new_rows]
    by_kind = {"value(s) moved": changed, "row(s) added": added, "row(s) removed": removed}
    summary = [f"{len(rows):,} {kind}" for kind, rows in by_kind.items() if rows]
    for column in sorted({*old} ^ {*new}):
        summary.append(f"column {column} {'added' if column in new else 'removed'}")
    print(f"Draft of {name}, against what is published: {', '.join(summary) or 'nothing moved'}.")
    if changes := changed + added + removed:
        display(show(pd.DataFrame(changes, columns=[*keys, "column", "published", "draft"])))


def _index_rows(table: pd.DataFrame, keys: list[str]) -> dict[tuple, dict]:
    """Return each row by its occurrence number among equal `keys`, followed by those values."""
    occurrences = table.groupby(keys).cumcount() if keys else table.index
    row_keys = zip(occurrences, *(table[key] for key in keys), strict=True)
    return dict(zip(row_keys, table.to_dict("records"), strict=True))
