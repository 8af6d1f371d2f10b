"""Each query's estimate of Z and of what goes with it, in a form that adds up over disjoint sets of items."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.results import Guarantee, Route, last_route, weakest
from softdraw._base.types import Float32, Float64
from softdraw._queries.batches import concatenate, places_by_owner, take
from softdraw._race.weighted_sample import N_POWERS, Shares


class NamedItems(NamedTuple):
    """The items that a caller asked about, shape (B, k). One has the logit `products + biases * scale`.

    The two terms are kept apart so that a huge bias does not swallow a product. A barred item has the bias −inf.
    """

    products: Float64
    biases: Float64
    features: Float32 | None = None


class Masses(NamedTuple):
    """For each of B queries, an estimate of Z = exp(log_z + shift * scale) that leaves out the `named` items.

    Attributes
    ----------
    log_error
        The log of the standard error of exp(log_z).
    guarantee, route, rows_scored
        As in `Estimate` and `Diagnostics`.
    mean, variance
        Shape (B, d): E[x] over the same items, and the variance of that estimate. A rough mean may come without one.
    replicates
        Shape (B, repeats): independent unbiased estimates of Z, each divided by their mean.
    entropy, entropy_spread, entropy_error
        The fields of `Entropy`.
    shares
        How each query's mass divides among its items.
    """

    log_z: Float64
    log_error: Float64
    shift: Float64
    guarantee: list[Guarantee]
    route: list[Route]
    rows_scored: list[int]
    named: NamedItems | None = None
    mean: Float64 | None = None
    variance: Float64 | None = None
    replicates: Float64 | None = None
    entropy: Float64 | None = None
    entropy_spread: Float64 | None = None
    entropy_error: Float64 | None = None
    shares: list[Shares] | None = None


def merge_masses(parts: Masses, owners: Sequence[int], scales: Float64) -> Masses:
    """Add up the entries of `parts` that belong to one query. `owners` gives each entry's query."""
    if len(set(owners)) == len(owners):
        return parts
    by_owner = places_by_owner(owners).items()
    return concatenate([total(take(parts, places), scales.item(owner)) for owner, places in by_owner])


def total(parts: Masses, scale: float) -> Masses:
    """Return, as a batch of one, the sum of one query's parts, whose errors are independent."""
    if len(parts.log_z) == 1:
        return parts
    has_mass = parts.log_z > -math.inf
    heaviest = np.lexsort((-np.arange(len(has_mass)), has_mass, parts.log_z + parts.shift * scale))[-1]
    shift = parts.shift[heaviest]
    with np.errstate(over="ignore"):
        offsets = np.where(has_mass, (parts.shift - shift) * scale, 0.0)
    log_masses = parts.log_z + offsets
    log_errors = parts.log_error + offsets
    log_z = float(np.logaddexp.reduce(log_masses))

    origin = log_z if log_z > -math.inf else 0.0
    log_shares = log_masses - origin
    shares = np.exp(log_shares)
    share_errors = np.exp(np.minimum(log_errors - origin, 0.0))
    whole: dict[str, Any] = {
        "log_z": log_z,
        "log_error": np.logaddexp.reduce(2 * log_errors) / 2,
        "shift": shift,
    }
    if parts.mean is not None and parts.variance is not None:
        whole["mean"] = shares @ parts.mean
        # A part's mean and its share come from one sample, so their errors may add in full.
        errors = shares[:, None] * np.sqrt(parts.variance) + share_errors[:, None] * np.abs(parts.mean - whole["mean"])
        whole["variance"] = np.square(errors).sum(axis=0)
    if parts.replicates is not None:
        whole["replicates"] = 1 + shares @ (parts.replicates - 1)
    if parts.entropy is not None and parts.entropy_spread is not None and parts.entropy_error is not None:
        surprisals = np.where(shares > 0, parts.entropy - log_shares, 0.0)
        whole["entropy"] = shares @ surprisals
        gaps = surprisals - whole["entropy"]
        whole["entropy_spread"] = shares @ (parts.entropy_spread + gaps**2)
        whole["entropy_error"] = np.linalg.norm(shares * parts.entropy_error + share_errors * np.abs(gaps))

    fields: dict[str, Any] = {name: np.array([value]) for name, value in whole.items()}
    if parts.named is not None:
        fields["named"] = _joined_items(parts.named)
    if parts.shares is not None:
        fields["shares"] = [_joined_shares(parts.shares, log_shares)]
    return Masses(
        guarantee=[weakest(*parts.guarantee)],
        route=[last_route(parts.route)],
        rows_scored=[sum(parts.rows_scored)],
        **fields,
    )


def _joined_items(parts: NamedItems) -> NamedItems:
    """A part gives zeros and the bias −inf for an item that it does not hold."""
    features = None if parts.features is None else parts.features.sum(axis=0, keepdims=True)
    return NamedItems(parts.products.sum(axis=0, keepdims=True), parts.biases.max(axis=0, keepdims=True), features)


def _joined_shares(parts: list[Shares], log_shares: Float64) -> Shares:
    """`log_shares` are the parts' own shares of the whole."""
    log_heavy = np.concatenate([part.log_heavy + own for part, own in zip(parts, log_shares, strict=True)])
    powers = np.exp(log_shares)[:, None] ** np.arange(1, N_POWERS + 1)
    return Shares(log_heavy, (powers * [part.power_sums for part in parts]).sum(axis=0))
