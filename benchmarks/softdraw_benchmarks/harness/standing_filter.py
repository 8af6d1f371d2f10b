"""Requests under one standing filter: softdraw's answer, NumPy's, and the error of anyone's."""

from typing import TypeAlias

import numpy as np

from softdraw import Draws, LogLinear, View
from softdraw._base.types import Float32, Float64, Int64
from softdraw_benchmarks.dense import DenseSoftmax
from softdraw_benchmarks.harness import meters
from softdraw_benchmarks.harness.reference import true_slate_log_probs
from softdraw_benchmarks.workload import Workload

SLOTS = 10

# A query and its seen rows, or a batch of each.
Users: TypeAlias = tuple[Float32, Int64]


def request(view: LogLinear | View, users: Users) -> Draws:
    thetas, seen = users
    return view.sample(thetas, SLOTS, replace=False, exclude=seen, propensities=True)


class StandingFilter:
    """Some allowed rows, or all, made ready before any request: as a view for softdraw, and a submatrix for NumPy.

    Attributes
    ----------
    rows
        The allowed rows, in order.
    allowed
        The workload with only those rows. Its features are the one float32 submatrix, which all sides share.
    """

    def __init__(self, model: LogLinear, workload: Workload, rows: Int64 | None, seed: int) -> None:
        kept = slice(None) if rows is None else rows
        bias = None if workload.bias is None else workload.bias[kept]
        self.rows = np.arange(len(model))[kept]
        self.allowed = Workload(workload.features[kept], workload.queries, bias=bias)
        self._view = model if rows is None else model.where(rows)
        self._dense = DenseSoftmax(self.allowed.features, bias, seed)
        self._places = np.full(len(model), -1)
        self._places[kept] = np.arange(len(self.rows))

    def ours(self, users: Users) -> Draws:
        return request(self._view, users)

    def our_slates(self, users: Users) -> tuple[Int64, Float64]:
        """Return softdraw's answer in the form of the other sides' answers."""
        draws = self.ours(users)
        assert draws.log_prob is not None
        return np.atleast_2d(draws.ids), np.atleast_2d(draws.log_prob.value)

    def dense(self, users: Users) -> tuple[Int64, Float64]:
        return self.slates_from(self._dense, users)

    def slates_from(self, softmax: DenseSoftmax, users: Users) -> tuple[Int64, Float64]:
        """Return slates from a softmax over the allowed rows, and their log-probabilities, each of shape (B, slots)."""
        thetas, seen = users if users[0].ndim == 2 else (users[0][None], users[1][None])
        places, log_probs = softmax.slates(thetas, SLOTS, [self._among_allowed(one) for one in seen])
        return self.rows[places], log_probs

    def log_prob_error(self, users: Users, slates: Int64, reported: Float64) -> float:
        """Return the root mean square error, against float64, of the log-probabilities reported to a batch of users."""
        thetas, seen = users
        excluded = [self._among_allowed(one) for one in seen]
        true = true_slate_log_probs(self.allowed, thetas, excluded, self._places[slates])
        return meters.root_mean_square((reported - true).ravel())

    def _among_allowed(self, rows: Int64) -> Int64:
        places = self._places[rows]
        return places[places >= 0]
