"""A local model of the log posterior, made from a weighted set of rows, and L-BFGS ascent on that model."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from softdraw._base.memory import require_memory
from softdraw._base.types import Array, Float64
from softdraw._base.validate import row_chunks

_MEMORY = 8
_ITERATIONS = 6
# An ascent goes on past `_ITERATIONS`, up to this, only to learn whether it has converged.
_MOST_ITERATIONS = 500
_LINE_TRIALS = 60
# However dear a restart is, a climb that has taken this many iterations needs one.
_MOST_BEFORE_RESTART = 200
# The Hessian, its eigenvectors, their workspace and the inverse: so many (d, d) arrays are held at once.
_HESSIAN_COPIES = 6
# Along a direction with less than this share of the largest curvature, float32 rows differ only by their rounding.
_LEAST_CURVATURE = 1e-14
# The weight spread evenly over a sample's rows in the Hessian, since a step may make a light row heavy.
_EVEN_WEIGHT = 0.01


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
        self.features = features
        self.n_sampled = n_sampled
        self.l2 = l2
        self.theta = theta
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

    def inverse_hessian(self, shares: Float64, gradient: Float64) -> Float64:
        """Return the pseudo-inverse of −f″, shape (d, d), damped to keep a step far from the maximum short."""
        width = len(gradient)
        require_memory(_HESSIAN_COPIES * 8 * width**2, f"the second derivatives for {width:,} columns", "raise l2")
        hessian = np.outer(gradient, gradient) + self.l2 * np.eye(width)
        roots = np.sqrt(shares + _EVEN_WEIGHT / len(shares))
        for chunk in row_chunks(*self.features.shape):
            weighted = self.features[chunk] * roots[chunk, None]
            hessian += weighted.T @ weighted
        # With a unit diagonal, the columns' units do not decide which directions count as flat.
        units = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
        values, vectors = np.linalg.eigh(hessian / units / units[:, None])
        curved = values > _LEAST_CURVATURE * values[-1]
        root = vectors[:, curved] / np.sqrt(values[curved]) / units[:, None]
        return np.asarray(root @ root.T)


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

    The first preconditioner is `scales`, a guess at the inverse Hessian's diagonal. That is cheap, but does not help
    where correlated features differ in scale. So a long or stalled ascent restarts from the whole inverse Hessian.
    """

    def __init__(self, scales: Float64, tol: float) -> None:
        self._preconditioner = scales
        self._tol = tol
        self._pairs: deque[tuple[Float64, Float64, float]] = deque(maxlen=_MEMORY)
        self._stretch = 1.0
        self._since_restart = 0
        # A restart costs no more than about d / 3 iterations.
        self._restart_every = min(max(2 * _ITERATIONS, len(scales) // 3), _MOST_BEFORE_RESTART)

    def ascend(self, model: LocalModel, radius: float, most_steps: int) -> AscentResult:
        """Go uphill until a sampled row's logit has risen by `radius` more than the mean logit has.

        It has `converged` if less than `tol` was to be gained in all. Finding that out may exceed `most_steps`.
        """
        theta = model.theta
        logits = model.logits
        shares = model.shares
        gradient = model.gradient(theta, shares)
        rises = np.zeros(model.n_sampled)
        gains = [0.0]
        hit_radius = converged = stalled = restarted = False
        for _ in range(_MOST_ITERATIONS):
            # Small gains may only mean a poor preconditioner, so a stall counts only with this model's own Hessian.
            if converged := stalled and restarted:
                break
            if stalled or self._since_restart >= self._restart_every:
                self._restart(model.inverse_hessian(shares, gradient))
                restarted = True
            direction = self._direction(gradient)
            if stalled := not (slope := float(gradient @ direction)) > 1e-12 * self._tol:
                continue
            slopes = model.products(direction)
            rates = slopes[: model.n_sampled] - model.shares @ slopes
            tightest = float((rates / (radius - rises)).max(initial=0.0))
            limit = 1 / tightest if tightest > 0 else math.inf
            prior = model.l2 * float(theta @ direction), model.l2 * float(direction @ direction)
            length, log_z, shares = _line_search(logits, slopes, prior, slope, limit)
            step = length * direction
            self._since_restart = self._since_restart + 1
            theta = theta + step
            logits = logits + length * slopes
            rises = rises + length * rates
            gains.append(-log_z - model.l2 / 2 * float(theta @ theta) - model.value)
            if hit_radius := length >= 0.999 * limit:
                break
            previous = gradient
            gradient = model.gradient(theta, shares)
            self._remember(step, previous - gradient)
            # The prior makes f strongly concave, which bounds what is left.
            left = float(gradient @ gradient) / (2 * model.l2) if model.l2 else math.inf
            if converged := gains[-1] + left < self._tol:
                break
            n_steps = len(gains) - 1
            if gains[-1] >= self._tol and (n_steps >= min(_ITERATIONS, most_steps) or left < gains[-1] / 10):
                break
            stalled = n_steps > _MEMORY and gains[-1] - gains[-1 - _MEMORY] < self._tol / 1000
        return AscentResult(
            theta, gains, float(rises.max(initial=0.0)), hit_radius, converged and gains[-1] < self._tol
        )

    def _restart(self, inverse_hessian: Float64) -> None:
        self._preconditioner = inverse_hessian
        self._stretch = 1.0
        self._since_restart = 0
        self._pairs.clear()

    def _preconditioned(self, vector: Float64) -> Float64:
        return self._preconditioner * vector if self._preconditioner.ndim == 1 else self._preconditioner @ vector

    def _direction(self, gradient: Float64) -> Float64:
        direction = gradient.copy()
        factors = []
        for step, change, inverse in reversed(self._pairs):
            factors.append(inverse * step.dot(direction))
            direction -= factors[-1] * change
        direction = self._stretch * self._preconditioned(direction)
        for step, change, inverse in self._pairs:
            direction += (factors.pop() - inverse * change.dot(direction)) * step
        return direction

    def _remember(self, step: Float64, change: Float64) -> None:
        curvature = float(step @ change)
        size = float(change @ self._preconditioned(change))
        if curvature > 1e-14 and size > 0:
            self._pairs.append((step, change, 1 / curvature))
            self._stretch = curvature / size


def _line_search(
    logits: Float64, slopes: Float64, prior: tuple[float, float], first_slope: float, limit: float
) -> tuple[float, float, Float64]:
    """Return a length up to `limit` at which the slope has mostly gone, with log Z and the softmax there."""
    low = 0.0
    high = math.inf
    length = min(1.0, limit)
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
