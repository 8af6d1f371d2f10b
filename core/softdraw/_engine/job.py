"""What the solver needs from any computation on one query."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._engine.envelope import NO_ROWS, Query
from softdraw._engine.scheduler import RoundScheduler


class RowFilter(NamedTuple):
    """The rows that one query may return."""

    excluded: Int64 = NO_ROWS
    allowed: Int64 | None = None  # distinct and in order; None allows every row


class Job(ABC):
    """One query's work. It may start on the index and end on the dense product, and keeps its progress between."""

    leeway = 0.0
    """How far the bounds may fall short: see `Bounds.fill`."""
    dense_passes = 1
    """How many times the dense fallback reads the features."""
    rounding_allowed: float | None = None
    """If set, the dense fallback passes float32 products to `finish`, provided that their error is under this."""
    needs_every_row = False
    cost = 0.0
    """What its last attempt cost after the envelope was filled, in bytes."""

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
