"""`undertow invalidate`: selecting replies, and keeping them invalid in every copy."""

import shutil

import pytest

from compendium import make_endpoint_config
from composed_project import clone_project, compose_project  # noqa: F401 (a fixture)
from server import serve
from undertow.archive import Archive
from undertow.cli.invalidate import invalidate_replies
from undertow.cli.pack import pack_replies
from undertow.core.errors import UndertowError
from undertow.core.types import Reply
from undertow.planning import design

pytestmark = pytest.mark.slow

CALLS = [{"name": "pay", "arguments": "{}"}]
REPLIES = {
    "answer": Reply("word0a", "stop", cost=1, time="2026-10-01T00:00:00.000000Z"),
    "refusal": Reply(None, "refusal", cost=1, time="2026-10-01T23:59:59.999999Z"),
    "empty": Reply("", "stop", cost=1, time="2026-10-02T00:00:00.000000Z"),
    "null": Reply(None, "stop", cost=1, time="2026-10-02T01:00:00.000000Z"),
    "blank": Reply(" \n", "length", cost=1, time="2026-10-02T02:00:00.000000Z"),
    "reasoning": Reply(None, "length", "Hmm", cost=1, time="2026-10-02T03:00:00.000000Z"),
    "late": Reply("word0b", "stop", cost=1, time="2026-10-02T04:00:00.000000Z"),
    "call": Reply(None, "tool_calls", cost=1, time="2026-10-01T01:00:00.000000Z", tool_calls=CALLS),
}


def make_reply(body):
    return "Verdict: NEITHER" if body["model"] == "judge" else "Hello"


@pytest.fixture(scope="module")
def server():
    with serve(make_reply) as server:
        yield server


@pytest.fixture(scope="module")
def composed_project(tmp_path_factory, server):
    prices = {"input": 1, "output": 1}
    names = ["mine", "judge", "unused"]
    return compose_project(
        tmp_path_factory.mktemp("invalidation"),
        "mine",
        models={name: make_endpoint_config(server, name, prices=prices) for name in names},
        judge={"models": ["judge"], "rules": False},
    )


def list_keys(name):
    [job] = (job for job in design.list_jobs(Archive()) if job.name == name)
    return list(job.requests)


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, set(REPLIES)),
        ({"finish_reason": "refusal"}, {"refusal"}),
        ({"empty_only": True}, {"empty", "null", "blank"}),
        ({"empty_only": True, "finish_reason": "stop"}, {"empty", "null"}),
        ({"since": "2026-10-02"}, set(REPLIES) - {"answer", "refusal", "call"}),
        ({"since": "2026-10-02T05:00+02:00"}, {"reasoning", "late"}),
        ({"finish_reason": "refusl"}, set()),
        ({"dry_run": True}, set()),
    ],
)
def test_options_select_replies(options, expected):
    keys = dict(zip(REPLIES, list_keys("mine"), strict=False))
    other_model_record = ("0" * 32, REPLIES["refusal"])
    Archive().add([other_model_record, *((keys[kind], REPLIES[kind]) for kind in REPLIES)])
    report = invalidate_replies("mine", **options)
    archive = Archive()
    assert {kind for kind, key in keys.items() if key not in archive} == expected
    assert f" {len(expected) or len(REPLIES)} replies (" in report[0]
    assert "0" * 32 in archive and archive.get_total_cost() == len(REPLIES) + 1


@pytest.mark.usefixtures("project")
def test_all_matching_replies_to_one_request_are_invalidated():
    key = list_keys("mine")[0]
    Archive().add([(key, REPLIES[kind]) for kind in ("empty", "null", "reasoning")])
    invalidate_replies("mine", empty_only=True)
    assert Archive()[key] == REPLIES["reasoning"]
    assert "No reply matches" in invalidate_replies("mine", empty_only=True)[0]


@pytest.mark.usefixtures("project")
def test_judge_replies_about_invalidated_replies_can_be_invalidated():
    Archive().add([(list_keys("mine")[0], REPLIES["answer"])])
    Archive().add([(key, REPLIES["refusal"]) for key in list_keys("judge")])
    invalidate_replies("mine")
    assert len(Archive()) == 1
    invalidate_replies("judge")
    assert len(Archive()) == 0


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "mien"}, "Did you mean mine"),
        ({"name": "unused"}, "No study in params.yaml uses unused"),
        ({"name": "mine", "since": "yesterday"}, "--since is 'yesterday'"),
    ],
)
def test_invalid_argument_is_reported(arguments, message):
    with pytest.raises(UndertowError, match=message):
        invalidate_replies(**arguments)


def test_repro_requests_invalidated_replies_and_no_copy_restores_them(
    project, server, tmp_path, monkeypatch
):
    Archive().add([(key, REPLIES["refusal"]) for key in list_keys("mine")])
    project.repro("query@framing")
    pack_replies()
    project.commit()
    collaborator = project.clone(tmp_path / "collaborator")
    shutil.copytree(project.path / "data", collaborator.path / "data", dirs_exist_ok=True)

    output = project.run("undertow", "invalidate", "mine", "--finish-reason", "refusal")
    assert "invalidated 18 replies (refusal: 18)" in output and not server.requests
    project.run("git", "clean", "-qxfd", "data/archive")
    assert project.repro("query@framing") == ["query@framing"]
    assert len(server.requests) == 18
    assert set(project.read("data/responses/framing/mine.parquet").text) == {"Hello"}
    assert Archive().get_total_cost() > 18

    pack_replies(prune=True)
    project.commit()
    digest = Archive().get_conflict_digest()
    collaborator.run("git", "pull", "-q", "--ff-only")
    for other in [collaborator, project.clone(tmp_path / "fresh")]:
        monkeypatch.chdir(other.path)
        assert [reply.text for reply in Archive().values()] == ["Hello"] * 18
        assert Archive().get_conflict_digest() == digest
