"""POSIX locks, which the kernel lifts when their process dies."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cmbhpc.errors import StoreError
from cmbhpc.runtime.progress import say

_HELD = (errno.EACCES, errno.EAGAIN)


class BusyError(StoreError):
    """Another job holds the lock."""


@contextmanager
def locked(
    path: Path, guarded: Path, *, part: int | None = None, wait: bool = False
) -> Iterator[bool]:
    """Keep other jobs from `guarded`. Yield whether the file system has locks.

    Different parts exclude the whole, but not each other.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    length, start = (0, 0) if part is None else (1, part)
    with path.open("a") as file:
        works = True
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), length, start)
        except OSError as error:
            if error.errno in _HELD:
                raise BusyError(f"another job is writing {guarded}") from None
            say(f"this file system has no locks: run one job at a time on {guarded}")
            works = False
        yield works


def is_locked(path: Path) -> bool:
    """Whether another process holds any part. Its holder must not ask: closing lifts the lock."""
    try:
        with path.open() as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno in _HELD and os.access(path, os.R_OK)
    return False
