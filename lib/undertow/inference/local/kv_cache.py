"""A paged KV cache in which sequences can share a prefix of any length.

A *slot* holds one token, and a *block* is `BLOCK_SIZE` consecutive slots that one sequence wrote.
Sequences are numbered in the order of their tokens, so those that share a slot are consecutive.
Each slot records that range, which replaces block tables and reference counts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

BLOCK_SIZE = 16
NULL_SLOT = 0
"""Its block is never allocated. Tiled attention reads its zeros for padding and attention sinks.
FlexAttention never reads it, and writes the keys and values of padding rows to it."""
NO_SLOT = -1
"""The last slot of a sequence that has no block yet."""
NO_SEQUENCE = np.iinfo(np.int32).max


@dataclass(frozen=True)
class KVCacheSpec:
    """The dimensions of a model's attention layers."""

    num_layers: int
    num_heads: int
    num_kv_heads: int
    key_head_dim: int
    value_head_dim: int
    dtype: torch.dtype
    sliding_windows: frozenset[int | None] = frozenset([None])
    """The layers' distinct window lengths. None is full attention."""

    @property
    def bytes_per_block(self) -> int:
        head_bytes = (self.key_head_dim + self.value_head_dim) * self.dtype.itemsize
        return BLOCK_SIZE * self.num_layers * self.num_kv_heads * head_bytes


class LayerCache:
    """One layer's keys and values, each of shape (KV head, slot, head dimension)."""

    def __init__(self, spec: KVCacheSpec, num_blocks: int, device: torch.device) -> None:
        shape = spec.num_kv_heads, (num_blocks + 1) * BLOCK_SIZE
        # A GPU reads whole blocks, and a masked NaN would still spread. A CPU reads only written
        # slots, so there a small run touches little memory.
        allocate = torch.empty if device.type == "cpu" else torch.zeros
        self.keys = allocate(*shape, spec.key_head_dim, dtype=spec.dtype, device=device)
        self.values = allocate(*shape, spec.value_head_dim, dtype=spec.dtype, device=device)
        self.keys[:, NULL_SLOT] = self.values[:, NULL_SLOT] = 0
        self.compute_dtype: torch.dtype | None = None
        """The dtype of tiled attention, selected in the first forward pass."""


class BlockManager:
    """Allocates the blocks 1 to `num_blocks`, and records what each slot holds.

    A slot belongs to the sequences from `sequence_starts[slot]` up to, but not including,
    `sequence_ends[slot]`. The first of them wrote it.
    """

    def __init__(self, num_blocks: int) -> None:
        self.num_blocks = num_blocks
        self.free_blocks = np.arange(1, num_blocks + 1)
        num_slots = (num_blocks + 1) * BLOCK_SIZE
        self.token_ids = np.zeros(num_slots, np.int32)
        self.positions = np.zeros(num_slots, np.int32)
        self.sequence_starts = np.full(num_slots, NO_SEQUENCE, np.int32)
        self.sequence_ends = np.zeros(num_slots, np.int32)

    def allocate_slots(self, last_slot: int, count: int) -> np.ndarray:
        """Return `count` slots for a sequence: the rest of `last_slot`'s block, then new blocks."""
        spare_slots = np.arange(last_slot + 1, last_slot + 1 + count_spare_slots(last_slot))
        new_slots = self._allocate_blocks(count_new_blocks(last_slot, count))
        return np.concatenate([spare_slots, new_slots.ravel()])[:count]

    def allocate_next_slots(self, last_slots: np.ndarray) -> np.ndarray:
        """Return one slot for each of the sequences that end at `last_slots`."""
        slots, is_full = last_slots + 1, count_spare_slots(last_slots) == 0
        slots[is_full] = self._allocate_blocks(is_full.sum())[:, 0]
        return slots

    def write(self, slots: np.ndarray, sequences: Any, token_ids: Any, positions: Any) -> None:
        """Record that `slots` hold `token_ids` at `positions` of `sequences`, which broadcast."""
        self.token_ids[slots], self.positions[slots] = token_ids, positions
        self.sequence_starts[slots], self.sequence_ends[slots] = sequences, sequences + 1

    def share(self, slots: np.ndarray, sequence: int) -> None:
        """Extend `slots`, which belong to the last admitted sequence, to the next `sequence`."""
        self.sequence_ends[slots] = sequence + 1

    def erase(self, slots: np.ndarray | list[int]) -> None:
        """Remove `slots` from all sequences."""
        self.sequence_starts[slots], self.sequence_ends[slots] = NO_SEQUENCE, 0

    def remove_sequences_from(self, sequence: int) -> None:
        """Remove `sequence` and all later ones from their slots, so that they can be readmitted."""
        np.minimum(self.sequence_ends, sequence, out=self.sequence_ends)

    def free_unused_blocks(self, sequences: np.ndarray) -> None:
        """Free each block that none of the sorted `sequences` has a slot in."""
        ranges = map(torch.from_numpy, (self.sequence_starts, self.sequence_ends))
        starts, ends = (sequences.searchsorted(bound.numpy()) for bound in merge_by_block(*ranges))
        self.free_blocks = np.flatnonzero((starts >= ends)[1:]) + 1

    def _allocate_blocks(self, count: int) -> np.ndarray:
        """Return the empty slots of the lowest `count` free blocks, with a row for each block."""
        blocks, self.free_blocks = self.free_blocks[:count], self.free_blocks[count:]
        self.erase(slots := blocks[:, None] * BLOCK_SIZE + np.arange(BLOCK_SIZE))
        return slots


def merge_by_block(starts: torch.Tensor, ends: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the range that covers each block, given the `starts` and `ends` of all slots."""
    return starts.view(-1, BLOCK_SIZE).amin(1), ends.view(-1, BLOCK_SIZE).amax(1)


def count_spare_slots(last_slots: Any) -> Any:
    """Return how many slots follow each of `last_slots` in its block."""
    return (-1 - last_slots) % BLOCK_SIZE


def count_new_blocks(last_slots: Any, token_counts: Any) -> Any:
    """Return the blocks to allocate for `token_counts` more tokens after each of `last_slots`."""
    return (token_counts - count_spare_slots(last_slots) + BLOCK_SIZE - 1) // BLOCK_SIZE
