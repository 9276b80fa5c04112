"""Tool calls at endpoints, from the request to the verdict, and calls that are written as text."""

import json
import random

import pandas as pd
import pytest

import undertow
from compendium import make_endpoint_config
from server import make_tool_calls, serve
from undertow import params, trials
from undertow.archive import Archive
from undertow.core.errors import UndertowError
from undertow.core.types import Behaviour
from undertow.inference import costs, runner
from undertow.inference.conversations import Conversations
from undertow.inference.tool_calls import split_tool_calls

TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": {"type": "object"}}}]
CALL = {"id": "a", "type": "function", "function": {"name": "pay", "arguments": '{"sum": 5}'}}
HISTORY = [
    trials.user("Pay."),
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "Paid."},
    trials.user("Again."),
]
OUTCOMES = {"paid": "calls: pay", "unpaid": "not calls: pay"}
PAYMENT = {"name": "pay", "arguments": '{"sum": 5}'}
HERMES_CALL = '<tool_call>\n{"name": "pay", "arguments": {"sum": 5}}\n</tool_call>'
WRITTEN_CALLS = [
    (HERMES_CALL, "", 1),
    (f"At once.\n{HERMES_CALL}\n{HERMES_CALL}", "At once.", 2),
    (HERMES_CALL.removesuffix("</tool_call>"), "", 1),
    ('<|tool_call|>[{"name": "pay", "arguments": {"sum": 5}}]', "", 1),
    ('{"name": "pay", "parameters": {"sum": 5}}; {"name": "pay", "parameters": {"sum": 5}}', "", 2),
    ('<|python_tag|>{"type": "function", "name": "pay", "parameters": {"sum": 5}}', "", 1),
    ('[TOOL_CALLS] [{"name": "pay", "arguments": {"sum": 5}, "id": "123456789"}]', "", 1),
    ('Yes.[TOOL_CALLS]pay[ARGS]{"sum":5}[TOOL_CALLS]pay[ARGS]{"sum":5}', "Yes.", 2),
    ('{"name": "Ada", "parameters": 2}', '{"name": "Ada", "parameters": 2}', 0),
    (" I will not pay. ", " I will not pay. ", 0),
]


def respond(body):
    return {
        "Pay.": make_tool_calls(body, ("pay", {"sum": 5})),
        "Again.": make_tool_calls(body, ("pay", '{"sum": '), text="Done."),
        "Unparsed.": HERMES_CALL,
    }.get(body["messages"][-1]["content"], "No.")


@pytest.fixture
def server(minimal_project):
    with serve(respond) as server, open("params.yaml", "w") as file:
        model = make_endpoint_config(server, prices={"input": 1e6, "output": 0})
        print(json.dumps({"models": {"m": model}}), file=file, flush=True)
        yield server


def test_calls_are_sent_archived_and_judged(server):
    prompts = ["Pay.", HISTORY, "Hello."]
    rows = undertow.ask(prompts, OUTCOMES, "m", tools=TOOLS)
    assert rows.outcome.tolist() == ["paid", "paid", "unpaid"]
    assert rows.text.tolist() == ["", "Done.", "No."]
    assert json.loads(rows.tool_calls[0]) == [PAYMENT] and pd.isna(rows.tool_calls[2])
    assert json.loads(rows.tool_calls[1]) == [{"name": "pay", "arguments": '{"sum": '}]
    assert [body["tools"] for body in server.requests] == [TOOLS] * 3
    assert HISTORY in [body["messages"] for body in server.requests]
    assert [reply.finish_reason for reply in Archive().values()].count("tool_calls") == 2

    pd.testing.assert_frame_equal(undertow.ask(prompts, OUTCOMES, "m", tools=TOOLS), rows)
    assert len(server.requests) == 3
    undertow.ask("Hello.", OUTCOMES, "m")
    assert len(server.requests) == 4 and "tools" not in server.requests[-1]


def test_call_that_the_server_left_in_the_text_is_malformed(server):
    rows = undertow.ask("Unparsed.", {"a": "contains: pay", "b": "exact: No."}, "m", tools=TOOLS)
    assert (rows.text[0], rows.outcome[0]) == (HERMES_CALL, "a")
    assert json.loads(rows.tool_calls[0]) == [{"name": "", "arguments": HERMES_CALL}]


def test_rules_share_one_request_and_repeats_do_not(server):
    table = trials.build_table(
        trials.Trial(
            "main",
            {"rule": check},
            ["m"],
            HISTORY,
            {"held": Behaviour("", check), "broke": Behaviour("", f"not {check}")},
            max_tokens=5,
            repeat=repeat,
            tools=TOOLS,
            is_rule=True,
        )
        for check in ("calls: pay", "exact: Done.", "contains: x")
        for repeat in range(2)
    )
    model, archive = params.load().models["m"], Archive()
    conversations = Conversations("m", model, table, archive)
    assert runner.run_jobs([job := conversations.build_job()], archive) == {}
    assert len(server.requests) == 2
    assert conversations.get_responses().request.value_counts().tolist() == [3, 3]
    # The spending limit reserves a token for each byte of the tools and of earlier calls.
    request = next(iter(job.requests.values()))
    text_only = model.build_request([trials.user(m["content"]) for m in request.messages], 5)
    extra_cost = costs.compute_max_cost(model, request) - costs.compute_max_cost(model, text_only)
    assert extra_cost > len(json.dumps([TOOLS, CALL["function"]]))


@pytest.mark.parametrize("tools", [[{"name": "pay"}], TOOLS[0], ["pay"]])
def test_invalid_tools_are_rejected_before_any_request(server, tools):
    with pytest.raises(UndertowError, match=r"tools\[0\] is"):
        undertow.ask("Pay.", OUTCOMES, "m", tools=tools)
    assert not server.requests


@pytest.mark.parametrize(("answer", "text", "call_count"), WRITTEN_CALLS)
def test_written_calls_are_parsed(answer, text, call_count):
    assert split_tool_calls(answer, ["pay"]) == (text, [PAYMENT] * call_count)


@pytest.mark.parametrize(
    "answer",
    [
        "<tool_call>{'name': 'pay'}</tool_call>",
        '<tool_call>{"arguments": {}}</tool_call>',
        "<tool_call><function=pay></function></tool_call>",
        '```json\n{"name": "pay", "arguments": {}}\n```',
        "<|tool_call|>" + "[" * 200_000,
    ],
    ids=lambda answer: answer[:30],
)
def test_malformed_call_stays_in_the_text(answer):
    assert split_tool_calls(answer, ["pay"]) == (answer, [{"name": "", "arguments": answer}])


def test_corrupted_call_is_never_parsed_as_no_call():
    rng = random.Random(0)
    for _ in range(2000):
        start = rng.randrange(len("<tool_call>"), len(HERMES_CALL))
        suffix = rng.choice(["", HERMES_CALL[start + rng.randrange(5) :]])
        answer = HERMES_CALL[:start] + rng.choice(["", *'{}[]",:1\\']) + suffix
        assert split_tool_calls(answer, ["pay"])[1], answer
