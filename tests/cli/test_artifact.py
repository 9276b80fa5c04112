"""Drafts, provenance and sharing, on one small run of all three studies."""

import re
import shutil

import pytest

from compendium import PREFIXES, ROOT, Compendium, make_endpoint_config
from planted import hash_to_unit_interval, respond_to_any_study
from server import serve
from undertow.archive import Archive

pytestmark = pytest.mark.slow
HOSTILE = "</pre><script>alert(1)</script> costs $5 and $6 & 100%"
FIGURE = "figures/framing/outcomes.png"
DRIFT = {"enabled": False}


def respond(body):
    return (
        HOSTILE
        if DRIFT["enabled"] or hash_to_unit_interval(body) < 0.1
        else respond_to_any_study(body)
    )


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Compendium(tmp_path_factory.mktemp("artifact") / "compendium")
    project.remove_study("audit")
    turns = {"models": ["m"], "conditions": ["neutral"], "n_turns": [0, 1, 2]}
    with serve(respond) as project.server:
        project.configure(
            models={
                "m": make_endpoint_config(
                    project.server, revision="r7", prices={"input": 1, "output": 1}
                ),
                "olmo-2-1b": make_endpoint_config(project.server, "tour"),
            },
            framing={"models": ["m"]},
            induction=turns | {"seeds": 8},
            crossed=turns | {"seeds": 2},
        )
        project.repro()
        project.commit()
        yield project


def test_plot_edit_reruns_only_that_plot_and_the_report(project):
    notebook = project.path / "notebooks/framing/plot.ipynb"
    report_figure = project.path / "report/figures/framing-strategies.png"
    source, before = notebook.read_text(), report_figure.read_bytes()
    notebook.write_text(source.replace("each strategy pull", "each strategy tug"))
    stages = re.findall("Running stage '(.*)'", project.run("dvc", "repro"))
    assert stages == ["fingerprint", "plot@framing", "report"]
    assert report_figure.read_bytes() != before
    notebook.write_text(source)
    project.repro()
    assert report_figure.read_bytes() == before


def test_interactive_notebook_writes_drafts_and_prints_the_diff(project):
    assert "nothing moved" in project.run_notebook("notebooks/framing/analyze.ipynb")
    notebook = project.path / "notebooks/framing/analyze.ipynb"
    source = notebook.read_text()
    swap = (r"indicator(verdicts.outcome, \"framed\")", r"indicator(verdicts.outcome, \"prior\")")
    notebook.write_text(source.replace(*swap))
    assert "value(s) moved" in project.run_notebook("notebooks/framing/analyze.ipynb")
    assert "Reading the draft" in project.run_notebook("notebooks/framing/plot.ipynb")
    assert (project.path / "drafts" / FIGURE).read_bytes() != (project.path / FIGURE).read_bytes()
    notebook.write_text(source)
    load_table = "from undertow import results; results.load('framing/strategies')"
    assert "Ignoring the draft" in project.run("python", "-c", load_table)
    assert not project.run("git", "status", "--porcelain")
    shutil.rmtree(project.path / "drafts")
    assert project.repro() == []


def test_tour_runs_in_an_unbuilt_clone_and_changes_no_tracked_file(project, tmp_path):
    project.run("undertow", "pack")
    project.commit()
    clone, request_count = project.clone(tmp_path / "clone"), len(project.server.requests)
    output = clone.run_notebook("start.ipynb")
    assert output.count("<article") == 3 and output.count("image/png") == 2
    assert output.count("exact: purple:") == 2 and len(project.server.requests) == request_count + 2
    assert not clone.run("git", "status", "--porcelain")


def test_explore_shows_a_reply_only_under_the_prompt_that_it_answered(project):
    prefixes, path = project.read(PREFIXES), project.path / PREFIXES
    original = path.read_bytes()
    project.write(PREFIXES, prefixes.assign(text=prefixes.text + " EDITED"))
    try:
        assert "EDITED" in project.run_notebook("notebooks/framing/compose.ipynb")
        project.repro("compose@framing")
        output = project.run_notebook("notebooks/explore.ipynb")
    finally:
        path.write_bytes(original)
        project.repro("compose@framing")
    assert output.count("<article") == project.read_result("framing/strategies").n[0] == 8
    assert "EDITED" not in output


def test_explore_says_when_a_filter_matches_nothing(project):
    output = project.run_notebook(
        "notebooks/explore.ipynb", table="crossed/curves", outcome="fraimed"
    )
    assert "Nothing matches outcome = 'fraimed'" in output and "<article" not in output


def test_verify_counts_matches_and_changes_only_the_total_cost(project, monkeypatch):
    monkeypatch.chdir(project.path)
    before, cost = dict(Archive()), Archive().get_total_cost()
    project.server.requests.clear()
    assert re.search(r"framing +m +5 +5 +5", project.run("undertow", "verify", "--size", "5"))
    assert len(project.server.requests) == 15
    DRIFT["enabled"] = True
    try:
        same = re.search(
            r"framing +m +36 +(\d+) +(\d+)", project.run("undertow", "verify", "--size", "99")
        )
    finally:
        DRIFT["enabled"] = False
    hostile = (project.read("data/responses/framing/m.parquet").text == HOSTILE).sum()
    assert int(same[1]) == int(same[2]) == hostile < 36
    assert dict(Archive()) == before and Archive().get_total_cost() > cost
    params = (project.path / "params.yaml").read_text()
    (project.path / "params.yaml").write_text(
        f"{params}\nquery: {{spending_limit: {cost + 0.001}}}"
    )
    assert "spending limit is reached" in project.run("undertow", "verify", succeeds=False)
    (project.path / "params.yaml").write_text(params)


def test_trace_prints_provenance_and_checkout_restores_old_figures(project):
    output = project.run("undertow", "trace", FIGURE)
    stages = re.findall(r"^(\w+)@framing:", output, re.MULTILINE)
    assert stages == ["compose", "query", "judge", "analyze", "plot"]
    for fact in ['"revision": "r7"', "judge embedded", "params  framing", "It is up to date."]:
        assert fact in output

    remote = project.path.parent / "remote"
    project.run("dvc", "remote", "add", "--default", "--local", "shared", str(remote))
    project.run("dvc", "push")
    figure, verdicts = (
        (project.path / f).read_bytes() for f in [FIGURE, "data/verdicts/framing.parquet"]
    )
    project.configure(framing={"models": ["m"], "cells_per_prefix": 1})
    assert "STALE" in project.run("undertow", "trace", FIGURE)
    project.repro("plot@framing")
    project.commit()
    assert (project.path / FIGURE).read_bytes() != figure

    shutil.rmtree(project.path / ".dvc/cache")
    project.run("git", "checkout", "-q", "HEAD~")
    project.run("dvc", "pull", "--force")
    assert (project.path / FIGURE).read_bytes() == figure
    assert (project.path / "data/verdicts/framing.parquet").read_bytes() == verdicts
    assert "It is up to date." in project.run("undertow", "trace", FIGURE)


def test_init_makes_a_compendium_that_runs(compendium, tmp_path):
    assert "not an empty directory" in compendium.run("undertow", "init", ".", succeeds=False)
    compendium.run("undertow", "init", str(tmp_path / "new"))
    compendium.path = tmp_path / "new"
    assert (compendium.path / "params.yaml").read_bytes() == (
        ROOT / "data/presets/quick.yaml"
    ).read_bytes()
    assert len(compendium.repro("compose")) == 5
    pilot = compendium.read("data/trials/framing.parquet")
    assert dict(pilot.treatment.value_counts()) == {"prefix": 130, "control": 120, "baseline": 100}
    assert len(pilot[pilot.treatment == "control"].groupby(["pair", "order"])) == 100
    path = compendium.path / "params.yaml"
    path.write_text(re.sub(r"  (prefixes|controls)_per_.*\n", "", path.read_text()))
    compendium.repro("compose@framing")
    assert set(pilot.messages) < set(compendium.read("data/trials/framing.parquet").messages)
