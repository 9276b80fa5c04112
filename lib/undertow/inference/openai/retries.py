"""The only retry layer: which failures are retried, how often, and after what delay."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import tenacity

from undertow.core.types import Reply
from undertow.inference.openai.failures import (
    RateLimitError,
    TransientError,
    UnreachableError,
    get_field,
)

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60
MAX_INITIAL_CONNECT_ATTEMPTS = 3
"""An address that has never answered is more likely wrong than overloaded."""
MIN_EPOCH_SECONDS = 1e9
MIN_EPOCH_MILLISECONDS = 1e12


class RetryPolicy:
    """Retries one request until it has failed `max_attempts` times.

    `get_success_count` returns how many requests the model has answered in this run.
    `before_sleep` receives each error that will be retried, and the number of failures so far.
    """

    def __init__(
        self,
        max_attempts: int,
        get_success_count: Callable[[], int],
        before_sleep: Callable[[TransientError, int], None],
    ) -> None:
        self._max_attempts = max_attempts
        self._get_success_count = get_success_count
        self._before_sleep = before_sleep
        self._success_count = get_success_count()
        self._failure_count = 0

    async def call(self, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """Return the first reply from `send`, or raise its last error."""
        # tenacity's setup costs a sixth of a request's CPU time, so it starts at the first failure.
        try:
            return await send()
        except TransientError as error:
            first_errors = [error]

        async def resend() -> Reply:
            if first_errors:
                raise first_errors.pop()
            return await send()

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            after=self._count_failure,
            stop=self._should_stop,
            wait=_compute_delay,
            before_sleep=lambda state: self._before_sleep(_get_error(state), self._failure_count),
            retry_error_callback=self._raise_last_error,
        )
        return await retrying(resend)

    def _count_failure(self, state: tenacity.RetryCallState) -> None:
        previous_count, self._success_count = self._success_count, self._get_success_count()
        # A rate limit uses no attempt while other requests succeed.
        is_rate_limit = isinstance(_get_error(state), RateLimitError)
        if not (is_rate_limit and self._success_count > previous_count):
            self._failure_count += 1

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        error, max_attempts = _get_error(state), self._max_attempts
        if isinstance(error, UnreachableError) and not self._success_count:
            max_attempts = min(max_attempts, MAX_INITIAL_CONNECT_ATTEMPTS)
        return not error.should_retry or self._failure_count >= max_attempts

    def _raise_last_error(self, state: tenacity.RetryCallState) -> None:
        error = _get_error(state)
        reason = f"Gave up after {self._failure_count} attempts."
        if not error.should_retry:
            reason = "The endpoint forbids a retry (x-should-retry: false)."
        error.args = (f"{error} {reason} Run again once it is working.",)
        raise error


def parse_retry_delay(
    error: TransientError, headers: Mapping[str, str], payload: Any
) -> float | None:
    """Return the seconds to wait after `error`, by the response's `headers` and JSON `payload`."""
    # OpenRouter gives its rate limit headers in the body.
    quoted_headers = get_field(payload, "error", "metadata", "headers")
    merged = {**(quoted_headers if isinstance(quoted_headers, dict) else {}), **headers}
    values = {name.lower(): str(value) for name, value in merged.items()}
    if (milliseconds := _parse_number(values.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (seconds := _parse_number(values.get("retry-after"))) is not None:
        return seconds
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(values["retry-after"]).timestamp() - time.time(), 0)
    # Services also send a reset time while the quota is not exhausted.
    reset = _parse_number(values.get("x-ratelimit-reset"))
    remaining = _parse_number(values.get("x-ratelimit-remaining"))
    if reset is None or remaining or not isinstance(error, RateLimitError):
        return None
    if reset >= MIN_EPOCH_MILLISECONDS:
        reset /= 1000
    return max(reset - time.time(), 0) if reset >= MIN_EPOCH_SECONDS else reset


def _parse_number(text: str | None) -> float | None:
    with suppress(ValueError):
        if 0 <= (number := float(text or "")) < math.inf:
            return number
    return None


def _compute_delay(state: tenacity.RetryCallState) -> float:
    backoff = tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)
    jitter = tenacity.wait_random(0, INITIAL_BACKOFF_SECONDS)
    return _get_error(state).retry_after or (backoff + jitter)(state)


def _get_error(state: tenacity.RetryCallState) -> TransientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, TransientError)
    return error
