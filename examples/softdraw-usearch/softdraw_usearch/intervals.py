"""A new structure, written only as the steps of the recursion."""

import itertools
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from softdraw import RecursiveSampler, SoftdrawError


class IntervalSchedule(RecursiveSampler):
    """Intervals that do not overlap, to which no more can be added. Score i is that of the interval [i, i + width).

    The best interval is booked, those that overlap it leave, and the rest race again. The value lists the booked
    starts in rising order, then −1.
    """

    def __init__(self, *, width: int = 2) -> None:
        if not isinstance(width, int) or width < 1:
            raise SoftdrawError(f"width must be a whole number of at least 1, not {width!r}")
        self.width = width

    def stop(self, keys: list[int], state: None) -> list[int] | None:
        return None if keys else []

    def split(self, keys: list[int], state: None) -> Iterable[Collection[int]]:
        return [keys]

    def map(self, keys: list[int], state: None, winners: list[int]) -> tuple[Iterable[int], None]:
        return [start for start in keys if abs(start - winners[0]) >= self.width], None

    def combine(self, result: list[int], keys: list[int], state: None, winners: list[int]) -> list[int]:
        return sorted(result + winners)

    def is_valid(self, value: NDArray[np.int64], allowed: NDArray[np.bool_]) -> bool:
        """Optional: it lets `softdraw check` judge every draw."""
        booked = value[value >= 0]
        apart = all(later - earlier >= self.width for earlier, later in itertools.pairwise(booked))
        full = all((abs(booked - start) < self.width).any() for start in np.flatnonzero(allowed))
        return apart and full and bool(allowed[booked].all())
