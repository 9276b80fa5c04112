"""The local backend on a two-node Ray cluster, started on loopback by the documented commands."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest

from compendium import ROOT
from tiny_models import (
    assert_replies_match,
    get_replies,
    make_branching_requests,
    make_model,
    make_request,
)
from undertow.core.errors import UndertowError
from undertow.inference import local
from undertow.inference.local.tokens import Prompt

pytestmark = pytest.mark.slow

ray_executor = pytest.importorskip("undertow.inference.local.ray_executor")

TOKEN_FILE = ".ray/auth_token"
STARTUP_TIMEOUT = 120
# Appended to `ray start`. With --block, a node is a child process that the test can terminate.
NODE_OPTIONS = ["--block", "--num-cpus=1", "--num-gpus=0", f"--object-store-memory={80 * 2**20}"]


class Cluster(NamedTuple):
    address: str
    head_home: Path
    temp_directory: str


def read_documented_commands(address):
    """Return the `ray` commands in the manual as argument lists, with the head at `address`."""
    page = (ROOT / "docs/local-models.md").read_text().replace("HEAD:6379", address)
    program = [sys.executable, str(Path(__file__).with_name("ray_loopback.py"))]
    lines = re.findall(r"^ray (.+)", page, re.MULTILINE)
    return [program + shlex.split(line, comments=True) for line in lines]


def make_environment(home, temp_directory):
    """Return the environment of a machine with Ray's default settings."""
    home.mkdir(exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return inherited | {
        "HOME": str(home),
        "RAY_TMPDIR": temp_directory,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # the default on Linux
        "PYTHONPATH": str(ROOT / "lib"),
        "PYTHONUNBUFFERED": "1",
    }


@contextmanager
def run_node(command, environment):
    """Run a `ray start` command. On exit, kill its process and that process's descendants."""
    log_path = Path(environment["HOME"], "ray.log")
    with log_path.open("w") as log:
        process = psutil.Popen([*command, *NODE_OPTIONS], env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT
        while "Ray runtime started" not in log_path.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.1)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    generate_token, start_head, start_worker = read_documented_commands(address)
    head_home, worker_home = tmp_path_factory.mktemp("head"), tmp_path_factory.mktemp("worker")
    with ExitStack() as stack:
        # Not under pytest's directory, because the path of a Unix socket must be short.
        temp_directory = stack.enter_context(tempfile.TemporaryDirectory())
        head_environment = make_environment(head_home, temp_directory)
        subprocess.run(generate_token, env=head_environment, check=True, capture_output=True)
        stack.enter_context(run_node([*start_head, f"--port={port}"], head_environment))
        (worker_home / TOKEN_FILE).parent.mkdir()
        shutil.copy(head_home / TOKEN_FILE, worker_home / TOKEN_FILE)
        stack.enter_context(run_node(start_worker, make_environment(worker_home, temp_directory)))
        yield Cluster(address, head_home, temp_directory)


@pytest.fixture
def driver_token_path(cluster, tmp_path, monkeypatch):
    """Configure this process as a driver with a copy of the head's token, and return its path."""
    from ray._raylet import AuthenticationTokenLoader

    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_TMPDIR", cluster.temp_directory)
    # The driver then uses loopback, and looks for no route to a public address.
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    (tmp_path / TOKEN_FILE).parent.mkdir()
    AuthenticationTokenLoader.instance().reset_cache()
    return Path(shutil.copy(cluster.head_home / TOKEN_FILE, tmp_path / TOKEN_FILE))


def test_cluster_replies_match_local_replies_after_actor_is_killed(llama, driver_token_path):
    sampled = make_branching_requests(1, count=10, max_tokens=(3, 200), temperature=1.0)
    requests = make_branching_requests(0, count=10)
    requests |= {f"sampled-{key}": request for key, request in sampled.items()}
    received, killed = [], []

    def record_and_kill_actors(key, reply):
        received.append((key, reply))
        for process in [] if killed else psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.name().startswith("ray::Worker.gen"):
                    process.kill()
                    killed.append(process)

    model = make_model(llama, ray_address="auto", memory_gb=0.001)
    local.answer(model, requests, record_and_kill_actors)
    assert killed
    assert sorted(key for key, _ in received) == sorted(requests)
    assert_replies_match(dict(received), get_replies(make_model(llama), requests))


def test_actor_error_is_raised_in_driver(llama, cluster, driver_token_path):
    model = make_model(llama, ray_address=cluster.address, memory_gb=0.0001)
    with pytest.raises(UndertowError, match="^Request long .* memory_gb"):
        get_replies(model, {"long": make_request("a" * 900)})


@pytest.mark.parametrize("token", [None, "0" * 64], ids=["missing", "wrong"])
def test_bad_token_error_names_token_file(llama, cluster, driver_token_path, token):
    driver_token_path.unlink()
    if token:
        driver_token_path.write_text(token)
    model = make_model(llama, ray_address=cluster.address)
    with pytest.raises(UndertowError, match=f"^ray_address: .* Copy ~/{TOKEN_FILE} from the head"):
        get_replies(model, {"key": make_request("Hello")})


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:10001"])
def test_address_must_be_auto_or_host_and_port(llama, address):
    with pytest.raises(UndertowError, match="ray_address: .* expected `auto`"):
        get_replies(make_model(llama, ray_address=address), {"key": make_request("Hello")})


def test_prompts_with_common_prefix_are_in_one_shard():
    prompts = [
        Prompt(f"{seed}-{turns}", np.array([7, 7, *[seed] * (5 + turns)]), 1, 0, [])
        for turns in range(13)
        for seed in range(30)
    ]
    shards = ray_executor.split_into_shards(prompts, 32)
    assert len(shards) > 4
    assert sorted(p.key for shard in shards for p in shard) == sorted(p.key for p in prompts)
    assert sum(len({p.token_ids[2] for p in shard}) for shard in shards) == 30
