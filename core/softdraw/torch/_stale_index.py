"""Unbiased sums over the current softmax, from an index of earlier parameters.

A row's weight exp(a) is split in two. The index's sample covers up to `_COVERED` times the weight that the row
had when indexed. Any excess falls to a second sample, shared by the batch, which favours the rows that have moved
most and gives every row that has moved a chance. Both parts can be computed for any row, and they sum to exp(a).
"""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.jit import kernel
from softdraw._base.threads import blas_threads
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._kernels import lanes
from softdraw._kernels.scoring import RowTable, score
from softdraw._learning.sources import sample_of
from softdraw._loglinear.model import LogLinear, snapshot_of

_COVERED = math.log(3.0)
# The shared sample has this many rows over rtol: some that moved most, and as many again at random.
_SHARED_ROWS = 25.0
_QUERIES_AT_ONCE = 256


class SparseSoftmax(NamedTuple):
    """Each query's log Ẑ, and a sparse (B, N) estimate of the softmax, by rows, in which a column may repeat."""

    log_z: Float64
    starts: Int64
    rows: Int64
    shares: Float64


def sampled_terms(
    index: LogLinear, now: RowTable, queries: Float64, targets: Int64 | None, rtol: float, random: np.random.Generator
) -> SparseSoftmax:
    """Estimate each query's softmax over `now`. A target's own term is exact, and comes first."""
    snapshot = snapshot_of(index)
    then = snapshot.catalogue.table._replace(shift=0.0)
    shared, log_counts = _moved_rows(then, now, queries, targets, rtol, random)
    found = []
    for first in range(0, len(queries), _QUERIES_AT_ONCE):
        some = queries[first : first + _QUERIES_AT_ONCE]
        samples = snapshot.request(some, {}, random, "torch").weighted_samples(rtol, lambda sample: sample)
        with blas_threads(snapshot.execution.threads):
            logits_then, logits_now = _logits(then, shared, some), _logits(now, shared, some)
        exceeding = logits_now > logits_then + _COVERED
        for at, (theta, weighted) in enumerate(zip(some, samples, strict=True)):
            rows, counts = sample_of(weighted, rtol**2 / 2, random)
            covered = np.minimum(score(now, rows, theta, 1.0), score(then, rows, theta, 1.0) + _COVERED)
            over = np.flatnonzero(exceeding[at])
            risen, gaps = logits_now[at, over], logits_then[at, over] + _COVERED - logits_now[at, over]
            rows = np.concatenate([rows, shared[over]])
            logs = np.concatenate([covered + np.log(counts), risen + np.log(-np.expm1(gaps)) + log_counts[over]])
            if targets is not None:
                target = targets[first + at : first + at + 1]
                others = rows != target
                logs = np.concatenate([score(now, target, theta, 1.0), logs[others]])
                rows = np.concatenate([target, rows[others]])
            found.append((rows, logs))
    return _normalised(found, rtol, targets is not None, random)


def _normalised(
    found: list[tuple[Int64, Float64]], rtol: float, targeted: bool, random: np.random.Generator
) -> SparseSoftmax:
    sizes = np.array([len(rows) for rows, _ in found])
    rows, logs = map(np.concatenate, zip(*found, strict=True))
    starts, owners = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    if not sizes.all() or (peaks := np.maximum.reduceat(logs, starts)).min() == -np.inf:
        raise InputError("no possible class was found for a query; if the layer's bias has changed, call refresh()")
    shares = np.exp(logs - peaks[owners])
    totals = np.add.reduceat(shares, starts)
    shares /= totals[owners]
    # Most proposals weigh next to nothing. Thinning them keeps each share's mean, and makes the gradient sparser.
    own = shares[starts] if targeted else np.zeros(len(sizes))
    least = np.maximum(rtol**2 * (1 - own), 1e-30)[owners]
    least[starts] *= not targeted
    kept = shares >= least * random.random(len(shares))
    sizes = np.bincount(owners[kept], minlength=len(sizes))
    return SparseSoftmax(peaks + np.log(totals), np.cumsum(sizes) - sizes, rows[kept], np.maximum(shares, least)[kept])


def _moved_rows(
    then: RowTable, now: RowTable, queries: Float64, targets: Int64 | None, rtol: float, random: np.random.Generator
) -> tuple[Int64, Float64]:
    """Sample the rows whose logit may have risen past the index's cover. Return them and log(1 / their chances)."""
    moves = np.sqrt(_squared_distances(then.features, now.features))
    if not np.isfinite(moves.max()):
        raise InputError(f"the layer's weight row {np.argmin(np.isfinite(moves))} holds NaN or an infinite value")
    rises = moves * float(np.linalg.norm(queries, axis=1).max() * 1.001)
    if len(now.bias):
        with np.errstate(invalid="ignore"):
            rises = np.where(now.bias == -np.inf, -np.inf, rises + now.bias - then.bias)
    # By Cauchy-Schwarz, the other rows have no excess for any of these queries.
    suspects, size = np.flatnonzero(rises > _COVERED), math.ceil(_SHARED_ROWS / max(rtol, 1e-9))
    chances = np.ones(len(suspects))
    if len(suspects) > 2 * size:
        chances[np.argpartition(rises[suspects], -size)[:-size]] = size / (len(suspects) - size)
        if targets is not None:  # training raises the classes that it sees
            chances[np.isin(suspects, targets)] = 1.0
    chosen = random.random(len(suspects)) < chances
    return suspects[chosen], -np.log(chances[chosen])


def _logits(table: RowTable, rows: Int64, queries: Float64) -> Float64:
    products = queries @ table.features[rows].T.astype(np.float64)
    return products + table.bias[rows] if len(table.bias) else products


def table_of(weight: Array, bias: Float64 | None) -> RowTable:
    """Return the layer's current parameters as the scoring kernel takes them."""
    rows = read_only(np.ascontiguousarray(weight, np.float32))
    return RowTable(rows, rows[:0], read_only(np.empty(0)) if bias is None else bias, 0.0)


@kernel
def _squared_distances(first: Float32, second: Float32) -> Float64:
    n_rows, width = first.shape
    result = np.empty(n_rows)
    for row in range(n_rows):
        wide, column, start = lanes.splat(0.0, 16), 0, row * width
        while column + 16 <= width:
            gap = lanes.load(first, start + column, 16) - lanes.load(second, start + column, 16)
            gaps = lanes.convert(gap, np.float64)
            wide = lanes.multiply_add(gaps, gaps, wide)
            column += 16
        total = lanes.total(wide)
        for rest in range(column, width):
            total += np.float64(first[row, rest] - second[row, rest]) ** 2
        result[row] = total
    return result
