"""The `conversations` stage: write each study's conversations as data for the report's browser."""

import hashlib
import json
from collections.abc import Hashable
from functools import cache, reduce
from typing import Any

import pandas as pd

from undertow import captions, counted, params, results, trials
from undertow.core import paths
from undertow.report import transcripts
from undertow.report.templating import format_data_script, write_output
from undertow.stats.tables import get_natural_sort_key

MAX_ROWS, MAX_WORDS = 50_000, 3_000_000
"""Limits for one study. A larger one is sampled, or its page would take seconds to open."""


def write_conversations() -> None:
    """Write a script of conversations for each study, and an index of the scripts."""
    index, settings = {}, params.load()
    paths.get_output_path("data/findings/conversations").mkdir(parents=True, exist_ok=True)
    for study, study_captions in captions.load_all().items():
        if not settings.get_study_models(study):
            continue
        verdicts = results.verdicts(study)
        rows = transcripts.load(study, _sample_verdicts(verdicts))
        design_columns = [
            column
            for column in verdicts
            if column not in {*trials.RESERVED_COLUMNS, "verdict_index"}
        ]
        facets = {
            column: sorted(map(str, verdicts[column].unique().tolist()), key=get_natural_sort_key)
            for column in ["model", "arm", "outcome", *design_columns, "part", "judge", "cut_off"]
        }
        columns = {
            name: {
                "heading": captions.format_heading(name, study_captions.columns),
                "values": values,
                "codes": _encode_column(rows[name], values),
            }
            for name, values in facets.items()
        }
        data = {"study": study, "columns": columns, **_encode_turns(rows), "total": len(verdicts)}
        script = format_data_script(data | {"verdict_indexes": rows.verdict_index.tolist()})
        write_output(f"data/findings/conversations/{study}.js", script)
        index[study] = {
            "models": facets["model"],
            "verdicts": counted.compute_digest(verdicts.sort_values("verdict_index")),
            "script": hashlib.sha256(script.encode()).hexdigest(),  # later stages read the script
        }
    write_output("data/findings/conversations.json", json.dumps(index))


def _sample_verdicts(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Shuffle `verdicts`, so that a filter's first matches are typical, and apply the limits."""
    rows = verdicts.sample(min(MAX_ROWS, len(verdicts)), random_state=0)
    return rows[rows.words.fillna(0).cumsum() <= MAX_WORDS]


def _encode_column(column: pd.Series, values: list[str]) -> list[int]:
    """Return the index in `values` of each entry of `column` as text."""
    codes, distinct = column.factorize(use_na_sentinel=False)
    return pd.Index(values).get_indexer(list(map(str, distinct.tolist())))[codes].tolist()


def _encode_turns(rows: pd.DataFrame) -> dict[str, list[Any]]:
    """Encode the conversations in `rows` as a prefix tree that stores each text once.

    Each of `turns` is (index of the previous turn or -1, index of its role, index of its text).
    For each row, `last_turns` has an index into `turns`, and `reasons` an index into `texts`.
    """
    texts: dict[Hashable, int] = {}
    turns: dict[Hashable, int] = {}

    def intern_text(text: str) -> int:
        return texts.setdefault(text, len(texts))

    @cache
    def intern_turn(previous: int, turn: tuple[str, str]) -> int:
        return turns.setdefault((previous, *map(intern_text, turn)), len(turns))

    last_turns = []
    prompt_ends: dict[Hashable, int] = {}  # by the identity of `messages`, which many rows share
    columns = (rows[c].tolist() for c in ("messages", "tools", "reasoning", "text", "tool_calls"))
    for messages, tools, *reply in zip(*columns, strict=True):
        if (key := (id(messages), tools)) not in prompt_ends:
            prompt_turns = transcripts.iter_prompt_turns(messages, tools)
            prompt_ends[key] = reduce(intern_turn, prompt_turns, -1)
        reply_turns = transcripts.iter_reply_turns(*reply)
        last_turns.append(reduce(intern_turn, reply_turns, prompt_ends[key]))
    reasons = list(map(intern_text, rows.reason.tolist()))
    return {
        "texts": list(texts),
        "turns": list(turns),
        "last_turns": last_turns,
        "reasons": reasons,
    }
