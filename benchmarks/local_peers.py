"""The alternatives to the local backend that `local.py` compares it with."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

from undertow.inference.local.chat_tokenizer import ChatTokenizer
from undertow.inference.local.loading import Source
from undertow.inference.local.tokens import Prompt

PeerResult = tuple[float, dict[str, str]]
"""The elapsed seconds, and the reply text for each request key."""

_open_url = build_opener(ProxyHandler({})).open


def run_llama_server(
    server: Path, gguf: Path, slots: int, histories: list[list[Prompt]]
) -> PeerResult:
    """Time the llama.cpp binary `server` on `histories`, with the model `gguf`.

    Each of the `slots` runs one history at a time, in order, so its prompt cache holds the prefix.
    """
    max_length = max(len(p.token_ids) + p.max_tokens for history in histories for p in history)
    options = {
        "--model": gguf,
        "--threads": torch.get_num_threads(),
        "--parallel": slots,
        "--ctx-size": slots * (max_length // 256 + 1) * 256,
        "--cache-ram": 0,  # no history is revisited, so saving its cache would only cost time
    }
    pending_histories, texts = iter(histories), {}

    def run_slot(slot: int) -> None:
        for history in pending_histories:
            for prompt in history:
                body = {"prompt": prompt.token_ids.tolist(), "n_predict": prompt.max_tokens}
                body |= {"temperature": 0, "top_k": 1, "cache_prompt": True, "id_slot": slot}
                headers = {"Content-Type": "application/json"}
                request = Request(f"{url}/completion", json.dumps(body).encode(), headers)
                with _open_url(request) as response:
                    texts[prompt.key] = json.load(response)["content"]

    start = time.perf_counter()
    with _start_server(server, options) as url, ThreadPoolExecutor(slots) as pool:
        list(pool.map(run_slot, range(slots)))
        return time.perf_counter() - start, texts


@contextmanager
def _start_server(server: Path, options: dict[str, object]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    command = [server.absolute(), "--offline", "--no-warmup", "--host", host, "--port", str(port)]
    command += [str(argument) for pair in options.items() for argument in pair]
    # With a separate KV buffer for each slot, many slots are far slower.
    env = {"LLAMA_ARG_KV_UNIFIED": "1", **os.environ}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=env) as process,
    ):
        try:
            while not _is_reachable(f"http://{host}:{port}/health"):
                if process.poll() is not None:
                    sys.exit(f"llama-server exited:\n{Path(log.name).read_text()[-2000:]}")
                time.sleep(0.05)
            yield f"http://{host}:{port}"
        finally:
            process.kill()


def _is_reachable(url: str) -> bool:
    with suppress(OSError), _open_url(url):
        return True
    return False


def run_generate_batch(chat: ChatTokenizer, histories: list[list[Prompt]]) -> PeerResult:
    """Time transformers' continuous batching, with prefix caching, on `chat.model`."""
    prompts = [prompt for history in histories for prompt in history]
    max_tokens = max(prompt.max_tokens for prompt in prompts)
    start = time.perf_counter()
    network = Source.from_model(chat.model).load_network(chat.model.dtype, chat.model.device)
    outputs = network.generate_batch(
        [prompt.token_ids.tolist() for prompt in prompts],
        GenerationConfig(max_new_tokens=max_tokens, do_sample=False, eos_token_id=chat.stop_ids),
        ContinuousBatchingConfig(page_size=32, num_blocks=512, max_batch_tokens=256),
        progress_bar=False,
    )
    texts = {
        prompt.key: chat.tokenizer.decode(output.generated_tokens, skip_special_tokens=True)
        for prompt, output in zip(prompts, outputs.values(), strict=True)
    }
    return time.perf_counter() - start, texts
