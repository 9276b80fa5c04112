"""The reply cache: every reply from a model or a judge, keyed by the hash of its request."""

import dataclasses
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from undertow.archive import backup, files
from undertow.archive.files import Record
from undertow.archive.index import Index
from undertow.core import paths
from undertow.core.errors import UndertowError
from undertow.core.types import Reply, ResponseCallback


def make_billed_key() -> str:
    """Return a unique key for a reply that answers no request but whose cost must be counted."""
    return f"{uuid4().hex}:billed"


class Archive(Mapping[str, Reply]):
    """A read-only mapping from request hash to reply, over all files in `data/archive/`.

    A request with several replies maps to the earliest one that has not been invalidated.

    Attributes:
        live_directory: `data/archive/live/`, which holds every reply received on this machine.
        state_directory: A directory that survives `git clean -x`. It holds the backup of
            `live_directory`, the lock files and the list of pending batches.
    """

    def __init__(self) -> None:
        self._main_root, self._root = paths.get_main_project_root(), paths.get_project_root()
        self.live_directory = self._main_root / "data/archive/live"
        self.state_directory = backup.find_state_directory(self._main_root)
        self._index = Index(self._main_root / ".dvc/tmp/undertow/index.sqlite", self._list_sources)
        self._indexed_files: list[str] = []
        self._fetched: dict[str, Reply | None] = {}
        self._written: dict[str, Reply] = {}
        self._write_mutex = threading.Lock()
        with self._index.lock():
            self._index.update()
            # After `dvc pull` a stage output may hold the only copy, and the stage will replace it.
            self.add(self._index.find_unarchived_records())

    def __getitem__(self, key: str) -> Reply:
        return self.fetch([key])[key]

    def __iter__(self) -> Iterator[str]:
        self.refresh()
        self.fetch(keys := self._index.list_keys())
        return iter(keys)

    def __len__(self) -> int:
        self.refresh()
        return len(self._index.list_keys())

    def fetch(self, keys: Collection[str]) -> dict[str, Reply]:
        """Look up many requests at once, which is much faster than one at a time.

        Args:
            keys: Request hashes. Those without a reply are omitted from the result.
        """
        if uncached_keys := {key for key in keys if key not in self._fetched}:
            self._load_replies(uncached_keys)
        fetched, written = self._fetched, self._written
        return {key: reply for key in keys if (reply := fetched[key] or written.get(key))}

    def fetch_history(self, keys: Collection[str]) -> list[Record]:
        """Return every `(key, reply)` of `keys`, invalidated or not, each key's oldest first."""
        return self._index.find_records(keys, include_invalidated=True)

    def list_tombstones(self) -> list[Record]:
        """Return the records that `invalidate` has written, here or in another clone."""
        return self._index.list_tombstones()

    def refresh(self) -> None:
        """Pick up the files that were added, extended or removed since the last call."""
        with self._index.lock():
            if (indexed_files := self._index.update()) != self._indexed_files:
                self._indexed_files = indexed_files
                self._load_replies(set(self._fetched.copy()))

    def get_total_cost(self) -> float:
        """Return the recorded cost of all replies, including unused and invalidated ones."""
        self.refresh()
        return self._index.get_total_cost()

    def get_conflict_digest(self) -> str:
        """Return a digest that changes when a reply is invalidated or displaced by an earlier one.

        It does not change when a request gets its first valid reply.
        """
        return self._index.get_conflict_digest()

    def add(self, records: list[Record]) -> None:
        """Write `records`, a list of `(key, reply)`, to a new file. Timestamps are preserved."""
        if records:
            files.write(self._make_file_path(".jsonl.gz"), records)
        self.refresh()

    def invalidate(self, records: Iterable[Record]) -> None:
        """Append a tombstone for each `(key, reply)` in `records`, so that lookups skip it."""
        tombstones = []
        for key, reply in records:
            tombstones.append(files.make_tombstone(key, reply))
            self._written.pop(key, None)
        self.add(tombstones)

    @contextmanager
    def open_writer(self) -> Iterator[ResponseCallback]:
        """Yield a function of `(key, reply)` that timestamps the reply and appends it to a file.

        The file is sealed on exit.
        """
        path = self._make_file_path(".jsonl")
        records: list[Record] = []
        with files.wrap_write_errors(path):
            file = path.open("ab", buffering=0)
        self._sync_backup()

        def write_reply(key: str, reply: Reply) -> None:
            reply = dataclasses.replace(reply, time=files.format_time(datetime.now(UTC)))
            with self._write_mutex, files.wrap_write_errors(path):
                files.append(file, key, reply)
                records.append((key, reply))
                self._written.setdefault(key, reply)

        try:
            yield write_reply
        finally:
            file.close()
            # If the disk is too full for the sealed file, the unsealed one remains readable.
            with suppress(UndertowError):
                if records:
                    files.write(path.with_suffix(".jsonl.gz"), records)
                with self._index.lock():
                    path.unlink(missing_ok=True)
                    (self.live_directory / path.name).unlink(missing_ok=True)
                self._sync_backup()

    def get_lock(self, name: str) -> FileLock:
        """Return the lock called `name`, shared by all processes that use this archive."""
        with files.wrap_write_errors(path := self.state_directory / "locks" / name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        return FileLock(path)

    def _load_replies(self, keys: set[str]) -> None:
        with self._index.lock():
            earliest_replies = dict(reversed(self._index.find_records(keys)))
            self._fetched |= dict.fromkeys(keys) | earliest_replies

    def _sync_backup(self) -> None:
        with self._index.lock():
            backup.sync_directories(self.live_directory, self.state_directory / "live")

    def _list_sources(self) -> dict[Path, bool]:
        self._sync_backup()
        data = self._root / "data"
        copies = [*data.glob("responses/*/[!.]*.jsonl.gz"), *data.glob("verdicts/[!.]*.jsonl.gz")]
        # An experiment runs in a copy of the project, with the `published/` of its own commit.
        if self._root != self._main_root:
            for path in files.list_files(data / "archive"):
                if not (self._main_root / path.relative_to(self._root)).exists():
                    copies.append(path)
        archive_files = files.list_files(self._main_root / "data/archive", follow_symlinks=True)
        return dict.fromkeys(copies, True) | dict.fromkeys(archive_files, False)

    def _make_file_path(self, suffix: str) -> Path:
        """Return a path that is unique across processes and machines."""
        with files.wrap_write_errors(directory := self.state_directory / "live"):
            directory.mkdir(parents=True, exist_ok=True)
        return directory / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid4().hex[:8]}{suffix}"
