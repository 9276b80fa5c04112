"""Print docs/api.md from the docstrings of the modules that notebooks import."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent / "lib/undertow"
MODULES = [
    *("api", "params", "stimuli", "pairs", "prefixes", "conditions", "assignment", "checks"),
    *("trials", "message_store", "results", "captions", "labels", "sentences", "style"),
    *(f"stats.{path.stem}" for path in sorted(PACKAGE.glob("stats/[!_]*.py"))),
]
HEADER = """\
# API reference

What a study's notebooks import. [Adding a study](new-study.md) shows it in use.
This page is generated from their docstrings by `make docs`.
"""


def format_docstring(node: ast.Module | ast.ClassDef | ast.FunctionDef) -> str:
    """Return the docstring of `node` as Markdown, with each `Args:` entry as a list item."""
    docstring = re.sub(r"\n {8}", " ", ast.get_docstring(node) or "")
    docstring = re.sub(r"(?m)^ {4}(\*{0,2}\w+): ", r"- `\1`: ", docstring)
    docstring = re.sub(r"(?m)^(Returns|Raises|Yields):\n {4}(- )?", r"\1: ", docstring)
    return re.sub(r"(?m)^(Args|Attributes):\n", "", docstring)


def format_parameters(function: ast.FunctionDef) -> str:
    """Return the parameters of `function` with their defaults, without annotations or `self`."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^(self|cls)\b,? ?", "", ast.unparse(function.args))


def iter_entries(body: list[ast.stmt], prefix: str) -> Iterator[str]:
    """Yield a Markdown section for each public definition in `body`, named after `prefix`."""
    for node in body:
        if not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name.startswith("_"):
            continue
        name = f"{prefix}.{node.name}"
        if isinstance(node, ast.FunctionDef):
            is_property = "property" in " ".join(map(ast.unparse, node.decorator_list))
            signature = name if is_property else f"{name}({format_parameters(node)})"
            yield f"### `{signature}`\n\n{format_docstring(node)}\n"
        else:
            yield f"### `{name}`\n\n{format_docstring(node)}\n"
            yield from iter_entries(node.body, node.name)


def render_reference() -> str:
    """Return the whole page."""
    sections = [HEADER]
    for module in MODULES:
        tree = ast.parse((PACKAGE / f"{module.replace('.', '/')}.py").read_text("utf-8"))
        name = "undertow" if module == "api" else f"undertow.{module}"
        sections += [f"## {name}\n\n{format_docstring(tree)}\n"]
        sections += iter_entries(tree.body, name.rpartition(".")[2])
    return "\n".join(sections)


if __name__ == "__main__":
    print(render_reference(), end="")
