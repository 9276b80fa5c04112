"""Attention over prefix trees of tokens, in which each branch can have its own attention bias.

The tokens of several trees are packed into one row of `input_ids`, and each attends to its
ancestors. So a shared prefix is computed once, and the matrix products have many rows.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from undertow.core.errors import UndertowError

IMPLEMENTATION_NAME = "undertow_tree"
UNSUPPORTED_ARGUMENTS = ("s_aux", "position_bias", "indices")
MASKED_LOGIT = -1e30
"""Finite, so that a head whose every visible token is masked still has a softmax."""


@dataclass(frozen=True, eq=False)
class Bias:
    """The values, by (layer, head), that are added to the attention logits of some tokens."""

    by_head: np.ndarray
    token_positions: list[int]


@dataclass(eq=False)
class Node:
    """A token. Its `bias` applies to the attention that it pays."""

    token_id: int
    bias: Bias | None
    path: np.ndarray
    """The indexes in the tree's `nodes` of the token's ancestors, and then of the token itself."""
    children: dict[tuple[int, Bias | None], Node] = field(default_factory=dict)
    needs_logits: bool = False
    logprob: float = np.nan
    """Set once the parent's logits are computed."""
    stop_logprob: float = np.nan
    next_token_id: int | None = None
    """The most likely next token. Set with `stop_logprob`, once the logits are computed."""


class TokenTree:
    """Sequences that share prefixes, and the keys and values of their computed tokens."""

    def __init__(self) -> None:
        self.root = Node(-1, None, np.empty(0, np.int32))
        self.nodes: list[Node] = []
        self.computed_count = 0
        self.layer_caches: dict[int, list[Tensor]] = {}
        self.attention_weights: list[Tensor] | None = None
        """If it is a list, each layer appends its weights, of shape (head, query, key)."""

    def insert_tokens(self, node: Node, token_ids: list[int], bias: Bias | None) -> list[Node]:
        """Return `node` and its descendants along `token_ids` with `bias`, creating any new one."""
        nodes = [node]
        for token_id in token_ids:
            if (token_id, bias) not in node.children:
                path = np.append(node.path, np.int32(len(self.nodes)))
                self.nodes.append(Node(token_id, bias, path))
                node.children[token_id, bias] = self.nodes[-1]
            node = node.children[token_id, bias]
            nodes.append(node)
        return nodes

    def update_cache(self, layer: int, key: Tensor, value: Tensor) -> list[Tensor]:
        """Append `key` and `value`, of shape (head, token, dimension), and return all so far."""
        start, end = self.computed_count, self.computed_count + key.shape[1]
        cache = self.layer_caches.setdefault(layer, [key[:, :0], value[:, :0]])
        for index, tensor in enumerate((key, value)):
            if (capacity := cache[index].shape[1]) < end:
                padding = len(self.nodes) * 5 // 4 - capacity
                cache[index] = torch.nn.functional.pad(cache[index], (0, 0, 0, padding))
            cache[index][:, start:end] = tensor
        return [tensor[:, :end] for tensor in cache]


class _Chunk:
    """The next `token_count` tokens of `tree`, with masks of shape (query, key) on `device`."""

    def __init__(self, tree: TokenTree, token_count: int, device: torch.device) -> None:
        key_count = tree.computed_count + token_count
        self.tree, self.nodes = tree, tree.nodes[tree.computed_count : key_count]
        distances = np.full((token_count, key_count), -1)
        is_biased = np.zeros(distances.shape, np.float32)
        for row, node in enumerate(self.nodes):
            distances[row, node.path[::-1]] = np.arange(len(node.path))
            if node.bias:
                positions = [p for p in node.bias.token_positions if p < len(node.path)]
                is_biased[row, node.path[positions]] = 1
        self.distances = torch.as_tensor(distances, device=device)
        self.is_biased = torch.as_tensor(is_biased, device=device)
        by_head = np.broadcast_arrays(*(n.bias.by_head if n.bias else 0.0 for n in self.nodes))
        self.biases = torch.as_tensor(np.stack(by_head, -1), dtype=torch.float32, device=device)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **kwargs: Any
    ) -> Tensor:
        """Return the attention output of `layer`. All tensors are (head, token, dimension)."""
        key, value = self.tree.update_cache(layer, key, value)
        # The query heads of one KV head are folded into the token axis, so keys are not repeated.
        logits = (query * kwargs["scaling"]).reshape(len(key), -1, key.shape[2]) @ key.mT
        logits = logits.view(len(query), *self.distances.shape)
        if softcap := kwargs.get("softcap"):
            logits = softcap * torch.tanh(logits / softcap)
        if self.biases.ndim > 1:
            logits.addcmul_(self.biases[layer, :, :, None], self.is_biased)
        window = kwargs.get("sliding_window") or torch.inf
        logits.masked_fill_((self.distances < 0) | (self.distances >= window), -torch.inf)
        weights = logits.softmax(-1)
        if self.tree.attention_weights is not None:
            self.tree.attention_weights.append(weights)
        output = weights.view(len(key), -1, key.shape[1]) @ value
        return output.view(*query.shape[:2], -1)


class TreeNetwork:
    """Runs `network`, which errors call `name`, on token trees. `stop_ids` end a reply."""

    def __init__(self, network: Any, name: str, stop_ids: list[int]) -> None:
        self.network, self.name, self.stop_ids = network, name, stop_ids
        config = network.config.get_text_config(decoder=True)
        layers = DynamicCache(config=config).layers
        self.windows = [getattr(layer, "sliding_window", None) for layer in layers]
        self.shape = len(layers), getattr(config, "num_attention_heads", 0)
        rope_parameters = str(getattr(config, "rope_parameters", ""))
        if any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers):
            raise self._create_error("it has recurrent or convolutional layers")
        if "dynamic" in rope_parameters or "longrope" in rope_parameters:
            raise self._create_error("its position embeddings depend on the sequence's length")
        if not network.is_backend_compatible():
            raise self._create_error("it does not use transformers' AttentionInterface")
        network.set_attn_implementation(IMPLEMENTATION_NAME)

    @torch.inference_mode()
    def compute_tokens(self, token_counts: dict[TokenTree, int]) -> None:
        """Run one forward pass over the next `token_counts[tree]` tokens of each tree."""
        device = self.network.device
        chunks = [_Chunk(tree, count, device) for tree, count in token_counts.items()]
        nodes = [node for chunk in chunks for node in chunk.nodes]
        layer_windows = enumerate(self.windows)

        def attend(query: Tensor, key: Tensor, value: Tensor, mask: Any, **kwargs: Any) -> Tensor:
            layer, window = next(layer_windows)
            extra_arguments = [mask, *map(kwargs.get, UNSUPPORTED_ARGUMENTS)]
            if kwargs.get("sliding_window") != window or any(
                a is not None for a in extra_arguments
            ):
                raise self._create_error("its attention has sinks, or its own mask or bias")
            splits = (t[0].float().split([*token_counts.values()], 1) for t in (query, key, value))
            outputs = [
                c.attend(layer, *qkv, **kwargs) for c, *qkv in zip(chunks, *splits, strict=True)
            ]
            return torch.cat(outputs, 1).transpose(0, 1)[None].to(value.dtype).contiguous()

        rows = [row for row, node in enumerate(nodes) if node.needs_logits]
        logits = self.network(
            input_ids=torch.tensor([[node.token_id for node in nodes]], device=device),
            position_ids=torch.tensor([[len(node.path) - 1 for node in nodes]], device=device),
            logits_to_keep=torch.tensor(rows or [0], device=device),
            use_cache=False,
            tree_attention=attend,
        ).logits[0]
        if next(layer_windows, None):
            raise self._create_error("not every layer uses transformers' AttentionInterface")
        for tree, count in token_counts.items():
            tree.computed_count += count
        if rows:
            self._store_logprobs([nodes[row] for row in rows], logits.float().log_softmax(-1))

    def _store_logprobs(self, nodes: list[Node], logprobs: Tensor) -> None:
        if logprobs.isnan().any():
            raise UndertowError(f"The logits of {self.name} are not finite. Set dtype to float32.")
        next_ids = logprobs.argmax(-1).tolist()
        stop_logprobs = logprobs[:, self.stop_ids].logsumexp(-1).tolist()
        for row, node in enumerate(nodes):
            node.next_token_id, node.stop_logprob = next_ids[row], stop_logprobs[row]
            for child in node.children.values():
                child.logprob = logprobs[row, child.token_id].item()

    def _create_error(self, cause: str) -> UndertowError:
        return UndertowError(f"{self.name} does not support attention edits: {cause}.")


def _dispatch_attention(
    module: Any, *tensors: Tensor, tree_attention: Any = None, **kwargs: Any
) -> tuple[Tensor, None]:
    if tree_attention is None:
        raise UndertowError(
            f"{type(module).__name__} does not support attention edits: the model does not pass "
            "keyword arguments to it."
        )
    return tree_attention(*tensors, **kwargs), None


AttentionInterface.register(IMPLEMENTATION_NAME, _dispatch_attention)
