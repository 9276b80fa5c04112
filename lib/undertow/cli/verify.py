"""`undertow verify`: repeat a sample of requests, and compare with the archived replies."""

import random
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pandas as pd

from undertow import params, trials
from undertow.archive import Archive, make_billed_key
from undertow.core.errors import UndertowError
from undertow.core.types import Reply, ResponseCallback
from undertow.inference.conversations import Conversations
from undertow.inference.jobs import Job
from undertow.inference.runner import check_responses_complete, run_jobs
from undertow.planning import design
from undertow.scoring import verdicts


class _OverlayArchive(Archive):
    """An archive in which `keys` map to new, in-memory replies. Only their cost is stored."""

    def __init__(self, keys: list[str]) -> None:
        super().__init__()
        self.replacements: dict[str, Reply | None] = dict.fromkeys(keys)

    def fetch(self, keys: Collection[str]) -> dict[str, Reply]:
        archived = super().fetch(keys)
        return {
            key: reply for key in archived if (reply := self.replacements.get(key, archived[key]))
        }

    @contextmanager
    def open_writer(self) -> Iterator[ResponseCallback]:
        with super().open_writer() as write_reply:

            def intercept_reply(key: str, reply: Reply) -> None:
                if key in self.replacements:
                    self.replacements[key] = reply
                if key not in self.replacements or reply.cost:
                    write_reply(make_billed_key() if key in self.replacements else key, reply)

            yield intercept_reply


def verify_replies(size: int, seed: int, names: list[str]) -> list[str]:
    """Repeat `size` requests, sampled with `seed`, per study for the models `names`, or all."""
    settings = params.load()
    selected_models = settings.select_models(names or settings.models)
    if size < 1:
        raise UndertowError(f"--size is {size}, expected at least 1.")
    rows, archive = [], Archive()
    for study in design.iter_study_requests(archive):
        for job in study.models:
            archived_keys = sorted(
                key for key in job.fetch_replies(archive) if not job.requests[key].scores_openings
            )
            if archived_keys and job.name in selected_models:
                keys = random.Random(seed).sample(archived_keys, min(size, len(archived_keys)))
                sample = Job(job.name, job.model, {key: job.requests[key] for key in keys})
                rows.append({"study": study.study} | _compare_replies(study.study, sample, archive))
    if not rows:
        raise UndertowError("The current design has no archived reply to check.")
    return [pd.DataFrame(rows).to_string(index=False)]


def _compare_replies(study: str, sample: Job, archive: Archive) -> dict[str, object]:
    table = trials.load(study)
    conversations = Conversations(sample.name, sample.model, table, archive)
    conversations.build_job()  # adds the follow-ups, which must quote the archived replies

    def get_outcomes(source: Archive) -> pd.Series:
        conversations.archive = source
        replies = conversations.get_responses()
        texts = verdicts.collect_texts(
            table, {conversations.name: replies[replies.request.isin(sample.requests)]}
        )
        scorer = verdicts.create_scorer(texts, study)
        check_responses_complete(scorer.jobs, source, run_jobs(scorer.jobs, source, study))
        return scorer.get_verdicts(source).groupby("request").outcome.agg(list)

    archived_outcomes, overlay = get_outcomes(archive), _OverlayArchive(list(sample.requests))
    check_responses_complete([sample], overlay, run_jobs([sample], overlay, study))
    old, new = sample.fetch_replies(archive), sample.fetch_replies(overlay)
    return {
        "model": sample.name,
        "asked": len(old),
        "same_text": sum(
            (new[key].text, new[key].tool_calls) == (old[key].text, old[key].tool_calls)
            for key in old
        ),
        "same_verdict": int((get_outcomes(overlay) == archived_outcomes).sum()),
    }
