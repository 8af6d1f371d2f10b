"""What `Draw`, `Top` and `Sum` have in common: one query's work, which any route can take up where another left it."""

import math
from abc import ABC, abstractmethod

import numpy as np

from softdraw._base.results import Route, last_route
from softdraw._base.types import Float32, Float64, Int64
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Query
from softdraw._race.held import HeldRounds
from softdraw._race.passes.state import DECLINED, NO_DRAWS, NO_ESTIMATE, State
from softdraw._race.planning import PASSES, Step, Work, pass_route
from softdraw._race.rounds import Rounds
from softdraw._race.row_filter import RowFilter, is_among


class Task(ABC):
    """One query's work and its progress. It has a method for each route, and `routes.py` chooses among them."""

    leeway = 0.0
    """How far the index's bounds may fall short: see `Need`."""
    demand = math.inf
    """How low its rounds will go: see `Need`."""
    work = Work(math.inf, closed=PASSES)
    """What its route is chosen by."""
    needs_float64 = False
    """Whether what is left to do needs every logit in float64."""
    allowance = math.inf
    """What its present step may cost."""
    route: Route = "index"
    """As in `Diagnostics`."""
    n_scored = 0
    """The logits that all its routes have computed."""
    held: HeldRounds | None = None
    """Where it may find an envelope that is filled already, and leave its own."""
    masked: Int64
    """The rows that the work which is left must leave out: those excluded, and any that have been drawn for good."""

    # For a task that a pass can do.
    drawn = NO_DRAWS
    """The arrays for the draws of all of a call's tasks."""
    distinct = False
    rtol = NO_ESTIMATE
    known = -math.inf
    log_z = -math.inf
    log_error = -math.inf
    """log Ẑ, and the log of Ẑ's standard error."""

    def __init__(self, query: Query, row_filter: RowFilter, key: int) -> None:
        self.query = query
        self.row_filter = row_filter
        self.masked = row_filter.excluded
        self.stream = np.array([key], np.uint64)

    def suits_products(self) -> bool:
        """Say whether float32 products could be precise enough to finish it."""
        return True

    @abstractmethod
    def on_index(self, rounds: Rounds) -> bool:
        """Play rounds on the bounds from an index or its codes, and say whether that finished the task."""

    @abstractmethod
    def on_products(self, rows: BoundedRows, products: Float32) -> bool:
        """Go on from the base rows' float32 products, which it may overwrite. Say whether that finished the task."""

    @abstractmethod
    def on_logits(self, rows: Int64 | None, logits: Float64) -> None:
        """Finish from the float64 logits of all allowed `rows`, which are in order; None means every row.

        It may overwrite the logits.
        """

    def state(self) -> State:
        """Return its progress so far, for a pass."""
        stream = self.stream.item()
        return State(0, self.known, stream, n_scored=self.n_scored, log_z=self.log_z, log_error=self.log_error)

    def resume(self, state: State, step: Step) -> None:
        """Take up the progress that a pass made."""
        self.stream[0] = state.stream
        self.n_scored = state.n_scored
        self.log_z = state.log_z
        self.log_error = state.log_error
        if state.outcome != DECLINED:
            self.route = last_route([self.route, pass_route(step)])

    def give_up(self, step: Step) -> None:
        """Never take this step again. If the dense product would not do, only float64 will."""
        self.work = self.work.closing(step)
        self.needs_float64 |= step == Step.DENSE

    def _apply_mask(self, rows: Int64 | None, logits: Float64) -> None:
        masked = self.masked
        if len(masked):
            places = masked if rows is None else rows.searchsorted(masked[is_among(masked, rows)])
            logits[places] = -np.inf
