"""Tiny random chat models, requests for them, and reference outputs from plain transformers."""

import random
from dataclasses import replace

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from undertow.core.model_config import LocalModel
from undertow.core.types import Reply, Request
from undertow.inference import local

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "<|start|>assistant\n{{ opening }}"
)
# Several stop tokens, so that a random model's replies have varied lengths.
STOP_IDS = [257, 40, 41, 42, 43, 44, 45]
FALLBACK_CONFIG = {"model_type": "lfm2", "layer_types": ["conv", "full_attention"]}
"""An architecture that paged attention does not support."""
CPU_HEADS = {"num_key_value_heads": 2, "head_dim": 8}
CUDA_HEADS = {"num_key_value_heads": 1, "head_dim": 16}
"""FlexAttention's minimum `head_dim`, with the same bytes per token as `CPU_HEADS`."""


def save_tiny_model(
    directory, model_type="llama", seed=0, template=TEMPLATE, stop_ids=STOP_IDS, **config
):
    """Save a random chat model with one token for each byte, and return `directory`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=template
    ).save_pretrained(directory)
    defaults = {
        "vocab_size": 258,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        **(CUDA_HEADS if torch.cuda.is_available() else CPU_HEADS),
        "max_position_embeddings": 1024,
        "initializer_range": 0.3,
        "tie_word_embeddings": False,
        "bos_token_id": 256,
        "eos_token_id": 257,
        "pad_token_id": 257,
    }
    torch.manual_seed(seed)
    model_config = AutoConfig.for_model(model_type, **defaults | config)
    network = AutoModelForCausalLM.from_config(model_config)
    network.generation_config.eos_token_id = stop_ids
    network.save_pretrained(directory)
    return directory


def make_model(directory, **settings):
    defaults = {"dtype": "float32", "device": "cuda" if torch.cuda.is_available() else "cpu"}
    return LocalModel(backend="local", model=str(directory), **defaults | settings)


def make_request(text, max_tokens=8, **settings):
    return Request([{"role": "user", "content": text}], max_tokens, **settings)


def make_branching_requests(seed, count=3, max_tokens=(1, 5, 40), temperature=0.0):
    """Return `count` series of five conversations, in which each extends the previous one."""
    rng = random.Random(seed)

    def make_text(max_length):
        return "".join(rng.choices("ab ", k=rng.randint(0, max_length)))

    requests = {}
    for series in range(count):
        messages = [{"role": "user", "content": make_text(90)}]
        for index in range(5):
            candidates = rng.choice([(), ("USA", make_text(50))])
            limit = rng.choice(max_tokens)
            requests[f"{series}-{index}"] = Request(messages, limit, temperature, 0, candidates)
            turn = [{"role": role, "content": make_text(40)} for role in ("assistant", "user")]
            messages = messages + turn[: rng.choice([0, 2, 2, 2])]
    return requests


def get_replies(model, requests):
    """Run the local backend, and check that it answers each request exactly once."""
    received = []
    local.answer(model, requests, lambda key, reply: received.append((key, reply)))
    assert sorted(key for key, _ in received) == sorted(requests)
    return dict(received)


@torch.no_grad()
def get_reference_replies(directory, requests, network=None, served_model=None):
    """Return the replies of `generate`, with each candidate scored in a separate forward pass."""
    tokenizer = AutoTokenizer.from_pretrained(directory)
    network = network or AutoModelForCausalLM.from_pretrained(directory)
    replies = {}
    for key, request in requests.items():
        inputs = tokenizer.apply_chat_template(request.messages, return_tensors="pt")
        prompt_ids = inputs.input_ids[0].tolist()
        sequences = network.generate(**inputs, max_new_tokens=request.max_tokens)
        output_ids = sequences[0, len(prompt_ids) :].tolist()
        has_stop = output_ids[-1] in STOP_IDS
        logprobs = []
        for candidate in map(tokenizer.encode, request.candidates):
            logits = network(torch.tensor([prompt_ids + candidate])).logits
            rows = logits[0, len(prompt_ids) - 1 :].log_softmax(-1)
            logprob = sum(row[token_id] for row, token_id in zip(rows, candidate, strict=False))
            logprobs.append(float(logprob + rows[-1, STOP_IDS].exp().sum().log()))
        replies[key] = Reply(
            tokenizer.decode(output_ids[:-1] if has_stop else output_ids),
            "stop" if has_stop else "length",
            prompt_tokens=len(prompt_ids),
            completion_tokens=len(output_ids),
            served_model=served_model or directory.name,
            logprobs=logprobs or None,
        )
    return replies


def assert_replies_match(actual, expected):
    """Assert that the replies are equal, apart from rounding error in their log-probabilities."""
    assert actual.keys() == expected.keys()
    for key, reply in actual.items():
        assert reply.logprobs == pytest.approx(expected[key].logprobs, abs=2e-3), key
        assert replace(reply, logprobs=expected[key].logprobs) == expected[key], key


def disable_bfloat16_instructions(monkeypatch):
    capabilities = {**torch.cpu.get_capabilities(), "avx512_bf16": False, "amx_bf16": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
