"""Fixtures for the commands that enumerate a design: a project that is composed only once."""

import shutil

import pytest

from compendium import Compendium
from undertow.planning import design


def compose_project(directory, model_name, **sections):
    """Return a committed project with params `sections`, and 18 framing trials for `model_name`."""
    project = Compendium(directory / "compendium", studies=["framing"])
    project.configure(framing={"models": [model_name], "cells_per_prefix": 1}, **sections)
    project.commit()
    project.repro("compose")
    return project


@pytest.fixture(name="project")
def clone_project(composed_project, tmp_path, monkeypatch):
    """A clone of the module's `composed_project`, with no replies, as the working directory."""
    clone = composed_project.clone(tmp_path / "clone")
    shutil.copytree(composed_project.path / "data/trials", clone.path / "data/trials")
    monkeypatch.chdir(clone.path)
    monkeypatch.delenv("DVC_ROOT", raising=False)
    monkeypatch.setattr(design, "compose_trials", lambda: None)
    return clone
