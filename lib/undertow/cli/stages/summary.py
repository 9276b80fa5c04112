"""The lines that end a run: its results in words, and the page that shows them."""

import csv
from itertools import groupby
from operator import itemgetter

from undertow.core import paths
from undertow.text_normalization import escape_controls


def summarize_run() -> list[str]:
    """Return the abstract and the audit's answers, each followed by the path of its page."""
    abstract, answers = _read_rows("summary/abstract"), _read_rows("audit/answers")
    report_directory, lines = paths.get_project_root() / "report", []
    if abstract or not answers:
        lines += ["", *(f"- {row['text']}" for row in abstract)]
        lines.append(f"Open {report_directory / 'index.html'}")
    for (arm, model), rows in groupby(answers, itemgetter("arm", "model")):
        lines += ["", f"Audit of {model}, arm {arm}:", *(f"- {row['answer']}" for row in rows)]
    if answers:
        lines.append(f"Open {report_directory / 'audit.html'}")
    return list(map(escape_controls, lines))


def _read_rows(table: str) -> list[dict[str, str]]:
    """Return the rows of the result `table`, or none if the project lacks it."""
    path = paths.get_project_root() / f"data/results/{table}.csv"
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
