"""Run the parts of one short computation side by side, on threads that wait between calls."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def run_parts(parts: Sequence[Callable[[], object]]) -> None:
    """Call every part, the first on this thread. Starting a thread for each would take longer than a part does."""
    try:
        futures = [_helpers().submit(part) for part in parts[1:]]
    except RuntimeError:  # the interpreter is shutting down, or no thread can be started
        for part in parts:
            part()
        return
    parts[0]()
    for future, part in zip(futures, parts[1:], strict=True):
        # When other calls keep the helpers busy, waiting for one would be slower than doing its part.
        if future.cancel():
            part()
        else:
            future.result()


@functools.cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, (os.cpu_count() or 1) - 1), "softdraw")


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_helpers.cache_clear)
