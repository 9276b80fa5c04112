"""Sharing replies through Git, and by copying files."""

import shutil

import pytest

from compendium import make_endpoint_config
from endpoint_jobs import keep_studies
from server import serve
from undertow.archive import files

pytestmark = pytest.mark.slow


def read_published_texts(project):
    paths = files.list_files(project.path / "data/archive/published")
    return sorted(reply.text for path in paths for _, reply in files.read(path))


def configure_design(project, server, *names, cells=1):
    models = {name: make_endpoint_config(server, name) for name in "ab"}
    project.configure(models=models, framing={"models": list(names), "cells_per_prefix": cells})


def test_packs_merge_without_conflict_and_prune_on_request(compendium, tmp_path):
    keep_studies(compendium, "framing")
    with serve(lambda body: body["model"]) as server:
        configure_design(compendium, server, "a", "b")
        compendium.commit()
        other = compendium.clone(tmp_path / "other")
        for project, cells in [(compendium, 1), (other, 2)]:
            configure_design(project, server, "a", *["b"] * (cells - 1), cells=cells)
            project.repro("query@framing")
            project.run("undertow", "pack")
            project.run("git", "add", "data/archive")
            project.run("git", "commit", "-qm", f"Replies at {cells}")
        compendium.run("git", "pull", "-q", "--no-rebase", "--no-edit", other.path)
        assert read_published_texts(compendium) == ["a"] * (18 + 24) + ["b"] * 24

        assert "18 of 18 are published, 0 of them new" in compendium.run("undertow", "pack")
        assert not compendium.run("git", "status", "--porcelain", "data/archive")
        assert "Dropped 48 replies" in compendium.run("undertow", "pack", "--prune")
        assert read_published_texts(compendium) == ["a"] * 18

        server.requests.clear()
        configure_design(compendium, server, "a", "b", cells=2)
        compendium.repro("query@framing")
    assert not server.requests


def test_copied_in_earlier_replies_rerun_query_and_judge(compendium, tmp_path):
    keep_studies(compendium, "framing")
    words = iter(["word0a"] * 18 + ["nothing"] * 18)
    with serve(lambda body: next(words)) as server:
        configure_design(compendium, server, "a")
        compendium.commit()
        earlier = compendium.clone(tmp_path / "earlier")
        earlier.repro("query@framing")
        compendium.repro("judge@framing")
    assert set(compendium.read("data/verdicts/framing.parquet").outcome) == {"neither"}
    shutil.copytree(*(p.path / "data/archive" for p in (earlier, compendium)), dirs_exist_ok=True)
    assert compendium.repro("judge@framing") == ["query@framing", "judge@framing"]
    assert set(compendium.read("data/responses/framing/a.parquet").text) == {"word0a"}
    assert "framed" in set(compendium.read("data/verdicts/framing.parquet").outcome)
    assert compendium.repro("judge@framing") == []
