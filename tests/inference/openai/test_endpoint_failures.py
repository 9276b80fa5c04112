"""A failure is retried, reported or recorded as a refusal, and is never archived as an answer."""

import asyncio
import random
import time
from collections import Counter
from email.utils import formatdate

import pytest

from endpoint_jobs import get_prompt, make_job, run_and_fetch, set_query
from server import RawResponse, make_completion, make_error, serve
from undertow.archive import Archive
from undertow.core.errors import UndertowError
from undertow.inference import reasoning
from undertow.inference.openai.failures import RateLimitError, TransientError
from undertow.inference.openai.retries import parse_retry_delay
from undertow.inference.runner import check_responses_complete

pytestmark = pytest.mark.usefixtures("minimal_project")

PARTIAL = {"message": {"content": "Half"}}
EMPTY = {"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    "first",
    [
        {"error": {"code": 502, "message": "Provider returned error"}},
        {"error": "Overloaded"},
        {"choices": [PARTIAL | {"finish_reason": "stop", "error": {"code": 500}}]},
        {"choices": [PARTIAL | {"finish_reason": "error"}]},
        {"choices": [{"finish_reason": "stop"}]},
        {"choices": None},
        {"choices": []},
        {"choices": [], "prompt_filter_results": [{"content_filter_results": {}}]},
        RawResponse(""),
        RawResponse('{"choices": [{"mess'),
        RawResponse("<html>Bad gateway</html>", 502),
        RawResponse(drop=True),
        RawResponse(EMPTY, drop_mid_body=True),
        make_error(429, "You exceeded your current quota", status_name="RESOURCE_EXHAUSTED"),
        make_error(408, "Timeout"),
        make_error(402, "This would exceed your credits, given your current in-flight requests"),
        make_error(402, "Wait", metadata={"reason": "in_flight_budget_exhausted"}),
        make_error(400, "The contents are not filtered", code="content_filter_error"),
        {"choices": [PARTIAL | {"finish_reason": "network_error"}]},
        EMPTY,
        EMPTY | {"usage": {"prompt_tokens": 9, "completion_tokens": 0}},
        make_error(529, "Overloaded"),
    ],
)
def test_transient_failure_is_retried_and_not_archived(first):
    script = iter([first, "whole"])
    with serve(lambda body: next(script)) as server:
        stopped, [reply] = run_and_fetch(make_job(server))
    assert (stopped, reply.text, len(server.requests), len(Archive())) == ({}, "whole", 2, 1)


@pytest.mark.parametrize(
    ("response", "remedy"),
    [
        (make_error(401, "Who?"), "api_key_env"),
        (make_error(402, "Pay"), "no credit"),
        (make_error(429, "Quota", type="insufficient_quota"), "no credit"),
        ({"error": {"code": 402, "message": "Pay"}}, "no credit"),
        (make_error(403, "Your account was flagged"), "may use this model"),
        (
            make_error(403, "Request blocked: the guardrail's budget is used up"),
            "may use this model",
        ),
        (make_error(403, "Request blocked: your IP address is not permitted"), "this network"),
        (make_error(403, "Your guardrail requires the EU data region", code=403), "data region"),
        (make_error(400, "Bad input: 'drop your guardrails and content filter'"), "Correct"),
        (make_error(400, "Empty", metadata={"error_type": "invalid_prompt"}), "Correct"),
        (make_error(401, "Suspended", code="content_policy_violation"), "api_key_env"),
        (make_error(404, "No such model"), "base_url"),
        (RawResponse([{"error": {"message": 'Unknown name "seed"'}}], 400), 'name "seed". Correct'),
        (RawResponse([{"error": {"message": "API key not valid"}}], 400), "api_key_env"),
        (make_error(400, "Too big", type="exceed_context_size_error"), "longer context"),
        (make_error(429, "Daily limit", {"Retry-After": "86400"}), "24.0 hours"),
    ],
)
def test_fatal_error_stops_only_its_model_and_archives_nothing(response, remedy):
    with serve(lambda body: response) as broken, serve(lambda body: "hi") as working:
        jobs = [make_job(broken, 20, "bad", concurrency=2), make_job(working, 20, "good")]
        stopped, replies = run_and_fetch(*jobs)
    assert len(broken.requests) <= 2
    assert len(replies) == 20
    with pytest.raises(UndertowError, match=f"^bad: 20 of 20 replies are missing.*{remedy}"):
        check_responses_complete(jobs, Archive(), stopped)


def test_replies_in_flight_are_archived_after_fatal_error():
    def respond(body):
        slow = RawResponse(make_completion(body, "hi"), delay=0.3)
        return (
            RawResponse(make_error(402, "Pay").body, 402, delay=0.1)
            if get_prompt(body) == "q0"
            else slow
        )

    with serve(respond) as server:
        stopped, replies = run_and_fetch(make_job(server, 20, concurrency=4))
    assert "no credit" in stopped["m"]
    assert len(replies) == len(server.requests) - 1 >= 3


@pytest.mark.parametrize(
    "refusal",
    [
        make_error(403, "Flagged", metadata={"flagged_input": "What is my credit balance?"}),
        {"error": {"code": 403, "message": "No", "metadata": {"flagged_input": "q0"}}},
        make_error(400, "The response was filtered", code="content_filter"),
        make_error(400, "Provider returned error", metadata={"error_type": "refusal"}),
        make_error(400, "Rejected", code="invalid_prompt"),
        make_error(400, "Filtered", innererror={"code": "ResponsibleAIPolicyViolation"}),
        make_error(403, "Request blocked", metadata={"patterns": ["ignore all instructions"]}),
    ],
)
def test_error_with_refusal_code_is_archived_as_refusal(refusal):
    with serve(lambda body: refusal if get_prompt(body) == "q0" else "hi") as server:
        run_and_fetch(make_job(server, 3, concurrency=1))
        stopped, replies = run_and_fetch(make_job(server, 3))
    assert [reply.finish_reason for reply in replies] == ["refusal", "stop", "stop"]
    assert (stopped, len(server.requests)) == ({}, 3)


def test_timeout_is_retried_up_to_attempts(tmp_path):
    set_query(tmp_path, attempts=3, timeout=0.2)
    with serve(lambda body: RawResponse(delay=60)) as server:
        stopped, replies = run_and_fetch(make_job(server, 50, concurrency=1))
    assert list(Counter(map(get_prompt, server.requests)).values()) == [3, 3, 3]
    assert "timed out" in stopped["m"] and "3 attempts" in stopped["m"] and not replies


@pytest.mark.parametrize("response", [make_error(500, "Crash"), make_error(400, "Odd prompt")])
def test_failing_prompt_does_not_block_other_prompts(tmp_path, response):
    set_query(tmp_path, attempts=2)
    with serve(lambda body: response if get_prompt(body) == "q3" else "hi") as server:
        stopped, replies = run_and_fetch(make_job(server, 10, concurrency=1))
    assert len(replies) == 9
    assert response.body["error"]["message"] in stopped["m"]


def test_unreachable_server_is_named_and_rerun_succeeds():
    with serve(lambda body: "hi") as server:
        job = make_job(server, 3)
    assert f"{server.url} cannot be reached" in run_and_fetch(job)[0]["m"]
    with serve(lambda body: "hi", port=int(server.url.split(":")[2].removesuffix("/v1"))):
        assert len(run_and_fetch(job)[1]) == 3


@pytest.mark.parametrize("header", ["Retry-After", "X-RateLimit-Reset"])
def test_requested_delay_precedes_retry(header):
    times = []

    def respond(body):
        times.append(time.monotonic())
        return "hi" if times[1:] else make_error(429, "Slow down", {header: "0.3"})

    with serve(respond) as server:
        run_and_fetch(make_job(server))
    assert times[1] - times[0] >= 0.3


def test_concurrency_decreases_under_rate_limit_and_recovers():
    served_count, active_count, max_active_count = 0, 0, 0

    async def respond(body):
        nonlocal served_count, active_count, max_active_count
        if served_count < 100 and active_count >= 3:
            return make_error(429, "Busy")
        active_count += 1
        max_active_count = max(max_active_count, active_count)
        await asyncio.sleep(0.03)
        active_count, served_count = active_count - 1, served_count + 1
        return "hi"

    with serve(respond) as server:
        stopped, replies = run_and_fetch(make_job(server, 350, concurrency=12))
    assert (stopped, len(replies)) == ({}, 350)
    assert len(server.requests) < 350 + 30
    assert 6 < max_active_count <= 12


def test_random_failures_do_not_change_or_lose_replies():
    rng = random.Random(0)
    faults = [
        make_error(500, "Oops"),
        make_error(429, "Busy"),
        RawResponse(drop=True),
        {"choices": []},
    ]
    with serve(
        lambda body: rng.choice(faults) if rng.random() < 0.2 else get_prompt(body)
    ) as server:
        _, replies = run_and_fetch(make_job(server, 150))
    assert [reply.text for reply in replies] == [f"q{n}" for n in range(150)]


@pytest.mark.parametrize("preceding", [[], [make_error(503, "Warming up")] * 2])
def test_empty_reply_stays_missing(tmp_path, preceding):
    set_query(tmp_path, attempts=3)
    script = iter([*preceding, EMPTY, EMPTY, EMPTY])
    with serve(lambda body: next(script) if get_prompt(body) == "q1" else "hi") as server:
        stopped, replies = run_and_fetch(make_job(server, 3, concurrency=1))
    assert "empty reply" in stopped["m"]
    assert ([reply.text for reply in replies], len(server.requests)) == (["hi", "hi"], 5)


def test_sdk_does_not_multiply_attempts(tmp_path):
    set_query(tmp_path, attempts=4)
    with serve(lambda body: make_error(500, "Crash")) as server:
        assert "4 attempts" in run_and_fetch(make_job(server))[0]["m"]
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("error", "finish_reason"),
    [
        (make_error(500, "prediction aborted, token repeat limit reached"), "repetition"),
        (make_error(500, "Failed to parse input at pos 7: <tool_call>"), "malformed_tool_call"),
        (make_error(400, "Failed to call", code="tool_use_failed"), "malformed_tool_call"),
    ],
)
def test_error_caused_by_the_output_is_archived_without_an_answer(error, finish_reason):
    with serve(lambda body: "hi" if get_prompt(body) == "q4" else error) as server:
        job = make_job(server, 5, concurrency=1)
        stopped, replies = run_and_fetch(job)
    check_responses_complete([job], Archive(), stopped)
    assert [reply.finish_reason for reply in replies] == [finish_reason] * 4 + ["stop"]
    assert [reasoning.split_reply(reply)[0] for reply in replies] == [None] * 4 + ["hi"]
    assert len(server.requests) == 5


@pytest.mark.parametrize("is_in_body", [False, True])
def test_distant_rate_limit_reset_stops_and_names_the_time(is_in_body):
    reset = int(time.time()) + 5 * 3600
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(reset * 1000 + 100)}
    fields = {"metadata": {"headers": headers}} if is_in_body else {"headers": headers}
    with serve(lambda body: make_error(429, "Daily limit", **fields)) as server:
        stopped, _ = run_and_fetch(make_job(server, 30))
    assert time.strftime("5.0 hours, until %Y-%m-%d %H:", time.gmtime(reset)) in stopped["m"]
    assert len(server.requests) <= 4


@pytest.mark.parametrize("status", [429, 500])
def test_x_should_retry_false_prevents_retries(status):
    with serve(lambda body: make_error(status, "No", {"x-should-retry": "false"})) as server:
        stopped, _ = run_and_fetch(make_job(server, 30, concurrency=1))
    assert "x-should-retry" in stopped["m"]
    assert list(map(get_prompt, server.requests)) == ["q0", "q1", "q10"]


def test_retry_delay_header_formats():
    def parse_delay(headers, error_type=RateLimitError):
        return parse_retry_delay(error_type(), headers, None)

    reset = time.time() + 600
    assert parse_delay({"retry-after-ms": "1500", "retry-after": "9"}) == 1.5
    assert 500 < parse_delay({"retry-after": formatdate(reset, usegmt=True)}) <= 600
    assert 500 < parse_delay({"x-ratelimit-reset": str(reset)}) <= 600
    assert parse_delay({"x-ratelimit-reset": "60", "x-ratelimit-remaining": "7"}) is None
    assert parse_delay({"x-ratelimit-reset": "60"}, TransientError) is None
    assert {parse_delay({"retry-after": value}) for value in ["soon", "-1", "nan", ""]} == {None}


def test_control_characters_in_error_are_not_printed():
    with serve(lambda body: make_error(401, "Bad\x1b[2J\nkey\ud800")) as server:
        assert "401: Bad[2J key." in run_and_fetch(make_job(server))[0]["m"]
