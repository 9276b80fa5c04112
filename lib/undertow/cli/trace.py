"""`undertow trace`: show what a figure or a table was made from, and whether that has changed."""

import json
import subprocess
import sys
from pathlib import Path

from undertow.cli.stages import fingerprints
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.report import provenance


def trace_output(target: Path) -> list[str]:
    """Return lines that describe each stage behind the file `target`, and the stale ones."""
    if not target.exists():
        raise UndertowError(f"{target} does not exist.")
    lockfile, path = provenance.Lockfile(), paths.format_relative_path(target.resolve())
    if not (producer := lockfile.find_producer(path)):
        raise UndertowError(f"No stage in dvc.lock makes {path}.")
    chain = lockfile.list_upstream(producer)
    lines = [f"{path} is made by {producer}. {provenance.describe_commit()}."]
    fingerprints.write_fingerprints()  # so that a changed model shows as a changed dependency
    for name in chain:
        lines += ["", *lockfile.describe_stage(name)]
    status = _get_dvc_status(chain)
    stale = [f"  {name}: {json.dumps(status[name])}" for name in chain if name in status]
    summary = "STALE: run `dvc repro`. Changed since:" if stale else "It is up to date."
    return [*lines, "", summary, *stale]


def _get_dvc_status(stages: list[str]) -> dict[str, object]:
    command = [sys.executable, "-m", "dvc", "status", "--json", *stages]
    process = subprocess.run(command, cwd=paths.get_project_root(), capture_output=True, text=True)
    if process.returncode:
        raise UndertowError(process.stderr.strip())
    return json.loads(process.stdout)
