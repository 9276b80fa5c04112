"""Store which verdicts each row of a result table counts, in a JSON file beside the table.

The file has the `study`, digests of its `verdicts` and of the `table`, `groups` and `rows`. Each
row lists indexes into `groups`, so a group that many rows share is stored once. A group is a
run-length encoding of `verdict_index` values: the numbers skipped and included, in turn.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

COLUMN = "counted"
Groups = tuple[bytes, ...]
"""A value of `COLUMN`. Each item is a sorted int32 array of `verdict_index` values."""


def get_path(table_path: Path) -> Path:
    """Return the path of the file that belongs to the CSV file `table_path`."""
    return table_path.parent / COLUMN / f"{table_path.stem}.json"


def compute_digest(verdicts: pd.DataFrame) -> str:
    """Return a hash of which verdict has which `verdict_index`. `verdicts` is in that order."""
    keys = "\n".join("\t".join(verdicts[key].tolist()) for key in ("model", "trial_id", "part"))
    return _hash_text(keys)


def encode(study: str, digest: str, table_text: str, cells: Iterable[object]) -> str:
    """Return the file's text for the `cells` of `COLUMN`. Any but `Groups` gives the row `null`."""
    groups: dict[bytes, int] = {}
    rows = [
        [groups.setdefault(group, len(groups)) for group in cell]
        if isinstance(cell, tuple)
        else None
        for cell in cells
    ]
    content = {"study": study, "verdicts": digest, "table": _hash_text(table_text), "rows": rows}
    text = json.dumps(content | {"groups": list(map(_encode_runs, groups))}, separators=(",", ":"))
    return f"{text}\n"


def read(table_path: Path) -> dict[str, Any] | None:
    """Return the content of the file beside `table_path`, or None if this table has none."""
    if not (path := get_path(table_path)).exists():
        return None
    content: dict[str, Any] = json.loads(path.read_bytes())
    is_current = content.get("table") == _hash_text(table_path.read_bytes().decode())
    return content if is_current else None


def decode_row(content: dict[str, Any], index: int) -> list[int]:
    """Return the `verdict_index` values that the row `index` of `content` counts."""
    indexes: list[int] = []
    for runs in (content["groups"][group] for group in content["rows"][index]):
        position = 0
        for skipped, included in zip(runs[::2], runs[1::2], strict=True):
            indexes += range(position + skipped, position := position + skipped + included)
    return indexes


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.replace("\r\n", "\n").encode()).hexdigest()[:16]


def _encode_runs(group: bytes) -> list[int]:
    indexes = np.frombuffer(group, np.int32)
    starts = indexes[np.diff(indexes, prepend=-2) > 1]
    ends = indexes[np.diff(indexes, append=np.inf) > 1] + 1
    runs: list[int] = np.diff(np.column_stack([starts, ends]).ravel(), prepend=0).tolist()
    return runs
