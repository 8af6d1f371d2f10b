"""Locks between processes, which the system lifts when their holder dies."""

import contextlib
import errno
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _acquire(descriptor: int) -> None:
        while True:
            try:
                return msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
            except OSError as error:
                if error.errno != errno.EDEADLOCK:  # which only says that ten seconds have passed
                    raise

    def _release(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    @contextlib.contextmanager
    def claim(folder: Path, *, alone: bool) -> Iterator[bool]:
        """Windows itself refuses to delete a file that is in use."""
        yield True

else:
    import fcntl

    def _acquire(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _release(descriptor: int) -> None:
        # Closing is not enough: a child forked meanwhile would keep the lock.
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def claim(folder: Path, *, alone: bool) -> Iterator[bool]:
        """Mark a folder as being read, or with `alone` as being deleted. Never waits: yields False on a conflict."""
        with contextlib.ExitStack() as held:
            free = True
            try:
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                held.callback(_release, descriptor)
            except OSError as error:  # where folders cannot be locked, a reader that loses its files starts again
                free = not isinstance(error, BlockingIOError)
            yield free


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Wait for the lock on a file, which is created if need be. Threads exclude each other too."""
    with contextlib.ExitStack() as held:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        held.callback(os.close, descriptor)
        try:
            _acquire(descriptor)
            held.callback(_release, descriptor)
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            warnings.warn(f"{path.parent} has no file locks: never save there twice at once", stacklevel=2)
        yield
