"""A changed served model, or a token limit that is too low, is reported early."""

import pytest

from compendium import make_endpoint_config
from endpoint_jobs import get_prompt, keep_studies, make_job, run_and_fetch
from server import make_completion, serve
from undertow.archive import Archive
from undertow.core.errors import UndertowError
from undertow.core.types import Reply
from undertow.inference import costs
from undertow.inference.runner import check_responses_complete

pytestmark = pytest.mark.usefixtures("minimal_project")

AT_LIMIT = {"usage": {"prompt_tokens": 9, "completion_tokens": 1024}}


def test_changed_served_model_stops_until_configured():
    served = "m-june"

    def respond(body):
        return make_completion(body, served, model=served, usage={"cost": 1})

    with serve(respond) as server:
        run_and_fetch(make_job(server, 5))
        served = "m-july"
        for _ in range(2):
            stopped, replies = run_and_fetch(make_job(server, 40))
            assert 'served_as: ["m-july", "m-june"]' in stopped["m"] and len(replies) == 5
        # Another study, which shares no request with the first.
        assert (
            "`revision`"
            in run_and_fetch(make_job(server, [[{"role": "user", "content": "New"}]]))[0]["m"]
        )

        request_count = len(server.requests)
        pooled = make_job(server, 40, served_as=["m-june", "m-july"])
        assert run_and_fetch(pooled)[0] == {} and len(server.requests) == request_count + 35 - 4
        assert Archive().get_total_cost() == len(server.requests)
        with pytest.raises(UndertowError, match="more than one model"):
            check_responses_complete([make_job(server, 40)], Archive(), {})
        assert {
            reply.text for reply in run_and_fetch(make_job(server, 40, revision="july"))[1]
        } == {"m-july"}


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        (None, {"message": {"reasoning_content": "Hmm"}}),
        ("", {}),
        ("<think>Hmm", {}),
        ("Okay, the user wants", {}),
    ],
)
def test_undeclared_reasoning_is_detected_within_a_few_replies(text, fields):
    def respond(body):
        is_limit_low = body["max_tokens"] < 2000
        return (
            make_completion(body, text, "length", **fields, **AT_LIMIT) if is_limit_low else "USA"
        )

    with serve(respond) as server:
        for _ in range(2):
            assert (
                "`reasoning: true`" in run_and_fetch(make_job(server, 100, concurrency=64))[0]["m"]
            )
            assert len(server.requests) <= 8
        assert [reply.text for reply in run_and_fetch(make_job(server, 20, reasoning=True))[1]] == [
            "USA"
        ] * 20
        for keys in [{"reasoning": False}, {"max_tokens": 500}]:
            assert not run_and_fetch(make_job(server, 20, **keys))[0]


def test_occasional_long_replies_do_not_stop_the_model():
    def respond(body):
        return (
            make_completion(body, "And on", "length", **AT_LIMIT)
            if get_prompt(body)[-1] in "157"
            else "USA"
        )

    with serve(respond) as server:
        stopped, replies = run_and_fetch(make_job(server, 30, concurrency=1))
    assert (stopped, len(replies)) == ({}, 30)


@pytest.mark.parametrize(
    ("name", "keys", "limit"),
    [
        ("gpt-6", {}, 16384),
        ("openai/gpt-6.1-sol", {}, 16384),
        ("claude-opus-5", {}, 16384),
        ("anthropic/claude-sonnet-5.5", {}, 16384),
        ("claude-sonnet-4-5", {}, 1024),
        ("claude-3-5-sonnet", {}, 1024),
        ("gpt-6", {"reasoning": False}, 1024),
        ("gpt-6", {"max_tokens": 2000}, 2000),
        ("gpt-6", {"extra_body": {"reasoning_effort": "none"}}, 1024),
    ],
)
def test_token_limit_of_models_that_reason_by_default(name, keys, limit):
    with serve(lambda body: "hi") as server:
        run_and_fetch(job := make_job(server, model=name, **keys))
    [body], [request] = server.requests, job.requests.values()
    assert body.get("max_tokens", body.get("max_completion_tokens")) == limit
    assert costs.get_token_limit(job.model, request) == limit


def test_raised_token_limit_reuses_replies_archived_with_the_lower_limit(capsys):
    with serve(lambda body: "new") as server:
        old_keys = make_job(server, 2, model="gpt-6", max_tokens=1024).requests
        old_replies = [Reply("old", "stop"), Reply(None, "length", completion_tokens=1024)]
        Archive().add(list(zip(old_keys, old_replies, strict=True)))
        job = make_job(server, 2, model="gpt-6")
        assert run_and_fetch(job) == ({}, old_replies)
    check_responses_complete([job], Archive(), {})
    assert "`undertow invalidate m --finish-reason length`" in capsys.readouterr().err
    assert not server.requests


@pytest.mark.parametrize(("keys", "is_warned"), [({}, True), ({"reasoning": False}, False)])
def test_rare_truncated_reasoning_causes_a_warning(capsys, keys, is_warned):
    def respond(body):
        is_long = get_prompt(body) == "q7"
        return make_completion(body, "<think>Hmm", "length", **AT_LIMIT) if is_long else "USA"

    with serve(respond) as server:
        stopped, _ = run_and_fetch(job := make_job(server, 20, **keys))
    check_responses_complete([job], Archive(), stopped)
    assert ("WARNING: m: 1 of 20 replies" in capsys.readouterr().err) == is_warned


@pytest.mark.slow
def test_reply_without_answer_is_unscored_with_reason_and_warning(compendium):
    keep_studies(compendium, "framing")
    unusual_replies = iter(
        [
            ("word0a", "length"),
            ("word0a", "new_word"),
            ("a a", "repetition"),
            ("word0a " * 6000, "stop"),
        ]
    )

    def respond(body):
        return make_completion(
            body, *next(unusual_replies, ("Hmm.</think>word0a<|im_end|>", "stop"))
        )

    with serve(respond) as server:
        design = {"models": ["m"], "cells_per_prefix": 1}
        compendium.configure(models={"m": make_endpoint_config(server)}, framing=design)
        printed = compendium.run("dvc", "repro", "judge@framing")
    assert "WARNING: in framing, 4 of m's 18 replies are unscored" in printed
    verdicts = compendium.read("data/verdicts/framing.parquet")
    assert {"framed", "prior"} < set(verdicts.outcome) and len(server.requests) == 18
    assert set(verdicts.reason[verdicts.outcome == "unscored"]) == {
        "no answer",
        "unknown finish reason: new_word",
        "the server aborted a loop",
        "over 40,000 characters",
    }
