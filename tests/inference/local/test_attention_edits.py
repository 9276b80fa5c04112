"""Attention edits on tiny random models, against eager attention with a dense mask."""

import io
import json
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tiny_models import (
    CPU_HEADS,
    FALLBACK_CONFIG,
    STOP_IDS,
    assert_replies_match,
    get_reference_replies,
    get_replies,
    make_branching_requests,
    make_model,
    make_request,
    save_tiny_model,
)
from undertow.core.errors import UndertowError
from undertow.core.types import Reply, Request
from undertow.inference.local import edited_generation
from undertow.inference.local.attention_edit import HeadSelection
from undertow.inference.local.token_tree import TokenTree, TreeNetwork

SCORING = {"seed": 3, "sequence_count": 2, "sequence_length": 6}
MESSAGES = [
    {"role": role, "content": content}
    for role, content in [("user", "Say A. Why?"), ("assistant", "0 or Z"), ("user", "And now?")]
]
ARCHITECTURES = {
    "llama": {},
    "olmo2": {},
    "granite": {"attention_multiplier": 0.2, "logits_scaling": 2.0},
    "gemma2": {"sliding_window": 24, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8},
}


def add_edit(request, **edit):
    return replace(request, attention_edit=json.dumps({"spans": []} | edit, sort_keys=True))


def get_head_scores(directory, seed=3):
    request = add_edit(make_request("-"), report_scores=SCORING | {"seed": seed})
    text = get_replies(make_model(directory), {"scores": request})["scores"].text
    return pd.read_csv(io.StringIO(text)).pivot(index="layer", columns="head").to_numpy()


@torch.no_grad()
def get_eager_reply(directory, request, span_texts, bias_by_head):
    """Return the reply to `request`, with each token from a full pass under an explicit mask."""
    tokenizer = AutoTokenizer.from_pretrained(directory)
    network = AutoModelForCausalLM.from_pretrained(directory, attn_implementation="eager")
    text = tokenizer.apply_chat_template(request.messages, tokenize=False)
    encoding = tokenizer(text)
    prompt_ids = encoding.input_ids
    first_row = encoding.char_to_token(text.rindex(request.messages[-1]["content"]))
    offsets = [text.index(span) + offset for span in span_texts for offset in range(len(span))]
    columns = list(map(encoding.char_to_token, offsets))

    def add_bias(module, args, kwargs):
        mask = kwargs["attention_mask"].repeat(1, bias_by_head.shape[1], 1, 1)
        mask[0, :, first_row:, columns] += torch.tensor(
            bias_by_head[module.layer_idx, :, None, None]
        )
        return args, kwargs | {"attention_mask": mask}

    def compute_logprobs(token_ids):
        logits = network(torch.tensor([prompt_ids + token_ids]), use_cache=False).logits
        return logits[0, len(prompt_ids) - 1 :].log_softmax(-1)

    for layer in network.model.layers:
        layer.self_attn.register_forward_pre_hook(add_bias, with_kwargs=True)
    output_ids, has_stop = [], False
    while len(output_ids) < request.max_tokens and not has_stop:
        output_ids.append(int(compute_logprobs(output_ids)[-1].argmax()))
        has_stop = output_ids[-1] in STOP_IDS
    logprobs = []
    for candidate in map(tokenizer.encode, request.candidates):
        rows = compute_logprobs(candidate)
        logprob = rows[range(len(candidate)), candidate].sum() + rows[-1, STOP_IDS].logsumexp(0)
        logprobs.append(float(logprob))
    return Reply(
        tokenizer.decode(output_ids[:-1] if has_stop else output_ids),
        "stop" if has_stop else "length",
        prompt_tokens=len(prompt_ids),
        completion_tokens=len(output_ids),
        served_model=directory.name,
        logprobs=logprobs,
    )


def test_empty_edit_equals_plain_model(llama):
    requests = make_branching_requests(0, count=2, max_tokens=(1, 5, 12))
    edited = {key: add_edit(request) for key, request in requests.items()}
    expected = get_reference_replies(llama, requests)
    assert_replies_match(get_replies(make_model(llama), edited), expected)


def test_edited_and_plain_requests_give_equal_opening_logprobs(llama):
    request = Request(MESSAGES, 0, candidates=("ab", "abc", "x"))
    replies = get_replies(make_model(llama), {"plain": request, "edited": add_edit(request)})
    assert_replies_match({"key": replies["edited"]}, {"key": replies["plain"]})


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_batched_edits_equal_eager_attention(tmp_path, monkeypatch, model_type):
    monkeypatch.setattr(edited_generation, "BATCH_TOKENS", 29)  # splits histories and branches
    directory = save_tiny_model(
        tmp_path, model_type, seed=1, **ARCHITECTURES[model_type] | CPU_HEADS
    )
    scores = get_head_scores(directory)
    top_heads = {"scoring": SCORING, "share": 0.25}
    random_heads = top_heads | {"random_seed": "a"}
    is_top = scores >= np.sort(scores, axis=None)[-2]
    is_random = HeadSelection(**random_heads).select_heads(scores)
    answer, all_heads = {"spans": [(1, 0, 6)]}, np.ones(scores.shape)
    cases = {
        "none": ({}, ["Why?"], 0 * all_heads),
        "mask": ({"spans": [(0, 7, 11), (1, 0, 6)]}, ["Why?", "0 or Z"], -1e9 * all_heads),
        "boost": ({"spans": [(1, 0, 6), (2, 4, 7)], "boost": 2}, ["0 or Z", "now"], 2 * all_heads),
        "top": (answer | {"heads": top_heads}, ["0 or Z"], -1e9 * is_top),
        "random": (answer | {"heads": random_heads}, ["0 or Z"], -1e9 * is_random),
    }
    request = Request(MESSAGES, 4, candidates=("A", "AB"))
    expected = {key: get_eager_reply(directory, request, *case[1:]) for key, case in cases.items()}
    assert np.diff(sorted(reply.logprobs[1] for reply in expected.values())).min() > 4e-3
    requests = {key: add_edit(request, **case[0]) for key, case in cases.items()}
    assert_replies_match(get_replies(make_model(directory), requests), expected)


def test_history_and_equal_edits_are_computed_once(llama, monkeypatch):
    counts, compute_tokens = [], TreeNetwork.compute_tokens

    def count_tokens(network, token_counts):
        counts.extend(token_counts.values())
        compute_tokens(network, token_counts)

    monkeypatch.setattr(TreeNetwork, "compute_tokens", count_tokens)
    requests = {
        f"{boost} {max_tokens}": add_edit(
            Request(MESSAGES, max_tokens), spans=[(0, 0, 3)], boost=boost
        )
        for boost in (1, 2, 3)
        for max_tokens in (0, 1)
    }
    prompt_length = get_replies(make_model(llama), requests)["1 1"].prompt_tokens
    last_turn_length = len("And now?" + "|\n|assistant\n")
    assert counts == [prompt_length + 2 * last_turn_length]


def test_head_scores_are_attention_to_the_token_after_the_earlier_copy(llama, monkeypatch):
    sequences, insert_tokens = [], TokenTree.insert_tokens

    def record_tokens(tree, node, token_ids, bias):
        sequences.append(token_ids)
        return insert_tokens(tree, node, token_ids, bias)

    monkeypatch.setattr(TokenTree, "insert_tokens", record_tokens)
    scores = get_head_scores(llama, seed=4)
    assert [ids[:6] == ids[6:] for ids in sequences] == [True, True]
    network = AutoModelForCausalLM.from_pretrained(llama, attn_implementation="eager")
    weights = torch.stack(network(torch.tensor(sequences), output_attentions=True).attentions)
    expected = weights[..., range(6, 12), range(1, 7)].mean((1, 3))
    assert scores == pytest.approx(expected.detach().numpy(), abs=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_random_heads_match_the_layers_of_the_top_heads(seed):
    scores = np.random.default_rng(seed).random((6, 8))
    share = random.Random(seed).choice([0.001, 0.1, 0.2, 0.5])
    top, first, repeated, second = (
        HeadSelection(scoring=SCORING, share=share, random_seed=random_seed).select_heads(scores)
        for random_seed in (None, "a", "a", "b")
    )
    assert scores[top].min() > scores[~top].max()
    assert top.sum() == first.sum() == max(round(48 * share), 1)
    assert not (top & first).any()
    assert (first == repeated).all()
    if top.sum(1).max() <= 4:
        assert (first.sum(1) == top.sum(1)).all()
    if top.sum() == 10:
        assert (first != second).any()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (FALLBACK_CONFIG, "recurrent or convolutional layers"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "the sequence's length"),
        ({"model_type": "gpt_oss", "num_local_experts": 2, "num_experts_per_tok": 1}, "has sinks"),
    ],
)
def test_unsupported_architecture_raises(tmp_path, config, cause):
    model = make_model(save_tiny_model(tmp_path, **config))
    with pytest.raises(UndertowError, match=f"does not support attention edits: .*{cause}"):
        get_replies(model, {"key": add_edit(Request(MESSAGES, 1))})


@pytest.mark.parametrize(
    ("edit", "temperature", "message"),
    [
        ({"spans": [(3, 0, 1)]}, 0, r"spans: \[3, 0, 1\] is empty, or outside"),
        ({"spans": [(1, 0, 7)]}, 0, r"spans: \[1, 0, 7\] is empty, or outside"),
        ({"boots": 1}, 0, "attention_edit.boots: unknown key. Did you mean boost"),
        ({"heads": {"scoring": SCORING, "share": 0.6}}, 0, "heads.share: .* 0.5"),
        ({}, 1, "needs temperature 0"),
    ],
)
def test_invalid_edit_raises_before_the_weights_are_loaded(llama, edit, temperature, message):
    requests = {
        "plain": make_request("a"),
        "bad": add_edit(Request(MESSAGES, 1, temperature), **edit),
    }
    with pytest.raises(UndertowError, match=f"Request bad: .*{message}"):
        get_replies(make_model(llama, device="no-such-device"), requests)
