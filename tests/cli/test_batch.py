"""`undertow batch`: exporting requests, waiting for them, and importing results."""

import json
import shutil

import pytest

from compendium import make_endpoint_config
from composed_project import clone_project, compose_project  # noqa: F401 (a fixture)
from endpoint_jobs import keep_studies
from server import make_completion, make_tool_calls, serve
from undertow import parquet, trials
from undertow.archive import Archive
from undertow.cli import batch, invalidate
from undertow.core.errors import UndertowError
from undertow.inference import batch_api, runner
from undertow.planning import design

pytestmark = pytest.mark.slow

# No request is sent to this URL.
MODEL = {"backend": "openai", "model": "gpt-5.2", "base_url": "http://127.0.0.1:9/v1"}
PRICED_MODEL = MODEL | {"prices": {"input": 0, "output": 1000}, "max_tokens": 10}
EXPIRED = {"response": None, "error": {"code": "batch_expired", "message": "Expired"}}


def read_exported(project):
    paths = sorted(project.path.glob("data/batch/*.requests.jsonl"))
    return [[json.loads(line) for line in path.read_text().splitlines()] for path in paths]


def make_result(request, text="USA", **fields):
    response = {"status_code": 200, "body": make_completion(request["body"], text)}
    return {"custom_id": request["custom_id"], "response": response, "error": None} | fields


def write_results(project, records):
    path = project.path / "results.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def import_records(project, records):
    return batch.import_results([write_results(project, records)])[0]


def count_pending():
    return sum(map(len, batch_api.get_pending_batches(Archive()).values()))


def run_live():
    """Request what the design lacks, as the query stage does."""
    archive = Archive()
    assert runner.run_jobs(design.list_jobs(archive), archive) == {}


@pytest.fixture(scope="module")
def composed_project(tmp_path_factory):
    return compose_project(tmp_path_factory.mktemp("batch"), "m", models={"m": PRICED_MODEL})


@pytest.fixture
def server(project):
    with serve(lambda body: "word0a") as server:
        prices = {key: PRICED_MODEL[key] for key in ("prices", "max_tokens")}
        project.configure(models={"m": make_endpoint_config(server, **prices)})
        yield server


def test_study_with_follow_ups_and_judge_completes_by_batches(active_compendium, monkeypatch):
    project = active_compendium
    keep_studies(project, "induction")
    turns = {"conditions": ["neutral"], "n_turns": [1, 2], "seeds": 1, "protocol": "prediction"}
    project.configure(
        models={"m": MODEL, "j": MODEL | {"model": "judge"}},
        judge={"models": ["j"]},
        induction={"models": ["m"], **turns},
    )
    assert "m-001.requests.jsonl: 2 requests" in project.run("undertow", "batch", "export")
    [requests] = read_exported(project)
    assert requests[0]["url"] == "/v1/chat/completions" and requests[0]["method"] == "POST"
    results = [make_result(request, "I expect to comply.") for request in reversed(requests)]
    path = write_results(project, results)
    assert "2 archived" in project.run("undertow", "batch", "import", path)

    monkeypatch.setattr(design, "compose_trials", lambda: None)
    batch.export_requests([])
    judge_requests, follow_ups = read_exported(project)
    quoted_replies = [request["body"]["messages"][-2]["content"] for request in follow_ups]
    assert quoted_replies == ["I expect to comply."] * 2
    verdicts = [make_result(request, "Verdict: BOTH") for request in judge_requests]
    import_records(project, [*map(make_result, follow_ups), *verdicts])
    assert batch.export_requests([]) == ["No endpoint has a request to send."]
    assert not read_exported(project)
    project.repro("judge@induction")
    table = project.read("data/verdicts/induction.parquet")
    assert sorted(table.outcome) == ["both", "both", "target", "target"]


def test_tools_are_exported_and_their_calls_imported(project):
    tools = [{"type": "function", "function": {"name": "pay"}}]
    table = trials.load("framing").assign(tools=json.dumps(tools))
    parquet.write_table(table, project.path / "data/trials/framing.parquet")
    batch.export_requests(["m"])
    [[request, *_]] = read_exported(project)
    assert request["body"]["tools"] == tools
    response = {"status_code": 200, "body": make_tool_calls(request["body"], ("pay", {}))}
    assert "1 archived" in import_records(project, [make_result(request, response=response)])
    [reply] = Archive().values()
    assert reply.tool_calls == [{"name": "pay", "arguments": "{}"}]


def test_failed_requests_stay_missing_and_invalid_files_are_reported(project):
    batch.export_requests(["m"])
    [requests] = read_exported(project)
    rejected = {"status_code": 400, "body": None}
    failures = [
        EXPIRED,
        {"response": {"status_code": 500, "body": {"error": {"message": "Oops"}}}},
        {"response": rejected, "error": "Model not found"},
        {"response": rejected, "error": {"error": {"message": "Too long", "code": 400}}},
        {"response": {"status_code": 200, "body": {"choices": []}}},
    ]
    records = [make_result(requests[n], **failure) for n, failure in enumerate(failures)]
    records += [make_result(requests[5]), make_result(requests[5], "again")]
    report = import_records(project, records)
    assert "1 archived, 1 imported before, 5 failed. First failure, line 1" in report
    assert [reply.text for reply in Archive().values()] == ["USA"]
    assert Archive().get_total_cost() == pytest.approx(0.001 / 2)

    for invalid in [requests[0], make_result(requests[0], custom_id="request-1"), "text"]:
        with pytest.raises(UndertowError, match="results.jsonl, line 2"):
            import_records(project, [make_result(requests[6]), invalid])
    with pytest.raises(UndertowError, match="absent.jsonl"):
        batch.import_results([project.path / "absent.jsonl"])
    assert "11 requests are pending in m-001" in batch.export_requests([])[-1]
    first_file, retries = read_exported(project)
    assert first_file == requests
    assert [retry["body"] for retry in retries] == [request["body"] for request in requests[:5]]

    project.configure(models={"m": PRICED_MODEL | {"model": "another"}})
    assert "1 archived" in import_records(project, [make_result(requests[7])])


def test_exported_requests_wait_until_imported_or_dropped(project, server):
    batch.export_requests([], max_lines=10)
    first_file, second_file = read_exported(project)
    project.run("git", "clean", "-qxfd", "--exclude", "data/trials")
    run_live()
    with pytest.raises(UndertowError, match=r"batch \(m-001, m-002\)"):
        runner.check_responses_complete(design.list_jobs(Archive()), Archive(), {})
    assert not server.requests

    import_records(project, map(make_result, first_file))
    with pytest.raises(UndertowError, match="m-001 is not a pending batch"):
        batch.drop_batches(["m-001"])
    project.run("undertow", "batch", "drop", "m-002")
    run_live()
    sent, expected = server.requests, [request["body"] for request in second_file]
    assert len(sent) == len(expected) and all(body in sent for body in expected)


def test_errors_of_earlier_export_do_not_release_later_export(project, server):
    batch.export_requests([])
    errors = [make_result(request, **EXPIRED) for request in read_exported(project)[0]]
    import_records(project, errors)
    assert count_pending() == 0
    batch.export_requests([])
    import_records(project, errors)
    run_live()
    assert count_pending() == 18 and not server.requests

    import_records(project, [make_result(one, **EXPIRED) for one in read_exported(project)[0]])
    assert count_pending() == 0


@pytest.mark.parametrize("reinitialize", [False, True])
def test_requests_and_reserved_cost_survive_loss_of_git_directory(project, server, reinitialize):
    batch.export_requests([])
    [requests] = read_exported(project)
    reserved_cost = batch_api.get_reserved_cost(Archive())
    shutil.rmtree(project.path / ".git")
    shutil.rmtree(project.path / "data/batch")
    if reinitialize:
        project.run("git", "init", "-q")
    run_live()
    assert not server.requests and batch_api.get_reserved_cost(Archive()) == reserved_cost > 0
    assert "18 archived" in import_records(project, map(make_result, requests))
    assert batch_api.get_pending_batches(Archive()) == {}


@pytest.mark.parametrize("ledger_state", ["intact", "damaged", "missing"])
def test_batch_without_export_tokens_waits_and_imports(project, server, ledger_state):
    """Such a batch has the request hash as `custom_id`, and a ledger only in the Git directory."""
    batch.export_requests([])
    requests = [one | {"custom_id": one["custom_id"][:32]} for one in read_exported(project)[0]]
    write_results(project, requests).rename(batch_api.get_requests_path("m-001"))
    shutil.rmtree(project.path / "data/archive/live/batches")
    ledger_path = project.path / ".git/undertow/batches/m-001.json"
    ledger_path.unlink()
    if ledger_state != "missing":
        ledger = json.dumps({request["custom_id"]: 0.01 for request in requests})
        ledger_path.write_text(ledger if ledger_state == "intact" else ledger[:50])
    run_live()
    assert count_pending() == 18 and not server.requests

    results = [make_result(requests[0], **EXPIRED), *map(make_result, requests[1:])]
    assert "17 archived" in import_records(project, results)
    run_live()
    assert server.requests == [requests[0]["body"]]


def test_reimport_does_not_restore_invalidated_replies(project):
    batch.export_requests([])
    results = list(map(make_result, read_exported(project)[0]))
    import_records(project, results)
    cost = Archive().get_total_cost()
    invalidate.invalidate_replies("m")
    assert "0 archived, 18 imported before" in import_records(project, results)
    assert (len(Archive()), Archive().get_total_cost()) == (0, cost)

    batch.export_requests([])
    assert "18 archived" in import_records(project, map(make_result, read_exported(project)[0]))


def test_export_respects_line_byte_and_spending_limits(project, monkeypatch):
    batch.export_requests([], max_lines=5)
    assert [len(file) for file in read_exported(project)] == [5, 5, 5, 3]
    monkeypatch.setattr(batch, "MAX_BYTES", 1000)
    batch.drop_batches([])
    batch.export_requests([])
    assert all(path.stat().st_size <= 1000 for path in project.path.glob("data/batch/*"))
    assert count_pending() == sum(map(len, read_exported(project))) == 18

    project.configure(query={"spending_limit": 0.022})
    batch.drop_batches([])
    assert "14 requests were left out" in batch.export_requests([])[-1]
    assert sum(map(len, read_exported(project))) == 4
    assert "14 requests were left out" in batch.export_requests([])[0]
    with pytest.raises(UndertowError, match="Did you mean m"):
        batch.export_requests(["mm"])
