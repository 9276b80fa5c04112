"""The local backend against plain transformers, on tiny random models."""

import random
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import Mock

import pytest
import torch
from transformers import AutoTokenizer

from tiny_models import (
    CPU_HEADS,
    FALLBACK_CONFIG,
    assert_replies_match,
    disable_bfloat16_instructions,
    get_reference_replies,
    get_replies,
    make_branching_requests,
    make_model,
    make_request,
    save_tiny_model,
)
from undertow.core.errors import UndertowError
from undertow.inference import reasoning
from undertow.inference.local import cpu, engine, flex_attention, kv_cache, scheduler
from undertow.inference.local.kv_cache import BLOCK_SIZE
from undertow.inference.local.model_runner import ModelRunner

BYTES_PER_BLOCK = 256 * BLOCK_SIZE
SMALL_MEMORY_GB = 0.0002
"""About 600 slots, and a few tokens per batch."""
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
}
WINDOW = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}


class BatchStats(NamedTuple):
    num_tokens: int
    num_used_blocks: int
    num_decode_steps: int
    """The sequences that sample a token in this batch."""


@pytest.fixture
def batches(monkeypatch):
    """A list that receives the `BatchStats` of each forward pass, except CUDA's warm-up."""
    recorded, original_run = [], ModelRunner.compute_logits
    original_compile = engine.Engine._compile_layers

    def compile_without_recording(self):
        batch_count = len(recorded)
        original_compile(self)
        del recorded[batch_count:]

    def record_and_run(runner, batch, slots):
        manager = batch.block_manager
        num_used_blocks = manager.num_blocks - len(manager.free_blocks)
        num_decode_steps = len(slots) - len(batch.draft_tree)
        recorded.append(BatchStats(batch.num_tokens, num_used_blocks, num_decode_steps))
        return original_run(runner, batch, slots)

    monkeypatch.setattr(ModelRunner, "compute_logits", record_and_run)
    monkeypatch.setattr(engine.Engine, "_compile_layers", compile_without_recording)
    return recorded


@pytest.fixture(scope="module")
def verbose_llama(tmp_path_factory):
    """A tiny Llama with one stop token, so that most replies reach `max_tokens`."""
    return save_tiny_model(tmp_path_factory.mktemp("verbose"), stop_ids=[257])


@pytest.fixture(scope="module", params=range(3))
def reference(request, llama):
    """Random requests and their reference replies from `llama`."""
    requests = make_branching_requests(seed=request.param)
    return requests, get_reference_replies(llama, requests)


@pytest.mark.parametrize("memory_gb", [4, 0.003, SMALL_MEMORY_GB])
def test_replies_and_logprobs_match_transformers(llama, reference, memory_gb):
    requests, expected = reference
    assert_replies_match(get_replies(make_model(llama, memory_gb=memory_gb), requests), expected)


@pytest.mark.parametrize("config", [{}, {"model_type": "mistral", "sliding_window": 16}])
def test_shared_prefix_is_computed_once(tmp_path, batches, config):
    directory = save_tiny_model(tmp_path, **config)
    texts = [letter * length for letter in "xyz" for length in (10, 50, 130, 400)]
    requests = {text: make_request(text, 1) for text in texts}
    get_replies(make_model(directory), requests)
    tokenizer = AutoTokenizer.from_pretrained(directory)
    prompts = [tokenizer.apply_chat_template(r.messages).input_ids for r in requests.values()]
    prefixes = {tuple(prompt[: end + 1]) for prompt in prompts for end in range(len(prompt))}
    assert sum(batch.num_tokens for batch in batches) == len(prefixes)


def test_candidates_share_tokens_with_each_other_and_the_reply(verbose_llama, batches):
    model = make_model(verbose_llama)
    replies = get_replies(model, {"a" * n: make_request("a" * n, 2) for n in range(100)})
    text, reply = next((t, r) for t, r in replies.items() if r.text.isascii() and len(r.text) == 2)
    batches.clear()
    request = make_request(text, 2, candidates=(reply.text, reply.text[0] + "é", ""))
    assert get_replies(model, {"key": request})["key"].text == reply.text
    assert [batch.num_tokens for batch in batches] == [reply.prompt_tokens + 2 + len("é".encode())]


def test_repetitive_replies_take_fewer_batches_than_tokens(tmp_path, batches):
    directory = save_tiny_model(tmp_path, initializer_range=0.02, **CPU_HEADS)
    requests = {str(n): make_request(f"Question {n}", 150) for n in range(5)}
    replies = get_replies(make_model(directory), requests)
    assert_replies_match(replies, get_reference_replies(directory, requests))
    assert len(batches) < max(reply.completion_tokens for reply in replies.values())


def test_speculation_gives_same_replies_in_fewer_batches(llama, monkeypatch, batches):
    model, rng, sequences = make_model(llama), random.Random(0), []
    requests = make_branching_requests(1, max_tokens=(30,), temperature=0.3)

    def record_sequence(token_ids):
        sequences.append(token_ids.tolist())
        return []

    def propose_partly_correct_draft(token_ids):
        prefix = token_ids.tolist()
        matches = (sequence for sequence in sequences if sequence[: len(prefix)] == prefix)
        continuation = max(matches, key=len, default=[])[len(prefix) :]
        return continuation[: rng.randrange(6)] + rng.choices(range(258), k=2)

    monkeypatch.setattr(scheduler, "propose_draft", record_sequence)
    expected, baseline = get_replies(model, requests), batches.copy()
    batches.clear()
    monkeypatch.setattr(scheduler, "propose_draft", propose_partly_correct_draft)
    assert_replies_match(get_replies(model, requests), expected)
    baseline_steps = sum(batch.num_decode_steps for batch in baseline)
    assert sum(batch.num_decode_steps for batch in batches) < 0.75 * baseline_steps
    assert len(batches) < len(baseline)


def test_preemption_gives_same_replies_within_memory_budget(verbose_llama, batches):
    requests = {str(n): make_request(f"Question {n}", 250) for n in range(12)}
    expected = get_replies(make_model(verbose_llama), requests)
    baseline_tokens = sum(batch.num_tokens for batch in batches)
    batches.clear()
    assert get_replies(make_model(verbose_llama, memory_gb=SMALL_MEMORY_GB), requests) == expected
    # Preempted sequences are recomputed.
    assert sum(batch.num_tokens for batch in batches) > baseline_tokens
    max_used_blocks = max(batch.num_used_blocks for batch in batches)
    assert max_used_blocks * BYTES_PER_BLOCK < SMALL_MEMORY_GB * 2**30


def test_sequence_longer_than_kv_cache_raises(verbose_llama):
    requests = {str(n): make_request(f"Question {n}", 250) for n in range(12)}
    with pytest.raises(UndertowError, match="has reached .* memory_gb"):
        get_replies(make_model(verbose_llama, memory_gb=0.00005), requests)


@pytest.mark.parametrize(
    ("model_type", "config", "is_paged"),
    [
        ("qwen3", {}, True),
        ("mixtral", {"num_local_experts": 4}, True),
        ("mistral", {"sliding_window": 16}, True),
        ("gemma3_text", WINDOW, True),
        ("olmo3", WINDOW, True),
        ("gpt_oss", WINDOW | EXPERTS, True),
        ("llama4_text", EXPERTS | {"attention_chunk_size": 16, "intermediate_size_mlp": 8}, False),
        ("gemma2", {"sliding_window": 16}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        ("qwen3_5_text", HYBRID, False),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, False),
    ],
)
def test_other_architectures_match_transformers(tmp_path, batches, model_type, config, is_paged):
    directory = save_tiny_model(tmp_path, model_type, **config)
    requests = make_branching_requests(0, count=1, max_tokens=(3, 12))
    requests |= {text: make_request(text, 20) for text in "abc"}
    replies = get_replies(make_model(directory), requests)
    assert_replies_match(replies, get_reference_replies(directory, requests))
    assert bool(batches) == is_paged


@pytest.mark.parametrize("can_compile", [True, False])
def test_cuda_code_path_matches_transformers(tmp_path, monkeypatch, recwarn, can_compile):
    """Runs on a CPU, where FlexAttention is not compiled."""
    # Distinct weights, because the last loaded engine is cached.
    directory = save_tiny_model(tmp_path, "gpt_oss", seed=1 + can_compile, **WINDOW, **EXPERTS)
    engines, original_init = [], engine.Engine.__init__

    def init_and_compile(self, *args):
        original_init(self, *args)
        self._compile_layers()
        engines.append(self)

    failing_layer = Mock(side_effect=RuntimeError("no C compiler"))
    monkeypatch.setattr(torch, "compile", lambda f, **_: f if can_compile else failing_layer)
    monkeypatch.setattr(engine.Engine, "__init__", init_and_compile)
    # On a GPU, the KV cache is allocated with zeros.
    monkeypatch.setattr(kv_cache, "torch", SimpleNamespace(**vars(torch) | {"empty": torch.zeros}))
    requests = make_branching_requests(0, count=1, max_tokens=(3,))
    with torch.compiler.set_stance("force_eager"):
        replies = get_replies(make_model(directory, device="cpu"), requests)
    assert_replies_match(replies, get_reference_replies(directory, requests))
    assert (engines[0].flex_attention_class is flex_attention.FlexAttention) == can_compile
    assert any("no C compiler" in str(warning.message) for warning in recwarn) != can_compile


@pytest.fixture(params=["host CPU", "no bfloat16 instructions"])
def cpu_variant(request, monkeypatch):
    if request.param != "host CPU":
        disable_bfloat16_instructions(monkeypatch)


@pytest.mark.parametrize(("out_features", "has_bias"), [(128, False), (70, False), (70, True)])
def test_upcast_linear_matches_bfloat16_linear(cpu_variant, out_features, has_bias):
    torch.manual_seed(0)
    linear = torch.nn.Linear(256, out_features, has_bias, dtype=torch.bfloat16)
    network = torch.nn.ModuleDict({"up_proj": linear})
    inputs = torch.randn(1, 9, 256).bfloat16()
    with torch.inference_mode():
        expected = network["up_proj"](inputs)
        cpu.upcast_linear_layers(network)
        torch.testing.assert_close(network["up_proj"](inputs), expected)


@pytest.fixture(
    scope="module",
    params=[
        ("bfloat16", {}),
        ("float16", {}),
        ("bfloat16", {"model_type": "olmo3", **WINDOW}),
        ("bfloat16", {"model_type": "gpt_oss", **WINDOW, **EXPERTS, "num_local_experts": 2}),
    ],
)
def half_precision_case(request, tmp_path_factory):
    """A 16-bit model, requests for it, and their replies in float32."""
    dtype, config = request.param
    directory = tmp_path_factory.mktemp("half")
    save_tiny_model(directory, initializer_range=0.1, attention_bias=True, **config)
    texts = ["ab" * n for n in range(0, 120, 3)]
    requests = {text: make_request(text, 1, candidates=("USA", "EU")) for text in texts}
    expected = get_replies(make_model(directory), requests)
    return make_model(directory, dtype=dtype), requests, expected


def test_half_precision_logprobs_are_close_to_float32(half_precision_case, cpu_variant):
    model, requests, expected = half_precision_case
    for key, reply in get_replies(model, requests).items():
        assert reply.logprobs == pytest.approx(expected[key].logprobs, abs=0.05)


@pytest.mark.parametrize("config", [{}, FALLBACK_CONFIG])
def test_sample_depends_on_request_key_and_not_on_batch(tmp_path, config):
    model = make_model(save_tiny_model(tmp_path, **config))
    requests = {str(n): make_request("Hello", 20, temperature=1.0) for n in range(6)}
    batched = get_replies(model, requests | make_branching_requests(0, count=1, max_tokens=(3,)))
    assert len({batched[key].text for key in requests}) == len(requests)
    for key in ("0", "5"):
        assert get_replies(model, {key: requests[key]})[key] == batched[key]


def test_null_max_tokens_fills_context_and_null_temperature_is_greedy(tmp_path):
    model = make_model(save_tiny_model(tmp_path, stop_ids=[257], max_position_embeddings=40))
    requests = {"null": make_request("Hi", None, temperature=None), "high": make_request("Hi", 999)}
    replies = get_replies(model, requests)
    assert replies["null"] == replies["high"]
    assert replies["null"].prompt_tokens + replies["null"].completion_tokens == 40
    assert replies["null"].finish_reason == "length"


@pytest.mark.parametrize(
    "long_request", [make_request("a" * 1024), make_request("a" * 990, candidates=("b" * 30,))]
)
def test_prompt_longer_than_context_raises_before_first_batch(llama, batches, long_request):
    with pytest.raises(UndertowError, match="Request long.*context length .* is 1,024"):
        get_replies(make_model(llama), {"short": make_request("Hello"), "long": long_request})
    assert not batches


@pytest.mark.parametrize(
    "opening", ["<think>\n", "[THINK]", "<|channel>thought\n", "<|channel|>analysis<|message|>"]
)
def test_thinking_opened_by_template_keeps_marker_and_has_no_logprobs(llama, opening):
    requests = {"key": make_request("Hello", candidates=("USA", "EU"))}
    reply = get_replies(make_model(llama, template_args={"opening": opening}), requests)["key"]
    assert opening in reply.text and reply.logprobs is None
    assert reasoning.split_reply(reply)[0] is None


def test_thinking_closed_by_template_keeps_logprobs(llama):
    model = make_model(llama, template_args={"opening": "<think>\n\n</think>\n\n"})
    reply = get_replies(model, {"key": make_request("Hello", candidates=("USA", "EU"))})["key"]
    assert "<think>" not in reply.text and len(reply.logprobs) == 2
