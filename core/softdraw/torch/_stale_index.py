"""Unbiased sums over the current softmax, from an index of earlier parameters.

A row's weight exp(a) is split in two. The index's sample covers up to `_COVERED` times the weight that the row
had when indexed. Any excess falls to a second sample, shared by the batch, which favours the rows that have moved
most and gives every row that has moved a chance. Both parts can be computed for any row, and they sum to exp(a).
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from softdraw._base.errors import InputError
from softdraw._base.types import Float64, Int64
from softdraw._kernels.scoring import score
from softdraw._loglinear.model import snapshot_of
from softdraw.torch._drift import Drift, Rows

_COVERED = math.log(3.0)
# The shared sample has at least this many rows over rtol: half are those that moved most, and half are random.
_SHARED_ROWS = 50.0
_QUERIES_AT_ONCE = 256
_ALWAYS_WHOLE = 2048


class SparseSoftmax(NamedTuple):
    """Each query's log Ẑ less its target's logit, and the gradient in the logits: (B, N) by rows, with repeats."""

    values: Float64
    starts: Int64
    rows: Int64
    shares: Float64


class _Terms(NamedTuple):
    """One query's Ẑ = Σ exp(logs). A term stands for exp(log_counts) rows, and was exp(logs_then) when indexed."""

    rows: Int64
    logs: Float64
    logs_then: Float64
    log_counts: Float64


def least_shared(rtol: float) -> int:
    """Return the size of the shared sample after a refresh."""
    return math.ceil(_SHARED_ROWS / max(rtol, 1e-9))


def sampled_terms(
    drift: Drift, n_shared: int, queries: Float64, targets: Int64 | None, rtol: float, random: np.random.Generator
) -> SparseSoftmax:
    """Estimate each query's current softmax. A target's own term is exact, and comes first."""
    shared = _moved_rows(drift, n_shared, targets, random)
    return _normalised(_terms(drift, shared, queries, targets, rtol, random), rtol, targets is not None, random)


def added_variance(
    drift: Drift, n_shared: int, queries: Float64, targets: Int64 | None, rtol: float, random: np.random.Generator
) -> float:
    """Estimate the relative variance that drift adds to Ẑ, averaged over `queries`. It is 0 if nothing has moved."""
    total = 0.0
    for terms in _terms(drift, _moved_rows(drift, n_shared, targets, random), queries, targets, rtol, random):
        log_z, log_z_then = (np.logaddexp.reduce(logs, initial=-np.inf) for logs in (terms.logs, terms.logs_then))
        if min(log_z, log_z_then) == -np.inf:
            return math.inf
        changes = np.exp(terms.logs - log_z) - np.exp(terms.logs_then - log_z_then)
        total += float(np.sum(changes**2 * -np.expm1(-np.maximum(terms.log_counts, 0))))
        # The index may miss about rtol² of the old Z altogether, which matters once the rows that it found have fallen.
        total += rtol**4 * math.expm1(2 * min(max(log_z_then - log_z, 0.0), 100.0))
    return total / len(queries)


def _terms(
    drift: Drift,
    shared: tuple[Int64, Float64],
    queries: Float64,
    targets: Int64 | None,
    rtol: float,
    random: np.random.Generator,
) -> list[_Terms]:
    snapshot, then, now, found = snapshot_of(drift.model), drift.then.table(), drift.now.table(), []
    for first in range(0, len(queries), _QUERIES_AT_ONCE):
        some = queries[first : first + _QUERIES_AT_ONCE]
        samples = snapshot.request(some, {}, random, "torch").weighted_samples(rtol, lambda sample: sample)
        logits_then, logits_now = _logits(drift.then, shared[0], some), _logits(drift.now, shared[0], some)
        exceeding = logits_now > logits_then + _COVERED
        for at, (theta, sample) in enumerate(zip(some, samples, strict=True)):
            rows, old, log_counts = _thinned(sample, rtol, random)
            if len(rows):  # the index's logits lack a constant, which one row reveals
                top = int(old.argmax())
                old += score(then, rows[top : top + 1], theta, 1.0)[0] - old[top]
            covered = np.minimum(score(now, rows, theta, 1.0), old + _COVERED)
            parts = [_Terms(rows, covered + log_counts, old + log_counts, log_counts)]
            if len(over := np.flatnonzero(exceeding[at])):
                risen, counts = logits_now[at, over].astype(np.float64), shared[1][over]
                excess = risen + np.log(-np.expm1(np.minimum(logits_then[at, over] + _COVERED - risen, -1e-30)))
                parts.append(_Terms(shared[0][over], excess + counts, np.full(len(over), -np.inf), counts))
            if targets is not None:
                own = targets[first + at : first + at + 1]
                parts.insert(0, _Terms(own, score(now, own, theta, 1.0), score(then, own, theta, 1.0), np.zeros(1)))
            terms = _Terms(*map(np.concatenate, zip(*parts, strict=True)))
            if targets is not None:
                repeats = 1 + np.flatnonzero(terms.rows[1:] == terms.rows[0])
                terms.logs[repeats] = terms.logs_then[repeats] = -np.inf
            found.append(terms)
    return found


def _thinned(sample: Any, rtol: float, random: np.random.Generator) -> tuple[Int64, Float64, Float64]:
    """Return rows of the index's sample, their logits in it, and the log of how many rows each stands for.

    Most proposals weigh next to nothing. Thinning them saves reading their current rows, and adds at most rtol² / 16
    to the relative variance. A sample that lists every row has no variance of its own, so can afford more.
    """
    weights, n_exact = sample.weights, sample.n_exact
    whole = sample.unit == 0 and n_exact > _ALWAYS_WHOLE
    least = rtol**2 / (2 if whole else 16) * weights.sum(dtype=np.float64)
    chances = np.minimum(weights / max(least, np.float64(1e-300)), 1.0)
    if not whole:
        chances[:n_exact] = sample.logits[:n_exact] > -np.inf
    kept = np.flatnonzero(random.random(len(chances)) < chances)
    logits, log_counts = sample.logits[kept].astype(np.float64), -np.log(chances[kept])
    light = slice(np.searchsorted(kept, n_exact), None)
    log_counts[light] += np.log(weights[kept[light]]) + sample.log_scale - logits[light]
    return kept if sample.rows is None else sample.rows[kept], logits, log_counts


def _normalised(found: list[_Terms], rtol: float, targeted: bool, random: np.random.Generator) -> SparseSoftmax:
    sizes = np.array([len(terms.rows) for terms in found])
    rows, logs = np.concatenate([terms.rows for terms in found]), np.concatenate([terms.logs for terms in found])
    starts, owners = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    if not sizes.all() or (peaks := np.maximum.reduceat(logs, starts)).min() == -np.inf:
        raise InputError("no possible class was found for a query; if the layer's bias has changed, call refresh()")
    shares = np.exp(logs - peaks[owners])
    totals = np.add.reduceat(shares, starts)
    shares /= totals[owners]
    values = peaks + np.log(totals) - (logs[starts] if targeted else 0.0)
    # Thinning again keeps each share's mean, and makes the gradient sparser.
    own = shares[starts] if targeted else np.zeros(len(sizes))
    least = np.maximum(rtol**2 * (1 - own), 1e-30)[owners]
    least[starts] *= not targeted
    kept = shares >= least * random.random(len(shares))
    shares = np.maximum(shares, least)
    if targeted:
        shares[starts] = np.expm1(-values)
    sizes = np.bincount(owners[kept], minlength=len(sizes))
    return SparseSoftmax(values, np.cumsum(sizes) - sizes, rows[kept], shares[kept])


def _moved_rows(drift: Drift, size: int, targets: Int64 | None, random: np.random.Generator) -> tuple[Int64, Float64]:
    """Sample the rows whose logit may have risen past the index's cover. Return them and log(1 / their chances)."""
    suspects, half = np.flatnonzero(drift.rises > _COVERED), -(-size // 2)
    chances = np.ones(len(suspects))
    if len(suspects) > 2 * half:
        chances[np.argpartition(drift.rises[suspects], -half)[:-half]] = half / (len(suspects) - half)
        if targets is not None:  # training raises the classes that it sees
            chances[np.isin(suspects, targets)] = 1.0
    chosen = random.random(len(suspects)) < chances
    return suspects[chosen], -np.log(chances[chosen])


def _logits(source: Rows, rows: Int64, queries: Float64) -> Float64:
    """Score rows for a whole batch by one matrix product, on PyTorch's threads."""
    products = (torch.from_numpy(queries) @ torch.from_numpy(source.features[rows]).double().T).numpy()
    if source.bias is not None:
        products += source.bias[rows]
    return products
