"""The folder of JAX's compilation cache: who can write there, and what a killed process leaves there."""

import contextlib
import os
import stat
from pathlib import Path

import filelock

# The files of JAX's `LRUCache`. It writes a program in place, and then a stamp with the time of its last use.
_PROGRAM_SUFFIX = "-cache"
_STAMP_SUFFIX = "-atime"
_LOCK = ".lockfile"
_MAX_WAIT_SECONDS = 10  # For the lock, as in JAX.


def is_private(folder: Path) -> bool:
    """Whether no other user can write to `folder`, or put another in its place. Only POSIX permissions are read."""
    if os.name != "posix":
        return True
    status = folder.stat()
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid == os.getuid() and not others_can_write and all(map(_guards_its_entries, folder.parents))


def _guards_its_entries(parent: Path) -> bool:
    """Whether no other user can rename what lies in `parent`."""
    status = parent.stat()
    foreign_group_can_write = status.st_mode & stat.S_IWGRP and status.st_gid != os.getgid()
    others_can_write = status.st_mode & stat.S_IWOTH or foreign_group_can_write
    is_sticky = bool(status.st_mode & stat.S_ISVTX)  # As /tmp is: only an entry's owner can rename it.
    return status.st_uid in (0, os.getuid()) and (is_sticky or not others_can_write)


def remove_unfinished_entries(folder: Path) -> None:
    """Removes each program that has no later stamp, as happens when its writer is killed.

    JAX would never replace such a program, and a missing stamp makes it fail to store any other.
    """
    if not _unfinished_programs(folder):
        return
    with contextlib.suppress(filelock.Timeout), filelock.FileLock(folder / _LOCK, timeout=_MAX_WAIT_SECONDS):
        for key in _unfinished_programs(folder):  # Some were only being written by a live process.
            (folder / f"{key}{_PROGRAM_SUFFIX}").unlink(missing_ok=True)
            (folder / f"{key}{_STAMP_SUFFIX}").unlink(missing_ok=True)


def _unfinished_programs(folder: Path) -> list[str]:
    written_at = {}
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):  # Another process may be evicting it.
            written_at[entry.name] = entry.stat().st_mtime_ns
    keys = [name.removesuffix(_PROGRAM_SUFFIX) for name in written_at if name.endswith(_PROGRAM_SUFFIX)]
    return [key for key in keys if written_at.get(key + _STAMP_SUFFIX, -1) < written_at[key + _PROGRAM_SUFFIX]]
