"""`undertow export`: each conversation with its reply, verdict and design, as JSON Lines."""

from pathlib import Path

from undertow import api, params
from undertow.core import paths

INTERNAL_COLUMNS = ["prompt", "name_1", "name_2", "bare", "verdict_index"]
TEXT_COLUMNS = ["text", "reasoning", "tool_calls", "request"]


def export_conversations(studies: list[str], output_directory: Path | None) -> list[str]:
    """Write one file for each of `studies`, or of all, to `output_directory`."""
    report = []
    for study in studies or filter(params.load().get_study_models, paths.list_studies()):
        if (rows := api.conversations(study)).empty:
            continue
        # `datasets` infers a column's type from the first rows, so those must not be null.
        rows = rows.drop(columns=INTERNAL_COLUMNS).fillna(dict.fromkeys(TEXT_COLUMNS, ""))
        rows = rows.sort_values("margin", key=lambda margin: margin.isna(), kind="stable")
        path = (output_directory or paths.get_project_root() / "data/export") / f"{study}.jsonl"
        with paths.atomic_write(path) as temp_path:
            rows.assign(study=study).to_json(temp_path, orient="records", lines=True)
        report.append(f"{paths.format_relative_path(path)}: {len(rows):,} conversations")
    return report or ["There are no conversations to export."]
