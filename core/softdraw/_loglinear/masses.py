"""One query's estimate of Z and of what goes with it, in a form that adds up across shards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softdraw._base.results import Guarantee, weakest
from softdraw._base.types import Array, Float32, Float64


class MassSpec(NamedTuple):
    """What to estimate.

    Attributes
    ----------
    ids
        Shape (B, k): items to score exactly and to leave out of the estimate. Subtracting them later would cancel.
    replace
        False if those items are a slate, whose later slots compete with less mass.
    repeats
        The number of independent estimates.
    with_mean, for_mean
        Whether to estimate E[x] too, and whether `rtol` is wanted for it as well as for Z.
    """

    rtol: float
    ids: Array | None = None
    replace: bool = True
    repeats: int = 1
    with_mean: bool = False
    for_mean: bool = False


class Scored(NamedTuple):
    """Some items under one query. Item j has the logit `products[j] + biases[j] * scale`.

    The parts are kept apart so that a huge bias does not swallow a product. A barred item has the bias −inf.
    """

    products: Float64
    biases: Float64
    features: Float32 | None = None


@dataclass(eq=False, slots=True)
class Mass:
    """An estimate of Z = exp(log_z + shift * scale), without the items of `scored`.

    Attributes
    ----------
    log_z, log_error
        The logs of the mass and of its standard error: shape (1,), or (repeats,).
    mean, variance
        E[x] over the same items, and its variance by column.
    """

    guarantee: Guarantee
    log_z: Float64
    log_error: Float64
    shift: float
    scale: float
    scored: Scored | None = None
    mean: Float64 | None = None
    variance: Float64 | None = None


def merged(parts: Sequence[Mass]) -> Mass:
    """Return the estimate for the union of disjoint sets of items, whose errors are independent."""
    scale, shift = parts[0].scale, max((part.shift for part in parts if part.log_z.max() > -math.inf), default=0.0)
    lifts = [min(part.shift - shift, 0.0) * scale for part in parts]
    log_masses = np.array(np.broadcast_arrays(*(part.log_z + lift for part, lift in zip(parts, lifts, strict=True))))
    log_errors = np.array(np.broadcast_arrays(*(one.log_error + lift for one, lift in zip(parts, lifts, strict=True))))
    log_z, log_error = np.logaddexp.reduce(log_masses), np.logaddexp.reduce(2 * log_errors) / 2
    whole = Mass(weakest(*(part.guarantee for part in parts)), log_z, log_error, shift, scale)
    if scored := [part.scored for part in parts if part.scored is not None]:
        # A part gives zeros and the bias −inf for an item that it does not hold.
        products, biases, features = zip(*scored, strict=True)
        summed = None if features[0] is None else np.sum(features, axis=0)
        whole.scored = Scored(np.sum(products, axis=0), np.max(biases, axis=0), summed)
    if parts[0].mean is not None:
        origin = log_z[0] if log_z[0] > -math.inf else 0.0
        shares, share_errors = np.exp(log_masses[:, :1] - origin), np.exp(log_errors[:, :1] - origin)
        means, variances = np.array([part.mean for part in parts]), np.array([part.variance for part in parts])
        whole.mean = (shares * means).sum(axis=0)
        # A part's mean and its share come from one sample, so their errors may add in full.
        whole.variance = np.square(shares * np.sqrt(variances) + share_errors * np.abs(means - whole.mean)).sum(axis=0)
    return whole
