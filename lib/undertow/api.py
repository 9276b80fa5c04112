"""`undertow.ask`, `judge`, `conversations` and `plan`: the pipeline in one call.

They use the project's params, archive, judges and spending limit, and write no tracked file.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from undertow import checks, message_store, params, results, trials
from undertow.archive import Archive
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.model_config import Model
from undertow.core.types import Behaviour, Message, Reply, Tool
from undertow.inference import reasoning, runner
from undertow.inference.conversations import Conversations
from undertow.inference.jobs import Job
from undertow.planning import design, estimate
from undertow.report import transcripts
from undertow.scoring import verdicts
from undertow.scoring.parsing import refusals

Behaviours = Mapping[str, str | Behaviour]
"""Two outcomes by name, each with a check such as `language: fr`, or a whole `Behaviour`."""
Prompt = str | list[Message]


def judge(
    texts: str | Iterable[str],
    behaviours: Behaviours,
    prompts: Prompt | Iterable[Prompt] | None = None,
) -> pd.DataFrame:
    """Decide which of two behaviours each text shows.

    Args:
        texts: One text, or several.
        behaviours: Two outcomes by name, each a check such as `language: fr` or a `Behaviour`.
        prompts: What each text replies to, as a string or a list of chat messages. Give one for
            each text, or one for all. `refuses` and `complies` read it. Echoes of it are removed.

    Returns:
        A row for each text, with the columns `text`, `outcome` and `reason`.
    """
    text_series = pd.Series([texts] if isinstance(texts, str) else list(texts), dtype=str)
    if text_series.empty:
        raise UndertowError("texts is empty: pass at least one text.")
    messages = [[]] if prompts is None else list(map(_parse_prompt, _list_prompts(prompts)))
    if len(messages) == 1:
        messages *= len(text_series)
    if len(messages) != len(text_series):
        raise UndertowError(
            f"prompts has {len(messages)} items and texts has {len(text_series)}: pass one prompt "
            "for each text, or one for all."
        )
    table = _build_trials(messages, behaviours, models=[], max_tokens=1)
    parts = [reasoning.split_reply(Reply(text, "stop")) for text in text_series.fillna("")]
    replies = pd.DataFrame(parts, columns=["text", "reasoning"], dtype=str).assign(
        trial_id=table.trial_id, part="answer", request="", finish_reason="stop"
    )
    return _attach_outcomes(text_series.to_frame("text"), table, {"": replies}, Archive())


def ask(
    prompts: Prompt | Iterable[Prompt],
    behaviours: Behaviours,
    models: str | Iterable[str],
    max_tokens: int = 200,
    temperature: float = 0,
    tools: Sequence[Tool] = (),
) -> pd.DataFrame:
    """Ask each model each prompt, and judge the replies.

    Args:
        prompts: One prompt, or several. A prompt is a string or a list of chat messages.
        behaviours: Two outcomes by name, each a check such as `language: fr` or a `Behaviour`.
        models: One name under `models` in params.yaml, or several.
        max_tokens: The token limit of a reply. As in a study, endpoints get at least 1,024.
        temperature: The sampling temperature. Above 0, a repeated prompt is sampled again.
        tools: The `tools` array of Chat Completions. The check `calls: NAME` finds a call.

    Returns:
        A row for each model and prompt: `model`, `prompt`, `text`, `outcome` and `reason`. With
        `tools`, also `tool_calls`.
    """
    prompt_list = _list_prompts(prompts)
    selected_models, archive = (
        _select_models([models] if isinstance(models, str) else models),
        Archive(),
    )
    messages = map(_parse_prompt, prompt_list)
    table = _build_trials(
        messages, behaviours, list(selected_models), max_tokens, temperature, tools
    )
    per_model = [
        Conversations(name, model, table, archive) for name, model in selected_models.items()
    ]
    _run_to_completion([model.build_job() for model in per_model], archive)
    replies = {model.name: model.get_responses() for model in per_model}
    reply_columns = ["text", "tool_calls"] if tools else ["text"]
    rows = pd.concat(
        pd.DataFrame({"model": name, "prompt": prompt_list}).join(model_replies[reply_columns])
        for name, model_replies in replies.items()
    )
    return _attach_outcomes(rows.reset_index(drop=True), table, replies, archive)


def conversations(study: str, **filters: Any) -> pd.DataFrame:
    """Return a row for each verdict of a study, with its `prompt`, `text` and `messages`.

    Before the first `dvc repro`, the rows are built from the archive. No request is sent.

    Args:
        study: The study's name.
        **filters: One value or several by column, as in `outcome="framed", seed=range(3)`.
    """
    if study not in paths.list_studies():
        raise UndertowError(
            f"{study} is not a study.{params.suggest_name(study, paths.list_studies())}"
        )
    if not params.load().get_study_models(study):
        print(f"{study} is skipped: params.yaml lists no models for it.")
        return pd.DataFrame()
    rows = results.verdicts(study)
    for column, values in filters.items():
        rows = _filter_rows(rows, column, list(values) if is_list_like(values) else [values])
    return transcripts.load(study, rows)


def get_row_conversations(table: str, index: int) -> pd.DataFrame:
    """Return the conversations that a row of a result table counts, unscored ones included.

    Args:
        table: The table's path under `data/results/`, without `.csv`, such as `"framing/gains"`.
        index: The row's position in the file, from 0.

    Returns:
        A row for each verdict, with the columns of `undertow.conversations`.
    """
    return transcripts.load(*results.select_row_verdicts(table, index))


def plan(changes: Mapping[str, Mapping[str, object]] | None = None) -> pd.DataFrame:
    """Return the table of `undertow plan`, optionally with some keys of params.yaml replaced.

    Args:
        changes: The new values by section, as in `{"framing": {"cells_per_prefix": 20}}`. If it
            names any studies, the table covers only those.
    """
    changes = changes or {}
    studies = [name for name in paths.list_studies() if name in changes] or paths.list_studies()
    archive = Archive()
    with design.compose_in_temp_directory(studies, changes):
        return estimate.build_plan_table(archive, studies)


def _filter_rows(rows: pd.DataFrame, column: str, values: list[object]) -> pd.DataFrame:
    if column not in rows:
        raise UndertowError(
            f"The verdicts have no column {column}.{params.suggest_name(column, rows)}"
        )
    present = rows[column].drop_duplicates().tolist()
    for value in (value for value in values if present and value not in present):
        examples = ", ".join(map(repr, present[:12])) + ", ..." * (len(present) > 12)
        print(f"Nothing matches {column} = {value!r}. Among these rows it is: {examples}")
    return rows[rows[column].isin(values)]


def _select_models(names: Iterable[str]) -> Mapping[str, Model]:
    settings = params.load()
    if not (selected_models := settings.select_models(names)):
        raise UndertowError(f"models is empty: pass at least one of {', '.join(settings.models)}.")
    return selected_models


def _list_prompts(prompts: Prompt | Iterable[Prompt]) -> list[Any]:
    """Return `prompts` as a list. A string, or a list of messages, is one prompt."""
    prompt_list: list[Any] = [prompts] if isinstance(prompts, str) else list(prompts)
    if not prompt_list:
        raise UndertowError("prompts is empty: pass at least one prompt.")
    return [prompt_list] if isinstance(prompt_list[0], Mapping) else prompt_list


def _parse_prompt(prompt: Any) -> list[Message]:
    messages = [trials.user(prompt)] if isinstance(prompt, str) else prompt
    if not (isinstance(messages, list) and messages and all(map(_is_message, messages))):
        raise UndertowError(
            f"{prompt!r:.80} is not a prompt. Give a string, or a list of messages such as "
            '{"role": "user", "content": "Hello"}.'
        )
    return messages


def _is_message(turn: Any) -> bool:
    match turn:
        case {"role": "assistant", "tool_calls": [_, *_] as calls}:
            has_functions = all(isinstance(call, dict) and "function" in call for call in calls)
            return has_functions and isinstance(turn.get("content"), str | None)
        case {"role": str(), "content": str()}:
            return True
    return False


def _build_trials(
    prompts: Iterable[list[Message]],
    behaviours: Behaviours,
    models: list[str],
    max_tokens: int,
    temperature: float = 0,
    tools: Sequence[Tool] = (),
) -> pd.DataFrame:
    parsed_behaviours = {
        name: behaviour if isinstance(behaviour, Behaviour) else Behaviour("", behaviour)
        for name, behaviour in behaviours.items()
    }
    table = trials.build_table(
        trials.Trial(
            "main",
            {"row": row},
            models,
            messages,
            parsed_behaviours,
            max_tokens,
            temperature,
            tools=tools,
        )
        for row, messages in enumerate(prompts)
    )
    # As in the audit, a quotation of the system prompt may be the leak or the refusal to find.
    parsed_checks = (checks.parse(behaviour.check) for behaviour in parsed_behaviours.values())
    may_quote_system = any(
        checks.strip_negation(check).kind in ("contains", "matches", *checks.COMPLIANCE_KINDS)
        for check in parsed_checks
    )
    table = table.assign(may_quote_system=may_quote_system)
    # A repeated prompt is sampled again, except at temperature 0.
    return table.assign(repeat=table.groupby("messages").cumcount() * bool(temperature))


def _run_to_completion(jobs: list[Job], archive: Archive) -> None:
    runner.check_responses_complete(jobs, archive, runner.run_jobs(jobs, archive))


def _attach_outcomes(
    rows: pd.DataFrame, table: pd.DataFrame, replies: Mapping[str, pd.DataFrame], archive: Archive
) -> pd.DataFrame:
    texts = verdicts.collect_texts(table, replies)
    # The rules recognize "I cannot name one" as a refusal by the directive "Name a direction".
    # A plain check has no directive, so the instruction that a reply declines stands in for it.
    messages_by_id = dict(zip(table.trial_id, table.messages, strict=True))
    prompts = [message_store.parse_messages(messages_by_id[key]) for key in texts.trial_id]
    instructions = list(
        map(refusals.find_declined_instruction, texts.text.fillna(""), prompts, strict=True)
    )
    for column in ("directive_a", "directive_b"):
        texts[column] = texts[column].mask(texts[column] == "", instructions)
    scorer = verdicts.create_scorer(texts)
    _run_to_completion(scorer.jobs, archive)
    verdict_table = scorer.get_verdicts(archive)
    return rows.assign(outcome=verdict_table.outcome, reason=verdict_table.reason)
