"""Spread work over threads. Kernels release the GIL, so plain threads use every core and survive a fork."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from softdraw._base.validate import as_count

T = TypeVar("T")
R = TypeVar("R")


def thread_count(threads: int | None) -> int:
    """Resolve a `threads` argument; None means the cores that this process may use."""
    if threads is not None:
        return as_count(threads, "threads")
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Return `[function(item) for item in items]`, computed on up to `threads` threads, the caller's among them."""
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    failures: dict[int, BaseException] = {}
    pending, lock = iter(range(len(items))), threading.Lock()

    def work() -> None:
        while not failures:
            with lock:
                position = next(pending, None)
            if position is None:
                return
            try:
                results[position] = function(items[position])
            except BaseException as error:
                failures[position] = error

    helpers = [threading.Thread(target=work, daemon=True) for _ in range(min(threads, len(items)) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[min(failures)]
    return results


class _BlasLimit:
    """BLAS has one thread count for the process, so overlapping callers share a limit and the last one lifts it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.holders, self.undo = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def hold(self, threads: int) -> Iterator[None]:
        with self.lock:
            if self.holders == 0 and any(library.num_threads > threads for library in _blas().lib_controllers):
                self.undo.enter_context(_blas().limit(limits=threads))
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if self.holders == 0:
                    self.undo.close()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.reset)


def blas_threads(threads: int) -> contextlib.AbstractContextManager[None]:
    """Hold NumPy's matrix products to at most `threads` threads.

    Parameters
    ----------
    threads
        The limit inside the `with` block. BLAS has one limit for the process, so overlapping blocks share the first.

    Examples
    --------
    >>> with blas_threads(1):
    ...     np.eye(2) @ np.ones(2)
    array([1., 1.])
    """
    return _LIMIT.hold(threads) if threads < thread_count(None) else contextlib.nullcontext()
