import pytest

from compendium import Compendium
from endpoint_jobs import set_query
from undertow.inference.openai import retries


@pytest.fixture
def compendium(tmp_path):
    """A small compendium with an empty archive, in which every study is skipped."""
    return Compendium(tmp_path / "compendium")


@pytest.fixture
def active_compendium(compendium, monkeypatch):
    """The same, as the working directory, for calling the library directly."""
    monkeypatch.chdir(compendium.path)
    monkeypatch.delenv("DVC_ROOT", raising=False)
    return compendium


@pytest.fixture
def minimal_project(tmp_path, monkeypatch):
    """A project with only an archive and params, with a 2 ms retry backoff."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DVC_ROOT", raising=False)
    monkeypatch.setattr(retries, "INITIAL_BACKOFF_SECONDS", 0.002)
    (tmp_path / "dvc.yaml").touch()
    set_query(tmp_path)
