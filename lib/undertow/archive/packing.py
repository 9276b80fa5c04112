"""`published/`, the part of the archive that Git tracks.

Its files are named by a hash of their content and never modified, so branches cannot conflict.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from undertow.archive import Archive, files
from undertow.archive.files import Record
from undertow.core import paths
from undertow.core.types import Reply


def publish_records(groups: Mapping[str, list[Record]]) -> dict[str, int]:
    """Write one file for each group's unpublished records, and return their count by group.

    `groups` maps a file's stem, such as `framing/my-model.replies`, to its records.
    """
    unpublished = {(key, reply.time): reply for group in groups.values() for key, reply in group}
    for path in files.list_files(_get_published_directory()):
        for key, reply in files.read(path):
            if unpublished.get((key, reply.time)) == reply:
                del unpublished[key, reply.time]
    added_counts = {}
    for stem, records in groups.items():
        added = [(key, reply) for key, reply in records if unpublished.pop((key, reply.time), None)]
        _write_pack(_get_published_directory() / stem, added)
        added_counts[stem] = len(added)
    return added_counts


def publish_tombstones(archive: Archive) -> None:
    """Publish the tombstones of `archive`, so that they reach every clone."""
    if tombstones := archive.list_tombstones():
        publish_records({"tombstones": tombstones})


def prune_replies(used: Mapping[str, Reply], archive: Archive) -> dict[Path, int]:
    """Move the published replies that are not in `used` to the `live/` directory of `archive`.

    Tombstones stay published. Returns the number of replies removed from each file.
    """
    removed_counts = {}
    for path in files.list_files(_get_published_directory()):
        retained: list[Record] = []
        removed: list[Record] = []
        for key, reply in files.read(path):
            is_needed = used.get(key) == reply or key.endswith(files.TOMBSTONE_SUFFIX)
            (retained if is_needed else removed).append((key, reply))
        if removed:
            archive.add(removed)  # first, so that an interruption cannot lose them
            stem = path.name.rsplit(".", 3)[0]  # without `.HASH.jsonl.gz`
            _write_pack(path.with_name(stem), retained)
            path.unlink()
            removed_counts[path] = len(removed)
    return removed_counts


def _get_published_directory() -> Path:
    return paths.get_main_project_root() / "data/archive/published"


def _write_pack(stem: Path, records: list[Record]) -> None:
    if records:
        digest = hashlib.sha256(files.serialize_records(records)).hexdigest()[:12]
        files.write(stem.with_name(f"{stem.name}.{digest}.jsonl.gz"), records)
