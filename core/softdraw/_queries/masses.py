"""One query's estimate of Z and of what goes with it, in a form that adds up across shards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softdraw._base.results import Guarantee, weakest
from softdraw._base.types import Array, Float32, Float64
from softdraw._race.estimates import WeightedSample

N_POWERS = 16


class MassSpec(NamedTuple):
    """What to estimate.

    Attributes
    ----------
    ids
        Shape (B, k), perhaps padded: items to score exactly and to leave out of the estimate. Subtracting them later
        would cancel.
    replace
        False if those items are a slate, whose later slots compete with less mass.
    repeats
        The number of independent estimates that the sample must split into.
    with_mean, for_mean
        Whether to estimate E[x] too, and whether `rtol` is wanted for it as well as for Z.
    with_entropy
        Whether to estimate the entropy too.
    light_share
        If given, describe the items' shares of the mass, and want `rtol` for that mass alone: see `Shares`.
    """

    rtol: float
    ids: Array | None = None
    replace: bool = True
    repeats: int = 1
    with_mean: bool = False
    for_mean: bool = False
    with_entropy: bool = False
    light_share: float | None = None

    @property
    def only_mass(self) -> bool:
        return self.repeats == 1 and not self.with_mean and not self.with_entropy and self.light_share is None


class Scored(NamedTuple):
    """Some items under one query. Item j has the logit `products[j] + biases[j] * scale`.

    The parts are kept apart so that a huge bias does not swallow a product. A barred item has the bias −inf.
    """

    products: Float64
    biases: Float64
    features: Float32 | None = None


class Entropy(NamedTuple):
    """The mean of the surprisal −log P, its variance over the items, and the mean's standard error."""

    value: float
    spread: float
    error: float

    @classmethod
    def of(cls, sample: WeightedSample, n_rows: int) -> "Entropy":
        total = float(sample.weights.sum(dtype=np.float64))
        if not total:
            return cls(0.0, 0.0, 0.0)
        shares = sample.weights.astype(np.float64) / total
        surprisals = np.where(shares > 0, (sample.log_scale - sample.logits.astype(np.float64)) + math.log(total), 0.0)
        value = float((shares * surprisals).sum())
        spread = float((shares * np.square(surprisals - value)).sum())
        # To first order, an error in a row's share moves the entropy by that error times its surprisal − H + 1.
        variance = sample.sampling_variance(shares * (surprisals - value + 1))
        variance += sample.rounding**2 * (spread + 1)
        if unseen := sample.unit / total:  # one unit of mass may have been missed, and be spread over every row
            variance += unseen**2 * ((math.log(n_rows / unseen) - value) ** 2 + spread + 1)
        return cls(max(value, 0.0), spread, math.sqrt(variance))


class Shares(NamedTuple):
    """How a mass divides among its items: the log of each large share, and Σ share^r over the others, for r from 1."""

    log_heavy: Float64
    power_sums: Float64

    @classmethod
    def of(cls, sample: WeightedSample, light_share: float) -> "Shares":
        total = float(sample.weights.sum(dtype=np.float64))
        if not total:
            return cls(np.empty(0), np.zeros(N_POWERS))
        # A sampled row stands for others like it, so its weight is more than its own share.
        weights = sample.weights.astype(np.float64) / total
        log_shares = (sample.logits.astype(np.float64) - sample.log_scale) - math.log(total)
        shares = np.exp(log_shares)
        heavy = shares > light_share
        terms, shares = weights[~heavy], shares[~heavy]
        power_sums = np.empty(N_POWERS)
        for power in range(N_POWERS):
            power_sums[power], terms = terms.sum(), terms * shares
            if power == 1:  # higher powers of these add nothing
                terms, shares = terms[shares > 1e-6 * light_share], shares[shares > 1e-6 * light_share]
        power_sums[0] += max(float((weights[heavy] - np.exp(log_shares[heavy])).sum()), 0.0)
        return cls(log_shares[heavy], power_sums)


@dataclass(eq=False, slots=True)
class Mass:
    """An estimate of Z = exp(log_z + shift * scale), without the items of `scored`.

    Attributes
    ----------
    log_error
        The log of the standard error of exp(log_z).
    mean, variance
        E[x] over the same items, and its variance by column.
    replicates
        Independent unbiased estimates of Z, each divided by their mean, which is exp(log_z); None if all are equal.
    """

    guarantee: Guarantee
    log_z: float
    log_error: float
    shift: float
    scale: float
    scored: Scored | None = None
    mean: Float64 | None = None
    variance: Float64 | None = None
    replicates: Float64 | None = None
    entropy: Entropy | None = None
    shares: Shares | None = None


def merged(parts: Sequence[Mass]) -> Mass:
    """Return the estimate for the union of disjoint sets of items, whose errors are independent."""
    if len(parts) == 1:
        return parts[0]
    scale = parts[0].scale
    shift = max(parts, key=lambda part: (part.log_z + part.shift * scale, part.log_z > -math.inf)).shift
    lifts = np.array([(part.shift - shift) * scale if part.log_z > -math.inf else 0.0 for part in parts])
    log_masses, log_errors = lifts + [part.log_z for part in parts], lifts + [part.log_error for part in parts]
    log_z, log_error = float(np.logaddexp.reduce(log_masses)), float(np.logaddexp.reduce(2 * log_errors) / 2)
    whole = Mass(weakest(*(part.guarantee for part in parts)), log_z, log_error, shift, scale)
    origin = log_z if log_z > -math.inf else 0.0
    log_shares = log_masses - origin
    shares, share_errors = np.exp(log_shares), np.exp(np.minimum(log_errors - origin, 0.0))
    if scored := [part.scored for part in parts if part.scored is not None]:
        # A part gives zeros and the bias −inf for an item that it does not hold.
        products, biases, features = zip(*scored, strict=True)
        summed = None if features[0] is None else np.sum(features, axis=0)
        whole.scored = Scored(np.sum(products, axis=0), np.max(biases, axis=0), summed)
    if parts[0].mean is not None:
        means, variances = np.array([part.mean for part in parts]), np.array([part.variance for part in parts])
        whole.mean = shares @ means
        # A part's mean and its share come from one sample, so their errors may add in full.
        errors = shares[:, None] * np.sqrt(variances) + share_errors[:, None] * np.abs(means - whole.mean)
        whole.variance = np.square(errors).sum(axis=0)
    varying = [
        share * (one.replicates - 1) for share, one in zip(shares, parts, strict=True) if one.replicates is not None
    ]
    whole.replicates = 1 + np.sum(varying, axis=0) if varying else None
    if parts[0].entropy is not None:
        values, spreads, errors = np.array([part.entropy for part in parts]).T
        values = np.where(shares > 0, values - log_shares, 0.0)
        gaps = values - shares @ values
        error = np.linalg.norm(shares * errors + share_errors * np.abs(gaps))
        whole.entropy = Entropy(float(shares @ values), float(shares @ (spreads + gaps**2)), float(error))
    if described := [part.shares for part in parts if part.shares is not None]:
        log_heavy = np.concatenate([one.log_heavy + log for one, log in zip(described, log_shares, strict=True)])
        powers = shares[:, None] ** np.arange(1, N_POWERS + 1) * [one.power_sums for one in described]
        whole.shares = Shares(log_heavy, powers.sum(axis=0))
    return whole
