"""Locks between processes, which the system lifts when their holder dies, and a substitute where it has none."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from softdraw._base.errors import SoftdrawError

_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP}
# Nothing lifts the substitute when its holder dies, so the wait for it must end.
_LONGEST_WAIT_SECONDS = 60.0
_RETRY_SECONDS = 0.05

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
    """Wait for the lock on a file, which is created if need be. Threads exclude each other too.

    On a file system with no locks, the holder puts a folder in the file's place: only one `mkdir` can succeed.
    """
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    with contextlib.ExitStack() as held:
        while not _try_lock(path, held):
            if time.monotonic() > deadline:
                raise SoftdrawError(
                    f"another save to {path.parent} is still running, or was killed on a file system with no locks; "
                    f"if none is running, delete the folder {path}"
                )
            time.sleep(_RETRY_SECONDS)
        yield


def _try_lock(path: Path, held: contextlib.ExitStack) -> bool:
    """Take the lock until `held` closes. Return False if another save has the substitute."""
    try:
        held.enter_context(_file_lock(path))
    except IsADirectoryError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return _try_substitute(path, held)
    return True


@contextlib.contextmanager
def _file_lock(path: Path) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        held.callback(os.close, descriptor)
        _acquire(descriptor)
        held.callback(_release, descriptor)
        yield


def _try_substitute(path: Path, held: contextlib.ExitStack) -> bool:
    # `unlink` cannot remove a folder, so it never takes the lock from its holder. macOS calls that a PermissionError.
    with contextlib.suppress(FileNotFoundError, IsADirectoryError, PermissionError):
        path.unlink()
    try:
        path.mkdir()
    except FileExistsError:
        return False
    held.callback(_release_substitute, path)
    return True


def _release_substitute(path: Path) -> None:
    path.rmdir()
    # The file marks a folder that a save has been to. The next holder may have taken its place already.
    with contextlib.suppress(IsADirectoryError):
        path.touch()
