"""File locks, on the file systems that have them."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock


def work_in(folder: Path) -> bool:
    """Whether files in `folder` can be locked. Some cluster file systems are mounted without `flock`.

    There `filelock` fails, or else makes a marker file that a killed process would leave in the way of its own resume.
    """
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


@contextlib.contextmanager
def held(path: Path) -> Iterator[None]:
    """Holds the lock file `path` for its folder. Raises `ValueError` if another process does."""
    folder = path.parent
    if not work_in(folder):
        print(f"{folder} cannot be locked: see to it that no other process runs there.", file=sys.stderr)
        yield
        return
    lock = filelock.FileLock(path, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ValueError(f"Another process is running in {folder}. Wait for it, or choose another --workdir.") from None
    try:
        yield
    finally:
        lock.release()
