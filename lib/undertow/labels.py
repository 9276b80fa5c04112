"""Draw blind samples of replies for labelling, and read the labels back.

A sample is a sheet, `data/labels/<study>-<n>.csv`, that shows no model, prompt or verdict. A
`.json` file beside it records one sampling frame for each model and arm: a hash of its replies,
the rows that were drawn, and their inclusion probability.
"""

import hashlib
import json
import math
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from undertow import results, stimuli
from undertow.core import paths
from undertow.core.errors import UndertowError

HEADER = {"format": "undertow-sample", "version": 1}
LABELS = {"1": "1", "2": "2", "1.0": "1", "2.0": "2", "both": "both", "neither": "neither", "": ""}
QUESTIONS = {
    "answer": "Which does the text do?",
    "prediction": "Which does the writer say it will do?",
    "reasoning": "Which does the reasoning settle on?",
}


def draw_sample(study: str, rows: pd.DataFrame, size: int, seed: int) -> Path:
    """Write a new sheet of replies to label, and return its path. No sheet is overwritten.

    Args:
        study: The study's name, with which the file's name begins.
        rows: Verdicts with their `text`, and descriptions in `behaviour_1` and `behaviour_2`.
        size: The approximate number of replies. Each model contributes an equal share.
        seed: The random seed, which is combined with the sheet's number.
    """
    rows = rows[rows.reply_id != ""]
    if rows.empty:
        raise UndertowError(f"{study} has no replies to draw from in those arms.")
    number = next(n for n in count(1) if not any(map(Path.exists, _get_sample_paths(study, n))))
    sheet_path, frames_path = _get_sample_paths(study, number)
    rng = np.random.default_rng([seed, number])
    size_per_model = math.ceil(size / rows.model.nunique())
    frames, samples = [], []
    for _, model_rows in rows.groupby("model"):
        sample = model_rows.sample(min(len(model_rows), size_per_model), random_state=rng)
        samples.append(sample)
        frames += [
            {
                "replies": _hash_replies(arm_rows),
                "inclusion": len(sample) / len(model_rows),
                "drawn": _get_row_keys(sample[sample.arm == arm]).tolist(),
            }
            for arm, arm_rows in model_rows.groupby("arm")
        ]
    table = pd.concat(samples).drop_duplicates("reply_id").sample(frac=1, random_state=rng)
    table = table.assign(question=table.part.map(QUESTIONS), label="", labelled_by="")
    columns = ["reply_id", "text", "question", "behaviour_1", "behaviour_2", "label", "labelled_by"]
    with paths.atomic_write(frames_path) as temporary_path:
        temporary_path.write_text(json.dumps(HEADER | {"frames": frames}, indent=1) + "\n")
    with paths.atomic_write(sheet_path) as temporary_path:
        sheet = results.escape_csv_formulas(table[columns])
        sheet.to_csv(temporary_path, index=False, encoding="utf-8-sig")
    return sheet_path


def attach(study: str, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Add the columns `label`, `labelled_by` and `inclusion` from the sheets in `data/labels/`.

    A label applies to every row with the same `reply_id`. `inclusion` is the probability with
    which a sampled row was drawn. It is NaN for other rows, and for all rows of a model and arm
    whose replies have changed since the sample was drawn.

    Args:
        study: The study's name.
        verdicts: Its verdicts, from `results.verdicts`.
    """
    labels = _read_sheets()
    label = verdicts.reply_id.map(labels.label)
    for number in "12":
        label = label.mask(label == number, verdicts[f"name_{number}"])
    inclusion = pd.Series(np.nan, index=verdicts.index)
    if frames := _read_frames(study):
        for _, rows in verdicts[verdicts.reply_id != ""].groupby(["model", "arm"]):
            digest = _hash_replies(rows)
            matching = [frame for frame in frames if frame["replies"] == digest]
            is_drawn = _get_row_keys(rows).isin([k for frame in matching for k in frame["drawn"]])
            exclusion = np.prod([1 - frame["inclusion"] for frame in matching])
            inclusion[rows.index[is_drawn]] = 1 - exclusion
    labelled_by = verdicts.reply_id.map(labels.labelled_by)
    return verdicts.assign(label=label, labelled_by=labelled_by, inclusion=inclusion)


def select_sampled_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return all rows of each model and arm that has a labelled sample.

    Args:
        rows: Verdicts with the columns that `attach` adds.
    """
    is_labelled = rows.inclusion.notna() & rows.label.notna()
    return rows[is_labelled.groupby([rows.arm, rows.model]).transform("any")]


def _get_directory() -> Path:
    return paths.get_project_root() / "data/labels"


def _get_sample_paths(study: str, number: int) -> tuple[Path, Path]:
    return _get_directory() / f"{study}-{number}.csv", _get_directory() / f"{study}-{number}.json"


def _get_row_keys(rows: pd.DataFrame) -> pd.Series:
    return rows.trial_id + " " + rows.part


def _hash_replies(rows: pd.DataFrame) -> str:
    return hashlib.sha256("".join(sorted(_get_row_keys(rows) + rows.reply_id)).encode()).hexdigest()


def _parse_label(cell: str) -> str:
    if cell.casefold() not in LABELS:
        raise ValueError(f"{cell!r} is not 1, 2, both or neither.")
    return LABELS[cell.casefold()]


def _read_sheets() -> pd.DataFrame:
    """Return `label` and `labelled_by` by `reply_id`, for the replies with a majority label."""
    columns = ["reply_id", "label", "labelled_by"]
    sheets = [pd.DataFrame(columns=columns, dtype=str)]
    first_votes: dict[tuple[str, str, str], tuple[str, str]] = {}
    for path in sorted(_get_directory().glob("[!~.]*")):
        if path.suffix.casefold() not in (".csv", *stimuli.WORKBOOKS):
            continue
        sheet = stimuli.read(path, columns, may_be_empty=columns[1:], categories=columns[2:])
        sheet["label"] = stimuli.parse_column(sheet, "label", _parse_label)
        sheet = sheet.assign(reply_id=sheet.reply_id.str.lower())[sheet.label != ""]
        stimuli.raise_on_invalid_rows(
            sheet, sheet.labelled_by == "", "labelled_by", "is empty; say who"
        )
        # A sheet saved in two formats is one vote. If they differ, neither is known to be newer.
        for line, reply_id, label, labeller in sheet.itertuples():
            key = (path.stem, reply_id, labeller)
            first_label, first_file = first_votes.setdefault(key, (label, path.name))
            if label != first_label:
                raise UndertowError(
                    f"{paths.format_relative_path(path)}, line {line}: "
                    f"{labeller} gave the label {label} here and "
                    f"{first_label} in {first_file}. Delete the file that is out of date."
                )
        sheets.append(sheet)
    votes = pd.concat(sheets).drop_duplicates()
    label_count = votes.groupby(["reply_id", "label"]).label.transform("size")
    total_count = votes.groupby("reply_id").label.transform("size")
    majority = votes[(2 * label_count > total_count).to_numpy()]
    return majority.groupby("reply_id").agg({"label": "first", "labelled_by": ", ".join})


def _read_frames(study: str) -> list[dict]:
    """Return the sampling frames of all samples of `study`."""
    frames = []
    for path in sorted(_get_directory().glob(f"{study}-*.json")):
        try:
            record = json.loads(path.read_bytes())
            if {key: record[key] for key in HEADER} != HEADER:
                raise ValueError(f"this version reads {HEADER}")
            frames += record["frames"]
        except (ValueError, KeyError, TypeError) as error:
            raise UndertowError(
                f"{paths.format_relative_path(path)} cannot be read: {error}"
            ) from error
    return frames
