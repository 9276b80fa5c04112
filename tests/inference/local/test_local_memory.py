"""The sizes of the KV cache and of a batch, with mocked GPU memory."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from undertow.inference.local import memory
from undertow.inference.local.kv_cache import KVCacheSpec
from undertow.inference.local.tokens import Prompt

GB = 2**30
# An 8B model, and far more prompts than fit in memory at once.
SPEC = KVCacheSpec(32, 32, 8, 128, 128, torch.bfloat16)
CONFIG = SimpleNamespace(vocab_size=128_000, hidden_size=4096)
PROMPTS = [Prompt("key", np.zeros(2000, np.int32), 128, 0, [])] * 1000


def compute_sizes(monkeypatch, device_name, free_gb, memory_gb=None):
    """Return the KV cache's size in GB, and the maximum tokens per batch."""
    monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)
    monkeypatch.setattr(torch.accelerator, "get_memory_info", lambda _: (free_gb * GB, 80 * GB))
    device = torch.device(device_name)
    budget_bytes = memory.get_budget_bytes(memory_gb, device)
    cache_gb = memory.get_num_blocks(budget_bytes, SPEC, PROMPTS) * SPEC.bytes_per_block / GB
    return cache_gb, memory.get_max_batched_tokens(budget_bytes, SPEC, PROMPTS, CONFIG, device)


@pytest.mark.parametrize("free_gb", [8, 24, 64])
def test_default_gpu_budget_is_proportional_to_free_memory(monkeypatch, free_gb):
    cache_gb, max_batched_tokens = compute_sizes(monkeypatch, "cuda:1", free_gb)
    assert 0.5 * free_gb < cache_gb < 0.7 * free_gb
    assert 64 * free_gb < max_batched_tokens < 128 * free_gb


@pytest.mark.parametrize(("device", "memory_gb"), [("cuda", 4), ("cpu", None), ("mps", None)])
def test_explicit_or_host_budget_ignores_free_gpu_memory(monkeypatch, device, memory_gb):
    cache_gb, max_batched_tokens = compute_sizes(monkeypatch, device, 64, memory_gb)
    assert cache_gb == 3 and max_batched_tokens <= 512
