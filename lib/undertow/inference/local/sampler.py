"""Sample tokens from logits, score candidates, and propose drafts for speculative decoding."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from undertow.core.errors import UndertowError
from undertow.inference.local.tokens import Prompt

MAX_DRAFT_TOKENS = 16
MATCHED_TOKENS_PER_DRAFT_TOKEN = 4
"""A rejected draft token wastes compute, so only a long n-gram match gives a long draft."""
MIN_TEMPERATURE = 1e-20
"""A lower temperature is greedy, because dividing logits by it could overflow."""
SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
SPLITMIX_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)
"""The shift and the multiplier of each mixing round of SplitMix64, as signed integers."""


class Sampler:
    """Samples tokens for `prompts`, on the device of the logits.

    The noise depends only on the prompt's key and the token's position, so neither batching,
    speculation nor the device changes the sample.
    """

    def __init__(self, prompts: list[Prompt]) -> None:
        self.temperatures = np.array([prompt.temperature for prompt in prompts], np.float32)
        digests = (hashlib.sha256(prompt.key.encode()).digest()[:8] for prompt in prompts)
        self.seeds = np.frombuffer(b"".join(digests), "<i8")

    def sample(
        self, logits: Tensor, prompt_indices: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        """Return a token id for each row i of `logits`: `positions[i]` of `prompt_indices[i]`."""
        max_logits, token_ids = logits.max(-1)
        rows = np.flatnonzero(self.temperatures[prompt_indices] >= MIN_TEMPERATURE)
        if len(rows):
            indices = prompt_indices[rows]
            arrays = rows, self.temperatures[indices], self.seeds[indices], positions[rows]
            row_ids, *parameters = (torch.as_tensor(a, device=logits.device) for a in arrays)
            sampled_logits = logits if len(rows) == len(logits) else logits[row_ids]
            token_ids[row_ids] = _sample_softmax(sampled_logits, *parameters)
        _check_finite(max_logits)
        return token_ids.cpu().numpy()


def _sample_softmax(logits: Tensor, temperatures: Tensor, seeds: Tensor, steps: Tensor) -> Tensor:
    """Sample each row of `logits` at its temperature, with the noise for its seed and step.

    Gumbel-max selects a group of tokens and then a token in it, which needs noise for only twice
    the square root of the vocabulary. Unlike inverse-CDF sampling, rounding changes the result
    only at a near tie.
    """
    num_rows, vocab_size = logits.shape
    width = math.isqrt(vocab_size - 1) // 16 * 16 + 16
    scores = logits.new_empty(num_rows, width * width, dtype=torch.float32)
    scores[:, vocab_size:] = -torch.inf
    torch.div(logits, temperatures[:, None], out=scores[:, :vocab_size])
    probabilities = torch.softmax(scores, -1, out=scores).view(num_rows, width, width)
    counters = steps.long()[:, None] * 2 * width + torch.arange(2 * width, device=logits.device)
    group_noise, token_noise = _generate_exponential_noise(seeds[:, None], counters).chunk(2, 1)
    groups = (probabilities.sum(-1) / group_noise).argmax(-1)
    in_group = probabilities[torch.arange(num_rows, device=logits.device), groups]
    return groups * width + (in_group / token_noise).argmax(-1)


def _generate_exponential_noise(seeds: Tensor, counters: Tensor) -> Tensor:
    """Return standard exponential variates from the outputs `counters` of SplitMix64 with `seeds`.

    PyTorch's own generators have one seed per call, and differ between devices.
    """
    state = seeds + counters * SPLITMIX_INCREMENT
    for shift, multiplier in SPLITMIX_ROUNDS:
        state = (state ^ (state >> shift & 2 ** (64 - shift) - 1)) * multiplier
    # SplitMix64's final shift does not change these 31 bits.
    uniform = ((state >> 33 & 2**31 - 1).float() + 0.5) / 2**31
    return -torch.log1p(-uniform.clamp(max=1 - 2**-24))


def score_candidates(
    logits: Tensor, requests: Sequence[tuple[Prompt, list[int], np.ndarray]], stop_ids: list[int]
) -> list[float]:
    """Return log P(candidate, then any of `stop_ids` | prompt) for each of `requests`.

    A request is (prompt, candidate, rows). Its rows of `logits` predict each candidate token and
    then the stop token, which is not counted if `prompt.scores_openings` is set.
    """
    if not requests:
        return []
    rows = torch.as_tensor(np.concatenate([rows for *_, rows in requests]), device=logits.device)
    token_ids = [token_id for _, candidate, _ in requests for token_id in (*candidate, stop_ids[0])]
    logprobs = logits[rows].log_softmax(-1, dtype=torch.float32)
    token_logprobs = logprobs.gather(1, rows.new_tensor(token_ids)[:, None])[:, 0].tolist()
    stop_logprobs = logprobs[:, stop_ids].logsumexp(1).tolist()
    totals, start = [], 0
    for prompt, candidate, _ in requests:
        end = start + len(candidate)
        stop_logprob = 0 if prompt.scores_openings else stop_logprobs[end]
        totals.append(sum(token_logprobs[start:end], stop_logprob))
        start = end + 1
    _check_finite(rounded_totals := torch.tensor(totals, dtype=torch.float32))
    return rounded_totals.tolist()


def propose_draft(token_ids: np.ndarray) -> list[int]:
    """Return the tokens that followed the last earlier match of the longest suffix of `token_ids`.

    This is n-gram prompt lookup. Replies often copy a scripted turn or a directive, or repeat.
    """
    match_ends = np.arange(len(token_ids) - 1)
    match_length = 0
    while match_length < MATCHED_TOKENS_PER_DRAFT_TOKEN * MAX_DRAFT_TOKENS:
        is_match = token_ids[match_ends - match_length] == token_ids[-1 - match_length]
        longer_match_ends = match_ends[(match_ends >= match_length) & is_match]
        if not len(longer_match_ends):
            break
        match_ends, match_length = longer_match_ends, match_length + 1
    draft_length = match_length // MATCHED_TOKENS_PER_DRAFT_TOKEN
    return token_ids[match_ends[-1] + 1 :][:draft_length].tolist() if draft_length else []


def _check_finite(values: Tensor) -> None:
    if not values.isfinite().all():
        raise UndertowError("The model's logits are not finite. Set dtype to bfloat16 or float32.")
