"""Run a stage's notebook with papermill, and save a reproducible copy under `executed/`."""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError

from undertow import params
from undertow.cli import stripping
from undertow.cli.stages import signals
from undertow.core import paths
from undertow.core.errors import UndertowError

ANALYSIS_STAGES = ("analyze", "findings")
"""The stages that list `analysis` under `params` in dvc.yaml."""
KERNEL_ARGUMENTS = (
    "--InteractiveShell.colors=nocolor",
    "--log-level=CRITICAL",  # a normal shutdown can log an error
    "--IPKernelApp.exec_lines=import undertow.cli.stages",
)
IOPUB_TIMEOUT = 60
"""Seconds to wait for a finished cell's outputs. The default of 4 fails on a busy machine."""


class _Console(io.TextIOBase):
    """Standard error, with write errors ignored: a closed terminal must not kill the kernel."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)
        return len(text)


def execute_notebook(stage: str, study: str) -> None:
    """Run `notebooks/<study>/<stage>.ipynb`, or else the shared `notebooks/<stage>.ipynb`."""
    source_path = _find_notebook(stage, study)
    output_path = paths.get_output_path("executed") / study / source_path.name
    output_path.parent.mkdir(parents=True, exist_ok=True)
    if stage == "compose":  # DVC requires this output even if the notebook records no assignment
        paths.get_output_path(f"data/assignments/{study}").mkdir(parents=True, exist_ok=True)
    notebook = _read_notebook(source_path)
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # this environment's kernel, not the user's
    signal_received = signals.forward_signals()

    def raise_if_signalled(**_: object) -> None:
        if signal_received.is_set():
            raise KeyboardInterrupt

    try:
        notebook = papermill.execute_notebook(
            notebook,
            output_path,
            parameters=_get_parameters(notebook, stage, study),
            progress_bar=False,
            request_save_on_cell_execute=False,
            stderr_file=_Console(),
            coalesce_streams=True,
            iopub_timeout=IOPUB_TIMEOUT,
            extra_arguments=list(KERNEL_ARGUMENTS),
            on_cell_start=raise_if_signalled,  # a kernel ignores SIGINT between cells
        )
    except (papermill.PapermillExecutionError, DeadKernelError) as error:
        raise_if_signalled()
        raise UndertowError(_describe_failure(error, source_path, output_path)) from None
    _write_reproducible(notebook, output_path)
    raise_if_signalled()


def _find_notebook(stage: str, study: str) -> Path:
    directory = paths.get_project_root() / "notebooks"
    shared_path = directory / f"{stage}.ipynb"
    return shared_path if shared_path.exists() else directory / study / f"{stage}.ipynb"


def _read_notebook(path: Path) -> nbformat.NotebookNode:
    """Read the notebook at `path` without its outputs, and with the standard kernelspec."""
    try:
        return nbformat.from_dict(stripping.strip_notebook(nbformat.read(path, 4)))
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        name = paths.format_relative_path(path)
        raise UndertowError(f"{name} cannot be read as a notebook: {error}") from None


def _get_parameters(notebook: nbformat.NotebookNode, stage: str, study: str) -> dict[str, object]:
    """Return the stage's value for each name that the notebook's `parameters` cell declares."""
    values: dict[str, object] = {"study": study} if study else {}
    if stage in ANALYSIS_STAGES:
        values |= params.load().analysis.model_dump(include={"resamples", "seed"})
    declared = papermill.inspect_notebook(notebook)
    return {name: value for name, value in values.items() if name in declared}


def _describe_failure(
    error: papermill.PapermillExecutionError | DeadKernelError, source_path: Path, output_path: Path
) -> str:
    source_name, output_name = map(paths.format_relative_path, (source_path, output_path))
    if isinstance(error, DeadKernelError):
        return f"The kernel of {source_name} was killed, by a signal or for lack of memory."
    if error.ename == UndertowError.__name__:
        return error.evalue
    return "\n".join([*error.traceback, f"The failed run of {source_name} is in {output_name}."])


def _write_reproducible(notebook: nbformat.NotebookNode, path: Path) -> None:
    """Write `notebook` without what differs between runs: timings, random ids and stderr."""
    notebook.metadata = stripping.METADATA
    notebook.nbformat_minor = nbformat.v4.nbformat_minor
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        cell.metadata = {"tags": cell.metadata.tags}
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)
