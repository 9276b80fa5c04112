"""What is sent to each kind of service, and what is archived of its response."""

import asyncio
import itertools
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from compendium import ROOT
from endpoint_jobs import make_history, make_job, run_and_fetch
from server import RawResponse, make_completion, make_error, serve
from undertow.inference import reasoning

pytestmark = pytest.mark.usefixtures("minimal_project")

KEY = "sk-test-0123456789abcdef"


def make_service_url(server, service):
    """Return a loopback URL that contains the name `service`, as a gateway's does."""
    return server.url.replace("/v1", f"/{service}/v1")


def test_each_hashed_setting_makes_a_separate_request():
    numbers = itertools.count()
    with serve(lambda body: str(next(numbers))) as one, serve(lambda body: "other") as two:
        changes = [{}, {"model": "x"}, {"temperature": 1}, {"max_tokens": 7}, {"revision": "2"}]
        changes += [{"extra_body": {"a": {"b": value}}} for value in (1, 2)]
        stopped, replies = run_and_fetch(
            *(make_job(one, **change) for change in changes), make_job(two)
        )
    assert not stopped
    assert len({reply.text for reply in replies}) == 8


def test_unhashed_settings_share_requests(monkeypatch):
    monkeypatch.setenv("A_KEY", KEY)
    other = {"api_key_env": "A_KEY", "concurrency": 2, "prices": {"input": 1, "output": 1}}
    other |= {"extra_headers": {"X-Team": "a"}, "extra_query": {"api-version": "1"}}
    with serve(lambda body: "hi") as server:
        stopped, replies = run_and_fetch(
            make_job(server, 5), make_job(server, 5, name="twin", model="m", **other)
        )
    assert (stopped, len(replies), len(server.requests)) == ({}, 10, 5)


def test_repeats_are_separate_and_requested_once():
    letters = iter("ABCDEF")
    with serve(lambda body: next(letters)) as server:
        sampled = make_job(server, repeats=3, temperature=1, concurrency=1)
        for _ in range(2):
            assert [reply.text for reply in run_and_fetch(sampled)[1]] == ["A", "B", "C"]
    assert len(server.requests) == 3


def test_concurrent_runs_request_each_reply_once():
    with (
        serve(lambda body: RawResponse(make_completion(body, "hi"), delay=0.01)) as server,
        ThreadPoolExecutor() as pool,
    ):
        results = list(pool.map(run_and_fetch, [make_job(server, 30, concurrency=4)] * 2))
    assert [len(replies) for _, replies in results] == [30, 30]
    assert len(server.requests) == 30


def test_models_run_concurrently_each_at_its_concurrency():
    barrier = asyncio.Barrier(6)

    async def respond(body):
        await asyncio.wait_for(barrier.wait(), 20)
        return "hi"

    with serve(respond) as server:
        stopped, _ = run_and_fetch(*(make_job(server, 4, name, concurrency=2) for name in "abc"))
    assert (stopped, server.max_in_flight, len(server.requests)) == ({}, 6, 12)


def test_run_jobs_works_inside_running_event_loop():
    async def run_cell(server):
        return run_and_fetch(make_job(server))

    thread_count = threading.active_count()
    with serve(lambda body: "hi") as server:
        assert asyncio.run(run_cell(server))[1][0].text == "hi"
    assert threading.active_count() <= thread_count + 1  # tqdm's monitor


def test_self_hosted_server_receives_all_sampling_parameters():
    with serve(lambda body: "hi") as server:
        run_and_fetch(make_job(server, extra_body={"top_p": 0.5, "min_p": None}))
    [body] = server.requests
    assert (body["temperature"], body["max_tokens"], body["top_p"]) == (0, 1024, 0.5)
    assert (body["top_k"], body["repetition_penalty"], body["repeat_penalty"]) == (-1, 1, 1)
    assert not body.keys() & {"min_p", "seed", "logprobs", "max_completion_tokens", "provider"}


def test_only_default_sampling_parameters_are_dropped_when_rejected():
    def respond(body):
        unknown = sorted(body.keys() & {"top_k", "min_p"})
        return make_error(422, f"Unexpected field: {unknown[0]}") if unknown else "hi"

    with serve(respond) as server:
        assert not run_and_fetch(make_job(server, 5, concurrency=1))[0]
        assert len(server.requests) == 2 + 5
        assert "top_k" in run_and_fetch(make_job(server, extra_body={"top_k": 5}))[0]["m"]


def respond_as_openai_reasoning_model(body):
    if "max_tokens" in body:
        return make_error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    if body.get("temperature", 1) != 1:
        return make_error(400, "Unsupported value: 'temperature' does not support 0.")
    return "hi"


def test_openai_reasoning_model_parameters():
    with serve(respond_as_openai_reasoning_model) as server:
        assert "`temperature: null`" in run_and_fetch(make_job(server, model="o3"))[0]["m"]
        assert not run_and_fetch(make_job(server, model="o3", temperature=None))[0]
        assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}
        assert server.requests[-1]["max_completion_tokens"] == 16384
        assert not run_and_fetch(
            make_job(server, base_url=make_service_url(server, "api.openai.com"), temperature=1)
        )[0]
        assert (
            "max_completion_tokens: N" in run_and_fetch(make_job(server, temperature=None))[0]["m"]
        )
        assert not run_and_fetch(
            make_job(server, temperature=None, extra_body={"max_completion_tokens": 9})
        )[0]


@pytest.mark.parametrize(
    "host",
    [
        *("a.openai.azure.com", "a.services.ai.azure.com", "a.openai.azure.us"),
        *("a.openai.azure.cn", "a.azure-api.net", "eastus.api.cognitive.microsoft.com"),
    ],
)
def test_azure_hosts_are_recognized(host):
    with serve(respond_as_openai_reasoning_model) as server:
        assert not run_and_fetch(
            make_job(server, base_url=make_service_url(server, host), temperature=None)
        )[0]
    assert server.requests[0].keys() == {"model", "messages", "max_completion_tokens"}


def test_openrouter_requires_parameters_and_disables_compression():
    with serve(lambda body: "hi") as server:
        extra = {"provider": {"only": ["groq"]}, "plugins": [{"id": "other"}]}
        run_and_fetch(
            make_job(server, base_url=make_service_url(server, "openrouter"), extra_body=extra)
        )
    [body] = server.requests
    assert body["provider"] == {"only": ["groq"], "require_parameters": True}
    assert body["plugins"] == [{"id": "other"}, {"id": "context-compression", "enabled": False}]
    assert "top_k" not in body


def test_long_history_has_cache_markers_for_anthropic_models():
    conversations = [make_history(2), make_history(40)]
    with serve(lambda body: "hi") as server:
        url = make_service_url(server, "openrouter")
        run_and_fetch(
            make_job(server, conversations, model="anthropic/claude", base_url=url, concurrency=1)
        )
    short, long = (body["messages"] for body in server.requests)
    assert short == conversations[0]
    assert [n for n, turn in enumerate(long) if turn != conversations[1][n]] == [60, 80]
    assert long[80]["content"] == [
        {"type": "text", "text": "something " * 20, "cache_control": {"type": "ephemeral"}}
    ]


def test_request_order_hits_prefix_cache():
    cache = set()

    async def respond(body):
        prefixes = [json.dumps(body["messages"][:n]) for n in range(len(body["messages"]))]
        response = make_completion(body, "hi")
        turns = max((n // 2 for n, prefix in enumerate(prefixes) if prefix in cache), default=0)
        response["usage"]["prompt_tokens_details"] = {"cached_tokens": turns}
        await asyncio.sleep(0.01)
        cache.update(prefixes)
        return response

    conversations = [make_history(n, seed) for n in (50, 20, 40, 30) for seed in "abc"]
    with serve(respond) as server:
        _, replies = run_and_fetch(make_job(server, conversations, concurrency=64))
    assert [reply.cached_tokens for reply in replies[::3]] == [40, 0, 30, 20]
    assert server.max_in_flight <= 3


def test_served_model_and_usage_are_archived():
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 41, "cost": 0.25}
    fields = {"model": "m-2026", "provider": "Groq", "usage": usage}
    with serve(lambda body: make_completion(body, "hi", **fields)) as server:
        [reply] = run_and_fetch(make_job(server))[1]
    assert (reply.served_model, reply.provider, reply.cost) == ("m-2026", "Groq", 0.25)
    assert (reply.prompt_tokens, reply.completion_tokens) == (9, 32)
    assert reply.time.endswith("Z")


@pytest.mark.parametrize(
    ("text", "fields", "finish", "parts"),
    [
        ("USA", {"finish_reason": "eos", "usage": None}, "stop", ("USA", None)),
        ("USA", {"message": {"reasoning": "Hmm"}}, "stop", ("USA", "Hmm")),
        ("USA", {"message": {"reasoning_content": "Hmm"}}, "stop", ("USA", "Hmm")),
        ([{"type": "text", "text": "USA"}], {}, "stop", ("USA", None)),
        (None, {}, "stop", (None, None)),
        (None, {"finish_reason": "length"}, "length", (None, None)),
        ("<think>Hmm", {"finish_reason": "length"}, "length", (None, "Hmm")),
        (None, {"message": {"refusal": "No."}}, "refusal", (None, None)),
        ("Well", {"finish_reason": "content_filter"}, "refusal", (None, None)),
        ("null", {}, "stop", ("null", None)),
        ("US", {"finish_reason": "model_context_window_exceeded"}, "length", ("US", None)),
        ("Blocked.", {"finish_reason": "guardrail_intervened"}, "refusal", (None, None)),
        ("", {"finish_reason": "sensitive"}, "refusal", (None, None)),
        ("USA", {"finish_reason": "STOP"}, "stop", ("USA", None)),
        ("USA", {"finish_reason": "new_word"}, "new_word", (None, None)),
    ],
)
def test_unusual_reply_is_requested_once(text, fields, finish, parts):
    with serve(lambda body: make_completion(body, text, **fields)) as server:
        [reply] = run_and_fetch(make_job(server))[1]
    assert (reply.finish_reason, reasoning.split_reply(reply), len(server.requests)) == (
        finish,
        parts,
        1,
    )


@pytest.mark.parametrize(
    "headers", [{"X-Trace": "a" * 9000}, {f"X-Hop-{n}": "a" for n in range(200)}]
)
def test_reply_with_large_headers_is_archived(headers):
    with serve(lambda body: RawResponse(make_completion(body, "hi"), headers=headers)) as server:
        stopped, replies = run_and_fetch(make_job(server, 3))
    assert (stopped, len(replies), len(server.requests)) == ({}, 3, 3)


def test_sdk_is_not_imported_until_a_request_is_sent():
    code = (
        "import sys, undertow.cli.batch, undertow.cli.plan, undertow.inference.runner\n"
        "undertow.inference.openai.listing.find_unlisted_models({})\n"
        "print(*{'openai', 'aiohttp', 'tenacity'} & sys.modules.keys())"
    )
    assert not subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "lib").strip()
