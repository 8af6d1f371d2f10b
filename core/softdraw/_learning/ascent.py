"""A local model of the log posterior, made from a weighted set of rows, and L-BFGS ascent on that model."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64

_MEMORY = 8
_ITERATIONS = 6
# An ascent goes on past `_ITERATIONS`, up to this, only to learn whether it has converged.
_MOST_ITERATIONS = 500
_LINE_TRIALS = 60


class LocalModel:
    """f(θ) = −log Σ exp(θ·features_j + offsets_j) − l2/2·|θ|², which is close to the log posterior near `theta`.

    Parameters
    ----------
    features, offsets
        Each row's features and bias, less the observed means of those. An offset includes the log of `counts`.
    counts
        How many rows of the catalogue each row stands for.
    n_sampled
        The first `n_sampled` rows were drawn at `theta`. They show what a step does to rows that were not.
    """

    def __init__(
        self, features: Array, offsets: Float64, counts: Float64, n_sampled: int, l2: float, theta: Float64
    ) -> None:
        self.features, self.n_sampled, self.l2, self.theta = features, n_sampled, l2, theta
        self.logits = self.products(theta) + offsets
        self.log_z, self.shares = normalised(self.logits)
        self.value = -self.log_z - l2 / 2 * float(theta @ theta)
        self.error = math.sqrt(np.square(self.shares) @ (1 - 1 / np.maximum(counts, 1)))

    def products(self, vector: Float64) -> Float64:
        return np.asarray(self.features @ vector.astype(self.features.dtype), np.float64)

    def value_at(self, theta: Float64) -> float:
        return -normalised(self.logits + self.products(theta - self.theta))[0] - self.l2 / 2 * float(theta @ theta)

    def gradient(self, theta: Float64, shares: Float64) -> Float64:
        # The floor keeps subnormal numbers, which are slow, out of a float32 product.
        return np.asarray(-self.l2 * theta - np.maximum(shares, 1e-25).astype(self.features.dtype) @ self.features)


def normalised(logits: Float64) -> tuple[float, Float64]:
    """Return log Σ exp(logits), and the softmax."""
    peak = logits.max()
    shares = np.exp(logits - peak)
    total = shares.sum()
    shares /= total
    return float(peak) + math.log(total), shares


class AscentResult(NamedTuple):
    """Where an ascent ended, the local model's gain before and after each step, and whether the radius cut it short."""

    theta: Float64
    gains: list[float]
    rise: float
    hit_radius: bool
    converged: bool

    @property
    def gain(self) -> float:
        return self.gains[-1]


class LBFGS:
    """L-BFGS that keeps its curvature pairs from one local model to the next.

    Both gradients of a pair come from one model, so sampling noise cancels.
    `scales` is a guess at the inverse Hessian's diagonal.
    """

    def __init__(self, scales: Float64, tol: float) -> None:
        self._scales, self._tol = scales, tol
        self._pairs: deque[tuple[Float64, Float64, float]] = deque(maxlen=_MEMORY)
        self._first_guess = scales

    def ascend(self, model: LocalModel, radius: float, most_steps: int) -> AscentResult:
        """Go uphill until a sampled row's logit has risen by `radius` more than the mean logit has.

        It has `converged` if less than `tol` was to be gained in all. Finding that out may exceed `most_steps`.
        """
        theta, logits, shares = model.theta, model.logits, model.shares
        gradient, rises, gains = model.gradient(theta, shares), np.zeros(model.n_sampled), [0.0]
        hit_radius = converged = False
        for iteration in range(1, _MOST_ITERATIONS):
            direction = self._direction(gradient)
            if not (slope := float(gradient @ direction)) > 1e-12 * self._tol:
                converged = True
                break
            slopes = model.products(direction)
            rates = slopes[: model.n_sampled] - model.shares @ slopes
            tightest = float((rates / (radius - rises)).max(initial=0.0))
            limit = 1 / tightest if tightest > 0 else math.inf
            prior = model.l2 * float(theta @ direction), model.l2 * float(direction @ direction)
            length, log_z, shares = _line_search(logits, slopes, prior, slope, limit)
            step = length * direction
            theta, logits, rises = theta + step, logits + length * slopes, rises + length * rates
            gains.append(-log_z - model.l2 / 2 * float(theta @ theta) - model.value)
            if hit_radius := length >= 0.999 * limit:
                break
            previous, gradient = gradient, model.gradient(theta, shares)
            self._remember(step, previous - gradient)
            # The prior makes f strongly concave, which bounds what is left.
            left = float(gradient @ gradient) / (2 * model.l2) if model.l2 else math.inf
            stalled = iteration > _MEMORY and gains[-1] - gains[-1 - _MEMORY] < self._tol / 1000
            if converged := gains[-1] + left < self._tol or stalled:
                break
            if gains[-1] >= self._tol and (iteration >= min(_ITERATIONS, most_steps) or left < gains[-1] / 10):
                break
        return AscentResult(
            theta, gains, float(rises.max(initial=0.0)), hit_radius, converged and gains[-1] < self._tol
        )

    def _direction(self, gradient: Float64) -> Float64:
        direction, factors = gradient.copy(), []
        for step, change, inverse in reversed(self._pairs):
            factors.append(inverse * step.dot(direction))
            direction -= factors[-1] * change
        direction *= self._first_guess
        for step, change, inverse in self._pairs:
            direction += (factors.pop() - inverse * change.dot(direction)) * step
        return direction

    def _remember(self, step: Float64, change: Float64) -> None:
        curvature, size = float(step @ change), float(change @ (self._scales * change))
        if curvature > 1e-14 and size > 0:
            self._pairs.append((step, change, 1 / curvature))
            self._first_guess = self._scales * (curvature / size)


def _line_search(
    logits: Float64, slopes: Float64, prior: tuple[float, float], first_slope: float, limit: float
) -> tuple[float, float, Float64]:
    """Return a length up to `limit` at which the slope has mostly gone, with log Z and the softmax there."""
    low, high, length = 0.0, math.inf, min(1.0, limit)
    before = normalised(logits)[0]
    for _ in range(_LINE_TRIALS):
        log_z, shares = normalised(logits + length * slopes)
        slope = -float(shares @ slopes) - prior[0] - length * prior[1]
        gain = before - log_z - length * (prior[0] + length * prior[1] / 2)
        if slope < -0.7 * first_slope or gain < 0.01 * length * first_slope:
            high = length
        elif slope <= 0.7 * first_slope or length == limit:
            return length, log_z, shares
        else:
            low = length
        length = min(3 * length, limit) if high == math.inf else low + (high - low) / 3
    return low, *normalised(logits + low * slopes)
