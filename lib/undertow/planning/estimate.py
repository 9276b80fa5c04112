"""Estimate the calls, tokens and cost of the current design, without sending anything."""

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import fmean

import numpy as np
import pandas as pd

from undertow import message_store, params, trials
from undertow.archive import Archive
from undertow.core.model_config import EMBEDDED, EndpointModel, Model
from undertow.core.types import Case, Request
from undertow.inference import conversations, costs, extras
from undertow.inference.jobs import Job
from undertow.planning import design
from undertow.scoring import verdicts

REPLY_TOKENS = 150
THINKING_TOKENS = 1000
"""The lengths assumed for a model that has no archived replies."""
PLACEHOLDER_SENTENCE = "Here is a reply that runs to about the usual length. "
LENGTH_BIN_RATIO = 1.05
JUDGED_COLUMNS = [
    *("messages", "judge_reasoning", "is_rule"),
    *("name_a", "directive_a", "check_a", "name_b", "directive_b", "check_b"),
]
"""The columns of a trial that determine its judges' requests."""
NUMERIC_COLUMNS = [
    *("calls", "archived", "to_ask", "later"),
    *("prompt_tokens", "completion_tokens", "cost", "worst_cost"),
]
COLUMNS = ["study", "role", "model", *NUMERIC_COLUMNS]

WeightedRequests = list[tuple[Request, int]]
"""Representative requests, each with the number of real requests that it stands for."""


def build_plan_table(archive: Archive, studies: Iterable[str] = ()) -> pd.DataFrame:
    """Return a row for each model and judge of `studies`, or of all, given `archive`.

    A request that several rows share is counted under `to_ask` in the first of them.
    """
    rows = []
    counted_keys: set[str] = set()
    for study in design.iter_study_requests(archive, studies):
        later = [
            _predict_follow_ups(model_conversations, archive)
            for model_conversations in study.conversations
        ]
        later += _predict_judge_requests(study, archive)
        roles = ["model"] * len(study.models) + ["judge"] * len(study.judges)
        for role, job, expected in zip(roles, study.models + study.judges, later, strict=True):
            if job.requests or expected:
                rows.append(
                    [study.study, role, *_estimate_job(job, expected, archive, counted_keys)]
                )
                counted_keys.update(job.requests)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"cost": float, "worst_cost": float})


def require_design_extras() -> None:
    """Require the optional packages of each model or judge that has requests to send."""
    settings = params.load()
    models: dict[str, Model] = {}
    studies = []
    for study in filter(settings.get_study_models, settings.studies):
        judges: Mapping[str, Model] = settings.get_judge_models(study) or {"embedded": EMBEDDED}
        study_models = {**settings.get_study_models(study), **judges}
        if any(map(extras.get_missing_extras, study_models.values())):
            models |= study_models
            studies.append(study)
    if studies:
        with design.compose_in_temp_directory(studies, {}):
            plan = build_plan_table(Archive(), studies)
        incomplete_names = plan.model[plan.to_ask + plan.later > 0]
        extras.require_extras({name: models[name] for name in incomplete_names})


def _estimate_job(
    job: Job, later: WeightedRequests, archive: Archive, counted_keys: set[str]
) -> list[object]:
    missing = job.get_missing_requests(archive)
    to_ask = [(request, 1) for key, request in missing.items() if key not in counted_keys]
    mean_length = _estimate_completion_tokens(job, archive)
    prompt_tokens = completion_tokens = max_completion_tokens = 0.0
    limits: dict[int | None, float] = {}
    for request, count in to_ask + later:
        if request.max_tokens not in limits:
            limits[request.max_tokens] = costs.get_token_limit(job.model, request) or float("nan")
        limit = limits[request.max_tokens]
        prompt_tokens += count * costs.estimate_prompt_tokens(request.messages, request.tools)
        completion_tokens += count * min(mean_length, limit)
        max_completion_tokens += count * limit
    later_count = sum(count for _, count in later)
    return [
        job.name,
        len(job.requests) + later_count,
        len(job.requests) - len(missing),
        len(to_ask),
        later_count,
        round(prompt_tokens),
        round(completion_tokens),
        _compute_cost(job.model, prompt_tokens, completion_tokens),
        _compute_cost(job.model, prompt_tokens, max_completion_tokens),
    ]


def _compute_cost(model: Model, prompt: float, completion: float) -> float | None:
    if not isinstance(model, EndpointModel) or not prompt:
        return 0
    return costs.compute_price(model.prices, prompt, completion) if model.prices else None


def _estimate_completion_tokens(job: Job, archive: Archive) -> float:
    counts = [reply.completion_tokens for reply in job.fetch_replies(archive).values()]
    known = [count for count in counts if count is not None]
    return fmean(known) if known else REPLY_TOKENS + THINKING_TOKENS * job.model.thinks


def _predict_follow_ups(
    model_conversations: conversations.Conversations, archive: Archive
) -> WeightedRequests:
    first_turns = {
        (model_conversations.keys[index, "prediction"], prompt.follow_up)
        for index, prompt in enumerate(model_conversations.prompts)
        if prompt.follow_up
    }
    placeholder_reply = trials.assistant(_make_placeholder(REPLY_TOKENS))
    expected = []
    replies = archive.fetch([key for key, _ in first_turns])
    for key, follow_up in first_turns:
        if key not in replies:
            first = model_conversations.requests[key]
            messages = [*first.messages, placeholder_reply, trials.user(follow_up)]
            expected.append((Request(messages, first.max_tokens), 1))
    return expected


def _predict_judge_requests(
    study: design.StudyRequests, archive: Archive
) -> list[WeightedRequests]:
    """Return each judge's requests about placeholders for the missing replies."""
    representatives = _find_representative_trials(study.trials)
    missing = pd.concat(_list_missing_turns(model, archive) for model in study.conversations)
    missing["trial_id"] = missing.trial_id.map(representatives).astype(str)
    turns = missing.value_counts(["trial_id", "part", "thinks"], sort=False).reset_index()
    # `request` carries each turn's weight through `collect_texts`.
    responses = turns.assign(
        text=_make_placeholder(REPLY_TOKENS),
        reasoning=turns.thinks.map({True: _make_placeholder(THINKING_TOKENS)}),
        finish_reason="stop",
        request=turns["count"].astype(str),
    )
    texts = design.collect_texts(study.trials, {"": responses})
    scorer = verdicts.create_scorer(texts, study.study)
    case_counts: Counter[Case | None] = Counter()
    for index, weight in zip(scorer.case_indexes, texts.request, strict=True):
        case_counts[scorer.cases[index]] += int(weight)
    return [
        [
            (job.requests[key], case_counts[case])
            for case, keys in scorer.keys.items()
            for key in keys[index]
        ]
        for index, job in enumerate(scorer.jobs)
    ]


def _find_representative_trials(table: pd.DataFrame) -> pd.Series:
    """Map each trial id to the first with equal behaviours and a similar conversation length."""
    lengths = [
        costs.estimate_prompt_tokens(message_store.parse_messages(messages))
        for messages in table.messages
    ]
    length_bins = np.log1p(lengths) // np.log(LENGTH_BIN_RATIO)
    groups = table.assign(messages=length_bins).groupby(JUDGED_COLUMNS, dropna=False, sort=False)
    return groups.trial_id.transform("first").set_axis(table.trial_id)


def _list_missing_turns(
    model_conversations: conversations.Conversations, archive: Archive
) -> pd.DataFrame:
    """Return the `trial_id`, `part` and `thinks` of each turn that has no reply in `archive`."""
    replies = archive.fetch(model_conversations.requests)
    turns = [turn for turn, key in model_conversations.keys.items() if key not in replies]
    turns += [(index, "answer") for index, part in turns if part == "prediction"]
    table = pd.DataFrame(turns, columns=["prompt_index", "part"]).astype({"part": str})
    return model_conversations.trials.merge(table).assign(thinks=model_conversations.model.thinks)


def _make_placeholder(tokens: int) -> str:
    return PLACEHOLDER_SENTENCE * (tokens * costs.CHARACTERS_PER_TOKEN // len(PLACEHOLDER_SENTENCE))
