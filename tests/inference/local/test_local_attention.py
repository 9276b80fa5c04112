"""Both kinds of paged attention against a naive implementation, on random trees of tokens."""

import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tiny_models import disable_bfloat16_instructions
from undertow.inference.local.batch import ForwardBatch
from undertow.inference.local.flex_attention import TILE_SIZE, FlexAttention
from undertow.inference.local.kv_cache import (
    BLOCK_SIZE,
    NO_SLOT,
    BlockManager,
    KVCacheSpec,
    LayerCache,
)
from undertow.inference.local.tiled_attention import TiledAttention

NUM_SLOTS = 2560
GROUP_SIZE = 3
"""The query heads for each KV head. It does not divide `TILE_SIZE`, so some rows span two tiles."""
CASES = [(0, None, None), (1, 1, None), (2, 20, None), (3, 20, torch.linspace(-1, 5, 6))]


@pytest.fixture(params=["host CPU", "no bfloat16 instructions", "fused kernel", "FlexAttention"])
def attention_variant(request, monkeypatch):
    """A function that creates the attention, and its device. Only CUDA compiles FlexAttention."""
    if request.param == "FlexAttention":
        has_cuda = torch.cuda.is_available()
        with torch.compiler.set_stance("default" if has_cuda else "force_eager"):
            yield FlexAttention, torch.device("cuda" if has_cuda else "cpu")
        return
    if request.param == "fused kernel":
        monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    elif request.param != "host CPU":
        disable_bfloat16_instructions(monkeypatch)
    yield partial(TiledAttention, max_group_slots=512), torch.device("cpu")


def generate_batches(seed):
    """Yield three batches, each with the slots and the count of new tokens of its sequences.

    A new sequence extends a random prefix of the previous one. Older ones decode, or finish.
    """
    rng, manager, tables, running = (
        random.Random(seed),
        BlockManager(NUM_SLOTS // BLOCK_SIZE),
        [],
        [],
    )
    for _ in range(3):
        batch = ForwardBatch(manager)
        running = [sequence for sequence in running if rng.random() < 0.7]
        counts = dict.fromkeys(running, 1)
        new_counts = [*rng.choices([1, 1, 2, 5, 30], k=8), rng.randint(1, 250)]
        counts |= dict(enumerate(new_counts, len(tables)))
        for sequence, count in counts.items():
            if is_new := sequence == len(tables):
                parent = tables[-1] if tables else np.empty(0, np.int64)
                tables.append(parent[: rng.choice([None, rng.randint(0, len(parent))])])
                manager.share(tables[-1], sequence)
            table = tables[sequence]
            slots = manager.allocate_slots(NO_SLOT if is_new else table[-1], count)
            manager.write(slots, sequence, 0, len(table) + np.arange(count))
            batch.add_tokens(slots)
            tables[sequence] = np.append(table, slots)
        running = list(counts)
        yield batch, [(tables[sequence], count) for sequence, count in counts.items()]


def compute_naive_attention(query, key, value, window, sinks):
    positions = torch.arange(query.shape[1])
    distances = positions[:, None] - positions
    is_masked = (distances < 0) | (distances >= (window or NUM_SLOTS))
    key, value = key.repeat_interleave(GROUP_SIZE, 0), value.repeat_interleave(GROUP_SIZE, 0)
    scores = (0.25 * query @ key.mT).masked_fill(is_masked, -torch.inf)
    normalizer = scores.logsumexp(-1, keepdim=True)
    if sinks is not None:
        normalizer = normalizer.logaddexp(sinks[:, None, None])
    return ((scores - normalizer).exp() @ value).transpose(0, 1)


def assert_matches_naive_attention(variant, seed, dtype, window=None, sinks=None, key_offset=0.0):
    create_attention, device = variant
    spec = KVCacheSpec(1, 2 * GROUP_SIZE, 2, 32, 16, dtype, frozenset([window]))
    generator = torch.Generator().manual_seed(seed)
    query, key, value = (
        torch.randn(num_heads, NUM_SLOTS, 32, generator=generator)
        for num_heads in (spec.num_heads, 2, 2)
    )
    qkv = query.to(dtype), (key + key_offset).to(dtype), value[..., :16].to(dtype)
    cache = LayerCache(spec, NUM_SLOTS // BLOCK_SIZE, device)
    # Attending to a slot that was not written would spoil the output.
    cache.keys[:, 1:] = cache.values[:, 1:] = 1000 if create_attention is FlexAttention else np.nan
    for batch, sequences in generate_batches(seed):
        attention = create_attention(spec, batch.build_layout(device))
        slots = attention.layout.slot_mapping.cpu()
        output = attention(
            SimpleNamespace(layer_cache=cache),
            *(tensor[None, :, slots].to(device) for tensor in qkv),
            scaling=0.25,
            sliding_window=window,
            s_aux=None if sinks is None else sinks.to(device),
        )
        expected = [
            compute_naive_attention(*(x[:, table].float() for x in qkv), window, sinks)[-count:]
            for table, count in sequences
        ]
        tolerance = 1e-4 if dtype == torch.float32 else 0.05
        torch.testing.assert_close(
            output[0, : batch.num_tokens].float().cpu(), torch.cat(expected), atol=tolerance, rtol=0
        )


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("seed", "window", "sinks"), CASES)
def test_paged_attention_matches_naive_attention(attention_variant, dtype, seed, window, sinks):
    assert_matches_naive_attention(attention_variant, seed, dtype, window, sinks)


def test_large_scores_are_not_rounded_to_bfloat16():
    variant = partial(TiledAttention, max_group_slots=512), torch.device("cpu")
    assert_matches_naive_attention(variant, 0, torch.bfloat16, key_offset=100.0)


@pytest.mark.parametrize("window", [None, 1, 20])
@pytest.mark.parametrize("seed", range(3))
def test_block_mask_lists_each_visible_block_once(seed, window):
    """Without CUDA, FlexAttention reads only `mask_mod`, so no other test reads these lists."""
    spec = KVCacheSpec(1, GROUP_SIZE, 1, 16, 16, torch.float32, frozenset([window]))
    for batch, _ in generate_batches(seed):
        mask = FlexAttention(spec, batch.build_layout(torch.device("cpu"))).block_masks[window]
        queries, slots = map(torch.arange, mask.seq_lengths)
        tiles = mask.mask_mod(0, 0, queries[:, None], slots).split(TILE_SIZE)
        for tile, count, blocks in zip(
            tiles, mask.kv_num_blocks[0, 0], mask.kv_indices[0, 0], strict=False
        ):
            listed = blocks[:count].tolist()
            expected = (slots[tile.any(0)] // BLOCK_SIZE).unique().tolist()
            assert listed == sorted({*listed, *expected}) if window else listed == expected
