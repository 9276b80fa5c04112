"""Detect, from the replies, a served model that changed or a token limit that is too low."""

import json
import shlex
from collections.abc import Collection, Iterable

from undertow.archive import Archive, files
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.model_config import ENDPOINT_TOKENS, REASONING_TOKENS, EndpointModel
from undertow.core.types import Reply, ResponseCallback
from undertow.inference import costs, reasoning
from undertow.inference.jobs import Job

HELD_SUFFIX = ":held"


class ResponseMonitor:
    """Passes the replies of `job` to `on_reply`, and raises if further ones would be wasted."""

    def __init__(self, job: Job, archive: Archive, on_reply: ResponseCallback) -> None:
        self.job, self.archive, self._on_reply = job, archive, on_reply
        self._reply_count = self._unanswered_count = self._at_limit_count = 0
        archived = job.fetch_replies(archive).values()
        # The first served model is stored, since another study's replies are not in this job.
        self._served_path = archive.state_directory / "served" / job.model.fingerprint
        self._served_models = _get_served_models(archived)
        if self._served_path.exists():
            self._served_models.add(self._served_path.read_text("utf-8"))
        if message := _describe_served_models(job, self._served_models):
            raise UndertowError(message)
        for reply in archived:
            self._count_reply(reply)
        self._check_token_limit()

    def release_held_replies(self) -> None:
        """Archive the held replies as answers, if `served_as` now allows them."""
        missing = self.job.get_missing_requests(self.archive)
        held = self.archive.fetch([key + HELD_SUFFIX for key in missing])
        allowed = [
            (key.removesuffix(HELD_SUFFIX), reply)
            for key, reply in held.items()
            if not _describe_served_models(
                self.job, self._served_models | _get_served_models([reply])
            )
        ]
        if allowed:
            self.archive.add(allowed)

    def record_reply(self, key: str, reply: Reply) -> None:
        """Archive `reply` under `key`, or hold it if a different model served it."""
        served_models = self._served_models | _get_served_models([reply])
        if message := _describe_served_models(self.job, served_models):
            self._on_reply(key + HELD_SUFFIX, reply)
            raise UndertowError(message)
        self._on_reply(key, reply)
        if served_models and not self._served_models:
            path = self._served_path
            with files.wrap_write_errors(path), paths.atomic_write(path) as temp_path:
                temp_path.write_text(min(served_models), "utf-8")
        self._served_models = served_models
        self._count_reply(reply)
        self._check_token_limit()

    def _count_reply(self, reply: Reply) -> None:
        self._reply_count += 1
        model = self.job.model
        if reply.finish_reason == "length" and model.has_default_token_limit and not model.thinks:
            self._unanswered_count += reasoning.split_reply(reply)[0] is None
            if isinstance(model, EndpointModel):
                self._at_limit_count += costs.count_completion_tokens(reply) > ENDPOINT_TOKENS / 2

    def _check_token_limit(self) -> None:
        """Reasoning can have no markers. Then only the length of the replies shows it."""
        total = self._reply_count
        if self._unanswered_count >= max(3, total / 4):
            evidence = f"{self._unanswered_count} of {total} replies ended before any answer"
        elif self._at_limit_count >= max(4, 0.75 * total):
            evidence = f"{self._at_limit_count} of {total} replies reached the token limit"
        else:
            return
        raise UndertowError(
            f"{evidence}, so this model seems to think first. {_suggest_reasoning(self.job)}"
        )


def describe_mixed_models(job: Job, replies: Iterable[Reply]) -> str:
    """Return an error message if several models served the `replies` of `job`, or else ""."""
    return _describe_served_models(job, _get_served_models(replies))


def describe_truncated_reasoning(job: Job, replies: Collection[Reply]) -> str:
    """Return a warning if a default token limit left `replies` of `job` unanswered, or else ""."""
    if not (isinstance(job.model, EndpointModel) and job.model.has_default_token_limit):
        return ""
    unanswered_count = sum(
        reply.finish_reason == "length"
        and reasoning.split_reply(reply)[0] is None
        and costs.count_completion_tokens(reply) < REASONING_TOKENS / 2
        for reply in replies
    )
    if not unanswered_count:
        return ""
    remedy = _suggest_reasoning(job)
    if job.model.thinks:
        remedy = (
            "They stopped at a lower limit than the present one, or at the server's context "
            "length. To request only those replies again, run "
            f"`undertow invalidate {shlex.quote(job.name)} --finish-reason length`."
        )
    return (
        f"{unanswered_count:,} of {len(replies):,} replies reached the token limit before any "
        f"answer, so the trials with the longest reasoning are unscored. {remedy}"
    )


def _suggest_reasoning(job: Job) -> str:
    return (
        f"In params.yaml, give models.{job.name} `reasoning: true`, which allows "
        f"{REASONING_TOKENS:,} tokens and requests every reply again. To keep the limit, give it "
        "`reasoning: false`."
    )


def _describe_served_models(job: Job, served_models: set[str]) -> str:
    # A local model is identified by its weights, whatever its directory is called.
    if not isinstance(job.model, EndpointModel):
        return ""
    if len(served_models) < 2 or served_models <= {*job.model.served_as}:
        return ""
    names = sorted(served_models)
    return (
        f"The endpoint has answered as more than one model: {', '.join(names)}. In params.yaml, "
        f"give models.{job.name} a new `revision` to request every reply again. If they are one "
        f"model, give it `served_as: {json.dumps(names)}` to keep them."
    )


def _get_served_models(replies: Iterable[Reply]) -> set[str]:
    return {reply.served_model for reply in replies if reply.served_model}
