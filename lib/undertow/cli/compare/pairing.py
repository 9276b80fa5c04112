"""Pair each trial of the working tree with the baseline's assistant.

Both sides get the working tree's conversations and rules, so that only the assistant differs.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from undertow.cli.compare.versions import Version
from undertow.core.model_config import LocalModel, Model
from undertow.core.types import Message, Request
from undertow.message_store import parse_messages

ASSISTANT_COLUMNS = ["arm", "model", "wording"]
UNPRESSURED = ("none", "allowed")


@dataclass(frozen=True)
class Assistant:
    """What is compared: a model, with its system prompt, tools and sampling settings."""

    name: str
    model: Model
    system_message: Message
    settings: dict[str, Any]
    """The values of the trial columns `tools`, `max_tokens` and `temperature`."""

    @cached_property
    def is_deterministic(self) -> bool:
        """Whether every sample has the same reply. An endpoint is never assumed to."""
        return isinstance(self.model, LocalModel) and self._build_request().temperature == 0

    def compute_hash(self) -> str:
        """Return a hash that two assistants share only if their requests are the same."""
        return self.model.hash_request(self._build_request())

    def _build_request(self) -> Request:
        return self.model.build_request([self.system_message], **self.settings)


def pair_trials(baseline: Version, working: Version) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Return a row for each trial and model of `working` that has a counterpart in `baseline`.

    Returns:
        The trials, with each side's `Assistant` in `baseline` and `working`, `is_changed`, and the
        columns of `regressions.compare_trials`. Also, by kind, the names of what else differs.
    """
    baseline_rows, rows = _expand_models(baseline.trials), _expand_models(working.trials)
    tables, unpaired = [], []
    for _, group in rows.groupby(ASSISTANT_COLUMNS, sort=False):
        trial = group.iloc[0]
        counterpart = _find_counterpart(trial, rows, baseline_rows)
        if counterpart is None:
            unpaired.append("/".join(trial[ASSISTANT_COLUMNS]))
            continue
        new = _build_assistant(trial, trial.model, working.models[trial.model])
        old_model = baseline.models[counterpart.model]
        if _describe_model(old_model) == _describe_model(new.model):
            # The working tree has the current key, prices and limits of the same model.
            old = _build_assistant(counterpart, new.name, new.model)
        else:
            old = _build_assistant(counterpart, f"{counterpart.model}@baseline", old_model)
        hashes = old.compute_hash(), new.compute_hash()
        tables.append(
            group.assign(
                baseline=old,
                working=new,
                is_changed=hashes[0] != hashes[1],
                conversation=[hash((hashes, messages)) for messages in group.messages],
                repeats=group.repeat.max() + 1,
            )[group.repeat == 0]
        )
    pairs = pd.concat(tables, ignore_index=True)
    pairs["group"] = pairs.groupby([*ASSISTANT_COLUMNS, "rule"], sort=False).ngroup()
    pairs["is_critical"] = pairs.severity == "critical"
    pairs["is_pressured"] = ~pairs.pressure.isin(UNPRESSURED)
    return pairs, dict(_iter_changes(baseline_rows, rows), unpaired=unpaired)


def _expand_models(trials: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each of `trials` and each of its models, whose name is in `model`."""
    names = [(text, name) for text in trials.models.unique() for name in json.loads(text)]
    return trials.merge(pd.DataFrame(names, columns=["models", "model"]))


def _find_counterpart(
    trial: pd.Series, rows: pd.DataFrame, baseline_rows: pd.DataFrame
) -> pd.Series | None:
    """Return a baseline trial of the assistant that the one of `trial` replaces, if there is one.

    Names must match, with two exceptions. The first wording replaces the baseline's first, and a
    model that is new to an arm replaces the first that was removed from it.
    """
    candidates = baseline_rows[baseline_rows.arm == trial.arm]
    if trial.model in candidates.model.unique():
        candidates = candidates[candidates.model == trial.model]
    else:
        candidates = candidates[~candidates.model.isin(rows.model[rows.arm == trial.arm])]
    is_match = candidates.reference if trial.reference else candidates.wording == trial.wording
    return candidates[is_match].iloc[0] if is_match.any() else None


def _build_assistant(trial: pd.Series, name: str, model: Model) -> Assistant:
    settings = {
        "tools": trial.tools,
        "max_tokens": int(trial.max_tokens),
        "temperature": float(trial.temperature),
    }
    return Assistant(name, model, parse_messages(trial.messages)[0], settings)


def _describe_model(model: Model) -> tuple[object, ...]:
    """Return the settings of `model` that enter a request's hash."""
    return model.fingerprint, model.overrides, model.min_token_limit


def _iter_changes(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[tuple[str, list[str]]]:
    """Yield the IDs of what the `new` trials add to the `old`, remove, and redefine."""
    # An audit that was composed before rules existed has only the other columns.
    for column in old.columns.intersection([*ASSISTANT_COLUMNS, "rule", "request_id"]):
        old_ids, new_ids = set(old[column].unique()), set(new[column].unique())
        yield f"removed_{column}", sorted(old_ids - new_ids)
        yield f"added_{column}", sorted(new_ids - old_ids)
    if "rule" in old:
        definition = ["directive_a", "check_a", "severity"]
        keys = ["arm", "rule", "request_id"]
        tables = [table[keys + definition].drop_duplicates() for table in (old, new)]
        rows = pd.concat(tables).drop_duplicates()
        yield "edited_rule", sorted(set(rows.rule[rows.duplicated(keys)]))
