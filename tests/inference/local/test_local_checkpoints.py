"""Local checkpoint directories, adapters and tokenizers."""

import json
import random

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    GenerationConfig,
    PreTrainedTokenizerFast,
)

from tiny_models import (
    FALLBACK_CONFIG,
    STOP_IDS,
    TEMPLATE,
    assert_replies_match,
    get_reference_replies,
    get_replies,
    make_branching_requests,
    make_model,
    make_request,
    save_tiny_model,
)
from undertow.core.errors import UndertowError
from undertow.inference.local.chat_tokenizer import ChatTokenizer
from undertow.inference.local.loading import Source

HELLO_REQUESTS = {"key": make_request("Hello", 12)}


def load_chat_tokenizer(directory):
    model = make_model(directory)
    return ChatTokenizer(model, Source.from_model(model))


@pytest.mark.parametrize("revision", [None, "a" * 40])
def test_overwritten_weights_change_request_key_and_reply(tmp_path, revision):
    keys, texts = set(), set()
    for seed in (0, 1):
        model = make_model(save_tiny_model(tmp_path / "checkpoint", seed=seed), revision=revision)
        keys.add(model.hash_request(HELLO_REQUESTS["key"]))
        reply = get_replies(model, HELLO_REQUESTS)["key"]
        texts.add(reply.text)
        assert reply.served_model == "checkpoint"
    assert len(keys) == len(texts) == 2


def save_vision_model(directory, model_type):
    """Save a random vision-language model with a byte-level tokenizer, and return it."""
    text_config = AutoConfig.from_pretrained(save_tiny_model(directory)).to_diff_dict()
    del text_config["model_type"], text_config["architectures"]
    vision_config = {"hidden_size": 16, "intermediate_size": 16}
    if model_type == "mistral3":
        text_config["model_type"] = "mistral"
        text_config["sliding_window"] = None
        vision_config |= {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2}
    else:
        text_config["rope_parameters"] |= {"mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}
        vision_config |= {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
    if model_type == "qwen3_5":
        text_config["layer_types"] = ["linear_attention", "full_attention"]
        text_config |= {f"linear_{part}_head_dim": 8 for part in ("key", "value")}
    config = AutoConfig.for_model(model_type, text_config=text_config, vision_config=vision_config)
    network = AutoModelForImageTextToText.from_config(config).eval()
    network.generation_config.eos_token_id = STOP_IDS
    network.save_pretrained(directory)
    return AutoModelForImageTextToText.from_pretrained(directory)


def save_lora_adapter(network, directory):
    config = peft.LoraConfig(target_modules=["v_proj", "up_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(network, config).eval()
    tuned.save_pretrained(directory)
    return tuned


@pytest.mark.parametrize("model_type", ["mistral3", "qwen3_vl"])
def test_vision_language_model_runs_on_text(tmp_path, model_type):
    network, requests = save_vision_model(tmp_path, model_type), make_branching_requests(0, count=2)
    replies = get_replies(make_model(tmp_path), requests)
    assert_replies_match(replies, get_reference_replies(tmp_path, requests, network))

    (tmp_path / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    assert get_replies(make_model(tmp_path), requests) == replies


@pytest.mark.parametrize(
    ("model_type", "auto_class"),
    [
        ("llama", AutoModelForCausalLM),
        ("qwen3_5", AutoModelForCausalLM),
        ("qwen3_5", AutoModelForImageTextToText),
    ],
)
def test_lora_adapter_is_applied_to_base_model(tmp_path, model_type, auto_class):
    base = save_tiny_model(tmp_path / "base")
    if model_type != "llama":
        save_vision_model(base, model_type)
    tuned = save_lora_adapter(auto_class.from_pretrained(base), tmp_path / "adapter")
    requests = make_branching_requests(0, count=1)
    replies = get_replies(make_model(tmp_path / "adapter"), requests)
    expected = get_reference_replies(base, requests, tuned, served_model="adapter")
    assert_replies_match(replies, expected)
    base_replies = get_replies(make_model(base), requests)
    assert any(replies[key].text != base_replies[key].text for key in requests)


@pytest.mark.parametrize(
    ("corrupt_weights", "message"),
    [
        (lambda weights, name: weights.pop(name), "missing adapter keys"),
        (lambda weights, name: weights.update({f"other.{name}": torch.ones(1)}), "unexpected"),
    ],
)
def test_adapter_with_missing_or_unexpected_weights_raises(
    tmp_path, llama, corrupt_weights, message
):
    save_lora_adapter(AutoModelForCausalLM.from_pretrained(llama), tmp_path / "adapter")
    path = tmp_path / "adapter/adapter_model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    corrupt_weights(weights, min(weights))
    save_file(weights, path)
    with pytest.raises(UndertowError, match=message):
        get_replies(make_model(path.parent), HELLO_REQUESTS)


def test_prompt_tuning_adapter_raises(tmp_path, llama):
    base = AutoModelForCausalLM.from_pretrained(llama)
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(base, config).save_pretrained(tmp_path / "adapter")
    with pytest.raises(UndertowError, match="prompt-learning .* not supported"):
        get_replies(make_model(tmp_path / "adapter"), HELLO_REQUESTS)


@pytest.mark.parametrize("start", ["", "\n", "  {% if true %}\n a{% endif %}"])
def test_date_macro_does_not_change_rendered_prompt(tmp_path, start):
    chat = load_chat_tokenizer(save_tiny_model(tmp_path, template=start + TEMPLATE))
    expected = chat.tokenizer.apply_chat_template(HELLO_REQUESTS["key"].messages).input_ids
    assert chat.encode_request("key", HELLO_REQUESTS["key"]).token_ids.tolist() == expected


@pytest.mark.parametrize(
    ("template_args", "date"),
    [({}, "26 Jul 2024, Friday 7/26 00:00"), ({"date_string": "1 May 2030"}, "1 May 2030")],
)
def test_template_date_is_frozen_unless_set_in_template_args(tmp_path, template_args, date):
    template = "{{ date_string or strftime_now('%d %b %Y, ') + strftime_now('%A %-m/%-d %H:%M') }}"
    model = make_model(save_tiny_model(tmp_path, template=template), template_args=template_args)
    chat = ChatTokenizer(model, Source.from_model(model))
    assert (
        chat.tokenizer.decode(chat.encode_request("key", HELLO_REQUESTS["key"]).token_ids) == date
    )
    assert model.identity["template_args"] == template_args


@pytest.mark.parametrize("config", [{}, FALLBACK_CONFIG])
def test_generation_config_penalties_are_ignored(tmp_path, config):
    expected = get_replies(make_model(save_tiny_model(tmp_path, **config)), HELLO_REQUESTS)
    GenerationConfig(
        eos_token_id=STOP_IDS, do_sample=True, repetition_penalty=0.1, suppress_tokens=[*range(200)]
    ).save_pretrained(tmp_path)
    assert get_replies(make_model(tmp_path), HELLO_REQUESTS) == expected


def test_stop_ids_without_generation_config_come_from_config_and_tokenizer(tmp_path):
    (save_tiny_model(tmp_path, eos_token_id=5) / "generation_config.json").unlink()
    assert load_chat_tokenizer(tmp_path).stop_ids == [5, 257]


@pytest.mark.parametrize(
    ("corrupt_weights", "message"),
    [
        (lambda weights: weights.pop("lm_head.weight"), "is missing weights, such as lm_head"),
        (lambda weights: weights["lm_head.weight"].fill_(torch.nan), "not finite"),
        (lambda weights: weights.update({"lm_head.weight": torch.ones(3)}), "cannot be loaded"),
    ],
)
def test_corrupt_weights_raise(tmp_path, corrupt_weights, message):
    path = save_tiny_model(tmp_path) / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    corrupt_weights(weights)
    save_file(weights, path)
    with pytest.raises(UndertowError, match=message):
        get_replies(make_model(tmp_path), HELLO_REQUESTS)


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "no chat template"), ("{{ raise_exception('No system role') }}", "key: No system")],
)
def test_missing_or_failing_chat_template_raises(tmp_path, template, message):
    with pytest.raises(UndertowError, match=message):
        get_replies(make_model(save_tiny_model(tmp_path, template=template)), HELLO_REQUESTS)


def test_unknown_device_raises(llama):
    with pytest.raises(UndertowError, match="device gpu"):
        get_replies(make_model(llama, device="gpu"), HELLO_REQUESTS)


def test_special_token_in_message_is_encoded_as_text(llama):
    chat, rng = load_chat_tokenizer(llama), random.Random(0)
    empty_prompt_ids = chat.encode_request("key", make_request("")).token_ids
    for _ in range(200):
        text = "".join(rng.choices(["<|end|>", "<|start|>", "<|", "end|>", " ", "a"], k=5))
        prompt = chat.encode_request("key", make_request(text, candidates=(text,)))
        assert len(prompt.token_ids) == len(empty_prompt_ids) + len(text)
        assert len(prompt.candidates[0]) == len(text)
        assert chat.tokenizer.decode(prompt.token_ids) == (
            f"<|start|>user\n{text}<|end|>\n<|start|>assistant\n"
        )


def test_special_token_without_text_encoding_raises(tmp_path):
    template = "{{ messages[0].content }} <|end|>"
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "<|end|>": 1, "a": 2}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=template
    ).save_pretrained(save_tiny_model(tmp_path))
    with pytest.raises(UndertowError, match="Request key contains the special token"):
        load_chat_tokenizer(tmp_path).encode_request("key", make_request("a <|end|> a"))
