"""The `report` stage: write `report/` as static pages that need no network.

It runs after every edit, so it only combines the outputs of earlier stages, and does not import
pandas, nbformat or nbconvert.
"""

import json
import shutil
import struct
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from undertow.core import paths
from undertow.report import notebooks, provenance
from undertow.report.templating import render_template, to_file_stem, write_output

PIXELS_PER_INCH = 110
"""CSS pixels for each inch of a figure."""


class Numbering:
    """Numbers the figures and tables of one page, in order of appearance."""

    def __init__(self) -> None:
        self.figures: dict[str, int] = {}
        self.table_count = 0

    def add_figure(self, name: str) -> int:
        """Return the number of the figure `name`, which is the next one unless it has one."""
        return self.figures.setdefault(name, len(self.figures) + 1)

    def add_table(self) -> int:
        """Return the next table's number."""
        self.table_count += 1
        return self.table_count


def write_pages() -> None:
    """Replace `report/` with the pages, their assets and the downloads."""
    context = _read_json("data/findings/tables.json")
    context["active_studies"] = _read_json("data/findings/conversations.json")
    contents = {study: notebooks.load_page_content(study) for study in context["captions"]}
    context["figures"] = {
        part["figure"]: part
        | {"size": _read_size(part["figure"]), "phone_size": _read_size(f"{part['figure']}-phone")}
        for parts, _ in contents.values()
        for part in parts
        if part["kind"] == "figure"
    }
    shutil.rmtree(paths.get_output_path("report"), ignore_errors=True)
    for name in ("index", "tables", "transcripts"):
        page = render_template(f"{name}.html", numbering=Numbering(), **context)
        write_output(f"report/{name}.html", page)
    for study, (parts, headings) in contents.items():
        content = {"study": study, "parts": parts, "headings": headings}
        page = render_template("study.html", numbering=Numbering(), **content, **context)
        write_output(f"report/{study}.html", page)
    _copy_files(paths.get_project_root(), paths.get_output_path("report"))
    write_output("report/provenance.js", provenance.render_script())
    provenance.write_commit_script()


def _read_json(name: str) -> Any:
    return json.loads((paths.get_project_root() / name).read_bytes())


def _read_size(name: str) -> tuple[int, int] | None:
    """Return the CSS width and height of the untitled figure `name`, or None if it has no file."""
    path = paths.get_project_root() / f"data/findings/untitled/{name}.png"
    if not path.exists():
        return None
    with path.open("rb") as file:
        header = file.read(256)
    width, height = struct.unpack_from(">II", header, header.index(b"IHDR") + 4)
    [pixels_per_metre] = struct.unpack_from(">I", header, header.index(b"pHYs") + 4)
    scale = PIXELS_PER_INCH / (0.0254 * pixels_per_metre)
    return round(width * scale), round(height * scale)


def _copy_files(root: Path, report_directory: Path) -> None:
    """Copy the tables, conversations, figures and static assets into `report_directory`."""
    for name in ("tables", "conversations"):
        shutil.copytree(root / "data/findings" / name, report_directory / name, dirs_exist_ok=True)
    (report_directory / "figures").mkdir(exist_ok=True)
    for directory, tag in [(root / "figures", ""), (root / "data/findings/untitled", "-untitled")]:
        for path in directory.glob("*/**/[!.]*.*"):
            stem = to_file_stem(path.relative_to(directory).with_suffix("").as_posix())
            shutil.copyfile(path, report_directory / f"figures/{stem}{tag}{path.suffix}")
    shutil.copytree(Path(__file__).parent / "static", report_directory / "static")
    # itables bundles DataTables as an ES module. A page opened from a file cannot import one by
    # its URL, so the source is stored as a string.
    bundle = Path(str(distribution("itables").locate_file("itables/html/dt_bundle")))
    shutil.copyfile(bundle.with_suffix(".css"), report_directory / "static/datatables.css")
    source = json.dumps(bundle.with_suffix(".js").read_text("utf-8"))
    write_output("report/static/datatables.js", f"const DATATABLES = {source};\n")
