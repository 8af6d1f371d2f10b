"""Keep a native library's side effects away from the program: its chatter, and its per-thread state."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

R = TypeVar("R")
_STDERR = 2


def in_fresh_thread(function: Callable[[], R]) -> R:
    """Call `function` on a new thread, which has new thread-local generators and no OpenMP pool."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


class _Capture:
    """Descriptor 2 belongs to the process, so overlapping callers share one capture and the last one ends it."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._noise: set[bytes] = set()
        self._original: int | None = None

    def after_fork(self) -> None:
        if self._original is not None:
            os.dup2(self._original, _STDERR)
            os.close(self._original)
        self._reset()

    def enter(self, noise: bytes) -> None:
        with self._lock:
            self._holders += 1
            self._noise.add(noise)
            if self._holders == 1:
                with contextlib.suppress(OSError):  # no standard error, or nowhere to write: the noise stays
                    os.fstat(_STDERR)
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `leave`)
                    self._original = os.dup(_STDERR)
                    os.dup2(self._file.fileno(), _STDERR)

    def leave(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders or self._original is None:
                return
            original = self._original
            self._original = None
            os.dup2(original, _STDERR)
            os.close(original)
            with self._file, contextlib.suppress(OSError), open(_STDERR, "wb", closefd=False) as stderr:
                self._file.seek(0)
                stderr.writelines(line for line in self._file if not any(re.match(n, line) for n in self._noise))
            self._noise.clear()


_CAPTURE = _Capture()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_CAPTURE.after_fork)


@contextlib.contextmanager
def quiet_stderr(noise: bytes) -> Iterator[None]:
    """Drop the lines on descriptor 2 whose start matches the pattern `noise`. All others appear when the block ends.

    Native code writes past `sys.stderr`. A library that ends the process inside the block loses its last words.
    """
    _CAPTURE.enter(noise)
    try:
        yield
    finally:
        _CAPTURE.leave()
