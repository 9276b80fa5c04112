"""Print progress to stderr. A write that fails, as after a terminal closes, is ignored."""

import sys
from contextlib import suppress
from typing import Any

from tqdm import tqdm


class _BestEffortStderr:
    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.flush()


STDERR: Any = _BestEffortStderr()


def create_progress_bar(title: str, reply_count: int) -> tqdm:
    """Return a progress bar named `title` that counts up to `reply_count`."""
    return tqdm(
        desc=title,
        total=reply_count,
        unit="reply",
        smoothing=0.05,
        mininterval=0.5,
        dynamic_ncols=True,
        file=STDERR,
    )


def log_message(message: str) -> None:
    """Print `message` above any progress bar."""
    tqdm.write(message, file=STDERR)
    STDERR.flush()
