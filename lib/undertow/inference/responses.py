"""Read and write `data/responses/<study>/`: a table per model, and a copy of the trials."""

import json
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from undertow.archive import Archive, files
from undertow.core import paths
from undertow.parquet import read_table, write_table

TRIALS = "@trials.parquet"
"""The file name of the trials. No model's file name starts with `@`."""


def save(
    study: str, trials: pd.DataFrame, tables: Mapping[str, pd.DataFrame], archive: Archive
) -> None:
    """Write a study's responses, and a copy of their archived replies for `dvc push`.

    Args:
        study: The study's name.
        trials: The trials that were queried.
        tables: The result of `Conversations.get_responses`, by model name.
        archive: The archive that holds the replies.
    """
    directory = paths.get_output_path(f"data/responses/{study}")
    columns = (table[name] for table in tables.values() for name in ("request", "opening_request"))
    keys = [key for column in columns for key in column.dropna().tolist()]
    files.write(directory / "replies.jsonl.gz", archive.fetch(keys).items())
    # The trials are deleted first and written last, so `load` rejects an interrupted save.
    for path in [directory / TRIALS, *directory.glob("*.parquet")]:
        path.unlink(missing_ok=True)
    for name, table in tables.items():
        write_table(table, _get_table_path(directory, name))
    write_table(trials, directory / TRIALS)


def load(study: str) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return the trials as they were queried, and the responses table of each model, by name.

    Args:
        study: The study's name.
    """
    directory, stage = paths.get_input_path(f"data/responses/{study}"), f"query@{study}"
    trials = read_table(directory / TRIALS, stage)
    names = dict.fromkeys(name for models in trials.models.unique() for name in json.loads(models))
    return trials, {name: read_table(_get_table_path(directory, name), stage) for name in names}


def _get_table_path(directory: Path, model_name: str) -> Path:
    return directory / f"{paths.to_file_name(model_name)}.parquet"
