"""Data parallelism on Ray. Each actor runs an engine, and only the driver writes the archive."""

import contextlib
import re
from collections.abc import Generator, Iterator
from itertools import pairwise, starmap
from typing import Any

import ray
import torch

from undertow.core.errors import UndertowError
from undertow.core.model_config import LocalModel
from undertow.inference.local.engine import Engine
from undertow.inference.local.loading import Source
from undertow.inference.local.tokens import (
    Completion,
    Prompt,
    get_common_prefix_length,
    sort_by_prefix,
)

MAX_CPUS_PER_ACTOR = 16
MAX_FAILURES_PER_ACTOR = 3
"""The run stops when the average number of failures per actor exceeds this."""


class Worker:
    """A Ray actor that loads its engine on the first call."""

    engine: Engine | None = None

    def generate(
        self, engine_args: tuple[Any, ...], num_threads: int, prompts: list[Prompt]
    ) -> Iterator[Completion]:
        """Yield the completions of `prompts` from `Engine(*engine_args)`, on `num_threads`."""
        torch.set_num_threads(num_threads)
        self.engine = self.engine or Engine(*engine_args)
        # Ray sends values into this generator, and `yield from` would forward them.
        for completion in self.engine.generate(prompts):  # noqa: UP028
            yield completion


def generate(
    model: LocalModel, source: Source, stop_ids: list[int], prompts: list[Prompt]
) -> Generator[Completion]:
    """Yield the completions of `prompts` from the cluster at `model.ray_address`.

    Each actor runs `Engine(model, source, stop_ids)`. A failed actor is replaced, and its
    unfinished prompts are requeued.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_connect_to_cluster(model.ray_address or ""))
        num_actors, num_cpus, num_gpus = _get_actor_resources(model)
        shard_size = min(max(len(prompts) // (4 * num_actors), 32), 2048)
        pending_shards = split_into_shards(prompts, shard_size)
        unfinished_keys = {prompt.key for prompt in prompts}
        tasks_by_stream: dict[Any, tuple[Any, list[Prompt]]] = {}
        idle_actors, num_failures = [], 0

        def submit_shard(actor: Any, shard: list[Prompt]) -> None:
            stream = actor.generate.remote((model, source, stop_ids), num_cpus, shard)
            tasks_by_stream[stream] = actor, shard

        def start_actor() -> None:
            actor: Any = ray.remote(num_cpus=num_cpus, num_gpus=num_gpus)(Worker).remote()
            stack.callback(ray.kill, actor)
            submit_shard(actor, [])  # empty, so an actor that is never scheduled blocks no prompt

        for _ in range(min(num_actors, len(pending_shards))):
            start_actor()
        while unfinished_keys:
            stream: Any = ray.wait(list(tasks_by_stream))[0][0]
            try:
                completion: Any = ray.get(next(stream))
            except StopIteration:
                idle_actors.append(tasks_by_stream.pop(stream)[0])
            except ray.exceptions.RayError as error:
                if isinstance(cause := getattr(error, "cause", None), UndertowError):
                    raise cause from None
                if (num_failures := num_failures + 1) > MAX_FAILURES_PER_ACTOR * num_actors:
                    raise UndertowError(
                        f"Ray actors failed {num_failures} times. The last error: {error}"
                    ) from error
                actor, shard = tasks_by_stream.pop(stream)
                ray.kill(actor)
                pending_shards.append([prompt for prompt in shard if prompt.key in unfinished_keys])
                start_actor()
            else:
                unfinished_keys.remove(completion.key)
                yield completion
            while idle_actors and pending_shards:
                submit_shard(idle_actors.pop(), pending_shards.pop())


def split_into_shards(prompts: list[Prompt], size: int) -> list[list[Prompt]]:
    """Split `prompts` every `size` to 2 * `size` prompts, where the common prefix is shortest."""
    prompts = sort_by_prefix(prompts)
    neighbours = pairwise(prompt.token_ids for prompt in prompts)
    prefix_lengths = [0, *starmap(get_common_prefix_length, neighbours)]
    starts = [0]
    while starts[-1] + 2 * size < len(prompts):
        allowed_starts = range(starts[-1] + size, starts[-1] + 2 * size)
        starts.append(min(allowed_starts, key=prefix_lengths.__getitem__))
    return [prompts[start:end] for start, end in pairwise([*starts, len(prompts)])]


def _connect_to_cluster(address: str) -> Any:
    """Join the running cluster at `address`, and return a context manager that disconnects."""
    if not re.fullmatch(r"auto|[^/]+:\d+", address):
        raise UndertowError(f"ray_address: {address}: expected `auto`, or a cluster's host:port.")
    if ray.is_initialized():
        return contextlib.nullcontext()
    try:
        return ray.init(address, log_to_driver=False)
    except ray.exceptions.AuthenticationError as error:
        raise UndertowError(
            f"ray_address: {address}: this machine's Ray authentication token is missing, or is "
            "not the cluster's. Copy ~/.ray/auth_token from the head node to this machine. "
            "RAY_AUTH_TOKEN and RAY_AUTH_TOKEN_PATH, if set, override that file, and "
            "RAY_AUTH_MODE must be the same as on the head node."
        ) from error
    except (ConnectionError, ValueError) as error:
        raise UndertowError(f"ray_address: {address}: cannot connect to Ray: {error}") from error


def _get_actor_resources(model: LocalModel) -> tuple[int, int, int]:
    """Return the number of actors that fit on the cluster, and the CPUs and GPUs per actor."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if model.device != "cpu" and (num_gpus := int(sum(node.get("GPU", 0) for node in nodes))):
        return num_gpus, 1, 1
    cpu_counts = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not cpu_counts:
        raise UndertowError(f"The Ray cluster at {model.ray_address} has no CPU or GPU resources.")
    cpus_per_actor = min(MAX_CPUS_PER_ACTOR, *cpu_counts)
    return sum(count // cpus_per_actor for count in cpu_counts), cpus_per_actor, 0
