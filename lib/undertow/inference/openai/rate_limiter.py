"""Limit how many requests are in flight."""

import asyncio
import heapq
import time
from contextlib import suppress

WARMUP_CONCURRENCY = 4
"""The initial limit. The first replies may show that further requests would be wasted."""
WARMUP_SUCCESS_COUNT = 8
WARMUP_SECONDS = 2
INCREASE_PER_SUCCESS = 0.1
DECREASE_PER_FAILURE = 1
OPEN_FILE_LIMIT = 10_240


class ConcurrencyLimiter:
    """A priority semaphore whose limit adapts to the endpoint, up to `concurrency`.

    If 60 of 64 requests fail, the limit becomes the 4 that succeeded. It then grows by a tenth in
    each round of successes.
    """

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._limit = float(concurrency)
        self._max_limit = WARMUP_CONCURRENCY
        self._active_count = 0
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._paused_until = 0.0

    async def acquire(self, priority: int) -> None:
        """Wait for a slot. The waiter with the lowest `priority` gets the next one."""
        waiter = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (priority, waiter))
        self._wake_waiters()
        try:
            await waiter
            while (delay := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(delay)
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release(has_failed=False)
            raise

    def release(self, has_failed: bool) -> None:
        """Free a slot, and lower the limit if its request `has_failed`, or else raise it."""
        change = -DECREASE_PER_FAILURE if has_failed else INCREASE_PER_SUCCESS
        self._limit = min(max(self._limit + change, 1), self._concurrency)
        self._active_count -= 1
        self._wake_waiters()

    def end_warmup(self) -> None:
        """Allow the full concurrency."""
        self._max_limit = self._concurrency
        self._wake_waiters()

    def pause(self, seconds: float) -> None:
        """Delay all requests by `seconds`, since `Retry-After` applies to the whole endpoint."""
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def _wake_waiters(self) -> None:
        while self._waiters and self._active_count + 1 <= min(self._limit, self._max_limit):
            _, waiter = heapq.heappop(self._waiters)
            if not waiter.cancelled():
                waiter.set_result(None)
                self._active_count += 1


def raise_open_file_limit() -> None:
    """Raise the limit on open files. The usual 256 or 1,024 is too low for a dozen models."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = OPEN_FILE_LIMIT if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILE_LIMIT)
        if 0 <= soft < limit:
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
