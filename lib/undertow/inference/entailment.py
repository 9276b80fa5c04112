"""The `entailment` backend: the embedded judge's NLI model, run in this process."""

from collections.abc import Iterator
from itertools import product
from statistics import fmean
from typing import Any

from undertow.core.errors import UndertowError
from undertow.core.model_config import Model
from undertow.core.types import Reply, Request, ResponseCallback
from undertow.inference.model_cache import get_or_load

MAX_SEQUENCE_LENGTH = 512
MAX_CPU_BATCH_TOKENS = 768
"""On a CPU, a larger batch is no faster."""
BYTES_PER_TOKEN = 2**19
"""An upper bound on the activation memory per token, at `MAX_SEQUENCE_LENGTH`."""
MAX_GPU_BATCH_TOKENS = 32_768
CHUNK_TOKENS_PER_THREAD = 1000
"""Replies are archived after this many tokens, which take a slow CPU core about 10 seconds."""
MAX_PADDING_FRACTION = 0.06
"""A batch ends when more padding would cost about as much as starting another."""

Pair = tuple[str, str]
"""A premise and a hypothesis."""


def answer(model: Model, requests: dict[str, Request], callback: ResponseCallback) -> None:
    """Score each of `requests` with `model`, and call `callback(key, reply)`.

    A request's messages are the premises, and its candidates are the hypotheses. The reply's
    `logprobs` are the log-odds of entailment, ordered by premise and then by hypothesis.
    """
    scorer = get_or_load("scorer", model.fingerprint, lambda: Scorer(model))
    scores: dict[Pair, float] = {}
    chunk: dict[str, list[Pair]] = {}
    lengths: dict[Pair, int] = {}
    # Sorted, so that the pairs of even a small chunk have similar lengths.
    keys = sorted(requests, key=lambda key: _get_mean_premise_bytes(requests[key]))
    for key in keys:
        chunk[key] = _build_pairs(requests[key])
        lengths |= scorer.count_tokens([pair for pair in chunk[key] if pair not in scores])
        if sum(lengths.values()) >= scorer.chunk_tokens or key == keys[-1]:
            scores.update(scorer.score(list(lengths)))
            for chunk_key, pairs in chunk.items():
                callback(chunk_key, Reply(None, "stop", logprobs=[scores[pair] for pair in pairs]))
            chunk, lengths = {}, {}


def _get_mean_premise_bytes(request: Request) -> float:
    return fmean(len(message["content"].encode()) for message in request.messages)


def _build_pairs(request: Request) -> list[Pair]:
    return list(product((message["content"] for message in request.messages), request.candidates))


class Scorer:
    """Loads `model`, a DeBERTa classifier whose two labels are entailment and its absence."""

    def __init__(self, model: Model) -> None:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

        from undertow.inference.local import cpu, loading, memory

        cpu.configure_malloc()
        logging.disable_progress_bar()  # it would corrupt the runner's progress bar
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(
                model.model, revision=model.revision
            )
            self.network: Any = AutoModelForSequenceClassification.from_pretrained(
                model.model, revision=model.revision, dtype=model.identity["dtype"]
            )
        except OSError as error:
            raise UndertowError(f"Cannot load the embedded judge {model.model}: {error}") from error
        self.network.to(loading.get_default_device())
        if cpu.needs_float32_upcast(next(self.network.parameters())):
            self.network.float()
        self.max_batch_tokens = MAX_CPU_BATCH_TOKENS
        self.chunk_tokens = CHUNK_TOKENS_PER_THREAD * torch.get_num_threads()
        if (device := self.network.device).type != "cpu":
            capacity = memory.get_budget_bytes(None, device) // BYTES_PER_TOKEN
            self.max_batch_tokens = self.chunk_tokens = min(capacity, MAX_GPU_BATCH_TOKENS)
        self.encoder = self.network.base_model.encoder
        self.relative_embeddings = self.encoder.rel_embeddings.weight.data
        # The classifier reads only the first token, so after the last attention the rest is unused.
        self.encoder.layer[-1].attention.output.register_forward_pre_hook(
            lambda _, inputs: tuple(states[:, :1] for states in inputs)
        )

    def count_tokens(self, pairs: list[Pair]) -> dict[Pair, int]:
        """Return the length in tokens of each of `pairs`."""
        token_ids = self._encode_pairs(pairs).input_ids if pairs else ()
        return dict(zip(pairs, map(len, token_ids), strict=True))

    def score(self, pairs: list[Pair]) -> dict[Pair, float]:
        """Return the log-odds of entailment for each of `pairs`, rounded to one decimal."""
        import torch

        scores: dict[Pair, float] = {}
        for batch in self._batch_by_length(pairs):
            inputs = self._encode_pairs(batch, padding=True, return_tensors="pt")
            self._trim_relative_embeddings(inputs.input_ids.shape[1])
            with torch.inference_mode():
                logits = self.network(**inputs.to(self.network.device)).logits.float()
            entailed, not_entailed = logits.T
            log_odds = entailed - not_entailed
            if not log_odds.isfinite().all():
                raise UndertowError("The embedded judge's logits are not finite.")
            scores.update(zip(batch, (round(x, 1) for x in log_odds.tolist()), strict=True))
        return scores

    def _encode_pairs(self, pairs: list[Pair], **kwargs: Any) -> Any:
        # With split_special_tokens, "[SEP]" in a reply is encoded as ordinary text.
        return self.tokenizer(
            [premise for premise, _ in pairs],
            [hypothesis for _, hypothesis in pairs],
            truncation=True,
            max_length=MAX_SEQUENCE_LENGTH,
            split_special_tokens=True,
            **kwargs,
        )

    def _batch_by_length(self, pairs: list[Pair]) -> Iterator[list[Pair]]:
        """Yield batches of `pairs` with similar lengths, to minimize padding."""
        batch: list[Pair] = []
        token_count, max_padding = 0, MAX_PADDING_FRACTION * self.max_batch_tokens
        for length, pair in sorted((n, pair) for pair, n in self.count_tokens(pairs).items()):
            is_full = length * (len(batch) + 1) > self.max_batch_tokens
            if batch and (is_full or length * len(batch) - token_count > max_padding):
                yield batch
                batch, token_count = [], 0
            batch.append(pair)
            token_count += length
        if batch:
            yield batch

    def _trim_relative_embeddings(self, sequence_length: int) -> None:
        """Drop the relative positions that cannot occur within `sequence_length` tokens.

        DeBERTa scores all 512 for every token, which is a third of its time on single sentences.
        """
        center = len(self.relative_embeddings) // 2
        span = min(sequence_length, center)
        trimmed = self.relative_embeddings[center - span : center + span]
        self.encoder.rel_embeddings.weight.data = trimmed
        for layer in self.encoder.layer:
            layer.attention.self.pos_ebd_size = span
