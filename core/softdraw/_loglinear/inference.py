"""Estimates of Z and E[x], and the probabilities of given items, for a whole request.

Probabilities never subtract from Z, which would cancel. Z is estimated without the given items, and their exact
weights are added back, so no probability exceeds 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float64, Int64
from softdraw._engine.estimates import EstimateJob, WeightedSample
from softdraw._engine.job import RowFilter
from softdraw._kernels.scoring import score
from softdraw._loglinear.request import Request

Pair = tuple[Float64, Float64]


def weighted_samples(request: Request, rtol: float, *, for_mean: bool = False) -> list[WeightedSample]:
    """Return each query's weighted rows, good to `rtol` for Z, or for E[x]. Some may have no weight at all."""
    request.require_warm()
    centre = request.catalogue.base.mean_row if for_mean else None
    given = zip(request.queries, request.row_filters, request.keys, strict=True)
    jobs = [EstimateJob(*one, rtol, centre=centre) for one in given]
    request.solve(jobs)
    return [job.samples[0] for job in jobs]


def log_partition(request: Request, rtol: float) -> Pair:
    values, errors = np.empty((2, len(request.queries)))
    for at, sample in enumerate(weighted_samples(request, rtol)):
        log_z, log_error = sample.partition()
        request.require_support(at, int(log_z > -np.inf), 1, "the number needed")
        values[at], errors[at] = log_z + request.offset, np.exp(log_error - log_z)
    return values, errors


def expectation(request: Request, rtol: float) -> Pair:
    values, variances = np.empty((2, len(request.queries), request.catalogue.width))
    for at, sample in enumerate(weighted_samples(request, rtol, for_mean=True)):
        request.require_support(at, int(sample.weights.any()), 1, "the number needed")
        values[at], variances[at] = sample.expectation(request.solver.table)
    return values, np.sqrt(variances)


def require_items(
    ids: Any, items: Array, n_queries: int | None, replace: bool, to_ids: Callable[[Array], Array]
) -> None:
    """Check a user's `ids`, already converted to `items`. `n_queries` is None if the query has no batch axis."""
    if items.ndim > (1 if n_queries is None else 2) or (items.ndim == 2 and len(items) != n_queries):
        due = "(k,)" if n_queries is None else f"(k,) or ({n_queries}, k)"
        raise InputError(f"ids must have shape {due}, not {items.shape}")
    if not replace:
        if isinstance(ids, set | frozenset):
            raise InputError("ids must be in slate order, which a set does not have")
        ordered = np.sort(np.atleast_2d(items))
        if (repeated := ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]]).size:
            raise InputError(f"ids repeats {to_ids(repeated[:1]).item()!r}, which a slate cannot")


def item_rows(request: Request, ids: Any, replace: bool) -> tuple[Int64, bool]:
    """Return the rows of `ids`, shape (B, k), and whether the user gave one bare id."""
    rows, n_queries = request.catalogue.rows_of(ids, "ids"), len(request.queries)
    require_items(ids, rows, None if request.single else n_queries, replace, request.catalogue.ids_of)
    return np.broadcast_to(rows, (n_queries, np.atleast_1d(rows).shape[-1])), rows.ndim == 0


@dataclass(frozen=True, eq=False)
class Items:
    """Some items under one query, and what is known of all the others.

    Attributes
    ----------
    logits
        Shape (k,); −inf for an item that is filtered out or impossible.
    first
        Marks each item's first place, so that a repeated one counts once in Z.
    log_rest, log_error
        The log of Z without these items, and of its standard error: shape (1,), or (k,) if independent by slot.
    """

    logits: Float64
    first: Array
    replace: bool
    log_rest: Float64
    log_error: Float64

    def log_normalisers(self) -> Float64:
        """Return log Z for each slot: of everything, or for a slate of everything not yet drawn."""
        return np.logaddexp(self.log_rest, known_masses(self.logits, self.first, self.replace))

    def log_prob(self, cumulative: bool) -> Pair:
        possible, log_z = self.logits > -np.inf, self.log_normalisers()
        log_z = np.where(possible, log_z, 0.0)
        values, errors = (
            np.minimum(self.logits - log_z, 0.0),
            np.exp(np.where(possible, self.log_error - log_z, -np.inf)),
        )
        if cumulative:  # one Ẑ serves every slot, so the errors add in full
            values, errors = values.cumsum(), errors.cumsum()
        return values, np.where(values > -np.inf, errors, 0.0)

    def inverse_propensity(self) -> Pair:
        values, errors = self.log_prob(cumulative=False)
        if not self.replace:
            values, errors = values.cumsum(), np.sqrt(np.expm1(np.log1p(errors**2).cumsum()))
        with np.errstate(over="ignore"):
            inverse = np.exp(-values)
        return inverse, np.where(np.isfinite(inverse), inverse, 0.0) * errors

    def log_prob_grad(self, features: Array, rest: Pair, scale: float) -> Pair:
        """Return the gradient in θ of Σ log p, from the items' features and the others' mean and its variance."""
        log_z, (rest_mean, rest_variance) = self.log_normalisers(), rest
        # An item's probability summed over the slots in which it competes; likewise for all the others together.
        log_inverses = np.logaddexp.accumulate(-log_z)
        chances = np.exp(self.logits + (log_inverses[-1] if self.replace else log_inverses)) * self.first
        rest_chances = np.exp(self.log_rest - log_z)
        centred = features - rest_mean
        gradient = (1 - chances) @ centred
        # How the gradient moves with log Z of the others, for the share of the error that comes from there.
        log_tilts = np.logaddexp.accumulate(self.log_error - 2 * log_z)
        tilt = (np.exp(self.logits + (log_tilts[-1] if self.replace else log_tilts)) * self.first) @ centred
        return gradient * scale, np.sqrt(rest_chances.sum() ** 2 * rest_variance + tilt**2) * scale


def known_masses(logits: Float64, first: Array, replace: bool) -> Float64:
    """Return, for each slot, the log mass of the given items that compete in it."""
    if replace:
        return np.full(len(logits), np.logaddexp.reduce(logits[first]))
    return np.logaddexp.accumulate(logits[::-1])[::-1]


def first_places(rows: Array) -> Array:
    first = np.zeros(len(rows), bool)
    first[np.unique(rows, return_index=True)[1]] = True
    return first


def item_logits(request: Request, position: int, rows: Int64) -> Float64:
    """Return the rows' logits under one query, with −inf for those that its filters bar."""
    (theta, scale, _), (excluded, allowed) = request.queries[position], request.row_filters[position]
    logits = score(request.solver.table, np.array(rows), theta, scale)
    if len(excluded):
        logits[np.isin(rows, excluded, kind="sort")] = -np.inf
    if allowed is not None:
        logits[allowed.searchsorted(rows) == allowed.searchsorted(rows, side="right")] = -np.inf
    return logits


def describe_items(
    request: Request, rows: Any, rtol: float, replace: bool, *, by_slot: bool = False, for_mean: bool = False
) -> list[tuple[Items, WeightedSample]]:
    """Score each query's `rows` and estimate the rest: once, or independently for each slot if `by_slot`."""
    request.require_warm()
    centre = request.catalogue.base.mean_row if for_mean else None
    jobs, scored = [], []
    for at, (query, (excluded, allowed), key) in enumerate(
        zip(request.queries, request.row_filters, request.keys, strict=True)
    ):
        logits, first = item_logits(request, at, rows[at]), first_places(rows[at])
        known = known_masses(logits, first, replace)[logits > -np.inf].min(initial=np.inf)
        others = RowFilter(np.concatenate([excluded, rows[at]]), allowed)
        repeats = max(1, len(logits)) if by_slot else 1
        known = float(known) if known < np.inf else -np.inf
        jobs.append(EstimateJob(query, others, key, rtol, known=known, centre=centre, repeats=repeats))
        scored.append((logits, first))
    request.solve(jobs)
    described = []
    for job, (logits, first) in zip(jobs, scored, strict=True):
        shared = job.samples[0] is job.samples[-1]
        log_rest, log_error = np.array([sample.partition() for sample in job.samples[: 1 if shared else None]]).T
        described.append((Items(logits, first, replace, log_rest, log_error), job.samples[0]))
    return described


def log_prob(request: Request, rows: Int64, rtol: float, replace: bool, cumulative: bool) -> Pair:
    return stacked(
        [items.log_prob(cumulative) for items, _ in describe_items(request, rows, rtol, replace)], rows.shape
    )


def inverse_propensity(request: Request, rows: Int64, rtol: float, replace: bool) -> Pair:
    # A product of Ẑs is unbiased only if they are independent.
    described = describe_items(request, rows, rtol, replace, by_slot=not replace)
    return stacked([items.inverse_propensity() for items, _ in described], rows.shape)


def log_prob_grad(request: Request, rows: Int64, rtol: float, replace: bool) -> Pair:
    if rows.shape[1] == 0:
        raise InputError("ids is empty, so there is no probability to differentiate")
    pairs = []
    for at, (items, rest) in enumerate(describe_items(request, rows, rtol, replace, for_mean=True)):
        if (impossible := rows[at][items.logits == -np.inf]).size:
            name = request.catalogue.ids_of(impossible[:1]).item()
            raise InputError(f"ids holds {name!r}, which has probability 0 and so has no gradient")
        features = request.catalogue.features_of(rows[at])
        pairs.append(items.log_prob_grad(features, rest.expectation(request.solver.table), request.queries[at].scale))
    return stacked(pairs, (len(rows), request.catalogue.width))


def stacked(pairs: list[Pair], shape: tuple[int, ...]) -> Pair:
    return np.reshape([pair[0] for pair in pairs], shape), np.reshape([pair[1] for pair in pairs], shape)
