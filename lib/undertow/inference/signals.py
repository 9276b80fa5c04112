"""Turn SIGINT, SIGTERM and SIGHUP into a graceful shutdown."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@dataclass
class Shutdown:
    """Flags that worker threads poll. They use no lock, which a signal handler must not take."""

    is_requested: bool = False
    """No further request may be started."""
    sigint_count: int = 0

    @property
    def is_forced(self) -> bool:
        """Return whether the requests in flight must be abandoned."""
        return self.sigint_count > 1


@contextmanager
def handle_stop_signals() -> Iterator[Shutdown]:
    """Raise `KeyboardInterrupt` for the first stop signal only, so that cleanup can finish.

    A terminal, a scheduler and a parent process may each send SIGTERM or SIGHUP, so repeats are
    ignored. A second SIGINT forces the shutdown, and a third interrupts even that.
    """
    shutdown = Shutdown()

    def handle_signal(number: int, _frame: object) -> None:
        is_first, shutdown.is_requested = not shutdown.is_requested, True
        should_raise = is_first or (number == signal.SIGINT and shutdown.is_forced)
        shutdown.sigint_count += number == signal.SIGINT
        if should_raise:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under `nohup`
                    stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield shutdown
