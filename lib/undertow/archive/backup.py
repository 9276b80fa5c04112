"""A backup of `live/` inside the Git directory, as hard links where the file system has them.

`git checkout` replaces tracked files and `git clean -x` deletes ignored ones. The Git directory is
the only location that neither touches.
"""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from undertow.archive import files
from undertow.core import paths
from undertow.core.errors import UndertowError


def find_state_directory(project_root: Path) -> Path:
    """Return `.git/undertow/` for `project_root`, or `data/archive/` outside a Git repository."""
    command = ["git", "rev-parse", "--git-common-dir", "--show-prefix"]
    try:
        output = subprocess.check_output(command, cwd=project_root, stderr=subprocess.DEVNULL)
    except OSError, subprocess.CalledProcessError:
        return project_root / "data/archive"
    git_directory, prefix = os.fsdecode(output).splitlines()
    return (project_root / git_directory / "undertow" / prefix).resolve()


def sync_directories(live_directory: Path, backup_directory: Path) -> None:
    """Copy missing or shorter files from `live_directory` to `backup_directory`, and back."""
    for source, target in ((live_directory, backup_directory), (backup_directory, live_directory)):
        for path in files.list_files(source):
            target_path = target / path.relative_to(source)
            if _get_size(path) <= _get_size(target_path):
                continue
            # A damaged file that the user moved out of `live/` must not be restored.
            if source == live_directory or _is_readable(path):
                # A file that disappears here was sealed by its writer, which then syncs again.
                with files.wrap_write_errors(target_path), suppress(FileNotFoundError):
                    _link_or_copy(path, target_path)


def _link_or_copy(source_path: Path, target_path: Path) -> None:
    with paths.atomic_write(target_path) as temp_path:
        try:
            os.link(source_path, temp_path)
        except OSError:
            shutil.copyfile(source_path, temp_path)


def _get_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return -1


def _is_readable(path: Path) -> bool:
    try:
        for _ in files.read(path):
            pass
    except UndertowError:
        return False
    return True
