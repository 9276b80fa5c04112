"""The scheduler and the sampler, with a network that hashes the tokens that each row attends to."""

import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from undertow.inference.local import scheduler
from undertow.inference.local.kv_cache import BLOCK_SIZE
from undertow.inference.local.model_runner import ModelRunner
from undertow.inference.local.sampler import Sampler
from undertow.inference.local.tokens import Prompt

STOP_ID, VOCAB_SIZE = 0, 4
_rng = np.random.default_rng(0)
TOKEN_HASHES = _rng.integers(2**20, size=(200, VOCAB_SIZE))
"""A random number for each position and token id."""
LOGITS = torch.tensor(_rng.normal(size=(997, VOCAB_SIZE)) - [1.5, 0, 0, 0], dtype=torch.float32)


class HashNetwork:
    """Caches a hash in each slot, and selects a row of `LOGITS` by the sum of the visible ones."""

    device = torch.device("cpu")

    def __init__(self, num_blocks):
        self.cache = np.ones((num_blocks + 1) * BLOCK_SIZE, np.int64)

    def __call__(self, input_ids, position_ids, logits_to_keep, paged_attention, **_):
        layout, slots = paged_attention.layout, torch.arange(len(self.cache))
        hashes = TOKEN_HASHES[position_ids[0].numpy(), input_ids[0].numpy()]
        self.cache[layout.slot_mapping.numpy()] = hashes
        sums = layout.build_mask(logits_to_keep[:, None], slots, None).numpy() @ self.cache
        return SimpleNamespace(logits=LOGITS[None, sums % len(LOGITS)])


def get_logits(token_ids):
    return LOGITS[TOKEN_HASHES[range(len(token_ids)), token_ids].sum() % len(LOGITS)]


def generate_alone(prompt):
    """Return the output and the candidates' log-probabilities of `prompt`, without a cache."""
    prompt_ids, output_ids, sampler = prompt.token_ids.tolist(), [], Sampler([prompt])
    while len(output_ids) < prompt.max_tokens and STOP_ID not in output_ids:
        logits, position = get_logits(prompt_ids + output_ids), len(prompt_ids + output_ids)
        output_ids += sampler.sample(logits[None], np.array([0]), np.array([position])).tolist()
    logprobs = [
        sum(
            get_logits(prompt_ids + candidate[:index]).log_softmax(0)[token_id].item()
            for index, token_id in enumerate([*candidate, STOP_ID])
        )
        for candidate in prompt.candidates
    ]
    return output_ids, pytest.approx(logprobs, abs=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_output_is_independent_of_batching_drafts_and_preemption(monkeypatch, seed):
    rng, prompts, token_ids = random.Random(seed), [], []

    def draw_tokens(max_count):
        return rng.choices(range(1, VOCAB_SIZE), k=rng.randint(0, max_count))

    for index in range(16):
        token_ids = (token_ids[: rng.randint(0, 80)] + draw_tokens(rng.choice([0, 40]))) or [1]
        candidates = [draw_tokens(8) for _ in range(rng.choice([0, 2, 4]))]
        settings = rng.choice([1, 5, 60]), rng.choice([0, 0, 0.5]), candidates
        prompts.append(Prompt(str(index), np.array(token_ids, np.int32), *settings))
    monkeypatch.setattr(scheduler, "propose_draft", lambda _: draw_tokens(20))
    monkeypatch.setattr(scheduler, "DECODE_RESERVE", rng.choice([1, 64]))
    num_blocks = rng.choice([192, 320, 3200]) // BLOCK_SIZE
    runner = ModelRunner(HashNetwork(num_blocks), None, lambda _, x: SimpleNamespace(layout=x))
    steps = scheduler.Scheduler(runner, prompts, [STOP_ID], num_blocks, rng.choice([7, 40, 500]))
    outputs = [(c.key, (c.token_ids, c.candidate_logprobs)) for step in steps.run() for c in step]
    assert len(outputs) == len(prompts)
    assert dict(outputs) == {prompt.key: generate_alone(prompt) for prompt in prompts}


@pytest.mark.parametrize("varied", ["key", "position"])
def test_sample_frequencies_match_softmax_at_temperature(varied):
    count, token_ids = 6000, [0, 1, 31, 32, 33, 200, 299]
    logits = torch.full((300,), -torch.inf)
    logits[token_ids] = torch.tensor([0.0, 1.0, -1.0, 0.5, 0.5, -3.0, 1.0])
    sampler = Sampler([Prompt(str(n), np.empty(0), 1, 0.7, []) for n in range(count)])
    arrays = np.arange(count), np.zeros(count, np.int32)
    samples = sampler.sample(logits.expand(count, -1), *arrays[:: 1 if varied == "key" else -1])
    counts = Counter(samples.tolist())
    assert sorted(counts) == token_ids
    for token_id, probability in enumerate((logits / 0.7).softmax(0).tolist()):
        assert abs(counts[token_id] - count * probability) <= 4 * (count * probability) ** 0.5
