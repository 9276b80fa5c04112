"""Enumerate the current design's requests, except those that quote a missing reply."""

import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from undertow import params, trials
from undertow.archive import Archive
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.inference.conversations import Conversations
from undertow.inference.jobs import Job
from undertow.scoring import verdicts


@dataclass(frozen=True)
class StudyRequests:
    """One study's requests: a job for each of its models, and one for each of its judges."""

    study: str
    trials: pd.DataFrame
    conversations: list[Conversations]
    models: list[Job]
    scorer: verdicts.Scorer

    @property
    def judges(self) -> list[Job]:
        return self.scorer.jobs


def compose_trials() -> None:
    """Run the compose stages that are out of date. No request is sent."""
    params.load()  # its errors are clearer than DVC's
    command = [sys.executable, "-m", "dvc", "repro", "--quiet", "compose"]
    # The stages call `undertow`, which is beside this interpreter and may not be on the path.
    if subprocess.run(
        command, cwd=paths.get_project_root(), env=paths.get_subprocess_env()
    ).returncode:
        raise UndertowError("`dvc repro compose` failed. Its error is above.")


@contextmanager
def compose_in_temp_directory(
    studies: Iterable[str], changes: Mapping[str, object]
) -> Iterator[None]:
    """Within the context, apply `changes` to params and use temporary trials for `studies`."""
    with paths.override_params(changes):
        # Concurrently, because each study starts a kernel.
        with ThreadPoolExecutor() as pool:
            run_stage = partial(run_compose_stage, paths.get_project_root())
            list(pool.map(run_stage, filter(params.load().get_study_models, studies)))
        yield


def list_jobs(archive: Archive) -> list[Job]:
    """Return the jobs of every study's models and judges, given the replies in `archive`."""
    return [job for study in iter_study_requests(archive) for job in study.models + study.judges]


def iter_study_requests(archive: Archive, studies: Iterable[str] = ()) -> Iterator[StudyRequests]:
    """Yield the requests of `studies`, or of all, given `archive`. Skipped ones are omitted."""
    settings = params.load()
    for study in (name for name in studies or settings.studies if settings.get_study_models(name)):
        table = trials.load(study)
        conversations = [
            Conversations(name, model, table, archive)
            for name, model in settings.get_study_models(study).items()
        ]
        jobs = [model.build_job() for model in conversations]
        responses = {model.name: model.get_responses() for model in conversations}
        scorer = verdicts.create_scorer(collect_texts(table, responses), study)
        yield StudyRequests(study, table, conversations, jobs, scorer)


def collect_texts(table: pd.DataFrame, responses: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Call `verdicts.collect_texts` without the trials in `table` that have no `responses`."""
    trial_ids = {trial_id for rows in responses.values() for trial_id in rows.trial_id}
    # `Series.map` cannot infer a dtype from an empty table.
    rows = table[table.trial_id.isin(trial_ids)] if trial_ids else table.head(1)
    return verdicts.collect_texts(rows, responses)


def run_compose_stage(root: Path, study: str, env: Mapping[str, str] | None = None) -> None:
    """Run the compose stage of `study` in the project `root`, in a child process with `env`."""
    command = [sys.executable, "-m", "undertow.cli", "stage", "compose", study]
    process = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    if process.returncode:
        raise UndertowError(process.stderr.strip())
