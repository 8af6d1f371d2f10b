"""Search for the queries at which a row's logit comes closest to its bound, or passes it.

Random queries are nearly orthogonal to a row's rounding error, so they miss an error term that is too small.
"""

import numpy as np

from softdraw.plugin import Float32, Float64
from softdraw.plugin.provisional import longest_row, read_only
from softdraw.plugin.provisional.envelopes import Bounds, Query, bounds_by_depth

_N_ROWS_TRIED = 12
_N_QUERIES = 8
_N_STEPS = 2
_STEP_LENGTHS = (0.25, 1.0, 4.0)
# The length of a finite difference, beside a query of length 1. It is far above the rounding of a float32 bound.
_NUDGE = 0.02


class _DeclinedError(Exception):
    """The bounds gave no answer for a query."""


class _Excess:
    """Each row's logit less its lowest bound, as a function of the query. A positive entry is a broken bound."""

    def __init__(self, bounds: Bounds, features: Float32) -> None:
        self._bounds = bounds
        self._features = features.astype(np.float64)
        self._longest = longest_row(features, "features")

    def __call__(self, theta: Float64) -> Float64:
        query = Query(read_only(theta.copy()), 1.0, float(np.linalg.norm(theta)) * self._longest)
        if not (depths := bounds_by_depth(self._bounds, query)):
            raise _DeclinedError
        # Clipping keeps the differences finite. The check itself reads the bounds as they are.
        return np.asarray(np.clip(np.nan_to_num(self._features @ theta - np.min(depths, axis=0)), -1e6, 1e6))


def worst_queries(bounds: Bounds, features: Float32) -> Float32 | None:
    """Return the most dangerous directions that were found, shape (B, d); None if the bounds decline a query."""
    excess = _Excess(bounds, features)
    axes = np.eye(features.shape[1])
    try:
        # An error term is the same for q and −q, so this difference leaves each row's rounding error, shape (N, d).
        errors = np.transpose([excess(axis) - excess(-axis) for axis in axes])
        lengths = np.linalg.norm(errors, axis=1)
        by_length = np.argsort(-lengths)
        rows = np.concatenate([by_length[:_N_ROWS_TRIED], by_length[:: len(by_length) // _N_ROWS_TRIED]])
        # The error itself strains a term in the query's length, and its signs one in the sum of its entries' sizes.
        starts = [_unit(start) for row in rows if lengths[row] for start in (errors[row], np.sign(errors[row]))]
        starts = sorted([axes[0], *starts], key=lambda theta: -excess(theta).max())
        return np.array([_climbed(excess, starts[0]), *starts[: _N_QUERIES - 1]], np.float32)
    except _DeclinedError:
        return None


def _climbed(excess: _Excess, theta: Float64) -> Float64:
    """Follow the gradient of the worst row's excess, over queries of length 1."""
    for _ in range(_N_STEPS):
        here = excess(theta)
        row = here.argmax()
        gradient = np.array([excess(theta + _NUDGE * axis)[row] - here[row] for axis in np.eye(len(theta))])
        gradient -= (gradient @ theta) * theta
        if not gradient.any():
            break
        steps = [_unit(theta + length * _unit(gradient)) for length in _STEP_LENGTHS]
        theta = max([theta, *steps], key=lambda step: excess(step).max())
    return theta


def _unit(vector: Float64) -> Float64:
    return np.asarray(vector / np.linalg.norm(vector))
