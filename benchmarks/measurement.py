"""Run an `undertow` command in a temporary project, and measure its time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from compendium import Compendium  # noqa: E402


def measure_command(project: Compendium, command: str, exit_code: int = 0) -> dict[str, object]:
    """Run `command` in `project`, and return its wall time and the peak memory of any one process.

    It must end with `exit_code`. Linux and macOS only.
    """
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command.split(), cwd=project.path, env=project.env, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if (actual_code := os.waitstatus_to_exitcode(status)) != exit_code:
            log.seek(0)
            sys.exit(f"{log.read()}\n`{command}` ended with exit code {actual_code}.")
    peak_gb = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return {"command": command, "seconds": seconds, "peak_gb": peak_gb}
