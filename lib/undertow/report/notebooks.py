"""Convert executed notebooks to the parts of a page: prose, code, figures and tables.

The notebooks are read as plain JSON. Importing nbformat or nbconvert takes several times as long
as the whole `report` stage.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt

from undertow.core import paths

MARKDOWN = MarkdownIt("commonmark").enable("table")
CODE_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+(\(.*\))?|\w+\(.*\)")
"""A dotted name or a call, such as `pg.corr` or `analyze.ipynb`."""
SENTENCE_BOUNDARY = re.compile(r"(?<=[.?])\s+(?=[A-Z`*])")
Part = dict[str, Any]


def load_page_content(study: str) -> tuple[list[Part], list[Part]]:
    """Return the parts of the plot, analyze and validate notebooks of `study`, and its headings."""
    parts: list[Part] = []
    headings: list[Part] = []
    for name in ("plot", "analyze", "validate"):
        path = paths.get_project_root() / f"executed/{study}/{name}.ipynb"
        cells = json.loads(path.read_bytes())["cells"]
        code = "".join(line for c in cells if c["cell_type"] == "code" for line in c["source"])
        functions = set(re.findall(r"(\w+)\(", code))
        for index, cell in enumerate(cells):
            next_code: Part = next((c for c in cells[index:] if c["cell_type"] == "code"), {})
            is_note = "save_metrics(" in "".join(next_code.get("source", ""))  # repeats the tables
            source = "".join(cell["source"])
            if cell["cell_type"] == "code":
                outputs = _convert_outputs(cell["outputs"], is_note)
                parts += [{"kind": "code", "text": source}, *outputs]
            elif "with-code" in cell["metadata"].get("tags", []) or is_note:
                parts.append({"kind": "note", "html": _render_markdown(source, [], functions)})
            elif cell["cell_type"] == "markdown":
                html = _render_markdown(source, headings, functions)
                parts.append({"kind": "html", "html": html})
    return parts, headings


def _render_markdown(source: str, headings: list[Part], functions: set[str]) -> str:
    """Render `source`. Each heading is demoted a level, given an anchor and added to `headings`.

    A sentence that names one of the notebook's `functions`, a module or a file is shown only with
    the code.
    """
    tokens = MARKDOWN.parse(source)
    for index, token in enumerate(tokens):
        if token.type == "paragraph_open" and _mentions_code(tokens[index + 1].content, functions):
            inline = tokens[index + 1]
            sentences = [
                f'<span class="code">{text}</span>' if _mentions_code(text, functions) else text
                for text in SENTENCE_BOUNDARY.split(inline.content)
            ]
            inline.children = MARKDOWN.parseInline(" ".join(sentences))[0].children
        if token.type.startswith("heading_"):
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens[index + 1].children or [])
            anchor = "-".join(re.findall(r"\w+", text.lower()))
            while any(heading["anchor"] == anchor for heading in headings):
                anchor += "-"
            token.attrSet("id", anchor)
            headings.append({"level": token.tag, "text": text, "anchor": anchor})
    return MARKDOWN.renderer.render(tokens, MARKDOWN.options, {})


def _mentions_code(text: str, functions: set[str]) -> bool:
    return any(name in functions or CODE_NAME.fullmatch(name) for name in text.split("`")[1::2])


def _convert_outputs(outputs: list[Part], is_note: bool) -> Iterator[Part]:
    """Yield the parts for one cell's `outputs`.

    `results.save` and `Panels.save` put the name of what they wrote in an output's metadata. HTML
    that follows a saved table in the same cell is dropped, since the page shows the table's file.
    With `is_note`, other HTML is shown only with the code.
    """
    tables: list[Part] = []
    for output in outputs:
        data = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
        metadata = output.get("metadata", {}).get("text/html", {})
        if "table" in metadata:
            tables.append({"kind": "table", "name": metadata["table"]})
        elif "figure" in metadata:
            yield {"kind": "figure", **metadata}
        elif "text/html" in data:
            if not tables:
                yield {"kind": "output", "html": data["text/html"], "is_note": is_note}
        elif "image/png" in data:
            yield {"kind": "image", "data": data["image/png"]}
        else:
            yield {"kind": "text", "text": data.get("text/plain", "".join(output.get("text", "")))}
    yield from tables
