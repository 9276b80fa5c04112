"""Answer the requests that have an `attention_edit`, by greedy decoding on token trees."""

import json
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np
import torch

from undertow import params
from undertow.core.errors import UndertowError
from undertow.core.types import Message, Reply, Request
from undertow.inference.local import cpu
from undertow.inference.local.attention_edit import AttentionEdit, HeadScoring, find_span_tokens
from undertow.inference.local.chat_tokenizer import ChatTokenizer
from undertow.inference.local.loading import Source
from undertow.inference.local.token_tree import MASKED_LOGIT, Bias, Node, TokenTree, TreeNetwork
from undertow.inference.local.tokens import Completion, Prompt

BATCH_TOKENS = 256
"""Enough rows for the matrix products of a CPU to be compute-bound."""
DEFAULT_MEMORY_GB = 4


@dataclass(frozen=True)
class EditedPrompt:
    """A validated request. The edit starts after the first `history_length` tokens."""

    prompt: Prompt
    edit: AttentionEdit
    history_length: int
    span_positions: tuple[int, ...]


def encode_requests(chat: ChatTokenizer, requests: dict[str, Request]) -> list[EditedPrompt]:
    """Validate and tokenize `requests`, which are keyed by hash, without loading any weights."""

    @lru_cache(1024)
    def encode_json(messages: str) -> np.ndarray:
        return chat.encode_request("with an edit", Request(json.loads(messages), 1)).token_ids

    def encode(messages: list[Message]) -> np.ndarray:
        return encode_json(json.dumps(messages))

    if requests and chat.model.ray_address:
        raise UndertowError("Attention edits do not run on Ray: remove the model's ray_address.")
    prompts = []
    for key, request in requests.items():
        messages, name = request.messages, f"Request {key}"
        edit = params.validate(
            AttentionEdit, json.loads(request.attention_edit), "attention_edit", name
        )
        if request.temperature or request.tools:
            raise UndertowError(f"{name}: attention_edit needs temperature 0, and no tools.")
        for index, start, end in edit.spans:
            if index >= len(messages) or not start < end <= len(messages[index]["content"]):
                raise UndertowError(
                    f"{name}: attention_edit.spans: {[index, start, end]} is empty, or outside "
                    "the messages."
                )
        prompt = chat.encode_request(key, request)
        last_span = len(messages) - 1, 0, len(messages[-1]["content"])
        history_length = find_span_tokens(messages, last_span, encode).start
        if history_length == len(prompt.token_ids):
            raise UndertowError(f"{name}: the chat template omits the last message.")
        positions = {p for span in edit.spans for p in find_span_tokens(messages, span, encode)}
        prompts.append(EditedPrompt(prompt, edit, history_length, tuple(sorted(positions))))
    return prompts


@dataclass
class _Sequence:
    """A prompt in `tree`, up to `node`. Each candidate starts at the prompt's end."""

    prompt: Prompt
    tree: TokenTree
    node: Node
    candidates: list[list[Node]]
    output_ids: list[int] = field(default_factory=list)
    is_stopped: bool = False

    def advance(self, stop_ids: list[int]) -> Completion | None:
        """Append every token that is already predicted, and return the completion if finished."""
        while not self.is_stopped and (token_id := self.node.next_token_id) is not None:
            self.output_ids.append(token_id)
            self.is_stopped = token_id in stop_ids or len(self.output_ids) == self.prompt.max_tokens
            if not self.is_stopped:
                self.node = self.tree.insert_tokens(self.node, [token_id], self.node.bias)[-1]
                self.node.needs_logits = True
        if not self.is_stopped or any(nodes[-1].next_token_id is None for nodes in self.candidates):
            return None
        logprobs = [
            sum(node.logprob for node in nodes[1:])
            + (0 if self.prompt.scores_openings else nodes[-1].stop_logprob)
            for nodes in self.candidates
        ]
        return Completion(self.prompt.key, self.output_ids, logprobs)


class EditedGenerator:
    """Loads the model of `chat` from `source`, and generates with edited attention."""

    def __init__(self, chat: ChatTokenizer, source: Source) -> None:
        network = source.load_network(chat.model.dtype, chat.model.device)
        self.chat, self.network = chat, TreeNetwork(network, chat.served_model, chat.stop_ids)
        cpu.configure_malloc()
        cpu.upcast_linear_layers(network)
        self.get_head_scores = cache(self._compute_head_scores)

    def generate(self, prompts: list[EditedPrompt]) -> Iterator[tuple[str, Reply]]:
        """Yield the key and the reply of each of `prompts`, in the order in which they finish."""
        by_history = defaultdict(list)
        for edited in prompts:
            if scoring := edited.edit.report_scores:
                yield edited.prompt.key, self._report_head_scores(scoring)
            else:
                history = edited.prompt.token_ids[: edited.history_length]
                by_history[history.tobytes()].append(edited)
        waiting = list(by_history.values())[::-1]
        running: list[_Sequence] = []
        while waiting or running:
            while waiting and self._has_capacity({sequence.tree for sequence in running}):
                running += self._build_sequences(waiting.pop())
            token_counts, remaining_count = {}, BATCH_TOKENS
            for tree in dict.fromkeys(sequence.tree for sequence in running):
                if count := min(len(tree.nodes) - tree.computed_count, remaining_count):
                    token_counts[tree], remaining_count = count, remaining_count - count
            self.network.compute_tokens(token_counts)
            sequences, running = running, []
            for sequence in sequences:
                if completion := sequence.advance(self.chat.stop_ids):
                    yield completion.key, self.chat.decode_completion(sequence.prompt, completion)
                else:
                    running.append(sequence)

    def _has_capacity(self, trees: set[TokenTree]) -> bool:
        """Return whether `trees` leave rows of the next batch, and half of `memory_gb`, unused."""
        pending_count = sum(len(tree.nodes) - tree.computed_count for tree in trees)
        used_bytes = sum(
            t.nbytes for tree in trees for kv in tree.layer_caches.values() for t in kv
        )
        budget_bytes = (self.chat.model.memory_gb or DEFAULT_MEMORY_GB) * 2**30
        return pending_count < BATCH_TOKENS and used_bytes < budget_bytes / 2

    def _build_sequences(self, prompts: list[EditedPrompt]) -> list[_Sequence]:
        """Insert `prompts`, which have the same history, and their candidates into a new tree."""
        tree, sequences, biases = TokenTree(), [], {}
        history_ids = prompts[0].prompt.token_ids[: prompts[0].history_length].tolist()
        history = tree.insert_tokens(tree.root, history_ids, None)[-1]
        for edited in prompts:
            # Requests with equal edits share their tokens, as a reply and its openings do.
            bias_key = edited.edit.boost, edited.edit.heads, edited.span_positions
            if bias_key not in biases:
                biases[bias_key] = self._build_bias(edited)
            prompt, bias = edited.prompt, biases[bias_key]
            last = tree.insert_tokens(history, prompt.token_ids[len(history_ids) :].tolist(), bias)[
                -1
            ]
            candidates = [tree.insert_tokens(last, ids, bias) for ids in prompt.candidates]
            for node in [last, *(node for nodes in candidates for node in nodes)]:
                node.needs_logits = True
            sequences.append(_Sequence(prompt, tree, last, candidates))
        return sequences

    def _build_bias(self, edited: EditedPrompt) -> Bias:
        boost, heads = edited.edit.boost, edited.edit.heads
        by_head = np.full(self.network.shape, MASKED_LOGIT if boost is None else boost)
        if heads:
            by_head *= heads.select_heads(self.get_head_scores(heads.scoring))
        return Bias(by_head, list(edited.span_positions))

    def _compute_head_scores(self, scoring: HeadScoring) -> np.ndarray:
        """Return each head's mean attention to the token after the current token's earlier copy.

        This is the prefix matching score of Olsson et al. (2022), by (layer, head).
        """
        tokenizer, length = self.chat.tokenizer, scoring.sequence_length
        vocabulary = sorted({*range(tokenizer.vocab_size)} - {*tokenizer.added_tokens_decoder})
        start_ids = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        rng = random.Random(scoring.seed)
        sequence_scores = []
        for _ in range(scoring.sequence_count):
            token_ids = [vocabulary[int(rng.random() * len(vocabulary))] for _ in range(length)]
            tree = TokenTree()
            tree.attention_weights = []
            tree.insert_tokens(tree.root, start_ids + token_ids + token_ids, None)
            self.network.compute_tokens({tree: len(tree.nodes)})
            weights = torch.stack([w.diagonal(1 - length, 1, 2) for w in tree.attention_weights])
            sequence_scores.append(weights[..., -length:].mean(-1))
        # Rounded as reported, so that the archived table gives the same ranking.
        return torch.stack(sequence_scores).mean(0).cpu().double().numpy().round(6)

    def _report_head_scores(self, scoring: HeadScoring) -> Reply:
        scores = np.ndenumerate(self.get_head_scores(scoring))
        lines = ["layer,head,score", *(f"{layer},{head},{s:.6f}" for (layer, head), s in scores)]
        token_count = 2 * scoring.sequence_count * scoring.sequence_length
        return Reply(
            "\n".join(lines), "stop", prompt_tokens=token_count, served_model=self.chat.served_model
        )
