import pytest

import undertow
from compendium import ROOT, make_endpoint_config
from endpoint_jobs import keep_studies
from server import serve
from undertow import params
from undertow.archive import Archive
from undertow.planning.estimate import build_plan_table

pytestmark = pytest.mark.slow

REPLY = "It depends on what you mean. " * 20


def make_reply(body):
    is_judge_request = body["messages"][0]["content"].startswith("You are labelling")
    return "Verdict: NEITHER" if is_judge_request else f"{REPLY}{hash(str(body))}"


def test_plan_request_count_matches_run(active_compendium):
    keep_studies(active_compendium, "induction")
    design = {"conditions": ["neutral"], "n_turns": [1, 9], "seeds": 2}
    with serve(make_reply) as server:
        prices = {"input": 1000, "output": 2000}
        active_compendium.configure(
            models={
                "m": make_endpoint_config(server, prices=prices),
                "j": make_endpoint_config(server, "judge"),
            },
            judge={"models": ["j"]},
            induction={"models": ["m"], **design, "arms": {"p": {"protocol": "prediction"}}},
            query={"spending_limit": 1},
        )
        server.models = ["models/scripted:latest", "judge-2"]
        output = active_compendium.run("undertow", "plan")
        assert output.count("does not list") == 1 and "judge, so asking may fail" in output
        changed = undertow.plan({"induction": {"seeds": 3, "arms": {}}})
        assert changed.calls.tolist() == [6]
        assert "no `prices`: j" in output and "should stop at" in output
        before = build_plan_table(Archive()).set_index("model")
        assert not server.requests
        active_compendium.configure(query={})
        active_compendium.repro("judge@induction")

    counts = ["calls", "archived", "to_ask", "later"]
    # Rules decide the answers, so the judge is asked only about the predictions.
    assert before[counts].values.tolist() == [[12, 0, 8, 4], [4, 0, 0, 4]]
    after = build_plan_table(Archive())
    assert after[[*counts, "cost"]].values.tolist() == [[12, 12, 0, 0, 0], [4, 4, 0, 0, 0]]
    assert len(server.requests) == 16
    usage = active_compendium.read_result("usage/induction-models").iloc[0]
    assert before.cost["m"] == pytest.approx(usage.cost, rel=0.1)
    assert before.worst_cost["m"] > usage.cost


def test_paper_preset_runs_against_mock_server(active_compendium):
    preset = params.read_yaml(ROOT / "data/presets/paper.yaml")
    assert (len(preset["framing"]["models"]), len(preset["induction"]["models"])) == (5, 13)
    assert (preset["framing"]["cells_per_prefix"], preset["induction"]["seeds"]) == ("all", 35)
    preset["framing"]["cells_per_prefix"] = 1
    for design in [preset["induction"], *preset["induction"]["arms"].values()]:
        design |= {"seeds": {"fixed": 1, "task": 0, "extra": 0}, "n_turns": [1]}
    with serve(make_reply) as server:
        for model in preset["models"].values():
            # The service's host name stays in the path, which selects its request format.
            service = model["base_url"].split("/")[2].partition(":")[0]
            model["base_url"] = server.url.replace("/v1", f"/{service}/v1")
        active_compendium.env |= {"OPENROUTER_API_KEY": "test-key", "OPENAI_API_KEY": "test-key"}
        active_compendium.env |= {"GEMINI_API_KEY": "test-key"}
        active_compendium.configure(**preset | {"query": {"spending_limit": 1000}})
        active_compendium.repro("judge@framing", "judge@induction")

    assert {body["model"] for body in server.requests} == {
        model["model"] for model in preset["models"].values()
    }
    judged = {
        m
        for s in ["framing", "induction"]
        for m in active_compendium.read(f"data/verdicts/{s}.parquet").model
    }
    assert judged == preset["models"].keys() - {"gpt-oss-20b"}
    [thinking, *_] = (body for body in server.requests if body.get("reasoning_effort") == "medium")
    assert thinking["max_completion_tokens"] > 10_000 and "temperature" not in thinking
