"""Spread work over threads. Kernels release the GIL, so plain threads use every core and survive a fork."""

import contextlib
import functools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from softdraw._base.cgroups import cpu_quota
from softdraw._base.validate import as_count

T = TypeVar("T")
R = TypeVar("R")

_NAP_SECONDS = 0.01
_MOST_NAPS = 30


def thread_count(threads: int | None) -> int:
    """Resolve a `threads` argument; None means the cores that this process may use, within its CPU quota."""
    if threads is not None:
        return as_count(threads, "threads")
    # Threads beyond a container's quota use it up early in each period, and then the system stops them all.
    return math.ceil(min(_visible_cores(), cpu_quota()))


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Return `[function(item) for item in items]`, computed on up to `threads` threads, the caller's among them."""
    if threads == 1 or len(items) < 2:
        return list(map(function, items))
    results: list[Any] = [None] * len(items)
    failures: dict[int, BaseException] = {}
    pending = iter(range(len(items)))
    lock = threading.Lock()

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
    for error in list(failures.values()):
        if isinstance(error, KeyboardInterrupt):  # Ctrl-C does not wait for the items that the helpers are on
            raise error
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[min(failures)]
    return results


def wait_until_idle() -> None:
    """Wait briefly for this process's other threads to rest, before timing something that needs their cores.

    After a product, BLAS's threads spin for about a tenth of a second in case another comes.
    """
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 10:
            return


class _BlasLimit:
    """Most BLAS libraries have one thread count for the process, so callers share a limit and the last one lifts it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._holders: list[int] = []
        self._lowered: list[tuple[Any, int]] = []

    @contextlib.contextmanager
    def hold(self, threads: int) -> Iterator[None]:
        own: list[tuple[Any, int]] = []
        holder = threading.get_ident()
        try:
            with self.lock:
                self._holders.append(holder)
                for library in _blas_libraries():
                    per_thread = _is_per_thread(library)
                    if (per_thread or len(self._holders) == 1) and (before := library.num_threads) > threads:
                        (own if per_thread else self._lowered).append((library, before))
                        _set_threads(library, threads)
            yield
        finally:
            with self.lock:
                _restore(own)
                if holder in self._holders:
                    self._holders.remove(holder)
                if not self._holders:
                    _restore(self._lowered)

    def after_fork_in_child(self) -> None:
        """Drop the holds of the threads that stayed with the parent."""
        self.lock.release()
        self._holders = [holder for holder in self._holders if holder == threading.get_ident()]
        if not self._holders:
            _restore(self._lowered)


@functools.cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _is_per_thread(library: Any) -> bool:
    """Say whether threadpoolctl sets this library's count for the calling thread alone, as its later versions can."""
    if hasattr(library, "clear_controlling_thread"):
        return bool(library.threading_layer == "openmp")
    return "MKL_Set_Num_Threads_Local" in getattr(library, "check_symbols", ())


def _set_threads(library: Any, threads: int) -> None:
    library.set_num_threads(threads)
    # threadpoolctl 3.8 ignores every other thread until this one lets go, and another may have to lift the limit.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


def _restore(lowered: list[tuple[Any, int]]) -> None:
    while lowered:
        _set_threads(*lowered.pop())


_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LIMIT.lock.acquire, after_in_parent=_LIMIT.lock.release, after_in_child=_LIMIT.after_fork_in_child
    )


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
    # BLAS starts a thread for each core that it sees, whatever the quota.
    return _LIMIT.hold(threads) if threads < _visible_cores() else contextlib.nullcontext()


class ForkSafeLock:
    """A lock that is free in a forked child, which inherits locks without the threads that held them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _EVERY_LOCK.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _renew_locks() -> None:
    for one in _EVERY_LOCK:
        one._lock = threading.Lock()


_EVERY_LOCK: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
