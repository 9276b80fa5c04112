"""Pass termination from DVC to a stage, and from the stage to its kernel."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

POLL_SECONDS = 0.2


def terminate_with_dvc() -> None:
    """Send SIGTERM to this process when DVC exits, since DVC forwards no signal to a stage."""
    if dvc_process := _find_dvc_process():
        threading.Thread(target=_terminate_after, args=[dvc_process], daemon=True).start()


def forward_signals() -> threading.Event:
    """Forward SIGINT, SIGTERM and SIGHUP to child processes. Return an event that each one sets.

    A kernel runs in a session of its own, so the terminal's signals do not reach it.
    """
    signal_received = threading.Event()

    def forward_signal(signal_number: int, _: object) -> None:
        signal_received.set()
        for child in psutil.Process().children():
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal_number)

    if os.name == "posix":
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
                signal.signal(signal_number, forward_signal)
    return signal_received


def _find_dvc_process() -> psutil.Process | None:
    """Return the ancestor that set DVC_STAGE. A shell may stand between it and this process."""
    if "DVC_STAGE" not in os.environ:
        return None
    with suppress(psutil.AccessDenied, psutil.NoSuchProcess):
        for parent in psutil.Process().parents():
            if parent.environ().get("DVC_STAGE") != os.environ["DVC_STAGE"]:
                return parent
    return None


def _terminate_after(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
