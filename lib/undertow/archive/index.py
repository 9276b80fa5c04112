"""A SQLite index of the archive's records, so that a run decodes only the replies that it needs.

The index is a cache. It is rebuilt from the archive files whenever its checksum does not match.
SQLite alone would not notice a changed byte, which could hide a reply and have it bought again.
"""

import hashlib
import json
import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock

from undertow.archive import files
from undertow.archive.files import TOMBSTONE_SUFFIX, Record
from undertow.core.errors import UndertowError

# The first 32 characters of a key are the request's hash. A suffix such as `:held` marks a record
# that is not the reply to that request.
SCHEMA = f"""
PRAGMA cache_size = -65536;
PRAGMA journal_mode = MEMORY;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY AUTOINCREMENT, signature TEXT, is_copy);
CREATE TABLE IF NOT EXISTS records (key TEXT, time TEXT, checksum, file, cost, line);
CREATE INDEX IF NOT EXISTS by_key ON records (key, time, checksum, file, cost);
CREATE INDEX IF NOT EXISTS by_file ON records (file);
CREATE INDEX IF NOT EXISTS tombstones ON records (key, time) WHERE key GLOB '*{TOMBSTONE_SUFFIX}';
CREATE VIEW IF NOT EXISTS valid_records AS SELECT * FROM records AS candidate WHERE NOT EXISTS (
    SELECT 1 FROM records
    WHERE key = substr(candidate.key, 1, 32) || '{TOMBSTONE_SUFFIX}' AND time = candidate.time);
"""
IS_REPLY = "key NOT LIKE '%:%'"


class Index:
    """The database at `path`. Every method holds a lock that threads and processes share.

    `list_sources` returns the files to index, each with whether it is a copy outside the archive.
    """

    def __init__(self, path: Path, list_sources: Callable[[], dict[Path, bool]]) -> None:
        self._path, self._list_sources = path, list_sources
        self._checksum_path = path.with_name(f"{path.name}.crc32")
        self._file_lock = FileLock(path.with_suffix(".lock"), is_singleton=True)
        self._verified_signature = ""

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the index's lock, which is reentrant."""
        with ExitStack() as stack:
            with files.wrap_write_errors(self._path):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(self._file_lock)
            yield

    def update(self) -> list[str]:
        """Index the files that are new or have changed, and return the signatures of all files."""
        with self._connect() as database:
            return self._update_files(database)

    def find_records(
        self, keys: Collection[str], include_invalidated: bool = False
    ) -> list[Record]:
        """Return the distinct records of `keys`, each key's oldest first."""
        query = f"""SELECT line FROM {"records" if include_invalidated else "valid_records"}
            WHERE key IN (SELECT value FROM json_each(?))
            GROUP BY key, time, checksum ORDER BY key, time, checksum"""
        return self._select_records(query, json.dumps(list(keys)))

    def list_keys(self) -> list[str]:
        """Return the keys of the requests that have a valid reply."""
        query = f"SELECT DISTINCT key FROM valid_records WHERE {IS_REPLY}"
        return [key for (key,) in self._select_rows(query)]

    def list_tombstones(self) -> list[Record]:
        """Return the distinct tombstones, in order."""
        query = f"""SELECT line FROM records INDEXED BY tombstones
            WHERE key GLOB '*{TOMBSTONE_SUFFIX}' GROUP BY key, time ORDER BY key, time"""
        return self._select_records(query)

    def find_unarchived_records(self) -> list[Record]:
        """Return the records that exist only in copies outside the archive."""
        query = """SELECT line FROM records AS copied
            WHERE file IN (SELECT id FROM files WHERE is_copy) AND NOT EXISTS (
                SELECT 1 FROM records WHERE key = copied.key AND time = copied.time
                AND +file IN (SELECT id FROM files WHERE NOT is_copy))"""
        return self._select_records(query)

    def get_total_cost(self) -> float:
        """Sum the cost of all replies, counting one that is in several files once."""
        query = """SELECT max(cost) AS cost FROM records INDEXED BY by_key WHERE cost > 0
            GROUP BY substr(key, 1, 32), time"""
        [(total,)] = self._select_rows(f"SELECT total(cost) FROM ({query})")
        return total

    def get_conflict_digest(self) -> str:
        """Hash the tombstones, and the earliest reply of each request that has several."""
        has_conflict = "count(*) > 1 AND min(time || checksum) < max(time || checksum)"
        # The subquery only saves time: it avoids a tombstone lookup for every record.
        query = f"""SELECT key, min(time || checksum) FROM valid_records
            WHERE key IN (SELECT key FROM records GROUP BY key HAVING {has_conflict})
            AND {IS_REPLY} GROUP BY key HAVING {has_conflict} ORDER BY key"""
        tombstones = [(key, tombstone.time) for key, tombstone in self.list_tombstones()]
        return hashlib.sha256(repr(self._select_rows(query) + tombstones).encode()).hexdigest()

    def _select_records(self, query: str, *parameters: str) -> list[Record]:
        return [files.decode_record(line) for (line,) in self._select_rows(query, *parameters)]

    def _select_rows(self, query: str, *parameters: str) -> list[tuple]:
        with self._connect() as database:
            return database.execute(query, parameters).fetchall()

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Open the database, and rebuild it first if it is missing or damaged."""
        with self.lock(), files.wrap_write_errors(self._path):
            if not (is_intact := self._verify_checksum()):
                for path in self._path.parent.glob(f"{self._path.name}*"):
                    _remove_path(path)
            try:
                with closing(sqlite3.connect(self._path)) as database:
                    database.executescript(SCHEMA)
                    if not is_intact:
                        self._update_files(database)
                    yield database
                    is_modified = database.total_changes > 0
            except sqlite3.OperationalError as error:
                raise OSError(0, str(error)) from error
            # An update that fails part-way leaves the old checksum, so the next call rebuilds.
            if is_modified or not is_intact:
                self._checksum_path.write_bytes(self._compute_checksum())
            self._verified_signature = _get_signature(self._path)

    def _verify_checksum(self) -> bool:
        if _get_signature(self._path) == self._verified_signature:
            return True
        try:
            return self._checksum_path.read_bytes() == self._compute_checksum()
        except OSError:
            return False

    def _compute_checksum(self) -> bytes:
        checksum = zlib.crc32(SCHEMA.encode())
        # Opened for writing too, so that a read-only index is replaced.
        with self._path.open("r+b") as file:
            while chunk := file.read(2**20):
                checksum = zlib.crc32(chunk, checksum)
        return b"%08x\n" % checksum

    def _update_files(self, database: sqlite3.Connection) -> list[str]:
        sources = {_get_signature(source[0]): source for source in self._list_sources().items()}
        file_ids = dict(database.execute("SELECT signature, id FROM files"))
        with database:
            for signature in file_ids.keys() - sources.keys():
                database.execute("DELETE FROM records WHERE file = ?", [file_ids[signature]])
                database.execute("DELETE FROM files WHERE id = ?", [file_ids[signature]])
        for signature in sorted(sources.keys() - file_ids.keys()):
            path, is_copy = sources[signature]
            try:
                with database:
                    _insert_file(database, signature, path, is_copy)
            except UndertowError:
                if os.path.lexists(path):
                    raise
                return self._update_files(database)  # another process has sealed or pruned it
        return sorted(sources)


def _get_signature(path: Path) -> str:
    """Return a string that changes when the file at `path` does."""
    try:
        stat = path.stat()
    except OSError:
        return str(path)  # reading the file reports the cause
    return f"{path} {stat.st_size} {stat.st_mtime_ns}"


def _remove_path(path: Path) -> None:
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink()


def _insert_file(database: sqlite3.Connection, signature: str, path: Path, is_copy: bool) -> None:
    cursor = database.execute("INSERT INTO files VALUES (NULL, ?, ?)", [signature, is_copy])
    rows = (
        (key, reply.time, zlib.crc32(line), cursor.lastrowid, reply.cost, line)
        for key, reply, line in files.read_with_lines(path)
    )
    database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", rows)
