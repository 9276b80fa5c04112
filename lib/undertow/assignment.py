"""Balanced assignment of stimuli to trials, and the record that keeps it stable across edits.

A compose notebook opens a `Record`, matches the rows of its stimuli to permanent indexes, and
makes each random choice through `Record.select`. `trials.save` then writes the extended record.
"""

import hashlib
import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, NonNegativeInt, ValidationError

from undertow.core import paths
from undertow.core.errors import UndertowError

DIRECTORY = "data/assignments"
BALANCED_GROUP_SIZE = 30
"""Coverage is exactly even for a group of this size or one more, and nearly even for others."""
MAX_MATCHED_CELLS = 200
"""Above this many cells, solving one assignment problem for each member is too slow."""
GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
"""Its multiples, modulo 1, form a low-discrepancy sequence."""


def assign_cells(n_members: int, n_cells: int, group: str) -> list[list[int]]:
    """Return a permutation of the cell indexes for each member of a group.

    For every k, the first k cells of all members together cover the cells evenly. Up to 200 cells,
    each member has an order of its own, which depends only on the members before it. With more,
    the members start at evenly spaced points of one random cycle.

    Args:
        n_members: The number of members, such as the prefixes of one strategy.
        n_cells: The number of cells.
        group: The group's name, which seeds the random tie-breaking.
    """
    rng = np.random.default_rng(zlib.crc32(group.encode()))
    assign = _assign_by_matching if n_cells <= MAX_MATCHED_CELLS else _assign_by_rotation
    return assign(n_members, n_cells, rng)


def _assign_by_rotation(n_members: int, n_cells: int, rng: np.random.Generator) -> list[list[int]]:
    # In this order a member's offset hardly depends on `n_members`, so later members spread evenly.
    ranks = (np.arange(n_members) * GOLDEN_RATIO_CONJUGATE % 1).argsort().argsort()
    cycle = rng.permutation(n_cells).tolist()
    return [cycle[offset:] + cycle[:offset] for offset in ranks * n_cells // n_members]


def _assign_by_matching(n_members: int, n_cells: int, rng: np.random.Generator) -> list[list[int]]:
    from scipy.optimize import linear_sum_assignment  # slow, and a complete record never needs it

    # Rank r has the next BALANCED_GROUP_SIZE cells of an endless cycle, one for each member.
    available = np.zeros((n_cells, n_cells))
    slots = np.arange(n_cells * BALANCED_GROUP_SIZE)
    np.add.at(available, (slots // BALANCED_GROUP_SIZE, slots % n_cells), 1)
    use_counts = np.zeros((n_cells, n_cells))  # [r, cell]: the cell's uses at ranks up to r
    weight = (n_cells / np.arange(1, n_cells + 1)[:, None]) ** 2  # small designs matter most
    orders = []
    for member in range(n_members):
        overuse = np.cumsum((weight * use_counts)[::-1], axis=0)[::-1]
        cost = overuse + rng.random(overuse.shape) / n_cells
        if member < BALANCED_GROUP_SIZE:
            cost[available == 0] = np.inf
        ranks, cells = linear_sum_assignment(cost)
        available[ranks, cells] -= 1
        use_counts[:, cells] += np.tri(n_cells)
        orders.append(cells.tolist())
    return orders


def insert_cell[T](orders: list[list[T]], cell: T, group: str) -> None:
    """Insert a cell into each member's order, at indexes that are spread evenly over the members.

    Args:
        orders: The cells of each member. These lists are modified.
        cell: The cell to insert.
        group: The group's name, which with `cell` determines the indexes.
    """
    offset = zlib.crc32(f"{group}/{cell}".encode()) / 2**32
    for member, order in enumerate(orders):
        fraction = (offset + member * GOLDEN_RATIO_CONJUGATE) % 1
        order.insert(int(fraction * (len(order) + 1)), cell)


def shuffle_ids(ids: Iterable[str], seed: object) -> list[str]:
    """Return the ids in a pseudorandom order that is the same on every platform.

    Args:
        ids: The ids. Adding or removing one does not change the relative order of the others.
        seed: Any value. It is converted to text and hashed with each id.
    """
    return sorted(ids, key=lambda id_: hashlib.sha256(f"{seed}/{id_}".encode()).digest())


class Record(BaseModel, extra="forbid"):
    """The choices that compose has made for one directory of stimuli. See `open_record`."""

    format: Literal[1] = 1
    revision: NonNegativeInt
    """The number of times that the record has been written."""
    rows: dict[str, dict[NonNegativeInt, tuple[str | None, str]]] = {}
    """By table and permanent index, each row's id and text hash. A deleted row's id is None."""
    selections: dict[str, list[int]] = {}
    """By name, the indexes that `select` has chosen, in order. These lists only grow."""
    additions: dict[str, list[tuple[int, int]]] = {}
    """By name, the (cell, rank) pairs that `select_cells` has added to a selection."""
    values: dict[str, int] = {}
    """By name, any other number on which the assignment depends."""

    def match_rows(self, name: str, table: pd.DataFrame, columns: Sequence[str]) -> list[int]:
        """Return the permanent index of each row of a table, and record new and changed rows.

        A row is matched by its id and text, or else by its text (a renamed or restored row), or
        else by its id (a corrected row). Any other row gets the next unused index.

        Args:
            name: The table's name in the record.
            table: The current rows, with a unique `id` column.
            columns: The columns that hold a row's text.
        """
        recorded = self.rows.setdefault(name, {})
        hashes = map(_hash_texts, table[list(columns)].to_numpy().tolist())
        current = list(zip(table.id.tolist(), hashes, strict=True))
        # Of two rows with the same text, a deleted one is matched last.
        unmatched = dict(sorted(recorded.items(), key=lambda item: item[1][0] is None))
        indexes: dict[tuple[str, str], int] = {}
        for get_key in (itemgetter(0, 1), itemgetter(1), itemgetter(0)):
            candidates = defaultdict(list)
            for index, recorded_row in unmatched.items():
                candidates[get_key(recorded_row)].append(index)
            for row in current:
                if row not in indexes and candidates[get_key(row)]:
                    indexes[row] = candidates[get_key(row)].pop(0)
                    del unmatched[indexes[row]]
        new_rows = [row for row in current if row not in indexes]
        for index, row in enumerate(new_rows, max(recorded, default=-1) + 1):
            indexes[row] = index
        recorded |= {index: (None, text_hash) for index, (_, text_hash) in unmatched.items()}
        recorded |= {index: row for row, index in indexes.items()}
        return [indexes[row] for row in current]

    def select(
        self, name: str, candidates: Iterable[int], count: int, get_order: Callable[[], list[int]]
    ) -> list[int]:
        """Return up to `count` candidates: first those chosen before, then newly chosen ones.

        Args:
            name: The selection's name in the record.
            candidates: The permanent indexes that may be chosen now.
            count: The number to return.
            get_order: Returns the candidates in the order in which a fresh record would choose
                them. It is called only if too few of the recorded choices are still candidates.
        """
        selected = self._filter_selection(name, candidates)
        if (missing_count := count - len(selected)) > 0:
            order, used = get_order(), set(selected)
            # Continue from the same rank of the fresh order, because each rank is balanced.
            rotated = order[len(selected) :] + order[: len(selected)]
            chosen = [index for index in rotated if index not in used][:missing_count]
            self.selections.setdefault(name, []).extend(chosen)
            selected += chosen
        return selected[:count]

    def select_cells(
        self,
        name: str,
        cells: Sequence[int],
        counts: Mapping[int, int],
        get_order: Callable[[int], list[int]],
    ) -> dict[int, dict[int, int]]:
        """Return, for each row of a table, the rank of each of its cells.

        A design with k cells for each row uses those of rank less than k. A cell that is new since
        the last call goes to the rows that a fresh record would give it, in addition to their
        recorded cells. So it gets its share of the trials, and displaces none.

        Args:
            name: The table's name in the record.
            cells: The permanent indexes of the current cells.
            counts: By the permanent index of every row, the largest k that the row needs.
            get_order: Given a row's index, returns `cells` in the order of a fresh record.
        """
        cell_set, last_known_cell = set(cells), self.values.get(f"{name}/last_cell", -1)
        has_new_cells = self.update_maximum(f"{name}/last_cell", max(cells)) > last_known_cell
        ranks_by_row = {}
        for row, count in counts.items():
            key = f"{name}/{row}"
            if has_new_cells and (recorded := self._filter_selection(key, cell_set)):
                for rank, cell in enumerate(get_order(row)[: len(recorded)]):
                    if cell > last_known_cell:
                        self.additions.setdefault(key, []).append((cell, rank))
            selected = self.select(key, cell_set, count, partial(get_order, row))
            ranks = {cell: rank for rank, cell in enumerate(selected)}
            for cell, rank in self.additions.get(key, []):
                if cell in cell_set and rank < ranks.get(cell, count):
                    ranks[cell] = rank
            ranks_by_row[row] = ranks
        return ranks_by_row

    def update_maximum(self, name: str, value: int) -> int:
        """Record `value` under `name` unless a larger one is recorded, and return the larger."""
        self.values[name] = max(value, self.values.get(name, value))
        return self.values[name]

    def _filter_selection(self, name: str, candidates: Iterable[int]) -> list[int]:
        allowed = set(candidates)
        return [index for index in dict.fromkeys(self.selections.get(name, [])) if index in allowed]


_open_records: dict[tuple[Path, str | None, str], tuple[Record, Record]] = {}
"""By project root, study and file name: a record as it was read, and as it has been extended."""


def open_record(study: str | None, directory: str) -> Record:
    """Return the record for a directory of stimuli, which is empty if none has been saved.

    Until `trials.save` writes it, every call with the same arguments returns the same object.

    Args:
        study: The study that owns the record, or None for the record of question banks that all
            studies share. A stage may write only its own outputs, so the study that extends a
            shared record saves it, and every study reads the highest revision.
        directory: The directory of the stimuli, from the project's root.
    """
    root = paths.get_project_root()
    words = re.findall(r"[\w-]+", os.path.relpath(root / directory, root))
    file_name = ".".join([*words, "json" if study else "shared.json"])
    files = sorted((root / DIRECTORY).glob(f"{study or '*'}/{file_name}"))
    saved = max(map(_read_record, files), key=lambda r: r.revision, default=Record(revision=0))
    key = root, study, file_name
    if key not in _open_records or _open_records[key][0] != saved:
        _open_records[key] = saved, saved.model_copy(deep=True)
    return _open_records[key][1]


def save_records(study: str) -> None:
    """Write each open record that `study` has extended, and close all records."""
    for (root, owner, file_name), (saved, record) in _open_records.items():
        if root == paths.get_project_root() and owner in (study, None) and record != saved:
            content = record.model_dump() | {"revision": saved.revision + 1}
            path = paths.get_output_path(f"{DIRECTORY}/{study}/{file_name}")
            with paths.atomic_write(path) as temporary_path:
                temporary_path.write_text(_format_json(content) + "\n", "utf-8", newline="\n")
    _open_records.clear()


def _read_record(path: Path) -> Record:
    file = paths.format_relative_path(path)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UndertowError(f"{file}: {error.strerror}.") from None
    try:
        return Record.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"is damaged ({': '.join(map(str, [*problem['loc'], problem['msg']]))})"
    if re.search(rb"(?m)^<{7} ", content):
        cause = "has an unresolved merge conflict"
    raise UndertowError(
        f"{file} {cause}. Restore one whole version of it from Git, and compose will extend that. "
        "Deleting it gives a fresh assignment, which can replace trials that have been paid for."
    )


def _hash_texts(texts: list[str]) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:12]


def _format_json(value: object, indent: str = "") -> str:
    """Return JSON with one line for each key, and each list on one line, for short diffs."""
    if not (isinstance(value, dict) and value):
        return json.dumps(value, ensure_ascii=False)
    lines = [
        f"{indent} {json.dumps(str(key))}: {_format_json(item, indent + ' ')}"
        for key, item in value.items()
    ]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
