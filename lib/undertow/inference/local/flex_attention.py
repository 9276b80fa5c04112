"""Paged attention on a CUDA GPU, with PyTorch's FlexAttention, which reads the cache in place.

The whole cache is one sequence of keys, and a `BlockMask` lists the blocks that each *tile* of
consecutive rows attends to. So a prefix that the rows of a tile share is read once.
"""

import math

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    FlexKernelOptions,
    flex_attention,
)

from undertow.inference.local import kv_cache
from undertow.inference.local.attention import PagedAttention
from undertow.inference.local.batch import BatchLayout
from undertow.inference.local.kv_cache import KVCacheSpec, LayerCache, merge_by_block

TILE_SIZE = 64
"""The queries in a tile. Each row has one for each query head of a KV head."""
MIN_QUERIES = 128
"""A smaller batch is padded, because `torch.compile` would compile the layers again for it."""
KERNEL_OPTIONS: FlexKernelOptions = {
    "BACKEND": "TRITON",
    "BLOCK_M": TILE_SIZE,
    "BLOCK_N": kv_cache.BLOCK_SIZE,
    "num_warps": 4,
}


class FlexAttention(PagedAttention):
    """The query heads of one KV head are folded into the query axis, so they read keys together."""

    def __init__(self, spec: KVCacheSpec, layout: BatchLayout) -> None:
        min_rows = math.ceil(MIN_QUERIES * spec.num_kv_heads / spec.num_heads)
        super().__init__(spec, layout.pad_rows(min_rows))
        self.block_masks = {window: self._build_mask(window) for window in spec.sliding_windows}

    def attend(
        self,
        query: Tensor,
        cache: LayerCache,
        scale: float,
        sliding_window: int | None,
        sinks: Tensor | None,
    ) -> Tensor:
        mask = self.block_masks[sliding_window]
        return _run_kernel(query, cache.keys, cache.values, mask, scale, sinks)

    def _build_mask(self, sliding_window: int | None) -> BlockMask:
        layout, group_size = self.layout, self.spec.num_heads // self.spec.num_kv_heads
        num_queries = len(layout.slot_mapping) * group_size
        num_tiles = math.ceil(num_queries / TILE_SIZE)
        row_starts, row_ends = merge_by_block(layout.row_starts, layout.row_ends)
        first_tiles = row_starts * group_size // TILE_SIZE
        tile_counts = (row_ends * group_size - 1) // TILE_SIZE + 1 - first_tiles
        blocks, offsets = _enumerate_ranges(tile_counts * (row_starts < row_ends))
        tiles = first_tiles[blocks] + offsets
        if sliding_window:
            query_tiles = torch.arange(num_queries, device=tiles.device) // TILE_SIZE
            positions = layout.row_positions.repeat_interleave(group_size)
            min_positions = positions.new_zeros(num_tiles)
            min_positions.scatter_reduce_(0, query_tiles, positions, "amin", include_self=False)
            _, max_positions = merge_by_block(layout.slot_positions, layout.slot_positions)
            is_in_window = min_positions[tiles] < max_positions[blocks] + sliding_window
            blocks, tiles = blocks[is_in_window], tiles[is_in_window]
        block_counts = torch.bincount(tiles, minlength=num_tiles).int()
        block_table = blocks.new_zeros(num_tiles, int(block_counts.max()) + 1)
        block_table[_enumerate_ranges(block_counts)] = blocks[tiles.argsort(stable=True)]
        return BlockMask.from_kv_blocks(
            block_counts[None, None],
            block_table[None, None],
            BLOCK_SIZE=(TILE_SIZE, kv_cache.BLOCK_SIZE),
            mask_mod=lambda _batch, _head, query, slot: layout.build_mask(
                query // group_size, slot, sliding_window
            ),
            seq_lengths=(num_queries, len(layout.row_starts)),
            compute_q_blocks=False,  # only a backward pass needs them
        )


def _enumerate_ranges(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return the arrays of i and of j, for each i and then each j in `range(lengths[i])`."""
    indices = torch.repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    return indices, torch.arange(len(indices), device=lengths.device) - starts[indices]


@torch.compile(dynamic=True, fullgraph=True)
def _run_kernel(
    query: Tensor, keys: Tensor, values: Tensor, mask: BlockMask, scale: float, sinks: Tensor | None
) -> Tensor:
    num_rows = len(query)
    folded = query.to(keys.dtype).unflatten(1, (len(keys), -1)).transpose(0, 1).flatten(1, 2)
    output, auxiliary = flex_attention(
        folded[None],
        keys[None],
        values[None],
        block_mask=mask,
        scale=scale,
        kernel_options=KERNEL_OPTIONS,
        return_aux=AuxRequest(lse=sinks is not None),
    )

    def unfold(tensor: Tensor) -> Tensor:
        return tensor[0].unflatten(1, (num_rows, -1)).transpose(0, 1).flatten(1, 2)

    if sinks is None or auxiliary.lse is None:
        return unfold(output)
    # A sink adds to the softmax's denominator and has no value.
    return (unfold(output) * (unfold(auxiliary.lse) - sinks).sigmoid()[..., None]).to(values.dtype)
