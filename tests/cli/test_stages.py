"""The stage runner: kernels, parameters, failures, and what must be installed."""

import shutil
import sys
from pathlib import Path

import nbformat
import psutil
import pytest

from compendium import PAIRS, ROOT, SMALL, make_endpoint_config, make_word_pairs, wait_until
from endpoint_jobs import keep_studies
from planted import respond_to_any_study
from server import serve

pytestmark = pytest.mark.slow
STAGE_NOTEBOOKS = [
    path
    for stage in ("compose", "query", "judge", "validate", "analyze", "plot", "findings")
    for path in ROOT.glob(f"notebooks/**/{stage}.ipynb")
]


def write_notebook(compendium, stage, *sources):
    """Replace framing's notebook by one with no kernelspec. Its first cell is `parameters`."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    notebook.cells[0].metadata.tags = ["parameters"]
    nbformat.write(notebook, compendium.path / f"notebooks/framing/{stage}.ipynb")
    compendium.configure(models={"small": SMALL}, framing={"models": ["small"]})


def test_stage_notebooks_open_with_a_parameters_cell():
    for path in STAGE_NOTEBOOKS:
        first_cell = next(c for c in nbformat.read(path, 4).cells if c.cell_type == "code")
        assert "parameters" in first_cell.metadata.get("tags", []), path


def test_notebook_without_kernelspec_runs_in_a_kernel_with_injected_parameters(compendium):
    write_notebook(
        compendium,
        "analyze",
        "study = None\nresamples = None\nthreshold = 0.5",
        "import sys\nprint(type(get_ipython()).__name__, study, resamples, threshold, flush=True)\n"
        "print('progress', file=sys.stderr, flush=True)\nprint('seed' in globals())",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2]);",
    )
    assert "progress" in compendium.run("undertow", "stage", "analyze", "framing")
    executed = nbformat.read(compendium.path / "executed/framing/analyze.ipynb", 4)
    _, injected, printing, plotting = executed.cells
    assert injected.metadata.tags == ["injected-parameters"]
    assert [output.text for output in printing.outputs] == [
        "ZMQInteractiveShell framing 200 0.5\nFalse\n"
    ]
    assert ["image/png" in output.data for output in plotting.outputs] == [True]


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("import os\nos.kill(os.getpid(), 9)", "was killed"),
        ("import os, time\nos.kill(os.getppid(), 15)\ntime.sleep(60)", "Interrupted"),
        ("import os, time\nos.kill(os.getppid(), 9)\ntime.sleep(60)", ""),
    ],
)
def test_failure_fails_the_stage_and_leaves_no_process(compendium, source, expected_message):
    write_notebook(compendium, "compose", source)
    output = compendium.run("undertow", "stage", "compose", "framing", succeeds=False)
    assert expected_message in output

    def is_idle():
        return str(compendium.path) not in [p.info["cwd"] for p in psutil.process_iter(["cwd"])]

    wait_until(is_idle, timeout=30)


@pytest.mark.parametrize("content", ["<<<<<<< HEAD", "{}", "[]"])
def test_damaged_notebook_is_named_without_traceback(compendium, content):
    write_notebook(compendium, "compose", "1")
    (compendium.path / "notebooks/framing/compose.ipynb").write_text(content)
    output = compendium.run("undertow", "stage", "compose", "framing", succeeds=False)
    assert "notebooks/framing/compose.ipynb cannot be read" in output and "Traceback" not in output


def test_make_repro_runs_in_a_download_without_git_directory(compendium):
    keep_studies(compendium, "framing")
    shutil.rmtree(compendium.path / ".git")
    shutil.copy(ROOT / "Makefile", compendium.path)
    scripts_directory = Path(sys.executable).parent
    compendium.run("make", "--old-file=.venv/installed", f"BIN={scripts_directory}", "repro")
    assert compendium.read_result("framing/strategies").empty


def test_nothing_is_paid_for_a_design_that_needs_missing_pytorch(compendium, tmp_path):
    keep_studies(compendium, "framing", "induction")
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    compendium.env["PYTHONPATH"] = str(tmp_path)

    def get_query_error():
        output = compendium.run("dvc", "repro", "query@framing", succeeds=False)
        assert "python -m pip install" in output and not server.requests
        return output

    with serve(respond_to_any_study) as server:
        models = {"m": make_endpoint_config(server), "small": SMALL}
        induction = {"models": ["small"], "conditions": ["neutral"], "n_turns": [0, 2], "seeds": 1}
        compendium.configure(models=models, framing={"models": ["m"]}, induction=induction)
        assert "small" in get_query_error()
        compendium.configure(induction={"models": []})
        compendium.write(PAIRS, make_word_pairs(2).assign(check_b="says: The text is a word"))
        assert "embedded" in get_query_error()
        compendium.write(PAIRS, make_word_pairs(2))
        assert "judge@framing" in compendium.repro("judge@framing")
