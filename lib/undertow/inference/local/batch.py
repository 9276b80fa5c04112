"""One forward pass: prefill, decode and draft tokens of many sequences, packed without padding."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from undertow.inference.local.kv_cache import BlockManager


@dataclass(frozen=True)
class BatchLayout:
    """The slots that each token of a batch, or *row*, writes and attends to.

    The rows are a preorder traversal of the sequences' prefix tree. So the rows that attend to a
    slot are consecutive: from `row_starts[slot]` up to, but not including, `row_ends[slot]`.
    """

    slot_mapping: Tensor
    """The slot of each row."""
    row_positions: Tensor
    slot_positions: Tensor
    row_starts: Tensor
    row_ends: Tensor

    def build_mask(self, rows: Tensor, slots: Tensor, sliding_window: int | None) -> Tensor:
        """Return whether `rows` attend to `slots` within `sliding_window`. They are broadcast."""
        mask = (self.row_starts[slots] <= rows) & (rows < self.row_ends[slots])
        if sliding_window is None:
            return mask
        return mask & (self.row_positions[rows] < self.slot_positions[slots] + sliding_window)

    def pad_rows(self, num_rows: int) -> BatchLayout:
        """Return a layout of at least `num_rows`. New rows write `NULL_SLOT` and read no slot."""
        padding = 0, max(0, num_rows - len(self.slot_mapping))
        slots, positions = (pad(rows, padding) for rows in (self.slot_mapping, self.row_positions))
        return replace(self, slot_mapping=slots, row_positions=positions)


class ForwardBatch:
    """The tokens of one forward pass, each identified by its slot in `block_manager`.

    A sequence's drafts form a tree whose root is its last token, so they share common prefixes.
    """

    def __init__(self, block_manager: BlockManager) -> None:
        self.block_manager = block_manager
        self.num_tokens = 0
        self.draft_tree: dict[tuple[int, int], int] = {}
        """Maps (parent slot, draft token id) to the draft token's slot."""
        self._last_descendants: dict[int, int] = {}
        self._slot_arrays: list[np.ndarray] = []

    def add_tokens(self, slots: np.ndarray) -> None:
        """Append the tokens that were written to `slots`."""
        self._slot_arrays.append(slots)
        self.num_tokens += len(slots)

    def add_drafts(self, root: int, drafts: list[list[int]]) -> None:
        """Allocate and append `drafts` after the slot `root`, the last token of a sequence."""
        manager, last_slot = self.block_manager, root
        for draft in sorted(drafts):  # sorted, so that the rows are in preorder
            branch = self.match_draft(root, draft)
            if token_ids := draft[len(branch) - 1 :]:
                slots = manager.allocate_slots(last_slot, len(token_ids))
                positions = manager.positions[branch[-1]] + 1 + np.arange(len(slots))
                manager.write(slots, manager.sequence_starts[root], token_ids, positions)
                self.add_tokens(slots)
                for token_id, last_slot in zip(token_ids, slots.tolist(), strict=True):
                    self.draft_tree[branch[-1], token_id] = last_slot
                    branch.append(last_slot)
                self._last_descendants |= dict.fromkeys(branch[1:], last_slot)

    def match_draft(self, root: int, draft: list[int]) -> list[int]:
        """Return `root` and the slots of the longest prefix of `draft` in the draft tree."""
        branch = [root]
        for token_id in draft:
            if (branch[-1], token_id) not in self.draft_tree:
                break
            branch.append(self.draft_tree[branch[-1], token_id])
        return branch

    def build_layout(self, device: torch.device) -> BatchLayout:
        """Order the rows by sequence, and return their layout on `device`."""
        manager, slots = self.block_manager, np.concatenate(self._slot_arrays)
        sequences = manager.sequence_starts[slots]
        slots = slots[np.argsort(sequences, stable=True)]
        upload = partial(torch.as_tensor, device=device)
        slot_mapping, positions = upload(slots), upload(manager.positions)
        first_rows = upload(np.append(0, np.bincount(sequences).cumsum()).astype(np.int32))
        starts, ends = (
            first_rows.index_select(0, upload(bound).clamp(max=len(first_rows) - 1))
            for bound in (manager.sequence_starts, manager.sequence_ends)
        )
        # A token of this batch is visible from its own row on, and a draft only to its subtree.
        starts[slot_mapping] = torch.arange(len(slots), dtype=torch.int32, device=device)
        if self._last_descendants:
            drafts, last_descendants = upload(list(self._last_descendants.items())).T
            ends[drafts] = starts[last_descendants] + 1
        return BatchLayout(slot_mapping, positions[slot_mapping], positions, starts, ends)
