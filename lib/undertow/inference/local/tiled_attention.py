"""Paged attention with `scaled_dot_product_attention`, for devices without FlexAttention.

Adjacent rows that share a prefix form a *tile*, which gathers each of its slots once and masks
those that a row must not attend to. Tiles of similar size are padded to one shape and computed
together, as a *group*.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from undertow.inference.local import cpu
from undertow.inference.local.attention import PagedAttention
from undertow.inference.local.batch import BatchLayout
from undertow.inference.local.kv_cache import NULL_SLOT, KVCacheSpec, LayerCache

MAX_TILE_ROWS = 160
"""With more rows, a tile's scores exceed the processor's cache, and more of them are masked."""
GATHER_COST_IN_ROWS = 8
"""Gathering a slot costs about as much as computing its scores for this many rows."""
MAX_BFLOAT16_SCORE = 32
"""Above this attention score, bfloat16's rounding error reaches 1/8."""


class _Tile(NamedTuple):
    rows: range
    slots: np.ndarray


class TiledAttention(PagedAttention):
    """Gathers about `max_group_slots` slots at a time."""

    def __init__(self, spec: KVCacheSpec, layout: BatchLayout, max_group_slots: int) -> None:
        super().__init__(spec, layout)
        self.groups = {
            window: [
                _PaddedGroup(spec, layout, group, window)
                for group in _group_tiles(_build_tiles(layout, window), max_group_slots)
            ]
            for window in spec.sliding_windows
        }

    def attend(
        self,
        query: Tensor,
        cache: LayerCache,
        scale: float,
        sliding_window: int | None,
        sinks: Tensor | None,
    ) -> Tensor:
        query = (query * scale).to(cache.keys.dtype)
        if not cache.compute_dtype:
            key = cache.keys[:, self.layout.slot_mapping].transpose(0, 1)
            cache.compute_dtype = _select_compute_dtype(query, key)
        flat_qkv = [tensor.flatten(0, 1) for tensor in (query, cache.keys, cache.values)]
        output = query.new_empty(len(flat_qkv[0]), self.spec.value_head_dim)
        for group in self.groups[sliding_window]:
            group_output = group.compute_attention(flat_qkv, sinks, cache.compute_dtype)
            output.index_copy_(0, group.query_indices, group_output)
        return output.view(*query.shape[:2], -1)


def _build_tiles(layout: BatchLayout, sliding_window: int | None) -> Iterator[_Tile]:
    """Merge each span of rows into the previous tile, if that is cheaper than a separate tile."""
    slots = (layout.row_starts < layout.row_ends).nonzero()[:, 0]
    slots = slots[layout.slot_positions[slots].argsort(stable=True)]  # a shared prefix is first
    per_slot = layout.row_starts, layout.row_ends, layout.slot_positions
    starts, ends, positions = (tensor[slots].cpu().numpy() for tensor in per_slot)
    slot_ids, row_positions = slots.cpu().numpy(), layout.row_positions.cpu().numpy()
    started, ended = (
        np.bincount(bound, minlength=len(row_positions) + 1).cumsum().tolist()
        for bound in (starts, ends)
    )

    def estimate_cost(start: int, end: int) -> int:
        return _estimate_cost(end - start, started[end - 1] - ended[start])

    bounds = [0]
    for start, end in _split_into_spans(np.unique(ends)):
        merged_cost = estimate_cost(bounds[-1], end)
        if start and (
            end - bounds[-1] > MAX_TILE_ROWS
            or merged_cost >= estimate_cost(bounds[-1], start) + estimate_cost(start, end)
        ):
            bounds.append(start)
    for start, end in pairwise([*bounds, len(row_positions)]):
        is_used = (starts < end) & (ends > start)
        if sliding_window:
            is_used &= positions > row_positions[start:end].min() - sliding_window
        yield _Tile(range(start, end), slot_ids[is_used])


def _split_into_spans(branch_ends: np.ndarray) -> Iterator[tuple[int, int]]:
    """Split the rows at `branch_ends`, and then evenly into at most `MAX_TILE_ROWS` rows."""
    for start, end in pairwise([0, *branch_ends.tolist()]):
        size = math.ceil((end - start) / math.ceil((end - start) / MAX_TILE_ROWS))
        yield from pairwise([*range(start, end, size), end])


def _group_tiles(tiles: Iterator[_Tile], max_group_slots: int) -> list[list[_Tile]]:
    """Group `tiles` by size.

    A group ends at `max_group_slots` padded slots, or when padding costs more than a new group.
    """
    groups: list[list[_Tile]] = []
    num_tiles = padded_length = unpadded_cost = 0
    for tile in sorted(tiles, key=lambda tile: (len(tile.rows), len(tile.slots))):
        tile_cost = _estimate_cost(len(tile.rows), len(tile.slots))
        num_tiles += 1
        padded_length = max(padded_length, len(tile.slots))
        unpadded_cost += tile_cost
        padding_cost = num_tiles * _estimate_cost(len(tile.rows), padded_length) - unpadded_cost
        is_full = num_tiles * padded_length > max_group_slots
        if not groups or is_full or padding_cost > 3 * max_group_slots:
            groups.append([])
            num_tiles, padded_length, unpadded_cost = 1, len(tile.slots), tile_cost
        groups[-1].append(tile)
    return groups


def _estimate_cost(num_rows: int, num_slots: int) -> int:
    return (GATHER_COST_IN_ROWS + num_rows) * num_slots


class _PaddedGroup:
    """The gather indices and mask of a tile group, shaped (tile, KV head, query or slot, ...).

    The query heads of one KV head are folded into the query axis, so keys are not repeated.
    Rows are padded by repetition, and slots with at least one `NULL_SLOT`.
    """

    def __init__(
        self, spec: KVCacheSpec, layout: BatchLayout, group: list[_Tile], sliding_window: int | None
    ) -> None:
        device, num_rows = layout.slot_mapping.device, max(len(tile.rows) for tile in group)
        # A multiple of 16, because a kernel is compiled for each new matrix shape.
        num_columns = (max(len(tile.slots) for tile in group) // 16 + 1) * 16
        padded_rows = np.stack([np.resize(tile.rows, num_rows) for tile in group])
        padded_slots = np.full((len(group), num_columns), NULL_SLOT)
        for tile_slots, tile in zip(padded_slots, group, strict=True):
            tile_slots[: len(tile.slots)] = tile.slots
        rows, slots = (torch.as_tensor(a, device=device) for a in (padded_rows, padded_slots))
        query_heads = torch.arange(spec.num_heads, device=device).view(spec.num_kv_heads, -1, 1)
        kv_heads = torch.arange(spec.num_kv_heads, device=device)[:, None]
        self.batch_shape = len(group), spec.num_kv_heads
        self.query_indices = (rows[:, None, None] * spec.num_heads + query_heads).ravel()
        self.kv_indices = (slots[:, None] + kv_heads * len(layout.row_starts)).ravel()
        is_masked = ~layout.build_mask(rows[:, :, None], slots[:, None], sliding_window)
        mask = torch.where(is_masked, -torch.inf, 0)[:, None].repeat(1, 1, query_heads.shape[1], 1)
        self.get_mask = lru_cache(mask.to)
        """Returns the additive mask in a dtype, which is converted once for all layers."""

    def compute_attention(
        self, flat_qkv: list[Tensor], sinks: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        """Return the output for `query_indices`, computed in `dtype` with optional `sinks`.

        `flat_qkv` is the batch's queries and the cached keys and values, with one vector per row.
        """
        indices = self.query_indices, self.kv_indices, self.kv_indices
        query, key, value = (
            tensor.index_select(0, index).view(*self.batch_shape, -1, tensor.shape[1]).to(dtype)
            for tensor, index in zip(flat_qkv, indices, strict=True)
        )
        mask = self.get_mask(dtype)
        if sinks is not None:  # the last column is NULL_SLOT, so its bias acts as the sink logit
            mask = mask.repeat(1, key.shape[1], 1, 1)
            mask.view(len(mask), len(sinks), -1, key.shape[2])[..., -1] = sinks[:, None]
        output = scaled_dot_product_attention(query, key, value, mask, scale=1.0)
        return output.flatten(0, 2).to(flat_qkv[0].dtype)


def _select_compute_dtype(query: Tensor, key: Tensor) -> torch.dtype:
    """Return the model's dtype on a GPU, or where it is fast and precise enough. Else float32.

    Some models, such as Qwen2, have layers in which all scores are too large for bfloat16. Each
    token's score for its own key detects them.
    """
    if not query.is_cpu:
        return query.dtype
    if cpu.is_native_bfloat16(query):
        diagonal_scores = (query.unflatten(1, (key.shape[1], -1)) * key[:, :, None]).sum(-1)
        if diagonal_scores.abs().mean(0).max() < MAX_BFLOAT16_SCORE:
            return query.dtype
    return torch.float32
