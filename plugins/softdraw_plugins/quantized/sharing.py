"""Share the slices of one kernel's work with other threads, through a *board* of counters.

Waking a thread takes as long as a small scan. So the owner wakes its helpers first, and they spin while it plans. Each
thread then claims slices until none is left. A helper that comes late finds none, and nobody waits for it.
"""

import sys
from typing import Any

import numpy as np
from numba import extending, types

from softdraw.plugin import Int64
from softdraw.plugin.provisional import aligned_zeros, bare

_IS_PLANNING, _UNCLAIMED, _UNFINISHED, N_SLICES = range(4)
# A spin takes about 10 ns.
_SPINS_A_YIELD = 256
_LINGERING_SPINS = 4000
_MOST_SPINS = 1 << 20
_NO_LIMIT = 1 << 62
_yield_core = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32())


def _atomic(operation: str) -> Any:
    """Return an intrinsic that changes one counter and gives its old value."""

    def define(_: Any, board: Any, place: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address = builder.gep(context.make_array(board)(context, builder, values[0]).data, [values[1]])
            return builder.atomic_rmw(operation, address, values[2], "seq_cst")

        return types.int64(board, types.int64, types.int64), emit

    return extending.intrinsic(define)


_add = _atomic("add")
_exchange = _atomic("xchg")


def new_board() -> Int64:
    return aligned_zeros(8, np.int64)


def announce(board: Int64) -> None:
    """Make helpers wait for an `offer`."""
    board[_IS_PLANNING] = 1


@bare
def offer(board: Int64, n_slices: int) -> None:
    """Let any thread claim these slices, of which there may be none."""
    board[N_SLICES] = n_slices
    board[_UNFINISHED] = n_slices
    _exchange(board, _UNCLAIMED, n_slices)
    _exchange(board, _IS_PLANNING, 0)


@bare
def claim(board: Int64, n_finished: int) -> int:
    """Report the slices finished since the last claim. Return one that is now this thread's, or a negative number."""
    if n_finished:
        _add(board, _UNFINISHED, -n_finished)
    return int(_add(board, _UNCLAIMED, -1) - 1)


@bare
def _spin(board: Int64, place: int, most: int) -> None:
    """Wait for a counter to be 0. The thread that is waited for may need this core, so keep offering it."""
    for count in range(1, most):
        if not _add(board, place, 0):
            return
        if count % _SPINS_A_YIELD == 0:
            _yield_core()


@bare
def wait_for_offer(board: Int64) -> None:
    _spin(board, _IS_PLANNING, _MOST_SPINS)


@bare
def wait_for_slices(board: Int64, is_helper: bool) -> None:
    """A helper then lingers until the owner is in its next kernel, since meeting at the GIL would put one to sleep."""
    _spin(board, _UNFINISHED, _MOST_SPINS if is_helper else _NO_LIMIT)
    if is_helper:
        _spin(board, N_SLICES, _LINGERING_SPINS)
