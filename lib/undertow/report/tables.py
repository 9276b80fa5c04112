"""The `tables` stage: export each result table as HTML, CSV and LaTeX, and index them for pages."""

import gc
import json
from typing import Any

from undertow import captions, units
from undertow.core import paths
from undertow.report import latex, summary
from undertow.report.columns import NOTE_COLUMN, Row, select_compact
from undertow.report.result_tables import Table, read_tables
from undertow.report.templating import (
    format_data_script,
    render_template,
    to_file_stem,
    write_output,
)

OUTPUT_DIRECTORY = "data/findings/tables"
DEFAULT_BLANK_REASON = "nothing was scored from which to compute it"
MAX_COMPACT_ROWS = 32
PREVIEW_ROWS = 14
"""The number of a table's rows that its study's page shows."""


def write_tables() -> None:
    """Write the exports, and `tables.json` with the tables' index and the text that pages quote."""
    gc.disable()  # collections would take a fifth of the stage, and there are no cycles to free
    root = paths.get_project_root()
    active_studies = json.loads((root / "data/findings/conversations.json").read_bytes())
    study_captions = captions.load_all()
    tables = read_tables({"": captions.load(), **study_captions}, active_studies)
    context = summary.build_context(tables, study_captions, active_studies)
    paths.get_output_path(OUTPUT_DIRECTORY).mkdir(parents=True, exist_ok=True)
    context["tables"] = {}
    for name, table in tables.items():
        entry = context["tables"][name] = _describe_table(table)
        if table.rows:
            entry["has_compact"] = _export_table(table)
            page = render_template(
                "table.html",
                table=entry,
                view=table.build_view(table.columns, table.order),
                active_studies=active_studies,
                sentences=context["sentences"],
                has_claims=context["has_claims"],
            )
            write_output(f"{OUTPUT_DIRECTORY}/{to_file_stem(name)}.html", page)
    for finding in context["findings"]:
        text = latex.format_float(finding.pop("columns"), finding["caption"], finding["name"])
        finding["file"] = f"finding-{finding['anchor']}.tex" if text else ""
        if text:
            write_output(f"{OUTPUT_DIRECTORY}/{finding['file']}", text)
    if "summary/numbers" in tables:
        numbers = _format_numbers(tables["summary/numbers"].rows)
        write_output(f"{OUTPUT_DIRECTORY}/numbers.tex", numbers)
    if methods := context["sentences"].get("methods"):
        write_output(f"{OUTPUT_DIRECTORY}/methods.tex", latex.escape_text(methods) + "\n")
    write_output("data/findings/tables.json", json.dumps(context))


def _describe_table(table: Table) -> dict[str, Any]:
    """Return what the pages show of `table`, besides its own page."""
    columns = select_compact(table.columns, table.entry)
    return {
        "name": table.name,
        "study": table.study,
        "title": table.title,
        "caption": table.entry.caption,
        "has_compact": False,
        "row_count": len(table.rows),
        "empty": table.entry.empty,
        "blanks": _explain_blanks(table),
        "preview": table.build_view(columns, table.order[:PREVIEW_ROWS], hide_main_arm=True),
    }


def _export_table(table: Table) -> bool:
    """Write the downloads of `table`, and return whether they include a compact LaTeX table."""
    stem, caption = f"{OUTPUT_DIRECTORY}/{to_file_stem(table.name)}", table.entry.caption
    write_output(f"{stem}.csv", table.path.read_bytes().decode())
    ordered = [column.select_rows(table.order) for column in table.columns]
    write_output(f"{stem}.tex", latex.format_table(ordered, caption))
    if table.counted:
        labels = list(map(table.get_row_label, range(len(table.rows))))
        data = table.counted | {"title": table.title, "labels": labels}
        write_output(f"{stem}.js", format_data_script(data))
    main = [index for index in table.order if table.rows[index].get("arm", "main") == "main"]
    indexes = main or table.order
    if not (table.entry.estimate or table.entry.paper) or len(indexes) > MAX_COMPACT_ROWS:
        return False
    columns = [
        column.select_rows(indexes)
        for column in select_compact(table.columns, table.entry)
        if not (main and column.name == "arm")
    ]
    if text := latex.format_float(columns, caption or table.title, table.name):
        write_output(f"{stem}-compact.tex", text)
    return bool(text)


def _explain_blanks(table: Table) -> list[str]:
    """Return why values of `table` are missing: from its captions, and from the rows' own notes."""
    reasons = table.captions.blanks
    note_columns = [column for column in table.columns if NOTE_COLUMN.fullmatch(column.name)]
    notes: set[str] = set()
    headings_by_reason: dict[str, dict[str, None]] = {}
    for column in (column for column in table.columns if column not in note_columns):
        blank_indexes = (index for index, cell in enumerate(column.cells) if not cell)
        row_notes = [{note.cells[i] for note in note_columns} - {""} for i in blank_indexes]
        notes.update(*row_notes)
        if row_notes and (column.name in reasons or not all(row_notes)):
            reason = reasons.get(column.name, DEFAULT_BLANK_REASON)
            headings_by_reason.setdefault(reason, {})[column.heading] = None
    lines = [f"{', '.join(labels)}: {reason}" for reason, labels in headings_by_reason.items()]
    if notes:
        lines.append(f"In rows with a note: {'; '.join(sorted(notes))}")
    return lines


def _format_numbers(rows: list[Row]) -> str:
    """Return a LaTeX macro for each estimate and interval bound in `rows`, as pages show it."""

    def format_value(row: Row, column: str) -> str:
        format_number = units.format_share if row["unit"] == "share" else units.format_decimal
        return format_number(float(row[column]))

    return latex.format_macros(
        (
            f"{row['name']} {row['model']} {suffix}".strip(),
            format_value(row, column).replace("−", "-"),
        )
        for row in rows
        for column, suffix in {"estimate": "", "ci_low": "low", "ci_high": "high"}.items()
        if row[column]
    )
