"""What the pass's kernel is told, and what it tells back."""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._race.kernels.arrivals import Drawn

# What a pass did with a query: did not attempt it, stopped part of the way, or did it all.
DECLINED, UNFINISHED, FINISHED = range(3)
NO_ESTIMATE = -1.0
NO_DRAWS = Drawn(np.empty((1, 0), np.int64), np.empty((1, 0)), np.empty((1, 0)))
"""The arrays of draws for a call that wants only estimates."""
_NO_MEANS = np.empty((0, 0))


class Goal(NamedTuple):
    """What all of a batch's queries want."""

    distinct: bool
    rtol: float  # or NO_ESTIMATE
    may_sample: bool  # false if Z must be summed in full
    max_norm: float  # of any row
    budget: float  # the most proposals, and the most samples, for one query: past it another route is quicker


class State(NamedTuple):
    """One query's progress, by which a pass and a task hand it to each other."""

    place: int  # its row in the arrays of draws
    known: float  # as in `Sum`
    stream: int
    n_drawn: int = 0
    clock: float = -math.inf
    n_scored: int = 0
    log_z: float = -math.inf
    log_error: float = -math.inf
    outcome: int = UNFINISHED


class Races(NamedTuple):
    """B queries with their progress. From `places` on, the arrays have the fields of a `State` for each."""

    thetas: Float64
    scales: Float64
    masked: Int64  # each query's barred rows in turn; or one list for them all
    masked_starts: Int64  # where each list starts, and then where the last ends
    means: Float64  # shape (B, d), for a rough E[x]; or empty, if that is not wanted
    places: Int64
    known: Float64
    streams: Array  # uint64
    n_drawn: Int64
    clocks: Float64
    n_scored: Int64
    log_z: Float64
    log_error: Float64
    outcomes: Int64

    @classmethod
    def start(cls, thetas: Float64, scales: Float64, masked: Int64, masked_starts: Int64, keys: list[int]) -> "Races":
        """Return races that have not begun."""
        n_queries = len(keys)
        known = np.array([-math.inf] * n_queries)
        return cls(
            thetas=thetas,
            scales=scales,
            masked=masked,
            masked_starts=masked_starts,
            means=_NO_MEANS,
            places=np.arange(n_queries),
            known=known,
            streams=np.array(keys, np.uint64),
            n_drawn=np.zeros(n_queries, np.int64),
            clocks=known.copy(),
            n_scored=np.zeros(n_queries, np.int64),
            log_z=known.copy(),
            log_error=known.copy(),
            outcomes=np.zeros(n_queries, np.int64),
        )

    @classmethod
    def resumed(
        cls, thetas: Float64, scales: Float64, masked: Int64, masked_starts: Int64, states: list[State]
    ) -> "Races":
        """Return races that have got as far as `states` say."""
        columns: list[Array] = list(map(np.array, zip(*states, strict=True), _STATE_TYPES))
        return cls(thetas, scales, masked, masked_starts, _NO_MEANS, *columns)

    def states(self) -> list[State]:
        columns = [column.tolist() for column in self[_FIRST_OF_STATE:]]
        return list(map(State._make, zip(*columns, strict=True)))

    def set_state(self, at: int, state: State) -> None:
        for column, value in zip(self[_FIRST_OF_STATE:], state, strict=True):
            column[at] = value


_FIRST_OF_STATE = Races._fields.index("places")
_STATE_TYPES = [np.uint64 if name == "stream" else np.dtype(kind) for name, kind in State.__annotations__.items()]
