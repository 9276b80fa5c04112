"""Divide the memory budget: 3/4 for the KV cache, 1/8 for activations and 1/8 for attention."""

from typing import Any

import torch

from undertow.core.errors import UndertowError
from undertow.inference.local import kv_cache
from undertow.inference.local.kv_cache import NO_SLOT, KVCacheSpec, count_new_blocks
from undertow.inference.local.tokens import Prompt

DEFAULT_MEMORY_GB = 4


def get_budget_bytes(memory_gb: float | None, device: torch.device) -> int:
    """Return `memory_gb` in bytes. If it is None and `device` is a GPU, 80% of its free memory."""
    if memory_gb or device.type not in ("cuda", "xpu"):
        return int((memory_gb or DEFAULT_MEMORY_GB) * 2**30)
    torch.accelerator.empty_cache()
    free_bytes, _ = torch.accelerator.get_memory_info(device)
    return free_bytes * 4 // 5


def get_max_blocks(budget_bytes: int, spec: KVCacheSpec) -> int:
    """Return how many blocks of `spec` fit in the KV cache's share of `budget_bytes`."""
    return budget_bytes * 3 // 4 // spec.bytes_per_block


def get_num_blocks(budget_bytes: int, spec: KVCacheSpec, prompts: list[Prompt]) -> int:
    """Return how many blocks of `spec` fit in `budget_bytes`, up to what `prompts` can fill."""
    capacity = get_max_blocks(budget_bytes, spec)
    longest = max(prompts, key=lambda prompt: len(prompt.token_ids))
    if len(longest.token_ids) > (num_slots := capacity * kv_cache.BLOCK_SIZE):
        raise UndertowError(
            f"Request {longest.key} has {len(longest.token_ids):,} tokens, but the KV cache holds "
            f"only {num_slots:,}. Increase the model's memory_gb."
        )
    lengths = (len(p.token_ids) + p.max_tokens + sum(map(len, p.candidates)) for p in prompts)
    return min(capacity, sum(count_new_blocks(NO_SLOT, length) for length in lengths))


def get_max_batched_tokens(
    budget_bytes: int, spec: KVCacheSpec, prompts: list[Prompt], config: Any, device: torch.device
) -> int:
    """Return how many tokens one forward pass on `device` can hold within `budget_bytes`.

    The cost of a token follows from the model's `config` and `spec`, and the longest of `prompts`.
    """
    max_length = max(len(prompt.token_ids) for prompt in prompts)
    mask_bytes = 4 * max_length * spec.num_heads // spec.num_kv_heads
    bytes_per_token = 8 * config.vocab_size + 64 * config.hidden_size + mask_bytes
    # On a CPU a larger batch is no faster, because its activations exceed the processor's caches.
    return min(budget_bytes // 8 // bytes_per_token + 1, 512 if device.type == "cpu" else 16384)
