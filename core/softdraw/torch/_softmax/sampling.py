"""Unbiased sums over the current softmax, from a sample of each query's rows, and any index of earlier parameters.

Rows that have moved are all scored, in one product for the batch: a sample of them could miss the few that now hold
the mass, and nothing in the sample would show it. The index proposes among the rest, which have hardly changed.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._jit.decorators import kernel
from softdraw._loglinear.model import current_rows
from softdraw._queries.conditions import Conditions
from softdraw._queries.queries import check_queries
from softdraw._race.kernels.scoring import RowTable, score
from softdraw._race.row_filter import places_of
from softdraw.torch._softmax.dense import require_finite_rows
from softdraw.torch._softmax.drift import Drift, LayerRows
from softdraw.torch._softmax.narrowing import Narrowing
from softdraw.torch._softmax.parameters import Parameters

_QUERIES_AT_ONCE = 256
_LOGITS_AT_ONCE = 1 << 24


class SparseSoftmax(NamedTuple):
    """Each query's log Ẑ less its target's logit, and the gradient in the logits: (B, N) by rows, with repeats."""

    values: Float64
    starts: Int64
    rows: Int64
    shares: Float64


class Batch(NamedTuple):
    """B queries: in the dtype to compute in, and again in float64. They have `targets` or a `narrowing`, or neither."""

    queries: Tensor
    thetas: Float64
    targets: Int64 | None
    narrowing: Narrowing | None


class _Terms(NamedTuple):
    """A part of one query's Ẑ, which is Σ exp(logs)."""

    rows: Int64
    logs: Float64

    def without(self, row: int) -> "_Terms":
        others = self.rows != row
        return _Terms(self.rows[others], self.logs[others])


def sampled_terms(
    drift: Drift, parameters: Parameters, batch: Batch, rtol: float, random: np.random.Generator
) -> SparseSoftmax:
    """Estimate each query's current softmax. A target's own term is exact, and comes first."""
    sources = [_first_terms(parameters, batch)]
    if _has_possible_unmoved_row(drift, parameters):
        sources.append(_index_terms(drift, parameters, batch, rtol, random))
    if len(drift.moved):
        sources.append(_moved_terms(drift.moved, parameters, batch, rtol, random))
    found = []
    for parts in zip(*sources, strict=True):
        rows = np.concatenate([part.rows for part in parts])
        logs = np.concatenate([part.logs for part in parts])
        found.append(_Terms(rows, logs))
    if batch.narrowing is None and min(terms.logs.max() for terms in found) == -np.inf:
        raise InputError("the layer's index found no possible class for a query")
    return _normalised(found, rtol, batch.targets is not None, random)


def _has_possible_unmoved_row(drift: Drift, parameters: Parameters) -> bool:
    if parameters.bias is None:
        return len(drift.moved) < len(parameters.weight)
    is_possible = (parameters.bias > -torch.inf).numpy()
    return bool(is_possible.sum() > is_possible[drift.moved].sum())


def _first_terms(parameters: Parameters, batch: Batch) -> Iterator[_Terms]:
    """Yield each query's target; or else a term of no weight, so that no query's list is empty."""
    rows = np.zeros(len(batch.thetas), np.int64)
    logits = np.full(len(rows), -np.inf)
    if batch.targets is not None:
        rows = batch.targets
        features, bias = LayerRows.of(parameters, torch.tensor(rows, device="cpu"))
        logits = (features * batch.thetas).sum(axis=1) + (0.0 if bias is None else bias)
    for at in range(len(rows)):
        yield _Terms(rows[at : at + 1], logits[at : at + 1])


def _index_terms(
    drift: Drift, parameters: Parameters, batch: Batch, rtol: float, random: np.random.Generator
) -> Iterator[_Terms]:
    """Yield each query's sample of the rows that have not moved, at their current logits."""
    assert drift.model is not None
    indexed = current_rows(drift.model)
    features, bias = LayerRows.of(parameters)
    now = RowTable.of(features, None if bias is None else read_only(bias))
    # At worst the sampled rows have all risen by the slack, and those that hold the mass have all fallen by it.
    rtol *= math.exp(-2 * drift.slack)
    for first in range(0, len(batch.thetas), _QUERIES_AT_ONCE):
        some = slice(first, first + _QUERIES_AT_ONCE)
        conditions: Conditions = {"exclude": drift.moved} if len(drift.moved) else {}
        if batch.narrowing is not None:
            conditions = batch.narrowing.conditions(some, drift.moved)
        queries = check_queries(batch.thetas[some], conditions, random, "torch", indexed)
        for at, sample in enumerate(indexed.weighted_samples(queries, rtol), first):
            # Most proposals weigh next to nothing, and thinning saves reading their current rows. A list of every row
            # has no variance of its own, so it can afford more.
            rows, log_counts = sample.thinned(rtol**2 / (2 if sample.is_long_list else 16), random)
            terms = _Terms(rows, score(now, rows, batch.thetas[at], queries.scales.item(at - first)) + log_counts)
            yield terms if batch.targets is None else terms.without(batch.targets[at])


def _moved_terms(
    moved: Int64, parameters: Parameters, batch: Batch, rtol: float, random: np.random.Generator
) -> Iterator[_Terms]:
    """Yield each query's terms for the moved rows. All are scored, and about 1 / rtol² are kept for the gradient."""
    kept_places = np.empty(len(moved), np.int64)
    kept_weights = np.empty(len(moved))
    target_places = None if batch.targets is None else places_of(batch.targets, moved)
    for at, logits in enumerate(_logits(moved, parameters, batch.queries)):
        if at == 0:
            require_finite_rows(parameters.weight, logits, torch.from_numpy(moved))
        if target_places is not None and target_places[at] >= 0:
            logits[target_places[at]] = -torch.inf
        if batch.narrowing is not None:
            batch.narrowing.apply(logits.mul_(batch.narrowing.scales.item(at)), at, moved, -math.inf)
        peak = float(logits.max())
        if not peak < math.inf:
            raise InputError(f"a logit overflows {logits.dtype}: the layer's weights or the queries are too large")
        count = 0
        if peak > -math.inf:
            weights = logits.sub_(peak).exp_()
            unit = rtol**2 * float(weights.sum())
            count = _systematic_sample(weights.numpy(), unit, random.random(), kept_places, kept_weights)
        yield _Terms(moved[kept_places[:count]], np.log(kept_weights[:count]) + peak)


def _logits(rows: Int64, parameters: Parameters, queries: Tensor) -> Iterator[Tensor]:
    """Yield each query's logits for these rows, from a few matrix products on PyTorch's threads."""
    chosen = slice(None) if len(rows) == len(parameters.weight) else torch.from_numpy(rows)
    weight = parameters.weight.detach()[chosen].to(queries.dtype)
    bias = None if parameters.bias is None else parameters.bias.detach()[chosen].to(queries.dtype)
    for some in torch.split(queries, max(_LOGITS_AT_ONCE // len(rows), 1)):
        with torch.autocast("cpu", enabled=False):
            block = functional.linear(some, weight, bias)
        yield from block


@kernel
def _systematic_sample(weights: Array, unit: float, start: float, places: Int64, kept: Float64) -> int:
    """Keep each weight above `unit`, and a lighter one as `unit` with chance weight / unit. Return how many are kept.

    With `start` uniform on [0, 1), their sum is unbiased, and it is always within one unit of the whole sum.
    """
    count = 0
    to_next = start * unit
    for place in range(len(weights)):
        weight = float(weights[place])
        if weight <= unit:
            to_next -= weight
            if to_next >= 0:
                continue
            to_next += unit
            weight = unit
        places[count] = place
        kept[count] = weight
        count += 1
    return count


def _normalised(found: list[_Terms], rtol: float, targeted: bool, random: np.random.Generator) -> SparseSoftmax:
    sizes = np.array([len(terms.rows) for terms in found])
    rows = np.concatenate([terms.rows for terms in found])
    logs = np.concatenate([terms.logs for terms in found])
    starts = np.cumsum(sizes) - sizes
    owners = np.repeat(np.arange(len(sizes)), sizes)
    peaks = np.maximum.reduceat(logs, starts)
    shares = np.exp(logs - np.where(peaks > -np.inf, peaks, 0.0)[owners])
    totals = np.maximum(np.add.reduceat(shares, starts), 1.0)  # only a query with no possible class has less
    shares /= totals[owners]
    values = peaks + np.log(totals) - (logs[starts] if targeted else 0.0)
    # Thinning again keeps each share's mean, and makes the gradient sparser.
    own = shares[starts] if targeted else np.zeros(len(sizes))
    least = np.maximum(rtol**2 * (1 - own), 1e-30)[owners]
    if targeted:
        least[starts] = 0.0
    kept = shares >= least * random.random(len(shares))
    shares = np.maximum(shares, least)
    if targeted:
        shares[starts] = np.expm1(-values)
    sizes = np.bincount(owners[kept], minlength=len(sizes))
    return SparseSoftmax(values, np.cumsum(sizes) - sizes, rows[kept], shares[kept])
