"""The fallback for models that paged attention does not support: transformers' `generate`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from undertow.inference.local.sampler import Sampler, score_candidates
from undertow.inference.local.tokens import Completion, Prompt

MAX_BATCH_SIZE = 64


def generate(
    network: Any, stop_ids: list[int], budget_bytes: int, prompts: list[Prompt]
) -> Iterator[Completion]:
    """Run `network` on each of `prompts` until one of `stop_ids`, in batches of `budget_bytes`.

    A batch holds only prompts of equal length, because padding can leak into a recurrent state.
    """
    network.generation_config = GenerationConfig()  # drops the checkpoint's penalties
    groups = defaultdict(list)
    for prompt in prompts:
        groups[len(prompt.token_ids), prompt.max_tokens].append(prompt)
    for (length, max_tokens), group in sorted(groups.items()):
        capacity = budget_bytes // _estimate_sequence_bytes(network, length, max_tokens)
        for batch in map(list, batched(group, min(MAX_BATCH_SIZE, capacity or 1), strict=False)):
            outputs = _generate_batch(network, stop_ids, batch)
            for prompt, token_ids in zip(batch, outputs, strict=True):
                logprobs = [
                    _score_candidate(network, stop_ids, prompt, candidate)
                    for candidate in prompt.candidates
                ]
                yield Completion(prompt.key, token_ids, logprobs)


def _estimate_sequence_bytes(network: Any, prompt_length: int, max_tokens: int) -> int:
    """Return an upper bound, which assumes full multi-head attention in every layer."""
    config = network.config.get_text_config(decoder=True)
    kv_bytes_per_token = 2 * config.num_hidden_layers * config.hidden_size * network.dtype.itemsize
    activation_bytes = 64 * config.hidden_size * prompt_length + 16 * config.vocab_size
    return kv_bytes_per_token * (prompt_length + max_tokens) + activation_bytes


def _generate_batch(network: Any, stop_ids: list[int], batch: list[Prompt]) -> list[list[int]]:
    input_ids = torch.tensor(np.stack([p.token_ids for p in batch]), device=network.device).long()
    prompt_length, sampler, rows = input_ids.shape[1], Sampler(batch), np.arange(len(batch))

    def force_sampled_tokens(token_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        positions = np.full(len(batch), token_ids.shape[1])
        forced_logits = torch.full_like(logits, -torch.inf)
        forced_logits[rows.tolist(), sampler.sample(logits, rows, positions).tolist()] = 0
        return forced_logits

    sequences = network.generate(
        input_ids,
        attention_mask=torch.ones_like(input_ids),
        logits_processor=[force_sampled_tokens],
        max_new_tokens=batch[0].max_tokens,
        eos_token_id=stop_ids,
        pad_token_id=stop_ids[0],
    )
    outputs = sequences[:, prompt_length:].tolist()
    ends = [next((i + 1 for i, t in enumerate(ids) if t in stop_ids), None) for ids in outputs]
    return [output_ids[:end] for output_ids, end in zip(outputs, ends, strict=True)]


@torch.inference_mode()
def _score_candidate(
    network: Any, stop_ids: list[int], prompt: Prompt, candidate: list[int]
) -> float:
    input_ids = torch.tensor([prompt.token_ids.tolist() + candidate], device=network.device)
    num_rows = len(candidate) + 1
    logits = network(input_ids=input_ids, use_cache=False, logits_to_keep=num_rows).logits
    request = prompt, candidate, np.arange(num_rows)
    return score_candidates(logits[0, -num_rows:], [request], stop_ids)[0]
