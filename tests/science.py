"""Running a notebook's code in the test's own process, which saves a kernel and its imports."""

import ast
import warnings
from types import SimpleNamespace

import nbformat
import pytest

from compendium import ROOT
from undertow.core import paths


def read_code_cells(name):
    """Return the code cells of `notebooks/<name>.ipynb`."""
    cells = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4).cells
    return [cell for cell in cells if cell.cell_type == "code"]


def load_notebook_functions(name, **constants):
    """Return the functions that notebook `name` defines, with `constants` among their globals."""
    tree = ast.parse("\n".join(cell.source for cell in read_code_cells(name)))
    definition_types = (ast.Import, ast.ImportFrom, ast.FunctionDef)
    tree.body = [node for node in tree.body if isinstance(node, definition_types)]
    exec(compile(tree, name, "exec"), namespace := constants)
    return SimpleNamespace(**namespace)


def run_in_process(project, name, output_directory=None, **parameters):
    """Run notebook `name` as a stage of `project`, and fail on a warning that a user would see.

    `parameters` override the `parameters` cell, as papermill's do. Outputs are written under
    `output_directory`, which defaults to the project's root.
    """
    namespace = {}
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.chdir(project.path)
        patch.delenv("DVC_ROOT", raising=False)
        patch.setenv("DVC_STAGE", name)
        if output_directory:
            patch.setenv(paths.OUTPUT_DIRECTORY_VARIABLE, str(output_directory))
        for category in (FutureWarning, RuntimeWarning, UserWarning):
            warnings.simplefilter("error", category)
        for index, cell in enumerate(read_code_cells(name)):
            exec(compile(cell.source, f"{name}, code cell {index}", "exec"), namespace)
            if "parameters" in cell.metadata.get("tags", []):
                namespace |= parameters
    return SimpleNamespace(**namespace)
