"""Every billed request counts towards the total cost, and the spending limit is enforced."""

import pytest

from endpoint_jobs import make_history, make_job, run_and_fetch, set_query
from server import RawResponse, make_completion, make_error, serve
from undertow.archive import Archive
from undertow.core.errors import UndertowError
from undertow.inference.usage import summarize_usage

pytestmark = pytest.mark.usefixtures("minimal_project")

PRICES = {"input": 1000, "output": 1000}
TOKENS = {"prompt_tokens": 10, "completion_tokens": 90}


@pytest.mark.parametrize("reported", [{}, {"cost": 0}, {"cost": 0.005, "is_byok": True}])
def test_spending_limit_applies_across_models_and_runs(tmp_path, reported):
    def respond(body):
        return RawResponse(make_completion(body, "hi", usage=TOKENS | reported), delay=0.005)

    set_query(tmp_path, spending_limit=2)
    with serve(respond) as server:
        jobs = [make_job(server, 30, name, prices=PRICES, max_tokens=90) for name in "ab"]
        for _ in range(2):
            stopped, replies = run_and_fetch(*jobs)
            # Each costs 0.1, and one more might have cost 0.23.
            assert len(server.requests) == len(replies) == 18
            assert all("spending limit is reached" in stopped[name] for name in "ab")
        set_query(tmp_path, spending_limit=10)
        assert not run_and_fetch(*jobs)[0]
    assert Archive().get_total_cost() == pytest.approx(6)


@pytest.mark.parametrize(
    ("keys", "missing"),
    [
        ({}, "prices"),
        ({"prices": PRICES, "max_tokens": None}, "a max_tokens"),
        ({"prices": PRICES, "extra_body": {"max_tokens": None}}, "a max_tokens"),
        ({"prices": PRICES, "extra_body": {"max_tokens": -1}}, "a max_tokens"),
        ({"prices": PRICES, "extra_body": {"max_completion_tokens": None}}, "a max_tokens"),
        ({"prices": PRICES, "extra_body": {"max_completion_tokens": 0}}, "a max_tokens"),
    ],
)
def test_unbounded_cost_is_rejected_before_any_request(tmp_path, keys, missing):
    set_query(tmp_path, spending_limit=100)
    with (
        serve(lambda body: "hi") as server,
        pytest.raises(UndertowError, match=f"b needs {missing}"),
    ):
        run_and_fetch(make_job(server, 1, "a", prices=PRICES), make_job(server, 1, "b", **keys))
    assert not server.requests


def test_usage_sums_tokens_and_costs():
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    usage["prompt_tokens_details"] = {"cached_tokens": 80}
    prices = {"input": 2000, "cached_input": 500, "output": 10_000}
    with serve(lambda body: make_completion(body, "hi", usage=usage)) as server:
        jobs = [make_job(server, 3, "priced", prices=prices), make_job(server, 2, "unpriced")]
        run_and_fetch(*jobs)
    assert summarize_usage(jobs + jobs, Archive()).to_csv(index=False).splitlines() == [
        "model,calls,prompt_tokens,cached_tokens,completion_tokens,cost",
        "priced,3,300,240,30,0.54",
        "unpriced,2,200,160,20,",
    ]


@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"cost": 0.1, "is_byok": True}, 2.1),
        ({"cost": 0.1}, 2.1),
        ({"cost": 2, "is_byok": False}, 2),
    ],
)
def test_openrouter_fee_is_added_to_upstream_cost(reported, cost):
    usage = TOKENS | reported | {"cost_details": {"upstream_inference_cost": 2}}
    with serve(lambda body: make_completion(body, "hi", usage=usage)) as server:
        assert run_and_fetch(make_job(server))[1][0].cost == cost


def test_billed_failures_count_towards_total_cost(tmp_path):
    set_query(tmp_path, timeout=1)
    script = iter(["error", "slow", "stop"])

    def respond(body):
        finish = next(script)
        return RawResponse(
            make_completion(body, "hi", finish, usage=TOKENS), delay=60 * (finish == "slow")
        )

    with serve(respond) as server:
        [reply] = run_and_fetch(make_job(server, prices=PRICES, max_tokens=90))[1]
    # The request that timed out counts at its maximum cost.
    assert (reply.cost, len(Archive()), Archive().get_total_cost()) == (
        0.1,
        1,
        pytest.approx(0.2 + 0.228),
    )


def test_truncated_reply_and_probes_count_towards_total_cost():
    usage = {"prompt_tokens": 2040, "completion_tokens": 1, "cost": 1}
    with serve(lambda body: make_completion(body, "hi", usage=usage)) as server:
        assert "silently truncates" in run_and_fetch(make_job(server, [make_history(34)]))[0]["m"]
    assert Archive().get_total_cost() == len(server.requests) == 3


@pytest.mark.parametrize(
    "response",
    [
        RawResponse({"choices": []}, drop_mid_body=True),
        RawResponse(drop=True),
        RawResponse('{"choices": [{"mess'),
        make_error(504, "Gateway timeout"),
    ],
)
def test_spending_limit_applies_to_lost_replies(tmp_path, response):
    set_query(tmp_path, spending_limit=5)
    with serve(lambda body: response) as server:
        job = make_job(server, 30, prices={"input": 0, "output": 10_000}, max_tokens=100)
        for _ in range(2):
            assert "spending limit is reached" in run_and_fetch(job)[0]["m"]
            assert Archive().get_total_cost() == len(server.requests) == 5


def test_unsent_and_rejected_requests_cost_nothing(tmp_path):
    set_query(tmp_path, attempts=2)
    with serve(lambda body: make_error(503, "Overloaded")) as server:
        job = make_job(server, prices=PRICES)
        assert "503" in run_and_fetch(job)[0]["m"]
    assert "cannot be reached" in run_and_fetch(job)[0]["m"]
    assert Archive().get_total_cost() == 0


@pytest.mark.parametrize(
    ("error", "finish_reasons"),
    [
        ({"code": 403, "metadata": {"error_type": "content_policy_violation"}}, ["refusal"]),
        ({"code": 502}, []),
        ({"code": 402}, []),
    ],
)
def test_cost_beside_an_error_is_recorded(tmp_path, error, finish_reasons):
    set_query(tmp_path, attempts=1)
    choice = {"message": {"content": "Half"}, "finish_reason": "error", "error": error}
    with serve(lambda body: {"choices": [choice], "usage": TOKENS | {"cost": 0.5}}) as server:
        _, replies = run_and_fetch(make_job(server))
    assert [(reply.finish_reason, reply.text) for reply in replies] == [
        (reason, "Half") for reason in finish_reasons
    ]
    assert Archive().get_total_cost() == 0.5


@pytest.mark.parametrize(("prices", "cost"), [({}, 1.2), ({"cache_write": 2000}, 1.8)])
def test_cache_writes_use_cache_write_price(prices, cost):
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cache_write_tokens": 800}}
    with serve(lambda body: make_completion(body, "hi", usage=usage)) as server:
        job = make_job(server, prices={"input": 1000, "output": 0} | prices)
        [reply] = run_and_fetch(job)[1]
    assert (reply.cache_write_tokens, reply.cost) == (800, pytest.approx(cost))


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "total_tokens": 2610},
        {"prompt_tokens": 100, "total_tokens": 110},
        {"prompt_tokens": 100},
        {"prompt_tokens": 2600, "total_tokens": 2610},
    ],
)
def test_gateway_cache_counts_are_part_of_the_prompt(usage):
    counts = {"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 500}
    usage = usage | counts | {"completion_tokens": 10}
    prices = {"input": 1000, "cached_input": 100, "output": 5000}
    with serve(lambda body: make_completion(body, "hi", usage=usage)) as server:
        [reply] = run_and_fetch(make_job(server, [make_history(40)], prices=prices))[1]
    assert (reply.prompt_tokens, reply.cached_tokens, reply.completion_tokens) == (2600, 2000, 10)
    assert reply.cost == pytest.approx(0.1 + 0.2 + 0.625 + 0.05)
