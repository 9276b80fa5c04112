"""`undertow batch`: export missing requests as OpenAI batch files, and import their results."""

import dataclasses
import itertools
import json
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import Timeout

from undertow import params
from undertow.archive import Archive
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.model_config import EndpointModel
from undertow.core.types import Reply, Request
from undertow.inference import batch_api, budget, costs
from undertow.inference.jobs import Job
from undertow.inference.openai import bodies, replies, truncation
from undertow.planning import design

MAX_LINES = 50_000
MAX_BYTES = 200_000_000
OPENAI_PRICE_FACTOR = 0.5


class _MissingRequest(NamedTuple):
    model_name: str
    model: EndpointModel
    request: Request

    @property
    def price_factor(self) -> float:
        return OPENAI_PRICE_FACTOR if bodies.is_openai(self.model) else 1

    @property
    def max_cost(self) -> float:
        return (costs.compute_max_cost(self.model, self.request) or 0) * self.price_factor


_MissingRequests = dict[str, _MissingRequest]
"""By request hash."""


def export_requests(names: list[str], max_lines: int = MAX_LINES) -> list[str]:
    """Export the missing requests of the models `names`, or of all, `max_lines` to a file."""
    settings = params.load()
    endpoints = [name for name, model in settings.models.items() if model.backend == "openai"]
    for name in names:
        if name not in endpoints:
            hint = params.suggest_name(name, endpoints)
            raise UndertowError(f"params.yaml has no `openai` model named {name}.{hint}")
    if not 1 <= max_lines <= MAX_LINES:
        raise UndertowError(f"--lines is {max_lines}, expected 1 to {MAX_LINES:,}.")
    archive = Archive()
    design.compose_trials()
    jobs = [job for job in design.list_jobs(archive) if job.name in (names or endpoints)]
    with _acquire_locks(["spending", *{job.model.fingerprint for job in jobs}], archive):
        batch_api.release_requests((), archive)
        pending_batches = batch_api.get_pending_batches(archive)
        pending_keys = set().union(*pending_batches.values())
        missing = _find_missing_requests(jobs, archive)
        selected = missing = {key: missing[key] for key in missing if key not in pending_keys}
        if (limit := settings.query.spending_limit) is not None:
            budget.check_costs_bounded({name: model for name, model, _ in missing.values()})
            committed_cost = archive.get_total_cost() + batch_api.get_reserved_cost(archive)
            selected = _select_within_budget(missing, limit - committed_cost)
        report: list[str] = []
        for name in dict.fromkeys(job.name for job in jobs):
            report += _write_batches(name, selected, max_lines, archive)
    if omitted_count := len(missing) - len(selected):
        report.append(
            f"{omitted_count:,} requests were left out: they could exceed query.spending_limit."
        )
    if pending_keys:
        report.append(
            f"{len(pending_keys):,} requests are pending in {', '.join(pending_batches)}. Import "
            "their results, or cancel the wait with `undertow batch drop`."
        )
    return report or ["No endpoint has a request to send."]


def drop_batches(names: list[str]) -> list[str]:
    """Stop waiting for the batches `names`, or for all, so that their requests are sent again."""
    archive = Archive()
    pending = batch_api.get_pending_batches(archive)
    names = [Path(name).name.removesuffix(batch_api.REQUESTS_SUFFIX) for name in names]
    for name in set(names) - set(pending):
        raise UndertowError(
            f"{name} is not a pending batch. Pending batches: {', '.join(pending) or 'none'}."
        )
    report = []
    for name in names or pending:
        batch_api.save_ledger(name, {}, archive)
        report.append(f"{name}: its {len(pending[name]):,} requests can be sent again.")
    return report or ["No batch is pending."]


def import_results(result_files: list[Path]) -> list[str]:
    """Archive the replies in `result_files`, and release the requests that failed."""
    archive = Archive()
    design.compose_trials()
    missing = _find_missing_requests(design.list_jobs(archive), archive)
    pending_costs = ChainMap(*batch_api.load_ledgers(archive).values())
    report = []
    failed_ids: set[str] = set()
    with archive.open_writer() as write_reply:
        for path in result_files:
            counts: Counter[str] = Counter()
            first_failure = ""
            for line_number, record in _read_results(path):
                key = batch_api.get_request_key(custom_id := record["custom_id"])
                if key in archive:
                    counts["known"] += 1
                    continue
                try:
                    reply = _parse_result(record, missing.get(key), pending_costs.get(custom_id))
                except UndertowError as error:
                    counts["failed"] += 1
                    failed_ids.add(custom_id)
                    first_failure = first_failure or f" First failure, line {line_number}: {error}"
                    continue
                if custom_id not in pending_costs and _was_invalidated(key, reply, archive):
                    counts["known"] += 1
                else:
                    write_reply(key, reply)
                    counts["new"] += 1
            report.append(
                f"{path}: {counts['new']:,} archived, {counts['known']:,} imported before, "
                f"{counts['failed']:,} failed.{first_failure}"
            )
    batch_api.release_requests(failed_ids, archive)
    return [*report, "`undertow batch export` writes what is now missing, follow-ups included."]


@contextmanager
def _acquire_locks(names: list[str], archive: Archive) -> Iterator[None]:
    """Exclude every process that could send the same requests or spend the same budget."""
    with ExitStack() as stack:
        try:
            for name in names:
                stack.enter_context(archive.get_lock(name).acquire(timeout=0))
        except Timeout:
            raise UndertowError("Another run is sending requests. Export after it ends.") from None
        archive.refresh()
        yield


def _find_missing_requests(jobs: list[Job], archive: Archive) -> _MissingRequests:
    missing: _MissingRequests = {}
    for job in jobs:
        if isinstance(job.model, EndpointModel):
            for key, request in job.get_missing_requests(archive).items():
                missing.setdefault(key, _MissingRequest(job.name, job.model, request))
    return missing


def _select_within_budget(missing: _MissingRequests, remaining_budget: float) -> _MissingRequests:
    selected = {}
    for key, entry in missing.items():
        if (max_cost := entry.max_cost) <= max(remaining_budget, 0):
            selected[key] = entry
            remaining_budget -= max_cost
    return selected


def _write_batches(
    model_name: str, selected: _MissingRequests, max_lines: int, archive: Archive
) -> Iterator[str]:
    pending_names = batch_api.load_ledgers(archive).keys()
    names = (f"{paths.to_file_name(model_name)}-{number:03}" for number in itertools.count(1))
    unused_names = (name for name in names if name not in pending_names)
    chunks = _split_into_chunks(_encode_requests(selected, model_name), max_lines)
    for name, lines in zip(unused_names, chunks, strict=False):
        ledger = {
            custom_id: selected[batch_api.get_request_key(custom_id)].max_cost
            for custom_id in lines
        }
        with paths.atomic_write(path := batch_api.get_requests_path(name)) as temp_path:
            temp_path.write_bytes(b"".join(lines.values()))
            # Before the file appears under its name, because it can then be submitted.
            batch_api.save_ledger(name, ledger, archive)
        yield f"{paths.format_relative_path(path)}: {len(lines):,} requests"


def _encode_requests(selected: _MissingRequests, model_name: str) -> Iterator[tuple[str, bytes]]:
    for key, entry in selected.items():
        if entry.model_name == model_name:
            record = {
                "custom_id": (custom_id := batch_api.make_custom_id(key)),
                "method": "POST",
                "url": "/v1/chat/completions",
                "body": bodies.build_request_body(entry.model, entry.request),
            }
            yield custom_id, json.dumps(record).encode() + b"\n"


def _split_into_chunks(
    lines: Iterable[tuple[str, bytes]], max_lines: int
) -> Iterator[dict[str, bytes]]:
    chunk: dict[str, bytes] = {}
    byte_count = 0
    for custom_id, line in lines:
        if chunk and (len(chunk) == max_lines or byte_count + len(line) > MAX_BYTES):
            yield chunk
            chunk, byte_count = {}, 0
        chunk[custom_id] = line
        byte_count += len(line)
    if chunk:
        yield chunk


def _read_results(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for line_number, record in batch_api.read_batch_file(path):
        if not record.keys() & {"response", "error"}:
            raise UndertowError(
                f"{path}, line {line_number}: it has no `response` or `error`, so it is no result."
            )
        yield line_number, record


def _parse_result(
    record: dict[str, Any], entry: _MissingRequest | None, reserved_cost: float | None
) -> Reply:
    response = record["response"] if isinstance(record.get("response"), dict) else {}
    status, error = response.get("status_code"), record.get("error")
    if not isinstance(status, int):
        status = 200
    if error and not (isinstance(error, dict) and "error" in error):
        error = {"error": error}
    reply = replies.parse_response(status, error or response.get("body"))
    if entry is None:
        # The design has changed since the export, and may change back.
        return dataclasses.replace(reply, cost=reply.cost or reserved_cost or None)
    truncation.check_prompt_token_count(entry.model, entry.request, reply)
    return costs.attach_cost(entry.model, entry.request, reply, entry.price_factor)


def _was_invalidated(key: str, reply: Reply, archive: Archive) -> bool:
    """Return whether `reply` repeats an earlier one to `key`, which has no valid reply."""
    return any(
        (earlier.text, earlier.tool_calls, earlier.finish_reason)
        == (reply.text, reply.tool_calls, reply.finish_reason)
        for _, earlier in archive.fetch_history([key])
    )
