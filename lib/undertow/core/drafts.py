"""Record which code and params wrote a draft, and detect when its notebook no longer has them.

The record holds the cells that the kernel ran, since the notebook's file may have been unsaved at
the time. It holds only their hashes, since a cell may contain an API key.
"""

import json
import re
import sys
import zlib
from pathlib import Path

DIRECTORY = "drafts"
RECORDS_DIRECTORY = f"{DIRECTORY}/.sources"
INJECTED_CELL_PREFIX = "# Parameters\n"
"""How papermill starts the cell that it adds for `-p NAME VALUE`."""
Cell = list[int]
"""The hash of a code cell's source, followed by the hashes of its distinct words."""

_written_names: set[str] = set()


def record_source(root: Path, name: str) -> None:
    """Record that this process wrote the draft of `name`, a path from the project's `root`."""
    _written_names.add(name)
    executed = _get_executed_cells()
    paths = [*root.glob("*.ipynb"), *root.glob("notebooks/**/[!.]*.ipynb")] if executed else []
    hashes = {cell[0] for cell in executed}
    overlaps = {
        path.relative_to(root).as_posix(): len(hashes & {cell[0] for cell in _read_cells(path)})
        for path in sorted(paths)
        if ".ipynb_checkpoints" not in path.parts
    }
    notebook = max(overlaps, key=overlaps.__getitem__) if any(overlaps.values()) else None
    record = {"params": _hash_params(root), "notebook": notebook, "cells": executed}
    path = root / RECORDS_DIRECTORY / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record))


def find_changed_source(root: Path, name: str) -> str | None:
    """Return the file that no longer matches the draft of `name`, a file or directory, or None."""
    stem = root / RECORDS_DIRECTORY / name
    paths = [path for path in (Path(f"{stem}.json"), *stem.glob("*.json")) if path.is_file()]
    if not paths:
        return None
    record = json.loads(max(paths, key=lambda path: path.stat().st_mtime_ns).read_bytes())
    if record["params"] != _hash_params(root):
        return "params.yaml"
    if not (notebook := record["notebook"]) or name in _written_names:
        return None
    return None if _is_source_of(_read_cells(root / notebook), record["cells"]) else notebook


def _is_source_of(saved: list[Cell], executed: list[Cell]) -> bool:
    """Return whether each `executed` cell is among the `saved` ones, or was superseded.

    A cell is superseded by a later run of a similar saved cell, or of the notebook from its start.
    """
    saved_hashes = {cell[0] for cell in saved}
    for index, cell in enumerate(executed):
        if cell[0] not in saved_hashes:
            similar = [other for other in saved if _compute_similarity(cell, other) >= 0.5]
            if not any(other in executed[index:] for other in saved[:1] + similar):
                return False
    return True


def _compute_similarity(first: Cell, second: Cell) -> float:
    """Return the Jaccard index of the words of two cells."""
    return len({*first[1:]} & {*second[1:]}) / max(len({*first[1:], *second[1:]}), 1)


def _get_executed_cells() -> list[Cell]:
    """Return the cells that this process's kernel has run, oldest first, if it has a kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    sources = shell.history_manager.input_hist_raw if shell else []
    return [_hash_cell(s) for s in sources if s.strip() and not s.startswith(INJECTED_CELL_PREFIX)]


def _read_cells(path: Path) -> list[Cell]:
    """Return the code cells of the notebook at `path`, or none if it cannot be read."""
    try:
        cells = json.loads(path.read_bytes())["cells"]
        return [_hash_cell("".join(c["source"])) for c in cells if c["cell_type"] == "code"]
    except OSError, ValueError, KeyError, TypeError:
        return []


def _hash_cell(source: str) -> Cell:
    texts = [source.strip(), *dict.fromkeys(re.findall(r"\w+", source))]
    return [zlib.crc32(text.encode(errors="replace")) for text in texts]


def _hash_params(root: Path) -> int:
    path = root / "params.yaml"
    return zlib.crc32(path.read_bytes()) if path.is_file() else 0
