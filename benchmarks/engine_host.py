"""The most tokens a second that the local engine's host code allows. It needs no GPU.

    python benchmarks/engine_host.py
    python benchmarks/engine_host.py --device cuda --vocab-size 152000 --temperature 0 1

The network is a stub that returns stored random logits. All else runs as for an 8B model on an
80 GB GPU: scheduling, the cache's bookkeeping, FlexAttention's block masks, and sampling.
"""

import argparse
import time
from dataclasses import replace
from types import SimpleNamespace

import torch
from engine_workloads import WORKLOADS, load_prompts

from undertow.inference.local import cpu, memory
from undertow.inference.local.flex_attention import FlexAttention
from undertow.inference.local.kv_cache import KVCacheSpec
from undertow.inference.local.model_runner import ModelRunner
from undertow.inference.local.scheduler import Scheduler
from undertow.inference.local.tokens import Prompt

SPEC = KVCacheSpec(32, 32, 8, 128, 128, torch.bfloat16)
CONFIG = SimpleNamespace(vocab_size=128_256, hidden_size=4096)
BUDGET_BYTES = 50 * 2**30


class StubNetwork:
    """Returns up to `max_rows` rows of logits over `vocab_size` tokens, on `device`."""

    def __init__(self, max_rows: int, vocab_size: int, device: torch.device) -> None:
        self.device = device
        self.logits = torch.randn(1, max_rows, vocab_size, dtype=SPEC.dtype, device=device)

    def __call__(self, logits_to_keep: torch.Tensor, **_: object) -> SimpleNamespace:
        return SimpleNamespace(logits=self.logits[:, : len(logits_to_keep)])


def create_scheduler(prompts: list[Prompt], vocab_size: int, device: torch.device) -> Scheduler:
    """Return a scheduler for `prompts` on a stub, whose stop token is never sampled."""
    gpu = torch.device("cuda")
    max_batched_tokens = memory.get_max_batched_tokens(BUDGET_BYTES, SPEC, prompts, CONFIG, gpu)
    network = StubNetwork(2 * max_batched_tokens, vocab_size, device)
    network.logits[..., 0] = -100
    num_blocks = memory.get_num_blocks(BUDGET_BYTES, SPEC, prompts)
    runner = ModelRunner(network, SPEC, FlexAttention)
    return Scheduler(runner, prompts, [0], num_blocks, max_batched_tokens)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workload", choices=WORKLOADS, nargs="+", default=["framing", "tasks"])
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--vocab-size", type=int, default=256)
    parser.add_argument("--temperature", type=float, nargs="+", default=[0.0])
    options = parser.parse_args()
    torch.set_num_threads(1)
    cpu.configure_malloc()
    # On a CPU, other programs would distort the elapsed time.
    clock = time.process_time if options.device.type == "cpu" else time.perf_counter
    for workload in options.workload:
        for temperature in options.temperature:
            prompts = [replace(p, temperature=temperature) for p in load_prompts(workload)]
            rates = []
            for _ in range(3):
                scheduler = create_scheduler(prompts, options.vocab_size, options.device)
                start = clock()
                count = sum(len(c.token_ids) for finished in scheduler.run() for c in finished)
                rates.append(count / (clock() - start))
            label = f"{workload}, {len(prompts):,} prompts, temperature {temperature:g}"
            print(f"{label}: {sorted(rates)[1]:,.0f} output tokens a second", flush=True)


if __name__ == "__main__":
    main()
