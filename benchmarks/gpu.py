"""The local engine on a CUDA GPU with 80 GB, with random weights. The exit status is 1 on a miss.

    python benchmarks/gpu.py

1. In float32, replies equal `generate`'s on small Llama, Gemma 3 and gpt-oss configurations.
2. In the shape of an 8B model, framing reaches 25,000 output tokens a second.
3. On each workload, the engine is at least twice as fast as transformers' `generate_batch`.
4. With a vocabulary of 152,000, sampling at temperature 1 is within a fifth of the greedy speed.

Times run from token ids to token ids, after a warm-up that is reported separately. Random weights
repeat themselves, which would favour n-gram drafts, so these are off. No reply stops early.
"""

import argparse
import gc
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from engine_workloads import ROOT, WORKLOADS, load_prompts

from undertow.core.model_config import LocalModel
from undertow.inference.local import scheduler
from undertow.inference.local.engine import Engine
from undertow.inference.local.loading import Source
from undertow.inference.local.tokens import Prompt, sort_by_prefix

sys.path.insert(0, str(ROOT / "tests/inference/local"))

import tiny_models

MIN_FRAMING_RATE = 25_000
MIN_SPEEDUP = 2
MIN_SAMPLING_RATIO = 0.8
WINDOW = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
SMALL_DIMENSIONS = {"head_dim": 64, "num_key_value_heads": 2, "initializer_range": 0.15}
SMALL_CONFIGS = {
    "llama": {},
    "gemma3_text": WINDOW,
    "gpt_oss": WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2},
}
LLAMA_8B = {
    "vocab_size": 152_000,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
STOP_ID = 0


class RandomSource(Source):
    """Random weights in the shape of `LLAMA_8B`, which never sample `STOP_ID`."""

    def load_network(self, dtype: str, device: str | None, include_vision: bool = False) -> Any:
        torch.manual_seed(0)
        with torch.device(device):
            config = transformers.LlamaConfig(**LLAMA_8B)
            network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
        bias = network.lm_head.weight.new_zeros(config.vocab_size)
        bias[STOP_ID] = -100
        network.lm_head.bias = torch.nn.Parameter(bias)
        return network.eval()


def check_equality(model_type: str) -> bool:
    """Return whether the engine's replies and margins on a small `model_type` are `generate`'s."""
    requests = tiny_models.make_branching_requests(seed=0, count=8)
    with tempfile.TemporaryDirectory() as directory:
        config = SMALL_CONFIGS[model_type] | SMALL_DIMENSIONS
        path = tiny_models.save_tiny_model(Path(directory), model_type, **config)
        replies = tiny_models.get_replies(tiny_models.make_model(path), requests)
        expected = tiny_models.get_reference_replies(path, requests)
    try:
        tiny_models.assert_replies_match(replies, expected)
    except AssertionError as error:
        print(f"{model_type}: request {error} differs from generate's", flush=True)
        return False
    print(f"{model_type}: {len(requests)} of {len(requests)} replies equal generate's", flush=True)
    return True


def measure_seconds(generate: Callable[[list[Prompt]], int], prompts: list[Prompt]) -> float:
    """Return the time of `generate(prompts)`, which returns its count of output tokens."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    token_count = generate(prompts)
    torch.cuda.synchronize()
    assert token_count == sum(prompt.max_tokens for prompt in prompts)
    return time.perf_counter() - start


def create_engine() -> Callable[[list[Prompt]], int]:
    """Load the engine with its default settings, and return a function for `measure_seconds`."""
    model = LocalModel(backend="local", model="random", device="cuda")
    engine = Engine(model, RandomSource("random"), [STOP_ID])

    def generate(prompts: list[Prompt]) -> int:
        with patch.object(scheduler, "propose_draft", lambda _: []):
            return sum(len(completion.token_ids) for completion in engine.generate(prompts))

    return generate


def create_peer() -> Callable[[list[Prompt]], int]:
    """Load `generate_batch` with its defaults, and return a function for `measure_seconds`."""
    network = RandomSource("random").load_network("bfloat16", "cuda")

    def generate(prompts: list[Prompt]) -> int:
        outputs = network.generate_batch(
            [prompt.token_ids.tolist() for prompt in prompts],
            transformers.GenerationConfig(
                max_new_tokens=prompts[0].max_tokens, do_sample=False, eos_token_id=STOP_ID
            ),
            progress_bar=False,
        )
        return sum(len(output.generated_tokens) for output in outputs.values())

    return generate


def time_workloads(
    name: str, create: Callable[[], Any], workloads: dict[str, list[Prompt]]
) -> dict[str, float]:
    """Return the output tokens a second of the generator from `create`, on each of `workloads`."""
    gc.collect()
    torch.cuda.empty_cache()
    start = time.perf_counter()
    generate, rates = create(), {}
    for prompts in workloads.values():
        generate([replace(prompt, max_tokens=2) for prompt in prompts[:32]])
    print(f"{name}: loaded and warmed up in {time.perf_counter() - start:.1f} s", flush=True)
    for label, prompts in workloads.items():
        seconds = measure_seconds(generate, prompts)
        rates[label] = sum(prompt.max_tokens for prompt in prompts) / seconds
        timing = f"{len(prompts):,} prompts in {seconds:.2f} s"
        print(f"  {label}: {timing}, {rates[label]:,.0f} output tokens a second", flush=True)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--fraction",
        type=float,
        default=0.25,
        help="the part of each workload, sorted by prefix, that both run for the comparison",
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU. benchmarks/engine_host.py needs none.")
    warnings.filterwarnings("error", "torch.compile failed")
    transformers.logging.disable_progress_bar()
    versions = f"PyTorch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}", flush=True)
    workloads = {name: sort_by_prefix(load_prompts(name)) for name in WORKLOADS}
    parts = {
        f"{name}, part": prompts[: round(options.fraction * len(prompts))]
        for name, prompts in workloads.items()
    }
    workloads["framing, sampled"] = [replace(p, temperature=1) for p in workloads["framing"]]
    rates = time_workloads("undertow", create_engine, workloads | parts)
    checks = {f"{name} equals generate": check_equality(name) for name in SMALL_CONFIGS}
    checks[f"framing reaches {MIN_FRAMING_RATE:,}"] = rates["framing"] >= MIN_FRAMING_RATE
    ratio = rates["framing, sampled"] / rates["framing"]
    checks[f"sampling has {ratio:.0%} of the greedy speed"] = ratio >= MIN_SAMPLING_RATIO
    for label, peer_rate in time_workloads("generate_batch", create_peer, parts).items():
        speedup = rates[label] / peer_rate
        checks[f"{label}: {speedup:.1f} times as fast as generate_batch"] = speedup >= MIN_SPEEDUP
    for description, is_met in checks.items():
        print("met:   " if is_met else "MISSED:", description)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
