"""What `Draw`, `Top` and `Sum` have in common: one query's work, which any route can take up where another left it."""

import math
from abc import ABC, abstractmethod

import numpy as np

from softdraw._base.results import Route
from softdraw._base.types import Float32, Float64, Int64
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Query
from softdraw._race.rounds import Rounds
from softdraw._race.row_filter import RowFilter, is_among


class Task(ABC):
    """One query's work and its progress. It has a method for each route, and `routes.py` chooses among them."""

    leeway = 0.0
    """How far the index's bounds may fall short: see `Need`."""
    demand = math.inf
    """How low its rounds will go: see `Need`."""
    dense_passes = 1
    """How many times the dense route reads the features."""
    needs_float64 = False
    """Whether what is left to do needs every logit in float64."""
    route: Route = "index"
    """The last route that it took."""
    n_scored = 0
    """The logits that all its routes have computed."""
    masked: Int64
    """The rows that the work which is left must leave out: those excluded, and any that have been drawn for good."""

    def __init__(self, query: Query, row_filter: RowFilter, key: int) -> None:
        self.query = query
        self.row_filter = row_filter
        self.masked = row_filter.excluded
        self.stream = np.array([key], np.uint64)

    @abstractmethod
    def on_index(self, rounds: Rounds) -> bool:
        """Play rounds on the index's bounds, and say whether that finished the task."""

    @abstractmethod
    def on_products(self, rows: BoundedRows, products: Float32) -> bool:
        """Go on from the base rows' float32 products, which it may overwrite. Say whether that finished the task."""

    @abstractmethod
    def on_logits(self, rows: Int64 | None, logits: Float64) -> None:
        """Finish from the float64 logits of all allowed `rows`, which are in order; None means every row.

        It may overwrite the logits.
        """

    def _apply_mask(self, rows: Int64 | None, logits: Float64) -> None:
        masked = self.masked
        if len(masked):
            places = masked if rows is None else rows.searchsorted(masked[is_among(masked, rows)])
            logits[places] = -np.inf
