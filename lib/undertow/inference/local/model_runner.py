"""Run forward passes of a network over a paged KV cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undertow.inference.local.attention import PagedAttention
from undertow.inference.local.batch import BatchLayout, ForwardBatch
from undertow.inference.local.kv_cache import KVCacheSpec


@dataclass(frozen=True)
class ModelRunner:
    """Runs `network`, whose attention modules have `spec` and each hold a `layer_cache`."""

    network: Any
    spec: KVCacheSpec
    create_attention: Callable[[KVCacheSpec, BatchLayout], PagedAttention]

    @torch.inference_mode()
    def compute_logits(self, batch: ForwardBatch, slots: np.ndarray) -> Tensor:
        """Run `batch`, and return the logits that follow each of its `slots`."""
        device = self.network.device
        attention = self.create_attention(self.spec, batch.build_layout(device))
        layout = attention.layout  # it may have padding rows
        token_ids = batch.block_manager.token_ids[layout.slot_mapping.cpu().numpy()]
        return self.network(
            input_ids=torch.as_tensor(token_ids, device=device).long()[None],
            position_ids=layout.row_positions.long()[None],
            logits_to_keep=layout.row_starts[torch.as_tensor(slots, device=device)].long(),
            use_cache=False,
            paged_attention=attention,
        ).logits[0]
