"""Check scores, lengths and traces, and flatten them into the rows that kernels read."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.room import require_room
from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import as_array, as_real
from softdraw._jit import lanes
from softdraw._jit.decorators import kernel


class Batch(NamedTuple):
    """B inputs of K scores each. Draws are rows: with S draws an input, row r belongs to input r // S."""

    scores: Float64  # (B, K); −inf wherever an entry is forbidden, padding or no key
    lengths: Int64  # (B,)
    top: Float64  # (B,) the highest score, or 0 if there is none
    span: Float64  # (B,) the highest score minus the lowest finite one
    shape: tuple[int, ...]  # the caller's batch axes
    event: tuple[int, ...]  # (n,) or (n, n)
    widest: float = math.inf  # no span is above this
    all_finite: bool = False  # if true, no score is −inf

    @property
    def n(self) -> int:
        return self.event[0]

    def owner(self, row: int, n_rows: int) -> int:
        """Return the input that a row belongs to."""
        return row // (n_rows // len(self.scores))

    def take(self, indices: Int64) -> "Batch":
        """Return the batch of these inputs, whose batch axes are those of `indices`."""
        flat = indices.ravel()
        return Batch(
            self.scores[flat],
            self.lengths[flat],
            self.top[flat],
            self.span[flat],
            indices.shape,
            self.event,
            self.widest,
            self.all_finite,
        )

    def broadcast(self, shape: tuple[int, ...]) -> "Batch":
        """Return the batch with its batch axes broadcast to `shape`."""
        _require_room_for_inputs(math.prod(shape), self.scores.shape[1])
        return self.take(np.broadcast_to(np.arange(len(self.scores)).reshape(self.shape), shape))

    def error(self, index: int, message: str) -> InputError:
        """Return an error that names the input at fault, if there are batch axes."""
        position = ", ".join(str(axis) for axis in np.unravel_index(index, self.shape))
        return InputError(f"{message} (batch entry {position})" if position else message)

    def allowed(self, index: int) -> Array:
        """Return which entries of one input can win, without its padding."""
        return self.crop(self.scores[index], index) > -np.inf

    def crop(self, row: Array, index: int) -> Array:
        """Return a row of K values in the shape of one input, without its padding."""
        return row.reshape(self.event)[(slice(self.lengths[index]),) * len(self.event)]


def as_batch(values: Any, name: str, ndim: int, lengths: Any, key_mask: Callable[[int], Array]) -> Batch:
    """Return a checked float64 copy. Entries that are padding or no key are never read, and may hold anything."""
    source = as_real(values, name)
    if source.ndim < ndim or source.shape[-ndim] != source.shape[-1]:
        raise InputError(f"{name} must have shape (..., {'n' if ndim == 1 else 'n, n'}), not {source.shape}")
    shape = source.shape[:-ndim]
    event = source.shape[-ndim:]
    count = math.prod(shape)
    n = event[0]
    _require_room_for_inputs(count, n**ndim)
    scores = np.array(source, np.float64, order="C").reshape(count, n**ndim)
    lengths = _as_lengths(lengths, shape, n)
    top = np.empty(count)
    span = np.empty(count)
    is_key = np.array(key_mask(n), np.bool_, order="C").reshape(n ** (ndim - 1), n)
    index, widest, all_finite = _mask(scores, is_key, lengths, top, span)
    batch = Batch(scores, lengths, top, span, shape, event, widest, all_finite)
    if index >= 0:
        flat = int(np.argmin(scores[index] < np.inf))
        entry = [int(axis) for axis in np.unravel_index(flat, event)]
        fault = "NaN" if np.isnan(scores[index, flat]) else "+inf"
        raise batch.error(index, f"{name} entry {entry} is {fault}; use a finite value, or -inf to forbid it")
    return batch


def as_indices(values: Any, name: str) -> Int64:
    """Return a C-ordered int64 copy."""
    array = as_array(values, name)
    if array.dtype.kind not in "iu" and array.size:
        raise InputError(f"{name} must hold integers, not {array.dtype}")
    require_room(array.size, array.size, f"entries of {name}")
    return np.array(array, np.int64, order="C")


def as_trace(values: Any, batch: Batch, length: int) -> tuple[Int64, tuple[int, ...]]:
    """Return traces as rows whose winners are allowed keys, and the batch and sample axes that they came with."""
    trace = as_indices(values, "trace")
    axes = trace.shape[:-1]
    if trace.shape[-1:] != (length,) or axes[: len(batch.shape)] != batch.shape:
        wanted = ", ".join(map(str, (*batch.shape, "[samples]", length)))
        raise InputError(f"trace must have shape ({wanted}) for these scores, not {trace.shape}")
    rows = trace.reshape(math.prod(axes), length)
    if rows.size == 0:
        return rows, axes
    n_inputs, n_keys = batch.scores.shape
    if rows.min() < -1 or rows.max() >= n_keys:
        raise InputError(f"trace must hold flat indices below {n_keys}, or -1, not {rows.min()} to {rows.max()}")
    won = rows >= 0
    if (won[:, 1:] > won[:, :-1]).any():
        raise InputError("trace has a winner after a -1, which may only pad its end")
    if n_keys:
        winners = rows.reshape(n_inputs, -1)
        forbidden = (np.take_along_axis(batch.scores, winners, 1) == -np.inf) & (winners >= 0)
        for index, place in np.argwhere(forbidden)[:1]:
            raise batch.error(index, f"trace holds entry {winners[index, place]}, which is -inf, padding or no key")
    return rows, axes


def _require_room_for_inputs(count: int, n_keys: int) -> None:
    # Besides its scores, an input has a length, a top and a span. Even an empty batch has its mask of keys.
    require_room(count * (n_keys + 3) + n_keys // 4, count * n_keys, "scores")


def _as_lengths(values: Any, shape: tuple[int, ...], n: int) -> Int64:
    if values is None:
        return np.full(math.prod(shape), n, np.int64)
    lengths = as_indices(values, "lengths")
    if lengths.shape != shape[: lengths.ndim]:
        raise InputError(f"lengths must have the shape of the batch axes, {shape}, not {lengths.shape}")
    if lengths.size and not 0 <= lengths.min() <= lengths.max() <= n:
        raise InputError(f"lengths must be between 0 and {n}, not {lengths.min()} to {lengths.max()}")
    return np.repeat(lengths.ravel(), math.prod(shape[lengths.ndim :]))


@kernel
def _mask(scores: Float64, is_key: Array, lengths: Int64, top: Float64, span: Float64) -> tuple[int, float, bool]:
    """Mask in place and find each input's range.

    Return the first input that holds NaN or +inf, or −1; then `widest` and `all_finite`.
    """
    height, n = is_key.shape
    size = height * n
    all_keys = is_key.all()
    widest = 0.0
    all_finite = True
    for index in range(len(scores)):
        length = lengths[index]
        if length < n or not all_keys:
            for i in range(height):
                width = length if i < length else 0
                for j in range(n):
                    score = scores[index, np.uint64(i * n + j)]
                    scores[index, np.uint64(i * n + j)] = score if is_key[i, j] & (j < width) else -np.inf
        highs = lanes.splat(-np.inf, 8)
        lows = lanes.splat(np.inf, 8)
        sums = lanes.splat(0.0, 8)
        for k in range(0, size - 7, 8):
            some = lanes.load(scores, index * size + k, 8)
            # Multiplying by 0 turns −inf into NaN, which `minimum` passes over.
            highs = lanes.maximum(some, highs)
            lows = lanes.minimum(some + some * 0.0, lows)
            sums = sums + some
        high = lanes.largest(highs)
        low = -lanes.largest(lows * -1.0)
        total = lanes.total(sums)
        for k in range(size // 8 * 8, size):
            total += scores[index, k]
            if scores[index, k] > -np.inf:
                high, low = max(high, scores[index, k]), min(low, scores[index, k])
        # NaN and +inf show in the sum. So does overflow, which is no fault.
        if not total < np.inf:
            for k in range(size):
                if not scores[index, k] < np.inf:
                    return index, widest, False
        top[index], span[index] = (high, high - low) if high >= low else (0.0, 0.0)
        widest = max(widest, span[index])
        all_finite = all_finite and total > -np.inf
    return -1, widest, all_finite
