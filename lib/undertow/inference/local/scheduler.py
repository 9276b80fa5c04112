"""Continuous batching with chunked prefill, prefix caching, speculative decoding and preemption.

A *sequence* is a prompt and its output so far, and is identified by the prompt's sorted index.
The state of all sequences is in arrays, so a decode step has almost no Python code per sequence.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from undertow.core.errors import UndertowError
from undertow.inference.local import kv_cache
from undertow.inference.local.batch import ForwardBatch
from undertow.inference.local.kv_cache import NO_SLOT, BlockManager, count_new_blocks
from undertow.inference.local.model_runner import ModelRunner
from undertow.inference.local.sampler import Sampler, propose_draft, score_candidates
from undertow.inference.local.tokens import (
    Completion,
    Prompt,
    get_common_prefix_length,
    sort_by_prefix,
)

DECODE_RESERVE = 64
"""Free slots that each running sequence must have for decoding before another is admitted."""
MAX_DRAFTING_SEQUENCES = 64
"""A larger batch is limited by arithmetic, so there even an accepted draft saves little."""


@dataclass
class _Prefill:
    """The last admitted sequence. Prompts are sorted, so it is the whole prefix cache."""

    sequence: int
    token_ids: np.ndarray
    slots: np.ndarray
    """The slots of the tokens that are computed, or scheduled in the current batch."""

    @property
    def is_complete(self) -> bool:
        return len(self.slots) == len(self.token_ids)


class Scheduler:
    """Generates for `prompts` with `runner`, until one of `stop_ids`.

    The cache has `num_blocks`, and a batch has `max_batched_tokens`, which only candidates exceed.
    """

    def __init__(
        self,
        runner: ModelRunner,
        prompts: list[Prompt],
        stop_ids: list[int],
        num_blocks: int,
        max_batched_tokens: int,
    ) -> None:
        self.runner, self.stop_ids, self.max_batched_tokens = runner, stop_ids, max_batched_tokens
        self.prompts = sort_by_prefix(prompts)
        self.sampler = Sampler(self.prompts)
        self.block_manager = BlockManager(num_blocks)
        self.batch = ForwardBatch(self.block_manager)
        self.completions = [Completion(prompt.key, [], []) for prompt in self.prompts]
        self.remaining_tokens = np.array([prompt.max_tokens for prompt in self.prompts])
        self.last_slots = np.full(len(prompts), NO_SLOT)
        self.sampled_ids = np.zeros(len(prompts), np.int32)
        """Each sequence's last token, which has no slot until the next decode step."""
        self.waiting = deque(range(len(prompts)))
        self.prefill: _Prefill | None = None
        self.running = np.empty(0, np.int64)
        """The sorted sequences whose prefill is complete. Each samples a token in every batch."""

    def run(self) -> Iterator[list[Completion]]:
        """After each forward pass, yield the completions that it finished."""
        while self.waiting or len(self.running) or self._is_prefilling:
            yield [self.completions[sequence] for sequence in self._run_step()]

    def _run_step(self) -> list[int]:
        """Schedule and run one forward pass. Return the sequences that it finished."""
        self.batch = ForwardBatch(self.block_manager)
        self._preempt_until_blocks_suffice()
        self._schedule_decode()
        prefilled = self._schedule_prefill()
        self._schedule_drafts()
        draft_slots = np.fromiter(self.batch.draft_tree.values(), np.int64)
        slots = np.sort(np.append(self.last_slots[self.running], draft_slots))
        logits = self.runner.compute_logits(self.batch, slots)
        self._score_candidates(prefilled, slots, logits)
        finished = self._append_outputs(slots, logits)
        if finished or len(draft_slots):
            self.running = np.setdiff1d(self.running, finished, assume_unique=True)
            self._free_unused_blocks()
        return finished

    @property
    def _token_budget(self) -> int:
        return self.max_batched_tokens - self.batch.num_tokens

    @property
    def _is_prefilling(self) -> bool:
        return bool(self.prefill and not self.prefill.is_complete)

    def _preempt_until_blocks_suffice(self) -> None:
        """Evict the prefix cache, then requeue the newest sequences, until the next batch fits.

        A preempted sequence keeps its output, and its keys and values are recomputed later.
        """
        while self._count_reserved_blocks(1) > len(self.block_manager.free_blocks):
            if self.prefill and self.prefill.is_complete:
                self.prefill = None
            else:
                if self.prefill:
                    newest, self.prefill = self.prefill.sequence, None
                else:
                    newest, self.running = int(self.running[-1]), self.running[:-1]
                self.waiting.appendleft(newest)
                self.last_slots[newest] = NO_SLOT
                self.block_manager.remove_sequences_from(newest)
            self._free_unused_blocks()

    def _schedule_decode(self) -> None:
        manager, last_slots = self.block_manager, self.last_slots[self.running]
        slots = self.last_slots[self.running] = manager.allocate_next_slots(last_slots)
        positions = manager.positions[last_slots] + 1
        manager.write(slots, self.running, self.sampled_ids[self.running], positions)
        self.batch.add_tokens(slots)

    def _schedule_prefill(self) -> list[int]:
        """Add prefill chunks while the token budget lasts. Return the sequences they complete."""
        manager, completed = self.block_manager, []
        num_available = len(manager.free_blocks) - self._count_reserved_blocks(DECODE_RESERVE)
        while self._token_budget > 0:
            if not self._is_prefilling:
                num_blocks = self._admit_next(num_available) if self.waiting else 0
                if not num_blocks:
                    break
                num_available -= num_blocks
            assert (prefill := self.prefill)
            sequence, start = prefill.sequence, len(prefill.slots)
            token_ids = prefill.token_ids[start : start + self._token_budget]
            slots = manager.allocate_slots(int(self.last_slots[sequence]), len(token_ids))
            manager.write(slots, sequence, token_ids, np.arange(start, start + len(slots)))
            self.batch.add_tokens(slots)
            prefill.slots = np.concatenate([prefill.slots, slots])
            self.last_slots[sequence] = slots[-1]
            if prefill.is_complete:
                completed.append(sequence)
                self.batch.add_drafts(int(slots[-1]), self._get_unscored_candidates(sequence))
        self.running = np.append(self.running, np.array(completed, np.int64))
        return completed

    def _admit_next(self, num_available: int) -> int:
        """Admit the first waiting sequence if it fits in `num_available` blocks, or runs alone.

        Return the blocks that it reserves, or 0 if it is not admitted.
        """
        sequence = self.waiting[0]
        token_ids, cached_slots = self._get_token_ids(sequence), np.empty(0, np.int64)
        if self.prefill:  # the last token is always computed, because its logits are needed
            num_cached = get_common_prefix_length(token_ids[:-1], self.prefill.token_ids)
            cached_slots = self.prefill.slots[:num_cached]
        prefill = _Prefill(sequence, token_ids, cached_slots)
        num_blocks = self._count_prefill_blocks(prefill, DECODE_RESERVE)
        if num_blocks > num_available:
            if self.batch.num_tokens:
                return 0
            self.prefill, prefill.slots = None, cached_slots[:0]
            self._free_unused_blocks()
            num_blocks = self._count_prefill_blocks(prefill, DECODE_RESERVE)
            if self._count_prefill_blocks(prefill, 0) > self.block_manager.num_blocks:
                raise UndertowError(
                    f"Request {self.prompts[sequence].key} has reached {len(token_ids):,} tokens, "
                    "more than the KV cache holds. Increase the model's memory_gb."
                )
        self.block_manager.share(prefill.slots, self.waiting.popleft())
        self.prefill = prefill
        return num_blocks

    def _schedule_drafts(self) -> None:
        """Fill the rest of the token budget of a small batch with n-gram drafts."""
        if len(self.running) > MAX_DRAFTING_SEQUENCES:
            return
        for sequence in self.running.tolist():
            num_free_slots = len(self.block_manager.free_blocks) * kv_cache.BLOCK_SIZE
            remaining_tokens = int(self.remaining_tokens[sequence])
            length = min(remaining_tokens - 1, self._token_budget, num_free_slots)
            if length > 0 and not self._get_unscored_candidates(sequence):
                draft = propose_draft(self._get_token_ids(sequence))[:length]
                self.batch.add_drafts(int(self.last_slots[sequence]), [draft])

    def _score_candidates(self, sequences: list[int], slots: np.ndarray, logits: Tensor) -> None:
        """Score the candidates of `sequences`, from the `logits` after the sorted `slots`."""
        owners, requests = [], []
        for sequence in sequences:
            for candidate in self._get_unscored_candidates(sequence):
                branch = self.batch.match_draft(int(self.last_slots[sequence]), candidate)
                owners.append(self.completions[sequence])
                requests.append((self.prompts[sequence], candidate, slots.searchsorted(branch)))
        logprobs = score_candidates(logits, requests, self.stop_ids)
        for completion, logprob in zip(owners, logprobs, strict=True):
            completion.candidate_logprobs.append(logprob)

    def _append_outputs(self, slots: np.ndarray, logits: Tensor) -> list[int]:
        """Append each sequence's accepted drafts and one more token. Return those that finish."""
        manager, draft_tree = self.block_manager, self.batch.draft_tree
        positions = manager.positions[slots] + 1
        sampled_ids = self.sampler.sample(logits, manager.sequence_starts[slots], positions)
        sequences, finished, rejected_slots = self.running, [], set(draft_tree.values())
        while len(sequences):
            last_slots = self.last_slots[sequences]
            token_ids = self.sampled_ids[sequences] = sampled_ids[slots.searchsorted(last_slots)]
            for sequence, token_id in zip(sequences.tolist(), token_ids.tolist(), strict=True):
                self.completions[sequence].token_ids.append(token_id)
            self.remaining_tokens[sequences] -= 1
            is_done = np.isin(token_ids, self.stop_ids) | (self.remaining_tokens[sequences] == 0)
            finished += sequences[is_done].tolist()
            if not draft_tree:
                break
            edges = zip(last_slots.tolist(), token_ids.tolist(), strict=True)
            next_slots = np.array([draft_tree.get(edge, NO_SLOT) for edge in edges])
            is_accepted = (next_slots != NO_SLOT) & ~is_done
            sequences = sequences[is_accepted]
            self.last_slots[sequences] = next_slots[is_accepted]
            rejected_slots.difference_update(next_slots[is_accepted].tolist())
        manager.erase(list(rejected_slots))
        return finished

    def _count_reserved_blocks(self, num_steps: int) -> int:
        """Return the new blocks for an incomplete prefill, and for `num_steps` decode steps."""
        token_counts = np.minimum(self.remaining_tokens[self.running], num_steps)
        num_blocks = int(count_new_blocks(self.last_slots[self.running], token_counts).sum())
        if self.prefill and not self.prefill.is_complete:
            num_blocks += self._count_prefill_blocks(self.prefill, num_steps - 1)
        return num_blocks

    def _count_prefill_blocks(self, prefill: _Prefill, num_steps: int) -> int:
        """Return the new blocks for `prefill`, its candidates, and `num_steps` decode steps."""
        sequence = prefill.sequence
        num_tokens = len(prefill.token_ids) - len(prefill.slots)
        num_tokens += sum(map(len, self._get_unscored_candidates(sequence)))
        num_tokens += min(int(self.remaining_tokens[sequence]) - 1, num_steps)
        return count_new_blocks(int(self.last_slots[sequence]), num_tokens)

    def _free_unused_blocks(self) -> None:
        sequences = np.append(self.running, self.prefill.sequence) if self.prefill else self.running
        self.block_manager.free_unused_blocks(sequences)

    def _get_token_ids(self, sequence: int) -> np.ndarray:
        output_ids = np.array(self.completions[sequence].token_ids, np.int32)
        return np.concatenate([self.prompts[sequence].token_ids, output_ids])

    def _get_unscored_candidates(self, sequence: int) -> list[list[int]]:
        """Candidates are scored with the last prefill chunk, where they also serve as drafts."""
        return [] if self.completions[sequence].token_ids else self.prompts[sequence].candidates
