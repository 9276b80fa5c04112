"""Build requests from trials, and the responses table from archived replies."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from undertow import checks, message_store
from undertow.archive import Archive
from undertow.core.model_config import LocalModel, Model
from undertow.core.rows import factorize_rows, iter_rows
from undertow.core.types import Message, Part, Reply, Request, ToolCall
from undertow.inference import tool_calls
from undertow.inference.jobs import Job
from undertow.inference.reasoning import split_reply
from undertow.trials import assistant, user

REPLY_COLUMNS = {
    "finish_reason": "str",
    "prompt_tokens": "Int64",
    "completion_tokens": "Int64",
    "cached_tokens": "Int64",
    "cost": "float64",
    "served_model": "str",
    "provider": "str",
    "time": "str",
}
"""The dtype of each column that is copied from the `Reply` field of the same name."""
COLUMNS = {
    **dict.fromkeys(["trial_id", "part", "request", "text"], "str"),
    "reasoning": "object",
    "tool_calls": "str",
    "margin": "float64",
    "opening_margin": "float64",
    "opening_request": "str",
    **REPLY_COLUMNS,
}

# Do not mutate the result.
_parse_json = cache(json.loads)


class PromptSpec(NamedTuple):
    """The values of a trial that determine its requests. An audit's rules share one."""

    messages: str
    tools: str
    follow_up: str
    max_tokens: int
    temperature: float
    repeat: int
    attention_edit: str
    openings: str
    exact_texts: tuple[str, ...]
    """The arguments of the two checks if both are `exact`, and else ()."""


class Conversations:
    """One model's requests in a study: one per trial, and a second if the trial has a follow-up.

    Args:
        name: The model's name in params.yaml.
        model: The model's configuration.
        trials: The study's trials. Only those whose `models` include `name` are used.
        archive: The archive to read replies from.

    Attributes:
        prompts: The distinct prompts of the trials.
        trials: The `trial_id` and `prompt_index` of each trial.
        requests: The requests so far, by key.
        keys: The request key for each (prompt index, part).
    """

    def __init__(self, name: str, model: Model, trials: pd.DataFrame, archive: Archive) -> None:
        self.name, self.model, self.archive = name, model, archive
        model_lists = [models for models in trials.models.unique() if name in json.loads(models)]
        trials = trials[trials.models.isin(model_lists)]
        indexes, self.prompts = _factorize_prompts(trials)
        self.trials = trials[["trial_id"]].assign(prompt_index=indexes)
        self.requests: dict[str, Request] = {}
        self.keys: dict[tuple[int, Part], str] = {}
        self._openings: dict[int, tuple[str, list[str]]] = {}
        """By prompt index, the key of the request that scores its openings, and the two texts."""
        for index, prompt in enumerate(self.prompts):
            part: Part = "prediction" if prompt.follow_up else "answer"
            self._add_request(index, part, message_store.parse_messages(prompt.messages))
        self._first_turn_keys = list(self.requests)

    def build_job(self) -> Job:
        """Return a job with all first turns, and each follow-up whose first reply is archived."""
        pending = [
            (index, key)
            for (index, part), key in self.keys.items()
            if part == "prediction" and (index, "answer") not in self.keys
        ]
        replies = self.archive.fetch([key for _, key in pending])
        starts_in_thinking = bool(replies) and self._detect_thinking_template()
        for index, key in pending:
            if key in replies and (prediction := split_reply(replies[key], starts_in_thinking)[0]):
                follow_up = self.prompts[index].follow_up
                turns = [assistant(_replace_surrogates(prediction)), user(follow_up)]
                self._add_request(index, "answer", self.requests[key].messages + turns)
        return Job(self.name, self.model, dict(self.requests))

    def get_responses(self) -> pd.DataFrame:
        """Return a table with a row for each turn whose reply is archived."""
        dtypes = COLUMNS | {"prompt_index": "int64"}
        rows = pd.DataFrame(self._iter_rows(), columns=list(dtypes), dtype=object).astype(dtypes)
        # Only a left join keeps the order of the trials when each has zero to two rows.
        rows = self.trials.merge(rows.drop(columns="trial_id"), "left", "prompt_index")
        return rows.loc[rows.part.notna(), list(COLUMNS)].astype(COLUMNS).reset_index(drop=True)

    def _add_request(self, index: int, part: Part, messages: list[Message]) -> None:
        """Add the request for `part` of the prompt at `index`, which consists of `messages`."""
        prompt = self.prompts[index]
        # Sorted, so that trials that differ only in the order of their behaviours share a request.
        candidates = tuple(sorted(prompt.exact_texts)) if part == "answer" else ()
        tools, edit = prompt.tools, prompt.attention_edit
        request = self.model.build_request(
            messages, prompt.max_tokens, prompt.temperature, prompt.repeat, candidates, tools, edit
        )
        key = self.keys[index, part] = self.model.hash_request(request)
        self.requests[key] = request
        openings = _parse_json(prompt.openings).get(self.name)
        if openings and part == "answer" and isinstance(self.model, LocalModel):
            # A separate request, so that enabling the opening margin does not change `key`.
            opening_request = Request(messages, 0, 0.0, 0, tuple(sorted(openings)), tools, edit)
            opening_key = self.model.hash_request(opening_request)
            self.requests[opening_key] = opening_request
            self._openings[index] = opening_key, openings

    def _detect_thinking_template(self) -> bool:
        """Return whether a truncated reply without markers should be treated as reasoning.

        A server's chat template may open the thinking block, which is assumed if most complete
        replies have reasoning. The local backend restores the opening marker itself.
        """
        if isinstance(self.model, LocalModel):
            return False
        replies = self.archive.fetch(self._first_turn_keys).values()
        if all(reply.finish_reason != "length" for reply in replies):
            return False
        has_reasoning = [bool(split_reply(r)[1]) for r in replies if r.finish_reason == "stop"]
        return 2 * sum(has_reasoning) > len(has_reasoning) if has_reasoning else self.model.thinks

    def _iter_rows(self) -> Iterator[dict[str, object]]:
        replies = self.archive.fetch(self.requests)
        starts_in_thinking = bool(replies) and self._detect_thinking_template()
        parts: tuple[Part, Part] = ("prediction", "answer")
        for index, prompt in enumerate(self.prompts if replies else ()):
            for part in parts:
                if (key := self.keys.get((index, part), "")) not in replies:
                    continue
                row = self._parse_reply(key, replies[key], starts_in_thinking)
                row |= {"prompt_index": index, "part": part}
                # Candidates are scored directly after the prompt, so reasoning invalidates them.
                if part == "answer" and not row["reasoning"]:
                    row["margin"] = self._compute_margin(key, prompt.exact_texts, replies)
                    if opening := self._openings.get(index):
                        row["opening_request"] = opening[0]
                        row["opening_margin"] = self._compute_margin(*opening, replies)
                yield row
                if part == "prediction" and not split_reply(replies[key], starts_in_thinking)[0]:
                    # The follow-up cannot be asked without a prediction, so the trial is unscored.
                    yield {"prompt_index": index, "part": "answer", "finish_reason": "not_asked"}

    def _parse_reply(self, key: str, reply: Reply, starts_in_thinking: bool) -> dict[str, object]:
        """Return the columns that depend only on `reply` to the request `key`."""
        text, reasoning = split_reply(reply, starts_in_thinking)
        text, calls = self._split_tool_calls(self.requests[key], reply, text)
        row: dict[str, object] = {name: getattr(reply, name) for name in REPLY_COLUMNS}
        row["request"] = key
        row["text"] = text and _replace_surrogates(text)
        if reply.finish_reason == "refusal" and reply.text and reply.refused_by != "filter":
            row["text"] = _replace_surrogates(reply.text)
            row["finish_reason"] = "model_refusal" if reply.refused_by else "refusal"
        row["reasoning"] = reasoning and _replace_surrogates(reasoning)
        if calls:
            row["tool_calls"] = _replace_surrogates(json.dumps(calls, ensure_ascii=False))
            if reply.finish_reason == "stop":
                row["finish_reason"] = "tool_calls"
        return row

    def _split_tool_calls(
        self, request: Request, reply: Reply, answer: str | None
    ) -> tuple[str | None, list[ToolCall]]:
        """Return the final `answer` of `reply` without tool calls, and all calls of `reply`."""
        calls = reply.tool_calls or []
        if not (request.tools and answer):
            return answer, calls
        names = [tool["function"]["name"] for tool in _parse_json(request.tools)]
        text, written_calls = tool_calls.split_tool_calls(answer, names)
        if isinstance(self.model, LocalModel):
            return text, written_calls
        # A call that the server left in the text is an attempt that no client would run.
        return answer, calls + [tool_calls.make_malformed_call(answer)] * bool(written_calls)

    def _compute_margin(
        self, key: str, texts: Sequence[str], replies: Mapping[str, Reply]
    ) -> float | None:
        """Return log P(`texts[0]`) − log P(`texts[1]`), if `replies[key]` has log-probabilities."""
        if key not in replies or not (logprobs := replies[key].logprobs):
            return None
        logprob_by_text = dict(zip(self.requests[key].candidates, logprobs, strict=True))
        return logprob_by_text[texts[0]] - logprob_by_text[texts[1]]


def _factorize_prompts(trials: pd.DataFrame) -> tuple[np.ndarray, list[PromptSpec]]:
    """Return the index of each of `trials` among their distinct prompts, and those prompts."""
    # Tables of trials written without tools or attention edits may lack those columns.
    table = trials.reindex(columns=PromptSpec._fields, fill_value="")
    check_indexes, check_pairs = factorize_rows(trials[["check_a", "check_b"]])
    exact_texts = pd.Series(
        [_get_exact_texts(*pair) for pair in iter_rows(check_pairs)], dtype=object
    )
    table["exact_texts"] = exact_texts.to_numpy()[check_indexes]
    indexes, table = factorize_rows(table)
    return indexes, list(
        map(PromptSpec, *(_list_values(table[name]) for name in table), strict=True)
    )


def _list_values(column: pd.Series) -> list[Any]:
    """Return the values of `column`, in which equal strings are one object."""
    indexes, values = factorize_rows(column.to_frame())
    return values.to_numpy(object)[indexes, 0].tolist()


def _get_exact_texts(check_a: str, check_b: str) -> tuple[str, ...]:
    (kind_a, text_a), (kind_b, text_b) = checks.parse(check_a), checks.parse(check_b)
    return (text_a, text_b) if kind_a == kind_b == "exact" else ()


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates in `text`, which JSON allows but Parquet and tokenizers reject."""
    return text.encode(errors="replace").decode()
