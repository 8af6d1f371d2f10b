"""Round noise to a narrower float without changing the trace that it gives."""

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float64, Int64
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.hooks import StructureHooks

_MOST_REPAIRS = 2000
# A value that must move further than both of these is no longer a draw of the noise.
_MOST_LAST_PLACES = 1024
_MOST_DROP_NATS = 0.1


def round_keeping_traces(sampler: StructureHooks, batch: Batch, noise: Float64, traces: Int64, dtype: type) -> Array:
    """Return (R, K) noise in `dtype`, moved by a few last places wherever plain rounding would change a winner."""
    rounded: Array = noise.astype(dtype)
    if not traces.size or not noise.size:
        return rounded
    ordered = np.sort(rounded, axis=1)
    tied = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] > -np.inf)).any(axis=1)
    for row in np.flatnonzero(tied).tolist():
        _part_ties(rounded[row], noise[row], traces[row])
    # The order now is that of the exact noise, which settles every race unless the structure compares remainders.
    found = sampler.solve_batch(batch, rounded.astype(np.float64))[1]
    for row in np.flatnonzero((found != traces).any(axis=1)).tolist():
        _lower_wrong_winners(sampler, batch.take(np.array(batch.owner(row, len(noise)))), rounded[row], traces[row])
    return rounded


def _part_ties(rounded: Array, exact: Float64, trace: Int64) -> None:
    """Raise tied values, in place, by the fewest steps that put them in their exact order."""
    winners = trace[trace >= 0]
    step = np.full(len(exact), len(winners))
    step[winners] = np.arange(len(winners))
    order = np.lexsort((-step, exact))[np.count_nonzero(exact == -np.inf) :]
    # Neighbouring floats are neighbouring integers in their bits, apart from the sign.
    integer = np.dtype(f"i{rounded.itemsize}")
    places = np.abs(rounded[order]).view(integer).astype(np.int64) * np.where(rounded[order] < 0, -1, 1)
    ranks = np.arange(len(order))
    largest = int(np.finfo(rounded.dtype).max.view(integer))
    places = np.minimum(np.maximum.accumulate(places - ranks), largest - ranks[-1]) + ranks
    rounded[order] = np.copysign(np.abs(places).astype(integer).view(rounded.dtype), places)


def _lower_wrong_winners(sampler: StructureHooks, single: Batch, noise: Array, trace: Int64) -> None:
    """Lower the first wrong winner until none is left. It lost every earlier race, so those do not change."""
    info = np.finfo(noise.dtype)
    original = noise.tolist()
    last = -1
    drop = 0.0
    for _ in range(_MOST_REPAIRS):
        found = sampler.solve_batch(single, noise[None].astype(np.float64))[1][0]
        if np.array_equal(found, trace):
            return
        key = found[np.argmax(found != trace)]
        last_place = max(abs(original[key]), 1.0) * float(info.eps)
        drop = 2 * drop if key == last else last_place
        lowered = float(noise[key]) - drop
        is_rounding = original[key] - lowered <= max(_MOST_LAST_PLACES * last_place, _MOST_DROP_NATS)
        if key < 0 or lowered < float(info.min) or not is_rounding:
            break
        noise[key] = lowered
        last = key
    remedy = "" if noise.dtype == np.float64 else "; use float64 scores"
    why = "which is too unlikely under these scores, or they are too large"
    raise InputError(f"{noise.dtype} cannot hold noise that gives this trace, {why}{remedy}")
