"""Render the report's Jinja templates, which escape all text that is not marked `safe`."""

import json
import re
from collections.abc import Mapping
from functools import cache
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from undertow.core import paths

DATA_PREFIX, DATA_SUFFIX = "document.currentScript.data = JSON.parse(", ");\n"
ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    bytecode_cache=FileSystemBytecodeCache(),  # compiling takes a quarter of the report stage
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def to_file_stem(name: str) -> str:
    """Turn a `name` such as `framing/curves` into `framing-curves`, a unique name to download."""
    return name.replace("/", "-")


def format_full_rows(view: Mapping[str, Any], has_links: bool) -> Markup:
    """Return the rows of a table's own page. A template's loop is too slow for the largest."""
    kinds, lines = [column["kind"] for column in view["columns"]], []
    for row in view["rows"]:
        cells = list(map(_format_cell, row["cells"], kinds, strict=True))
        for index in row["cited"]:
            cells[index] = _format_cell(row["cells"][index], f"{kinds[index]} cited")
        if has_links:
            link = row["link"] and f'<a href="../{escape(row["link"])}">Read</a>'
            cells.insert(1, f"<td>{link}</td>")
        lines.append(f'<tr id="row-{row["index"]}">{"".join(cells)}</tr>')
    return Markup("\n".join(lines))


@cache
def _format_cell(text: str, classes: str) -> str:
    return f'<td class="{classes}">{escape(text)}</td>'


ENVIRONMENT.filters |= {
    "file_stem": lambda name: quote(to_file_stem(name)),
    "full_rows": format_full_rows,
    "as_sentence": lambda text: text if text.rstrip(")").endswith((".", "?")) else f"{text}.",
    "split_arxiv_ids": re.compile(r"(?<=arXiv[ :])([0-9]{4}\.[0-9]{4,5})").split,
}


def render_template(template: str, **context: Any) -> str:
    """Render the file `template` of `templates/` with the variables in `context`."""
    return ENVIRONMENT.get_template(template).render(context)


def format_data_script(data: object) -> str:
    """Return JavaScript that passes `data` to its page, which as a file may not fetch JSON."""
    return f"{DATA_PREFIX}{json.dumps(json.dumps(data, separators=(',', ':')))}{DATA_SUFFIX}"


def read_data_script(name: str) -> Any:
    """Return the data in the file `name`, a path from the project's root."""
    script = (paths.get_project_root() / name).read_text("utf-8")
    return json.loads(json.loads(script.removeprefix(DATA_PREFIX).removesuffix(DATA_SUFFIX)))


def write_output(name: str, text: str) -> None:
    """Write `text` to the stage output `name`, a path from the project's root."""
    path = paths.get_output_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8", newline="\n")
