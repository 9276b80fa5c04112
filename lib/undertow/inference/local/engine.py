"""Run a loaded model with paged attention, or with transformers' `generate` as the fallback."""

import gc
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from undertow.core.model_config import LocalModel
from undertow.inference.local import attention, cpu, hf_generate, memory
from undertow.inference.local.kv_cache import BLOCK_SIZE, KVCacheSpec, LayerCache
from undertow.inference.local.loading import Source
from undertow.inference.local.model_runner import ModelRunner
from undertow.inference.local.scheduler import Scheduler
from undertow.inference.local.tiled_attention import TiledAttention
from undertow.inference.local.tokens import Completion, Prompt

# Paged attention implements only causal masks, sliding windows and attention sinks.
UNSUPPORTED_ATTENTION_ARGS = ("softcap", "position_bias", "indices")
MIN_RECOMPILE_LIMIT = 64
"""`torch.compile` counts the layer types of all models in a process towards one limit."""
WARM_UP_TOKENS = 700
"""Gives dimensions that differ from a model's. `torch.compile` assumes that equal ones stay so."""


class Engine:
    """Loads `model` from `source`. Generation ends at any of `stop_ids`."""

    def __init__(self, model: LocalModel, source: Source, stop_ids: list[int]) -> None:
        if torch.cuda.is_initialized():
            gc.collect()  # an earlier model's compiled layers are in reference cycles
        self.network = source.load_network(model.dtype, model.device)
        self.config = self.network.config.get_text_config(decoder=True)
        self.stop_ids = stop_ids
        self.budget_bytes = memory.get_budget_bytes(model.memory_gb, self.network.device)
        self.attention_modules: list[Any] = []
        self.kv_cache_spec = self._enable_paged_attention()
        self.flex_attention_class: Any = None
        if self.kv_cache_spec and self.network.device.type == "cuda":
            self._compile_layers()
        elif self.kv_cache_spec:
            cpu.upcast_linear_layers(self.network)

    def generate(self, prompts: list[Prompt]) -> Generator[Completion]:
        """Yield a completion for each of `prompts`, in the order in which they finish."""
        cpu.configure_malloc()
        if not self.kv_cache_spec:
            yield from hf_generate.generate(self.network, self.stop_ids, self.budget_bytes, prompts)
        elif prompts:
            with self._create_scheduler(self.kv_cache_spec, prompts) as scheduler:
                yield from chain.from_iterable(scheduler.run())

    @contextmanager
    def _create_scheduler(self, spec: KVCacheSpec, prompts: list[Prompt]) -> Iterator[Scheduler]:
        """Yield a scheduler for `prompts`, with a KV cache of `spec` that is freed on exit."""
        device = self.network.device
        num_blocks = memory.get_num_blocks(self.budget_bytes, spec, prompts)
        max_batched_tokens = memory.get_max_batched_tokens(
            self.budget_bytes, spec, prompts, self.config, device
        )
        tiled_attention = partial(TiledAttention, max_group_slots=4 * max_batched_tokens)
        runner = ModelRunner(self.network, spec, self.flex_attention_class or tiled_attention)
        try:
            for module in self.attention_modules:
                module.layer_cache = LayerCache(spec, num_blocks, device)
            yield Scheduler(runner, prompts, self.stop_ids, num_blocks, max_batched_tokens)
        finally:
            for module in self.attention_modules:
                module.layer_cache = None

    def _compile_layers(self) -> None:
        """Compile the decoder layers with FlexAttention. If that fails, warn and undo it."""
        from undertow.inference.local.flex_attention import FlexAttention  # a slow import

        config = torch.compiler.config
        config.recompile_limit = max(config.recompile_limit, MIN_RECOMPILE_LIMIT)
        attention_modules = set(self.attention_modules)
        layers = [m for m in self.network.modules() if attention_modules.intersection(m.children())]
        for layer in layers:
            layer.forward = torch.compile(layer.forward, dynamic=True)
        self.flex_attention_class = FlexAttention
        assert self.kv_cache_spec
        num_slots = memory.get_max_blocks(self.budget_bytes, self.kv_cache_spec) * BLOCK_SIZE
        token_ids = np.zeros(np.clip(num_slots, 1, WARM_UP_TOKENS), np.int32)
        try:
            list(self.generate([Prompt("warm-up", token_ids, 1, 0, [])]))
        except RuntimeError as error:  # for example, Triton or a C compiler is missing
            self.flex_attention_class = None
            for layer in layers:
                del layer.forward
            reason = str(error).partition("\n")[0]
            warnings.warn(f"torch.compile failed, so the model runs slower: {reason}", stacklevel=1)

    def _enable_paged_attention(self) -> KVCacheSpec | None:
        """Switch the network to paged attention and return its spec, or None if unsupported."""
        rope_parameters = str(getattr(self.config, "rope_parameters", ""))
        layers = DynamicCache(config=self.config).layers
        if (
            not self.network.is_backend_compatible()
            or any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)
            # These scale RoPE by the batch's longest sequence, so a key would depend on its batch.
            or "dynamic" in rope_parameters
            or "longrope" in rope_parameters
        ):
            return None
        layer_specs, windows = [], []

        def record_layer(
            module: Any, query: Tensor, key: Tensor, value: Tensor, mask: object, **kwargs: Any
        ) -> Tensor:
            if any(arg is not None for arg in (mask, *map(kwargs.get, UNSUPPORTED_ATTENTION_ARGS))):
                raise TypeError("unsupported attention argument")
            head_counts = query.shape[1], key.shape[1]
            layer_specs.append((*head_counts, key.shape[3], value.shape[3], value.dtype))
            self.attention_modules.append(module)
            windows.append(kwargs.get("sliding_window"))
            return value.new_zeros(1, query.shape[2], query.shape[1], value.shape[3])

        original_implementation = self.config._attn_implementation
        self.network.set_attn_implementation(attention.IMPLEMENTATION_NAME)
        dummy_ids = torch.zeros(1, 2, dtype=torch.long, device=self.network.device)
        try:
            with torch.inference_mode():
                self.network(input_ids=dummy_ids, use_cache=False, paged_attention=record_layer)
        except TypeError:  # also raised if the model does not pass `paged_attention` to its layers
            layer_specs.clear()
        # A window may be applied through the mask alone, as in Llama 4's chunked attention.
        config_windows = [getattr(layer, "sliding_window", None) for layer in layers]
        windows_match = windows == config_windows or not any(windows + config_windows)
        # A module that runs twice in a pass would need two caches.
        has_distinct_modules = len(set(self.attention_modules)) == len(layer_specs)
        if len(set(layer_specs)) == 1 and windows_match and has_distinct_modules:
            return KVCacheSpec(len(layer_specs), *layer_specs[0], frozenset(windows))
        self.network.set_attn_implementation(original_implementation)
        return None
