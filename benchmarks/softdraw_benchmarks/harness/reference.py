"""The true softmax, in float64 and by NumPy alone, against which every contestant is judged."""

from collections.abc import Iterator, Sequence

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw_benchmarks.workload import Workload

_VALUES_AT_ONCE = 1 << 20
_QUERIES_AT_ONCE = 32
_PRODUCTS_AT_ONCE = 1 << 27


class Reference:
    """For each of some queries, log Z and the largest logit."""

    def __init__(self, workload: Workload, queries: Float32) -> None:
        self._workload = workload
        self.queries = queries
        self.peak, self.log_z = np.full((2, len(queries)), -np.inf)
        for _, logits in self.pieces():
            self.peak = np.maximum(self.peak, logits.max(axis=1))
            self.log_z = np.logaddexp(self.log_z, _log_sum_exp(logits))

    def pieces(self) -> Iterator[tuple[slice, Float64]]:
        """Yield runs of rows with their logits, shape (B, rows)."""
        return _pieces(self._workload, self.queries)

    def logits(self, at: int, rows: Array) -> Float64:
        """Return some rows' logits under query number `at`."""
        products: Float64 = self._workload.features[rows].astype(np.float64) @ self.queries[at].astype(np.float64)
        return products if self._workload.bias is None else products + self._workload.bias[rows]

    def total_variation(self, at: int, rows: Array, probabilities: Array) -> float:
        """Return the distance from the softmax to a distribution on some distinct rows."""
        return float(np.maximum(probabilities - np.exp(self.logits(at, rows) - self.log_z[at]), 0).sum())

    def expectations(self) -> Float64:
        """Return E[x], shape (B, d)."""
        features = self._workload.features
        parts = (np.exp(logits - self.log_z[:, None]) @ features[rows] for rows, logits in self.pieces())
        return np.asarray(sum(parts), np.float64)


def possible_rows(workload: Workload) -> Int64:
    return np.arange(len(workload.features)) if workload.bias is None else np.flatnonzero(workload.bias > -np.inf)


def best_rows(workload: Workload, queries: Float32, count: int) -> Int64:
    """Return the rows with the largest float32 logits, in no order: shape (B, count), for a count below N."""
    bias = 0 if workload.bias is None else workload.bias
    best = np.empty((len(queries), count), np.int64)
    step = max(1, min(_QUERIES_AT_ONCE, _PRODUCTS_AT_ONCE // len(workload.features)))
    for start in range(0, len(queries), step):
        for at, products in enumerate(queries[start : start + step] @ workload.features.T, start):
            best[at] = np.argpartition(-(products + bias), count)[:count]
    return best


def true_slate_log_probs(workload: Workload, queries: Float32, excluded: Sequence[Int64], slates: Int64) -> Float64:
    """Return each slot's log-probability, shape (B, slots), where each query has its own excluded rows."""
    drawn = np.empty(slates.shape)
    log_rest = np.full(len(queries), -np.inf)
    excluded_for = np.repeat(np.arange(len(queries)), [len(some) for some in excluded])
    excluded_rows = np.concatenate(excluded)
    for rows, logits in _pieces(workload, queries):
        is_here = (rows.start <= excluded_rows) & (excluded_rows < rows.stop)
        logits[excluded_for[is_here], excluded_rows[is_here] - rows.start] = -np.inf
        users, slots = np.nonzero((rows.start <= slates) & (slates < rows.stop))
        places = slates[users, slots] - rows.start
        drawn[users, slots] = logits[users, places]
        logits[users, places] = -np.inf
        log_rest = np.logaddexp(log_rest, _log_sum_exp(logits))
    return np.array([slate_log_probs(one, rest) for one, rest in zip(drawn, log_rest, strict=True)])


def slate_log_probs(drawn: Float64, log_rest: float) -> Float64:
    """Return a slate's log-probabilities from its logits, and the log of the weight of the rows that it left."""
    # Summing from the last slot back needs no subtraction, which would lose a small remainder.
    log_later = np.logaddexp.accumulate(drawn[::-1])[::-1]
    return np.asarray(drawn - np.logaddexp(log_rest, log_later), np.float64)


def _pieces(workload: Workload, queries: Float32) -> Iterator[tuple[slice, Float64]]:
    """Only one short run of the features is ever held in float64."""
    features = workload.features
    bias = workload.bias
    thetas = queries.astype(np.float64)
    step = max(1, _VALUES_AT_ONCE // max(features.shape[1], len(thetas)))
    for start in range(0, len(features), step):
        rows = slice(start, start + step)
        yield rows, thetas @ features[rows].astype(np.float64).T + (0.0 if bias is None else bias[rows])


def _log_sum_exp(logits: Float64) -> Float64:
    peaks = np.nan_to_num(logits.max(axis=1), neginf=0.0)
    with np.errstate(divide="ignore"):
        return np.asarray(peaks + np.log(np.exp(logits - peaks[:, None]).sum(axis=1)), np.float64)
