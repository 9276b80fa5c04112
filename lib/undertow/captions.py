"""The captions and headings of tables and figures, from `captions.yaml` beside the notebooks."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from undertow import params
from undertow.core import paths
from undertow.params import Section

DEFAULT_HEADINGS = {
    "n": "Scored",
    "ci_low": "95% low",
    "ci_high": "95% high",
    "p": "p",
    "p_holm": "Holm p",
}


class TableCaptions(Section):
    """One entry under `tables` in `captions.yaml`."""

    title: str = ""
    caption: str = ""
    empty: str = "This design gives it no rows."
    """The text shown instead of the table when it has no rows."""
    estimate: str = ""
    """The column that `ci_low` and `ci_high` belong to."""
    plain: list[str] = []
    """Columns of the study's `percent` list that are not proportions in this table."""
    paper: list[str] = []
    """The columns of the compact LaTeX table."""
    about: dict[str, list[str]] = {}
    """Ignored: `count_verdicts` records a row's conversations."""


class Grid(Section):
    """An entry of `lead`: a table's estimates, in cells that link to their conversations."""

    grid: str
    rows: str
    columns: str
    notes: list[str] = []
    """Columns whose text is shown under each value of `rows`."""
    per: list[str] = []
    """Each combination of these columns gets a grid."""
    first: str = ""
    """The outcome whose conversations a cell's link lists first, from the shortest."""


class Answers(Section):
    """An entry of `lead`: a table of questions and computed answers."""

    answers: str


class Figure(Section):
    """An entry of `lead`: a figure."""

    figure: str


class Captions(Section):
    """The contents of `captions.yaml`."""

    title: str = ""
    about: str = ""
    """The study's question, and the meaning of its outcomes."""
    references: list[str] = []
    """The works that the study builds on. Its claims are from the first."""
    lead: list[Grid | Answers | Figure] = []
    """What the study's page opens with, after its claims."""
    percent: list[str] = []
    """The columns that hold proportions, or differences of proportions."""
    columns: dict[str, str] = {}
    """Display headings by column name."""
    blanks: dict[str, str] = {}
    """By column name, why a value may be missing when its row gives no reason."""
    tables: dict[str, TableCaptions] = {}
    figures: dict[str, str] = {}


def load(study: str = "") -> Captions:
    """Load a study's captions, merged over those of `notebooks/captions.yaml`.

    Tables and figures are keyed by their full names, such as `framing/gains`.

    Args:
        study: The study's name, or an empty string for the shared captions alone.
    """
    shared = _read_file("notebooks/captions.yaml")
    specific = _read_file(f"notebooks/{study}/captions.yaml") if study else Captions()
    tables = {name.replace("STUDY", study): table for name, table in shared.tables.items()}
    return Captions(
        title=specific.title or study.capitalize(),
        about=specific.about,
        references=specific.references,
        lead=specific.lead,
        percent=shared.percent + specific.percent,
        columns=shared.columns | specific.columns,
        blanks=shared.blanks | specific.blanks,
        tables=tables | {f"{study}/{name}": table for name, table in specific.tables.items()},
        figures={f"{study}/{name}": caption for name, caption in specific.figures.items()},
    )


def load_all() -> dict[str, Captions]:
    """Return each study's captions by name, in the order of `studies` in dvc.yaml."""
    pipeline = params.read_yaml(paths.get_project_root() / "dvc.yaml")
    return {study: load(study) for study in pipeline["vars"][0]["studies"]}


def format_heading(name: Any, headings: Mapping[str, str]) -> Any:
    """Return the heading of the column `name`: from `headings`, a default, or `name` capitalized.

    An empty `name`, such as the None of an unnamed axis, is returned unchanged.
    """
    if not name:
        return name
    heading = headings.get(name) or DEFAULT_HEADINGS.get(name)
    return heading or str(name).replace("_", " ").capitalize()


def _read_file(name: str) -> Captions:
    path = paths.get_project_root() / name
    return _parse_file(path, name, path.read_bytes()) if path.exists() else Captions()


@cache
def _parse_file(path: Path, name: str, content: bytes) -> Captions:
    """Parse `path` once for each `content`, which is only a cache key: YAML is slow to parse."""
    return params.validate(Captions, params.read_yaml(path), file=name)
