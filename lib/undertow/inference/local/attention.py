"""Paged attention for a batch that packs many sequences into one row of `input_ids`.

It is registered with transformers' `AttentionInterface`. Every other operation in a layer is
per token, so the model's code runs unchanged and without padding.
"""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor
from transformers import AttentionInterface

from undertow.inference.local.batch import BatchLayout
from undertow.inference.local.kv_cache import KVCacheSpec, LayerCache

IMPLEMENTATION_NAME = "undertow_paged"


def _dispatch_attention(*args: Any, paged_attention: Any, **kwargs: Any) -> tuple[Tensor, None]:
    return paged_attention(*args, **kwargs), None


AttentionInterface.register(IMPLEMENTATION_NAME, _dispatch_attention)


class PagedAttention(ABC):
    """The attention of one forward pass. Indices and masks are built once, for all layers."""

    def __init__(self, spec: KVCacheSpec, layout: BatchLayout) -> None:
        self.spec, self.layout = spec, layout

    def __call__(
        self,
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *_: Any,
        scaling: float,
        sliding_window: int | None = None,
        s_aux: Tensor | None = None,
        **__: Any,
    ) -> Tensor:
        """Write `key` and `value` to `module.layer_cache`, and attend to that cache with `query`.

        transformers names the arguments. `s_aux` is each head's attention sink logit (gpt-oss).
        """
        cache: LayerCache = module.layer_cache
        cache.keys[:, self.layout.slot_mapping] = key[0].to(cache.keys.dtype)
        cache.values[:, self.layout.slot_mapping] = value[0]
        return self.attend(query[0].transpose(0, 1), cache, scaling, sliding_window, s_aux)[None]

    @abstractmethod
    def attend(
        self,
        query: Tensor,
        cache: LayerCache,
        scale: float,
        sliding_window: int | None,
        sinks: Tensor | None,
    ) -> Tensor:
        """Return the attention of `query` to `cache`. Its shape is (row, head, head dimension)."""
