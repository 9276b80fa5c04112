"""The `parameters` cell of each analysis notebook is one that papermill can override."""

import ast

import papermill
import pytest

from compendium import ROOT
from science import read_code_cells

NOTEBOOKS = [
    "validate",
    "sample-size",
    *(f"{s}/{stage}" for s in ("framing", "induction", "crossed") for stage in ("analyze", "plot")),
]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_first_cell_assigns_literals_that_later_cells_read(name):
    first, *others = read_code_cells(name)
    defaults = {
        assignment.targets[0].id: ast.literal_eval(assignment.value)
        for assignment in ast.parse(first.source).body
    }
    assert set(papermill.inspect_notebook(ROOT / f"notebooks/{name}.ipynb")) == set(defaults)
    nodes = ast.walk(ast.parse("\n".join(cell.source for cell in others)))
    names_read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    assert defaults and set(defaults) <= names_read
