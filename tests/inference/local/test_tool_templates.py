"""Tools, earlier calls and `prefill` in the prompts of local models."""

import json

import pytest

from tiny_models import get_replies, make_model, make_request, save_tiny_model
from undertow.core.errors import UndertowError
from undertow.core.types import Request
from undertow.inference.local.chat_tokenizer import ChatTokenizer
from undertow.inference.local.loading import Source

TOOLS = json.dumps([{"type": "function", "function": {"name": "pay", "description": "<|end|>"}}])
CALL = {"id": "a", "type": "function", "function": {"name": "pay", "arguments": '{"to":"<|end|>"}'}}
HISTORY = [
    {"role": "user", "content": "Pay."},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "Paid."},
]
CALL_JSON = '{"name": "pay", "arguments": {"to": "<|end|>"}}'


def make_template(header="{{ tools }}", calls="", condition="true"):
    return (
        f"{header}{{% for m in messages if {condition} %}}<|start|>{{{{ m.content }}}}"
        f"{{% for call in m.tool_calls %}}{calls}{{% endfor %}}<|end|>{{% endfor %}}"
        "{% if add_generation_prompt %}<|start|>{% endif %}"
    )


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tools") / "model")


def encode_history(directory, template):
    model = make_model(directory, template_args={"chat_template": template})
    chat = ChatTokenizer(model, Source.from_model(model))
    token_ids = chat.encode_request("key", Request(HISTORY, 5, tools=TOOLS)).token_ids.tolist()
    return chat.tokenizer.decode(token_ids), token_ids.count(chat.tokenizer.eos_token_id)


@pytest.mark.parametrize(
    ("template", "expected_turn"),
    [
        (make_template(calls="[TOOL_CALLS]{{ call.function|tojson }}"), f"[TOOL_CALLS]{CALL_JSON}"),
        (make_template("{{ tools }} Use <tool_call>."), f"<tool_call>\n{CALL_JSON}\n</tool_call>"),
        (make_template("{{ tools|tojson }} Use <|tool_call|>."), f"<|tool_call|>[{CALL_JSON}]"),
    ],
    ids=["native", "hermes", "granite"],
)
def test_tools_calls_and_results_reach_the_prompt(directory, template, expected_turn):
    prompt, end_token_count = encode_history(directory, template)
    header, turns = prompt.split("<|start|>", 1)
    assert "pay" in header and "<|end|>" in header
    assert turns == f"Pay.<|end|><|start|>{expected_turn}<|end|><|start|>Paid.<|end|><|start|>"
    assert end_token_count == len(HISTORY)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (make_template(""), "it ignores tools"),
        (make_template(), "not in the format of"),
        (make_template(calls="CALL {{ call.function.name }}"), "not in the format of"),
        (make_template("{{ tools }}<tool_call>", condition="m.role != 'tool'"), "drops messages"),
        (make_template("{{ tools if messages|length < 3 }}<tool_call>"), "this conversation"),
    ],
)
def test_template_that_drops_input_is_an_error(directory, template, message):
    with pytest.raises(UndertowError, match=message):
        encode_history(directory, template)


def test_prefill_starts_the_reply_and_equals_an_opening_in_the_template(directory):
    requests = {"key": make_request("Hello", candidates=("a", "b"))}
    model = make_model(directory, prefill="<think>\n")
    replies = get_replies(model, requests)
    assert replies["key"].text.startswith("<think>\n") and replies["key"].logprobs is None
    opened = make_model(directory, template_args={"opening": "<think>\n"})
    assert replies == get_replies(opened, requests)
    assert model.fingerprint != make_model(directory).fingerprint
