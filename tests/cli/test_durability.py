"""No reply is paid for twice and no secret is stored, whatever happens to a `dvc repro`."""

import asyncio
import copy
import os
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil
import pytest

from compendium import make_endpoint_config, wait_until
from endpoint_jobs import keep_studies
from server import RawResponse, make_error, serve

pytestmark = pytest.mark.slow

TRIAL_COUNT = 18
KEY = "sk-test-0123456789abcdef"
RESPONSES = "data/responses/framing/m.parquet"


@pytest.fixture(autouse=True)
def keep_only_framing(compendium):
    keep_studies(compendium, "framing")


def configure_project(compendium, server, name="m", **keys):
    credentials = {"api_key_env": "A_KEY", "extra_headers": {"X-Key": "$A_KEY"}}
    model = make_endpoint_config(server, concurrency=2, **credentials, **keys)
    compendium.configure(models={name: model}, framing={"models": [name], "cells_per_prefix": 1})
    (compendium.path / ".env").write_text(f"A_KEY={KEY}\n")


def restore_default_signals():
    """A background job inherits SIGINT as ignored, and a job under nohup SIGHUP."""
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_DFL)


@contextmanager
def start_process(compendium, *command):
    """Start `command` in a new process group, as a terminal does."""
    process = psutil.Popen(
        command,
        cwd=compendium.path,
        env=compendium.env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=restore_default_signals,
    )
    try:
        yield process
    finally:
        kill_process_tree(process)
        process.wait()
        process.stdout.close()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def test_after_ctrl_c_and_sigkill_only_what_was_in_flight_is_asked_again(compendium):
    answered, reply_limit, blocked = Counter(), 3, threading.Semaphore(0)

    async def respond(body):
        if answered.total() >= reply_limit:
            blocked.release()
            await asyncio.Event().wait()
        answered[str(body)] += 1
        return "word0a"

    def wait_for_two_blocked():
        return blocked.acquire(timeout=120) and blocked.acquire(timeout=120)

    with serve(respond) as server:
        configure_project(compendium, server)
        with start_process(compendium, "dvc", "repro", "query@framing") as run:
            assert wait_for_two_blocked()
            children = run.children(recursive=True)
            os.killpg(run.pid, signal.SIGINT)
            next(line for line in run.stdout if "Interrupt again" in line)
            os.killpg(run.pid, signal.SIGINT)
            output = run.communicate(timeout=60)[0]
        assert run.returncode and "Interrupted" in output and "Traceback" not in output, output
        wait_until(lambda: not any(map(is_alive, children)), timeout=10)

        reply_limit = 7
        with start_process(compendium, "dvc", "repro", "query@framing"):
            assert wait_for_two_blocked()
        assert not (compendium.path / RESPONSES).exists()
        [unsealed] = compendium.path.glob("data/archive/live/*.jsonl")
        with unsealed.open("ab") as file:
            file.write(b'{"key":"torn')

        reply_limit = 100
        compendium.repro("query@framing")
    assert list(answered.values()) == [1] * TRIAL_COUNT
    assert len(server.requests) == TRIAL_COUNT + 4
    assert len(compendium.read(RESPONSES)) == TRIAL_COUNT


@pytest.mark.parametrize("event", ["SIGTERM to DVC", "SIGTERM to all", "terminal closed"])
def test_termination_stops_sending_and_keeps_the_replies_in_flight(compendium, event):
    arrived, released = threading.Semaphore(0), threading.Event()

    async def respond(body):
        arrived.release()
        while not released.is_set():
            await asyncio.sleep(0.02)
        return "word0a"

    with serve(respond) as server:
        configure_project(compendium, server)
        with start_process(compendium, "dvc", "repro", "query@framing") as run:
            assert arrived.acquire(timeout=120) and arrived.acquire(timeout=120)
            children = run.children(recursive=True)
            if event == "terminal closed":
                run.stdout.close()
                os.killpg(run.pid, signal.SIGHUP)
                time.sleep(3)  # nothing observable marks the stop, since the output is closed
                released.set()
            else:
                for process in [run, *children] if event == "SIGTERM to all" else [run]:
                    process.terminate()
                next(line for line in run.stdout if "Waiting for the replies in flight" in line)
                released.set()
                assert "Interrupted" in run.stdout.read()
            wait_until(lambda: not any(map(is_alive, children)))
        assert len(server.requests) == 2
        compendium.repro("query@framing")
    assert len(server.requests) == TRIAL_COUNT


@pytest.mark.parametrize("source", ["endpoint", "proxy"])
def test_quoted_secret_is_in_no_file_and_no_output(compendium, source):
    secret = "c2VjcmV0LXRva2VuMQ"
    status = {"endpoint": 401, "proxy": 407}[source]
    response = RawResponse(f'{{"error": {{"message": "Bad: {secret}\\u003d\\u003d"}}}}', status)
    with serve(lambda body: response) as server:
        if source == "proxy":
            configure_project(compendium, server, base_url="http://far.invalid/v1")
            compendium.env["http_proxy"] = server.url.replace("//", f"//me:{secret}@")[:-3]
        else:
            configure_project(compendium, server)
            compendium.env["A_KEY"] = f"{secret}=="
        output = compendium.run("dvc", "repro", "query@framing", succeeds=False)
    assert str(status) in output and secret not in output
    assert str(status) in (compendium.path / "executed/framing/query.ipynb").read_text()
    files = [path for path in compendium.path.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []


def test_the_judges_key_is_needed_before_the_study_is_paid_for(compendium):
    with serve(lambda body: "word0a") as server:
        configure_project(compendium, server)
        compendium.params["models"]["j"] = make_endpoint_config(
            server, "judge", api_key_env="JUDGE_KEY"
        )
        compendium.configure(judge={"models": ["j"]})
        output = compendium.run("dvc", "repro", "judge@framing", succeeds=False)
    assert "j: JUDGE_KEY is not set" in output and not server.requests


def test_force_renaming_and_git_clean_ask_for_nothing(compendium):
    with serve(lambda body: "NA") as server:
        configure_project(compendium, server)
        compendium.repro("query@framing")
        assert compendium.repro("--force", "--single-item", "query@framing") == ["query@framing"]
        compendium.commit()
        compendium.run("git", "clean", "-qxfd")
        configure_project(compendium, server, "org/llama3:8b")
        compendium.repro("query@framing")
    assert len(server.requests) == TRIAL_COUNT
    assert (
        list(compendium.read("data/responses/framing/org%2Fllama3%3A8b.parquet").text)
        == ["NA"] * TRIAL_COUNT
    )


def test_experiments_share_the_archive_and_the_keys(compendium):
    def run_experiment(temperature, *flags):
        change = f"models.m.temperature={temperature}"
        compendium.run("dvc", "exp", "run", *flags, "-S", change, "query@framing")

    # `dvc exp apply` needs the outputs of every stage.
    pipeline = compendium.path / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().partition("\n  judge:")[0])
    with serve(lambda body: f"At {body['temperature']}") as server:
        configure_project(compendium, server, temperature=0)
        compendium.repro("compose@framing")
        compendium.commit()
        run_experiment(0.1, "--temp", "--name", "cool")
        run_experiment(0.2, "--queue")
        compendium.run("dvc", "exp", "run", "--run-all")
        assert len(server.requests) == 2 * TRIAL_COUNT
        run_experiment(0.2)
        assert set(compendium.read(RESPONSES).text) == {"At 0.2"}
        compendium.run("dvc", "exp", "apply", "cool")
        assert set(compendium.read(RESPONSES).text) == {"At 0.1"}
        configure_project(compendium, server, temperature=0.2)
        compendium.repro("--no-run-cache", "query@framing")
    assert len(server.requests) == 2 * TRIAL_COUNT
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert {headers["X-Key"] for headers in server.headers} == {KEY}


def test_a_collaborator_who_pulls_pays_for_nothing(compendium, tmp_path):
    judge_is_up = False

    def respond(body):
        if body["model"] != "judge":
            return "word0a"
        return "Verdict: BOTH" if judge_is_up else make_error(401, f"Wrong key: {KEY}")

    with serve(respond) as server:
        configure_project(compendium, server)
        compendium.params["models"]["j"] = make_endpoint_config(
            server, "judge", api_key_env="A_KEY"
        )
        compendium.configure(judge={"models": ["j"], "rules": False})
        output = compendium.run("dvc", "repro", "judge@framing", succeeds=False)
        assert "j: 2 of 2 replies are missing" in output and KEY not in output
        assert not (compendium.path / "data/verdicts/framing.parquet").exists()
        files = [path for path in compendium.path.rglob("*") if path.is_file()]
        assert [path.name for path in files if KEY.encode() in path.read_bytes()] == [".env"]

        judge_is_up = True
        assert compendium.repro("judge@framing") == ["judge@framing"]
        assert sum(body["model"] != "judge" for body in server.requests) == TRIAL_COUNT
        compendium.run("dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
        compendium.commit()
        compendium.run("dvc", "push")
        server.requests.clear()

        clone = compendium.clone(tmp_path / "clone")
        clone.run("dvc", "pull", "query@framing", "judge@framing")
        clone.repro("--force", "judge@framing")
    assert not server.requests
    assert set(clone.read("data/verdicts/framing.parquet").outcome) == {"both"}


def test_two_runs_at_once_share_the_work(compendium, tmp_path):
    both_running = threading.Event()

    async def respond(body):
        while not both_running.is_set():
            await asyncio.sleep(0.02)
        return "word0a"

    with serve(respond) as server:
        configure_project(compendium, server)
        compendium.repro("compose@framing")
        # DVC locks a workspace, so the second run is in a copy, as a queued experiment is.
        other = copy.copy(compendium)
        other.path = shutil.copytree(compendium.path, tmp_path / "copy")
        other.env = compendium.env | {"DVC_ROOT": str(compendium.path)}
        stage = ["undertow", "stage", "query", "framing"]
        with start_process(compendium, *stage) as first, start_process(other, *stage) as second:

            def read_output(run):
                for line in run.stdout:
                    if "another run" in line:
                        both_running.set()

            readers = [threading.Thread(target=read_output, args=[run]) for run in (first, second)]
            for reader in readers:
                reader.start()
            assert both_running.wait(120)
            assert (first.wait(120), second.wait(120)) == (0, 0)
            for reader in readers:
                reader.join()
    assert len(server.requests) == TRIAL_COUNT
    assert other.read(RESPONSES).equals(compendium.read(RESPONSES))
