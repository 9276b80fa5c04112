"""A signal stops the sending, and no reply that was paid for is lost."""

import asyncio
import errno
import io
import os
import signal
import sys
import time

import pytest

from endpoint_jobs import make_job, run_and_fetch
from server import make_completion, make_error, serve
from undertow.archive import Archive
from undertow.inference.signals import STOP_SIGNALS

pytestmark = pytest.mark.usefixtures("minimal_project")


@pytest.fixture(autouse=True)
def install_signal_handlers():
    """Undo any inherited SIG_IGN, and survive a signal that `run_jobs` fails to handle."""
    previous = {number: signal.signal(number, lambda *_: None) for number in STOP_SIGNALS}
    yield
    for number, handler in previous.items():
        signal.signal(number, handler)


class ClosedTerminal(io.StringIO):
    def write(self, text):
        raise OSError(errno.EPIPE, "Broken pipe")


async def send_signals(names):
    """Send each signal to this process, and allow time for the dispatcher to see it."""
    for name in names.split():
        os.kill(os.getpid(), signal.Signals[name])
        await asyncio.sleep(0.2)


@pytest.mark.parametrize(
    "names", ["SIGINT SIGTERM", "SIGHUP SIGHUP SIGTERM", "SIGTERM SIGTERM SIGINT"]
)
def test_signal_stops_sending_and_archives_replies_in_flight(monkeypatch, names):
    monkeypatch.setattr(sys, "stderr", ClosedTerminal())
    barrier, handlers = asyncio.Barrier(3), list(map(signal.getsignal, STOP_SIGNALS))

    async def respond(body):
        if await barrier.wait() == 0:
            await send_signals(names)
        await barrier.wait()
        return "hi"

    with serve(respond) as server, pytest.raises(KeyboardInterrupt):
        run_and_fetch(make_job(server, 30, concurrency=3))
    assert len(Archive()) == len(server.requests) == 3
    assert list(map(signal.getsignal, STOP_SIGNALS)) == handlers


def test_second_sigint_abandons_replies_in_flight_at_their_maximum_cost():
    async def respond(body):
        await send_signals("SIGINT SIGINT")
        await asyncio.sleep(60)

    start = time.monotonic()
    with serve(respond) as server, pytest.raises(KeyboardInterrupt):
        prices = {"input": 0, "output": 10_000}
        run_and_fetch(make_job(server, 5, concurrency=1, prices=prices, max_tokens=100))
    assert time.monotonic() - start < 60
    assert (len(Archive()), Archive().get_total_cost()) == (0, 1)


def test_signal_cancels_retry_delay():
    async def respond(body):
        asyncio.get_running_loop().call_later(0.2, os.kill, os.getpid(), signal.SIGTERM)
        return make_error(429, "Busy", {"Retry-After": "60"})

    with serve(respond) as server, pytest.raises(KeyboardInterrupt):
        run_and_fetch(make_job(server))
    assert len(server.requests) == 1


def test_signal_during_truncation_probe_loses_no_reply():
    prompts = [[{"role": "user", "content": letter * 4000}] for letter in "abcd"]
    barrier = asyncio.Barrier(4)

    async def respond(body):
        await (send_signals("SIGINT") if body["max_tokens"] == 16 else barrier.wait())
        return make_completion(body, "hi", system_fingerprint="fp_ollama")

    with serve(respond) as server, pytest.raises(KeyboardInterrupt):
        run_and_fetch(make_job(server, prompts))
    assert (len(Archive()), len(server.requests)) == (4, 5)


def test_ignored_sighup_stays_ignored():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    async def respond(body):
        await send_signals("SIGHUP")
        return "hi"

    with serve(respond) as server:
        assert len(run_and_fetch(make_job(server))[1]) == 1
