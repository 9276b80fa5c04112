"""Send many requests to one endpoint concurrently."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from functools import partial

from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel
from undertow.core.types import Reply, Request, ResponseCallback
from undertow.inference import costs
from undertow.inference.budget import Budget
from undertow.inference.openai import keys, ordering, rate_limiter
from undertow.inference.openai.client import Client
from undertow.inference.openai.failures import (
    EndpointError,
    RejectedError,
    TransientError,
    UnreachableError,
)
from undertow.inference.openai.retries import RetryPolicy
from undertow.inference.openai.truncation import TruncationDetector
from undertow.inference.signals import Shutdown
from undertow.params import Query

MAX_CONSECUTIVE_FAILURES = 3
"""This many failed requests with no reply between them are caused by the endpoint."""
MAX_PAUSE_SECONDS = 3600
POLL_SECONDS = 0.05


class RequestDispatcher:
    """Sends the requests of `model`, under the `settings` and `budget` of a run.

    `record_cost` receives each reply that was billed but is not an answer. `log` prints a message.
    """

    def __init__(
        self,
        model: EndpointModel,
        settings: Query,
        budget: Budget,
        record_cost: Callable[[Reply], None],
        log: Callable[[str], None],
    ) -> None:
        self.model, self.settings, self.budget = model, settings, budget
        self._record_cost, self._log = record_cost, log
        self.truncation_detector = TruncationDetector(model)
        self._client = Client(model, keys.load_credentials(model), settings.timeout)
        self._limiter = rate_limiter.ConcurrencyLimiter(model.concurrency)
        self._workers: list[asyncio.Task[None]] = []
        self._billed_workers: set[object] = set()
        """The workers whose request is in flight, or whose reply is being checked."""
        self._success_count = self._consecutive_failure_count = 0
        self._error: UndertowError | None = None
        self._is_stopping = self._has_warned = False

    def send_requests(
        self, requests: Mapping[str, Request], on_reply: ResponseCallback, shutdown: Shutdown
    ) -> None:
        """Pass each reply to `on_reply` as it arrives, until `requests` are done or `shutdown`.

        Blocks the calling thread. Raises the cause if any request failed.
        """
        rate_limiter.raise_open_file_limit()
        asyncio.run(self._run_workers(requests, on_reply, shutdown))
        if self._error:
            raise self._error

    async def _run_workers(
        self, requests: Mapping[str, Request], on_reply: ResponseCallback, shutdown: Shutdown
    ) -> None:
        dependents = ordering.build_prefix_dependencies(requests)
        # Last in, first out: a dependent is sent while its prefix is still cached.
        queue: asyncio.LifoQueue[str] = asyncio.LifoQueue()
        priorities, finished_counts = itertools.count(), itertools.count(1)

        def enqueue_dependents(dependency: str | None) -> None:
            for key in reversed(dependents.get(dependency, [])):
                queue.put_nowait(key)

        async def run_worker() -> None:
            while not (self._is_stopping or shutdown.is_requested):
                key = await queue.get()
                await self._process_request(requests[key], next(priorities), partial(on_reply, key))
                enqueue_dependents(key)
                if next(finished_counts) == len(requests):
                    self._stop_sending()

        enqueue_dependents(None)
        worker_count = min(self.model.concurrency, len(requests))
        self._workers = [asyncio.create_task(run_worker()) for _ in range(worker_count)]
        asyncio.get_running_loop().call_later(rate_limiter.WARMUP_SECONDS, self._limiter.end_warmup)
        async with aclosing(self._client):
            pending = set(self._workers)
            while pending and not shutdown.is_forced:
                done, pending = await asyncio.wait(pending, timeout=POLL_SECONDS)
                if done or shutdown.is_requested:  # a worker also ends on an unexpected exception
                    self._stop_sending()
            for worker in pending:
                worker.cancel()
            for result in await asyncio.gather(*self._workers, return_exceptions=True):
                if isinstance(result, Exception):
                    raise result

    async def _process_request(
        self, request: Request, priority: int, on_reply: Callable[[Reply], None]
    ) -> None:
        """Pass the reply to `on_reply`, or leave `request` missing, or stop the model."""
        try:
            on_reply(await self._fetch_verified_reply(request, priority))
            self._success_count += 1
            self._consecutive_failure_count = 0
            if self._success_count == rate_limiter.WARMUP_SUCCESS_COUNT:
                self._limiter.end_warmup()
        except (TransientError, RejectedError) as error:
            self._consecutive_failure_count += 1
            is_misconfigured = (
                isinstance(error, RejectedError | UnreachableError) and not self._success_count
            )
            if is_misconfigured or self._consecutive_failure_count >= MAX_CONSECUTIVE_FAILURES:
                self._stop_sending(error)
            self._error = self._error or error
        except UndertowError as error:
            self._stop_sending(error)
        finally:
            self._billed_workers.discard(asyncio.current_task())

    async def _fetch_verified_reply(self, request: Request, priority: int) -> Reply:
        """Return the reply to `request`, once it is known that the server did not truncate it."""

        async def send_probe(probe: Request) -> Reply:
            # Also sent during a shutdown: without its probe, a billed reply would be discarded.
            probe_reply = await self._send_with_retries(probe, priority, is_probe=True)
            self._record_unused_cost(probe_reply)
            return probe_reply

        reply = await self._send_with_retries(request, priority)
        try:
            is_ollama = self._client.is_ollama
            await self.truncation_detector.check_reply(request, reply, send_probe, is_ollama)
        except BaseException:
            self._record_unused_cost(reply)
            raise
        return reply

    async def _send_with_retries(
        self, request: Request, priority: int, is_probe: bool = False
    ) -> Reply:
        def prepare_retry(error: TransientError, failure_count: int) -> None:
            if not is_probe:
                self._billed_workers.discard(asyncio.current_task())
                if self._is_stopping:
                    raise asyncio.CancelledError
            if not self._has_warned and (failure_count > 3 or (error.retry_after or 0) > 10):
                self._has_warned = True
                self._log(f"{self.model.model}: {error} Waiting to try again.")

        policy = RetryPolicy(self.settings.attempts, lambda: self._success_count, prepare_retry)
        return await policy.call(partial(self._send_attempt, request, priority))

    async def _send_attempt(self, request: Request, priority: int) -> Reply:
        await self._limiter.acquire(priority)
        has_failed = False
        try:
            return await self._send_within_budget(request)
        except TransientError as error:
            has_failed = True
            if delay := error.retry_after:
                error.args = (f"{error} {_describe_delay(delay)}",)
                if delay > MAX_PAUSE_SECONDS:
                    raise UndertowError(f"{error} Run again then.") from None
                self._limiter.pause(delay)
            raise
        finally:
            self._limiter.release(has_failed)

    async def _send_within_budget(self, request: Request) -> Reply:
        """Send `request` once. Unless its real cost becomes known, it counts at its maximum."""
        max_cost = costs.compute_max_cost(self.model, request) or 0
        while not self.budget.reserve(max_cost):
            await asyncio.sleep(POLL_SECONDS)
        self._billed_workers.add(asyncio.current_task())
        billed = Reply(None, "unknown", cost=max_cost)
        try:
            billed = costs.attach_cost(
                self.model, request, await self._client.send_request(request)
            )
            return billed
        except BaseException as error:
            if isinstance(error, EndpointError) and not error.has_unknown_cost:
                partial_reply = error.billed_reply or Reply(None, "error")
                billed = costs.attach_cost(self.model, request, partial_reply)
            self._record_unused_cost(billed)
            raise
        finally:
            self.budget.record_cost(max_cost, billed.cost or 0)

    def _record_unused_cost(self, reply: Reply) -> None:
        if reply.cost:
            self._record_cost(reply)

    def _stop_sending(self, error: UndertowError | None = None) -> None:
        """Start no further request. Those in flight are billed, so their workers finish."""
        if not self._is_stopping:
            self._is_stopping, self._error = True, error or self._error
            for worker in self._workers:
                if worker not in self._billed_workers:
                    worker.cancel()


def _describe_delay(seconds: float) -> str:
    duration = f"{seconds / 3600:.1f} hours" if seconds > MAX_PAUSE_SECONDS else f"{seconds:.0f} s"
    try:
        reset_time = datetime.now(UTC) + timedelta(seconds=seconds)
    except OverflowError:
        return f"It asks for a wait of {duration}."
    return f"It asks for a wait of {duration}, until {reset_time:%F %T} UTC."
