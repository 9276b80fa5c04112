"""A draft is used only while the notebook and params that wrote it are unchanged."""

import sys
from types import SimpleNamespace

import nbformat
import pytest

from undertow.core import drafts, paths

NAME = "data/results/own/rates.csv"
ORIGINAL, TWEAK, SAVE = "alpha = 0.05", "alpha = 0.5", "save(rates)"


def save_notebook(directory, sources):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    nbformat.write(notebook, directory / "analyze.ipynb")


@pytest.fixture
def write_draft(minimal_project, tmp_path, monkeypatch):
    """A function that writes the draft as another kernel would, given the cells that it ran."""
    monkeypatch.setattr(drafts, "_written_names", set())  # an earlier test may have written NAME

    def write(history):
        save_notebook(tmp_path, [ORIGINAL, SAVE])
        shell = SimpleNamespace(history_manager=SimpleNamespace(input_hist_raw=["", *history]))
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
            patch.setattr(drafts, "_written_names", set())
            with paths.atomic_write(paths.get_output_path(NAME)) as path:
                path.touch()

    return write


@pytest.mark.parametrize(
    ("history", "saved", "is_used"),
    [
        ([TWEAK, SAVE], [TWEAK, SAVE], True),
        ([TWEAK, SAVE], [ORIGINAL, SAVE], False),
        ([ORIGINAL, SAVE, TWEAK, SAVE], [TWEAK, SAVE], True),
        ([ORIGINAL, SAVE, TWEAK, SAVE], [ORIGINAL, SAVE], False),
        ([ORIGINAL, "rates = rates[:1]", SAVE], [ORIGINAL, SAVE], False),
        ([ORIGINAL, "# Parameters\nalpha = 0.5", SAVE], [ORIGINAL, SAVE], True),
    ],
)
def test_draft_is_used_only_while_it_matches(
    write_draft, tmp_path, capsys, history, saved, is_used
):
    write_draft(history)
    save_notebook(tmp_path, saved)
    assert (paths.get_input_path(NAME) == paths.get_output_path(NAME)) == is_used
    assert ("does not match analyze.ipynb" in capsys.readouterr().out) != is_used


def test_draft_is_ignored_after_params_change(write_draft, tmp_path):
    write_draft([ORIGINAL, SAVE])
    (tmp_path / "params.yaml").write_text("analysis: {seed: 1}")
    assert paths.get_input_path(NAME) == tmp_path / NAME
