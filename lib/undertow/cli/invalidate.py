"""`undertow invalidate`: append tombstones, so that archived replies are requested again."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime

from undertow import params
from undertow.archive import Archive, files, packing
from undertow.archive.files import Record
from undertow.core.errors import UndertowError
from undertow.core.types import Reply
from undertow.inference import batch_api
from undertow.planning import design


class _ArchiveWithInvalidated(Archive):
    """An archive in which a request with no valid reply maps to its latest invalidated one.

    Follow-ups and judges' requests quote a reply. This finds them after that reply is invalidated.
    """

    def fetch(self, keys: Collection[str]) -> dict[str, Reply]:
        replies = super().fetch(keys)
        return dict(self.fetch_history([key for key in keys if key not in replies])) | replies


def invalidate_replies(
    name: str,
    finish_reason: str | None = None,
    since: str | None = None,
    empty_only: bool = False,
    dry_run: bool = False,
) -> list[str]:
    """Invalidate the replies of the model or judge `name` to the current design's requests.

    Args:
        name: A key of `models` in params.yaml, or `embedded` for the embedded judge.
        finish_reason: Select only the replies with this finish reason.
        since: Select only the replies archived at or after this ISO 8601 date or time.
        empty_only: Select only the replies that have no content and are not refusals.
        dry_run: Report the selection, and write no tombstone.
    """
    min_time = _parse_time(since) if since is not None else ""
    if name != "embedded":
        params.load().select_models([name])
    archive = _ArchiveWithInvalidated()
    design.compose_trials()
    records = _fetch_valid_records(name, archive)
    selected = [
        (key, reply)
        for key, reply in records
        if finish_reason in (None, reply.finish_reason)
        and reply.time >= min_time
        and (not empty_only or _is_empty(reply))
    ]
    if not selected:
        return [f"No reply matches. {name} has {_describe_records(records)} in the current design."]
    if dry_run:
        return [f"{name}: would invalidate {_describe_records(selected)}."]
    # A ledger that still listed these requests would make them wait for a finished batch.
    batch_api.release_requests((), Archive())
    archive.invalidate(selected)
    packing.publish_tombstones(archive)
    return [
        f"{name}: invalidated {_describe_records(selected)}.",
        "Commit the new file in data/archive/published/. `dvc repro` requests the replies again.",
    ]


def _fetch_valid_records(name: str, archive: Archive) -> list[Record]:
    """Return all valid replies, not only each request's earliest, which the next would replace."""
    jobs = [job for job in design.list_jobs(archive) if job.name == name]
    if not jobs:
        raise UndertowError(f"No study in params.yaml uses {name}, as a model or as a judge.")
    tombstones = {(key, tombstone.time) for key, tombstone in archive.list_tombstones()}
    history = archive.fetch_history({key for job in jobs for key in job.requests})
    return [
        (key, reply)
        for key, reply in history
        if (key + files.TOMBSTONE_SUFFIX, reply.time) not in tombstones
    ]


def _parse_time(text: str) -> str:
    try:
        time = datetime.fromisoformat(text)
        return files.format_time(time if time.tzinfo else time.replace(tzinfo=UTC))
    except ValueError, OverflowError:
        raise UndertowError(
            f"--since is {text!r}, expected a date or time such as 2026-10-01 or 2026-10-01T12:30."
        ) from None


def _is_empty(reply: Reply) -> bool:
    has_text = (reply.text or "").strip() or (reply.reasoning or "").strip()
    return not (has_text or reply.logprobs or reply.tool_calls) and reply.finish_reason != "refusal"


def _describe_records(records: list[Record]) -> str:
    counts = Counter(reply.finish_reason for _, reply in records)
    breakdown = ", ".join(f"{reason}: {count:,}" for reason, count in counts.most_common())
    return f"{len(records):,} replies ({breakdown})" if records else "no replies"
