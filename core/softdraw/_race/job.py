"""What the solver needs from any computation on one query."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.kernels.masks import places_among
from softdraw._race.scheduler import RoundScheduler


class RowFilter(NamedTuple):
    """The rows that one query may return: those that are allowed and not excluded."""

    excluded: Int64 = NO_ROWS
    allowed: Array | None = None  # distinct rows in order, or a boolean mask over all rows; None allows every row

    def without(self, rows: Int64) -> "RowFilter":
        if not len(rows):
            return self
        return RowFilter(np.concatenate([self.excluded, rows]) if len(self.excluded) else rows, self.allowed)

    def within(self, allowed: Array | None) -> "RowFilter":
        """Narrow this filter by another `allowed`."""
        if allowed is None or self.allowed is None:
            return self if allowed is None else RowFilter(self.excluded, allowed)
        if allowed.dtype != bool:
            return RowFilter(self.excluded, allowed[RowFilter(allowed=self.allowed).admits(allowed)])
        both = self.allowed & allowed if self.allowed.dtype == bool else self.allowed[allowed[self.allowed]]
        return RowFilter(self.excluded, both)

    def n_allowed(self) -> int:
        assert self.allowed is not None
        return int(np.count_nonzero(self.allowed)) if self.allowed.dtype == bool else len(self.allowed)

    def allowed_rows(self) -> Int64 | None:
        return np.flatnonzero(self.allowed) if self.allowed is not None and self.allowed.dtype == bool else self.allowed

    def admits(self, rows: Int64) -> Array:
        """Say which of `rows` pass."""
        admitted = ~is_among(rows, np.sort(self.excluded)) if len(self.excluded) else np.ones(len(rows), bool)
        if self.allowed is not None:
            admitted &= self.allowed[rows] if self.allowed.dtype == bool else is_among(rows, self.allowed)
        return admitted


def places_of(rows: Int64, ascending: Int64) -> Int64:
    """Return the place of each of `rows`, of any shape, in `ascending`; −1 for one that is not there."""
    if rows.ndim != 1:
        return places_of(rows.ravel(), ascending).reshape(rows.shape)
    return places_among(rows.astype(np.int64), ascending)  # a copy, so that the kernel meets one kind of array


def is_among(rows: Int64, ascending: Int64) -> Array:
    return np.asarray(places_of(rows, ascending) >= 0)


class Job(ABC):
    """One query's work. It may start on the index and end on the dense product, and keeps its progress between."""

    leeway = 0.0
    """How far the bounds may fall short: see `Bounds.fill`."""
    demand = math.inf
    """How low its rounds will go: see `Need`."""
    dense_passes = 1
    """How many times the dense fallback reads the features."""
    rounding_allowed: float | None = None
    """If set, the dense fallback passes float32 products to `finish`, provided that their error is under this."""
    needs_every_row = False
    cost = 0.0
    """What its last attempt cost after the envelope was filled, in bytes."""
    successor: "Job | None" = None
    """Set on finishing: a job on the same query, which the solver then runs on the same bounds or products."""

    def __init__(self, query: Query, row_filter: RowFilter, key: int) -> None:
        self.query, self.row_filter = query, row_filter
        self.stream = np.array([key], np.uint64)

    def barred(self) -> Int64:
        """Return the rows that are excluded or, for a slate, already drawn."""
        return self.row_filter.excluded

    @abstractmethod
    def play_rounds(self, scheduler: RoundScheduler) -> bool:
        """Play rounds, and say whether that finished the job."""

    @abstractmethod
    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        """Finish, given every logit that matters (−inf where barred), and their error. `rows` None means all rows."""


def finish_exactly(job: Job | None, rows: Int64 | None, logits: Float64) -> None:
    """Finish a job and its successor from float64 logits, which this overwrites. `rows` are in order."""
    while job is not None:
        if len(barred := job.barred()):
            logits[barred if rows is None else rows.searchsorted(barred[is_among(barred, rows)])] = -np.inf
        job.finish(rows, logits, 0.0)
        job = job.successor
