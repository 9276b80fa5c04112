"""The archive's file format: a header line, then one record per line. See docs/archive.md."""

import dataclasses
import gzip
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path

from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.types import Reply

HEADER = {"format": "undertow-archive", "version": 1}
FIELDS = [field.name for field in dataclasses.fields(Reply)]
READ_ERRORS = (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError, AttributeError)
TOMBSTONE_SUFFIX = ":tombstone"

Record = tuple[str, Reply]
"""A request's key, and its reply."""


def make_tombstone(key: str, reply: Reply) -> Record:
    """Return the record that invalidates `reply` to the request `key`.

    It identifies the reply by its timestamp, so it never depends on two clocks agreeing.
    """
    return key + TOMBSTONE_SUFFIX, Reply(None, "invalidated", time=reply.time)


def format_time(time: datetime) -> str:
    """Format `time` as in a record's `time` field. The results sort chronologically."""
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def list_files(directory: Path, follow_symlinks: bool = False) -> list[Path]:
    """Return the archive files at any depth under `directory`, which may itself be a symlink."""
    candidates = directory.rglob("[!.]*.jsonl*", recurse_symlinks=follow_symlinks)
    return sorted(path for path in candidates if path.name.endswith((".jsonl", ".jsonl.gz")))


def read(path: Path) -> Iterator[Record]:
    """Yield the records of the file at `path`."""
    return ((key, reply) for key, reply, _ in read_with_lines(path))


def read_with_lines(path: Path) -> Iterator[tuple[str, Reply, bytes]]:
    """Yield `(key, reply, line)` from `path`. Only an unsealed file may end in a partial line."""
    is_sealed = path.suffix == ".gz"
    line_number = 0
    try:
        with gzip.open(path) if is_sealed else path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                if not is_sealed and not line.endswith(b"\n"):
                    return
                if line_number > 1:
                    yield *decode_record(line), line
                elif (header := json.loads(line)) != HEADER:
                    raise ValueError(f"its header is {header}, expected {HEADER}")
            if is_sealed and line_number == 0:
                raise ValueError("the file is empty")
    except READ_ERRORS as error:
        raise UndertowError(
            f"{paths.format_relative_path(path)} cannot be read, at line {line_number}: {error}. "
            "Restore it from Git or a backup, or move it out of the archive."
        ) from error


def decode_record(line: bytes) -> Record:
    """Parse one `line` of an archive file."""
    fields = json.loads(line.decode())
    key, reply = fields.pop("key"), Reply(**fields)
    if not (isinstance(key, str) and isinstance(reply.time, str)):
        raise TypeError("`key` and `time` must be strings")
    if not isinstance(reply.cost, int | float | None):
        raise TypeError("`cost` must be a number")
    return key, reply


def serialize_records(records: Iterable[Record]) -> bytes:
    """Return the content of a sealed file. The same `records` always give the same bytes."""
    lines = [_encode_line(HEADER), *sorted({_encode_record(*record) for record in records})]
    return gzip.compress(b"".join(lines), compresslevel=6, mtime=0)


def write(path: Path, records: Iterable[Record]) -> None:
    """Atomically write `records` to a sealed file at `path`."""
    with wrap_write_errors(path), paths.atomic_write(path) as temp, temp.open("wb") as file:
        file.write(serialize_records(records))
        file.flush()
        # The unsealed file is deleted next, so this one must survive a power failure.
        os.fsync(file.fileno())


def append(file: FileIO, key: str, reply: Reply) -> None:
    """Append `reply` under `key` to the unsealed `file`. A failed write leaves no partial line."""
    offset = file.seek(0, os.SEEK_END)
    remaining = (b"" if offset else _encode_line(HEADER)) + _encode_record(key, reply)
    try:
        while remaining:
            remaining = remaining[file.write(remaining) :]
    except BaseException:
        file.truncate(offset)
        raise


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` into an `UndertowError` that says that `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise UndertowError(
            f"{paths.format_relative_path(path)} cannot be written: {error.strerror}. "
            "Check that you have write access to the project and that the disk is not full."
        ) from error


def _encode_record(key: str, reply: Reply) -> bytes:
    fields = {name: getattr(reply, name) for name in FIELDS}
    known = {name: value for name, value in fields.items() if value is not None or name == "text"}
    return _encode_line({"key": key} | known)


def _encode_line(fields: Mapping[str, object]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"
