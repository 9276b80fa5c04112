"""`python -m undertow.planning.rebuild STUDY`: write its responses and verdicts from the archive.

`results.verdicts` runs this in a checkout that was never built. It sends no request, and loads no
model.
"""

import sys

import pandas as pd

from undertow import params, trials
from undertow.archive import Archive
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.inference import responses, runner
from undertow.planning import design
from undertow.scoring import verdicts


def rebuild_study(study: str) -> None:
    """Write the responses and verdicts of `study`, or raise if the archive lacks a reply."""
    if not params.load().get_study_models(study):
        table = pd.DataFrame(columns=sorted(trials.RESERVED_COLUMNS), dtype=str)
        trials.write_table(table, paths.get_output_path(f"data/verdicts/{study}.parquet"))
        return
    archive = Archive()
    with design.compose_in_temp_directory([study], {}):
        [requests] = design.iter_study_requests(archive, [study])
    jobs = requests.models + requests.judges
    runner.check_responses_complete(
        jobs, archive, {job.name: "Run `dvc repro` to ask for them." for job in jobs}
    )
    tables = {model.name: model.get_responses() for model in requests.conversations}
    responses.save(study, requests.trials, tables, archive)
    verdicts.save(study, requests.scorer.get_verdicts(archive), requests.judges, archive)


if __name__ == "__main__":
    try:
        rebuild_study(sys.argv[1])
    except UndertowError as error:
        sys.exit(str(error))
