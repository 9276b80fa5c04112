"""The ledger of exported batches. A request in it may be billed, so it is not sent again.

Each batch's ledger is stored twice: in the Git directory, which survives `git clean -x`, and in
`data/archive/live/`, which survives the loss of the Git directory.
"""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import TypeAdapter

from undertow.archive import Archive, files
from undertow.core import paths
from undertow.core.errors import UndertowError

REQUESTS_SUFFIX = ".requests.jsonl"
CUSTOM_ID = re.compile("[0-9a-f]{32}(-[0-9a-f]{8})?")
"""A request's hash, then a token that is unique to the export. Older files have no token."""

Ledger = dict[str, float]
"""The maximum cost of each pending request in one batch, by `custom_id`."""


def make_custom_id(key: str) -> str:
    """Return an id for one export of the request `key`, so that no other export's error matches."""
    return f"{key}-{uuid4().hex[:8]}"


def get_request_key(custom_id: str) -> str:
    """Return the request hash in `custom_id`."""
    return custom_id.partition("-")[0]


def get_requests_path(name: str) -> Path:
    """Return the path of the file to submit for the batch `name`."""
    return _get_batch_directory() / f"{name}{REQUESTS_SUFFIX}"


def get_pending_batches(archive: Archive) -> dict[str, dict[str, float]]:
    """Return, by batch name and request hash, the maximum cost of what `archive` still awaits."""
    return {
        name: {get_request_key(custom_id): cost for custom_id, cost in ledger.items()}
        for name, ledger in load_ledgers(archive).items()
    }


def get_reserved_cost(archive: Archive) -> float:
    """Return the maximum total cost of the requests that `archive` still awaits."""
    return sum(sum(ledger.values()) for ledger in load_ledgers(archive).values())


def load_ledgers(archive: Archive) -> dict[str, Ledger]:
    """Return each batch's ledger by name, without the requests that have a reply in `archive`."""
    directories = _get_ledger_directories(archive)
    requests_paths = _get_batch_directory().glob(f"[!.]*{REQUESTS_SUFFIX}")
    names = {path.name.removesuffix(REQUESTS_SUFFIX) for path in requests_paths}
    names |= {path.stem for directory in directories for path in directory.glob("[!.]*.json")}
    ledgers = {}
    for name in sorted(names):
        with archive.get_lock("batches"):
            ledger = _restore_ledger(name, archive)
        replies = archive.fetch([get_request_key(custom_id) for custom_id in ledger])
        ledgers[name] = {
            custom_id: cost
            for custom_id, cost in ledger.items()
            if get_request_key(custom_id) not in replies
        }
    return ledgers


def save_ledger(name: str, ledger: Ledger, archive: Archive) -> None:
    """Store `ledger` for the batch `name`. An empty one deletes the batch and its requests file."""
    with archive.get_lock("batches"):
        if not ledger:
            get_requests_path(name).unlink(missing_ok=True)
        for directory in _get_ledger_directories(archive):
            _write_ledger(directory / f"{name}.json", ledger)


def release_requests(custom_ids: Collection[str], archive: Archive) -> None:
    """Remove `custom_ids`, and the requests that have a reply in `archive`, from the ledgers."""
    for name, ledger in load_ledgers(archive).items():
        save_ledger(name, {one: ledger[one] for one in ledger if one not in custom_ids}, archive)


def read_batch_file(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and record of each line in the requests or results file at `path`."""
    line_number = 0
    try:
        with path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                record = json.loads(line)
                custom_id = record.get("custom_id") if isinstance(record, dict) else None
                if not CUSTOM_ID.fullmatch(str(custom_id)) or not isinstance(custom_id, str):
                    raise ValueError("it has no custom_id that `undertow batch export` wrote")
                yield line_number, record
    except OSError as error:
        raise UndertowError(f"{path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UndertowError(f"{path}, line {line_number}: {error}.") from error


def _restore_ledger(name: str, archive: Archive) -> Ledger:
    """Read the ledger of the batch `name`, and replace the copies that are missing or damaged."""
    copies = [directory / f"{name}.json" for directory in _get_ledger_directories(archive)]
    ledgers = {path: _read_ledger(path) for path in copies}
    ledger = next(filter(None, ledgers.values()), {})
    if not ledger and (requests_path := get_requests_path(name)).exists():
        # The requests file says what is pending, though not what it can cost.
        ledger = {record["custom_id"]: 0.0 for _, record in read_batch_file(requests_path)}
    if not ledger and (damaged_paths := [str(path) for path in copies if path.exists()]):
        raise UndertowError(
            f"The ledger of the batch {name} is damaged. Restore its requests file to "
            f"data/batch/, or delete {' and '.join(damaged_paths)} to send its requests again."
        )
    for path in copies:
        if ledgers[path] != ledger:
            _write_ledger(path, ledger)
    return ledger


def _read_ledger(path: Path) -> Ledger:
    try:
        return TypeAdapter(Ledger).validate_json(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}


def _write_ledger(path: Path, ledger: Ledger) -> None:
    with files.wrap_write_errors(path):
        if ledger:
            with paths.atomic_write(path) as temp_path:
                temp_path.write_text(json.dumps(ledger))
        else:
            path.unlink(missing_ok=True)


def _get_ledger_directories(archive: Archive) -> list[Path]:
    return [archive.state_directory / "batches", archive.live_directory / "batches"]


def _get_batch_directory() -> Path:
    return paths.get_main_project_root() / "data/batch"
