"""Estimates across shards. Z is the sum of the shards' unbiased estimates, whose errors are independent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Float64
from softdraw._engine.estimates import EstimateJob
from softdraw._engine.job import RowFilter
from softdraw._loglinear import inference
from softdraw.distributed._calls import Call, ShardRequest
from softdraw.distributed._shard import Shard


@dataclass(frozen=True, eq=False)
class Mass:
    """A shard's part of an estimate.

    Attributes
    ----------
    log_z, log_error
        The log of its mass and of that mass's standard error: shape (B,), or (B, repeats) beside `logits`.
    mean, variance
        Its own E[x], and the variance of that, shape (B, d).
    logits
        Of the items asked about, which `log_z` then leaves out: shape (B, k), −inf if barred or held elsewhere.
    """

    guarantee: Guarantee
    log_z: Float64
    log_error: Float64
    mean: Float64 | None = None
    variance: Float64 | None = None
    logits: Float64 | None = None


def weigh(shard: Shard, call: Call, rtol: float, for_mean: bool) -> tuple[Mass, dict[str, Array]]:
    asked = ShardRequest(shard, call)
    request = asked.request
    samples = inference.weighted_samples(request, rtol, for_mean=for_mean)
    log_z, log_error = np.reshape([sample.partition() for sample in samples], (-1, 2)).T + asked.lift
    mean = variance = None
    if for_mean:
        moments = [sample.expectation(request.solver.table) for sample in samples]
        mean, variance = np.reshape(moments, (-1, 2, asked.catalogue.width)).swapaxes(0, 1)
    return Mass(request.estimate_guarantee(rtol), log_z, log_error, mean, variance), asked.known


def weigh_items(
    shard: Shard, call: Call, ids: Array, rtol: float, replace: bool, repeats: int
) -> tuple[Mass, dict[str, Array]]:
    """Score the items among `ids`, shape (k,) or (B, k), that are here, and estimate the rest `repeats` times."""
    asked = ShardRequest(shard, call)
    request, found = asked.request, asked.find(ids)
    all_rows = np.broadcast_to(found, (len(request.queries), ids.shape[-1]))
    logits, jobs = np.full(all_rows.shape, -np.inf), []
    for at, (query, (excluded, allowed)) in enumerate(zip(request.queries, request.row_filters, strict=True)):
        here = all_rows[at] >= 0
        rows = all_rows[at][here]
        own = inference.item_logits(request, at, rows)
        logits[at, here] = np.where(own > -np.inf, asked.shared_logits(at, rows), -np.inf)
        # A slate's last slot may lie in another shard, and then none of this shard's items adds to its Z.
        known = np.logaddexp.reduce(own[inference.first_places(rows)]) if replace else -np.inf
        others = RowFilter(np.concatenate([excluded, rows]), allowed)
        jobs.append(EstimateJob(query, others, request.keys[at], rtol, known=float(known), repeats=repeats))
    request.solve(jobs)
    sums = np.empty((2, len(jobs), repeats))
    for at, job in enumerate(jobs):
        shared = job.samples[0] is job.samples[-1]
        sums[:, at] = np.transpose([sample.partition() for sample in job.samples[: 1 if shared else None]])
    log_z, log_error = sums + asked.lift
    return Mass(request.estimate_guarantee(rtol), log_z, log_error, logits=logits), {**asked.known, "ids": found >= 0}


def total(parts: Sequence[Mass]) -> inference.Pair:
    """Return log Ẑ and the log of Ẑ's standard error."""
    log_z = np.logaddexp.reduce([part.log_z for part in parts])
    return log_z, np.logaddexp.reduce([2 * part.log_error for part in parts]) / 2


def mean(parts: Sequence[Mass]) -> inference.Pair:
    """Return E[x] and its standard error, for queries that have some mass."""
    log_masses = np.array([part.log_z for part in parts])[..., None]
    peak = log_masses.max(axis=0)
    shares = np.exp(log_masses - peak)
    share_errors = np.exp(np.array([part.log_error for part in parts])[..., None] - peak) / shares.sum(axis=0)
    shares /= shares.sum(axis=0)
    means, variances = np.array([part.mean for part in parts]), np.array([part.variance for part in parts])
    value = (shares * means).sum(axis=0)
    # A shard's mean and its share come from one sample, so their errors may add in full.
    errors = shares * np.sqrt(variances) + share_errors * np.abs(means - value)
    return value, np.sqrt(np.square(errors).sum(axis=0))


def items(parts: Sequence[Mass], ids: Array, replace: bool) -> list[inference.Items]:
    """Return each query's items, for `ids` of shape (B, k)."""
    logits, (log_rest, log_error) = np.max(np.array([part.logits for part in parts]), axis=0), total(parts)
    return [
        inference.Items(logits[at], inference.first_places(ids[at]), replace, log_rest[at], log_error[at])
        for at in range(len(ids))
    ]
