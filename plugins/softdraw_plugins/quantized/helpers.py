"""Threads that wait between calls, to help with work that is over sooner than a thread could be started."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable
from typing import Any


class _Helpers:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]]] = queue.SimpleQueue()
        self._n_started = 0

    def wake(self, count: int, function: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        while self._n_started < count:
            try:
                threading.Thread(target=self._serve, name="softdraw", daemon=True).start()
            except RuntimeError:  # the interpreter is shutting down, or the system has no thread to give
                break
            self._n_started += 1
        for _ in range(min(count, self._n_started - self._calls.qsize())):
            self._calls.put((function, arguments))

    def _serve(self) -> None:
        while True:
            function, arguments = self._calls.get()
            with contextlib.suppress(Exception):  # the caller meets the same error in its own call
                function(*arguments)
            del function, arguments  # or an idle thread would keep a model's memory


_HELPERS = _Helpers()
if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_HELPERS.reset)


def wake_helpers(count: int, function: Callable[..., object], *arguments: Any) -> None:
    """Have up to `count` other threads call a function, and return at once.

    They may be late or never come, so the caller must be able to do all of the work: see `sharing.py`.
    """
    _HELPERS.wake(count, function, arguments)
