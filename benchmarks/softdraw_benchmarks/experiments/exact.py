"""The log posterior of a category by the dense product, and SciPy's L-BFGS on it."""

import time
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from softdraw import Vectors
from softdraw._base.types import Float32, Float64, Int64
from softdraw._base.validate import row_chunks


def exact_logits(features: Float32, thetas: Float64) -> Float64:
    """Return float64 products of shape (N,) for one θ, or (N, M) for θ of shape (M, d)."""
    return np.concatenate([features[chunk] @ thetas.T for chunk in row_chunks(*features.shape)])


class Descent(NamedTuple):
    """A run of L-BFGS: its result, and the log posterior and the time at each gradient."""

    theta: Float64
    values: Float64
    seconds: Float64


class DensePosterior:
    """mean log P(rows) − l2/2·|θ|²."""

    def __init__(self, vectors: Vectors, rows: Int64, l2: float) -> None:
        self._features = vectors.features
        self._rows = rows
        self._l2 = l2
        self._bias = np.zeros(len(vectors.ids)) if vectors.bias is None else vectors.bias - vectors.bias.max()
        self._short_bias = None if vectors.bias is None else self._bias.astype(np.float32)
        self._mean_row = self._features[rows].mean(axis=0, dtype=np.float64)

    def logits(self, theta: Float64) -> Float64:
        return exact_logits(self._features, theta) + self._bias

    def value(self, theta: Float64) -> float:
        """Return the log posterior in float64."""
        return self._value_from(self.logits(theta), theta)

    def best_scaled_mean(self) -> Float64:
        """Return the multiple of the observed mean that has the highest log posterior."""
        mean = self._mean_row
        products = exact_logits(self._features, self._mean_row)
        best = optimize.minimize_scalar(lambda scale: -self._value_from(scale * products + self._bias, scale * mean))
        return np.asarray(best.x * mean)

    def maximise(self) -> Descent:
        """Run L-BFGS from 0, on gradients that take two float32 BLAS passes each."""
        values = []
        seconds = []
        started = time.perf_counter()

        def negated(theta: Float64) -> tuple[float, Float64]:
            value, gradient = self._value_and_gradient(theta)
            values.append(value)
            seconds.append(time.perf_counter() - started)
            return -value, -gradient

        start = np.zeros(len(self._mean_row))
        found = optimize.minimize(negated, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
        return Descent(found.x, np.array(values), np.array(seconds))

    def _value_from(self, logits: Float64, theta: Float64) -> float:
        return float(logits[self._rows].mean() - special.logsumexp(logits) - self._l2 / 2 * theta @ theta)

    def _value_and_gradient(self, theta: Float64) -> tuple[float, Float64]:
        weights = self._features @ theta.astype(np.float32)
        if self._short_bias is not None:
            weights += self._short_bias
        weights -= weights.max()
        observed = weights[self._rows].mean(dtype=np.float64)
        np.exp(np.maximum(weights, -60, out=weights), out=weights)  # subnormal weights would slow BLAS
        total = weights.sum(dtype=np.float64)
        value = observed - np.log(total) - self._l2 / 2 * theta @ theta
        return float(value), self._mean_row - weights @ self._features / total - self._l2 * theta
