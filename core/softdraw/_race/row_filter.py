"""Which rows one query may return."""

from typing import NamedTuple

import numpy as np

from softdraw._base.distinct import sorted_distinct
from softdraw._base.types import Array, Int64
from softdraw._race.bounds import NO_ROWS
from softdraw._race.kernels.masks import order_by_bits, places_among, places_of_bits

# Sorting one number takes about as long as reading this many bits.
_BITS_PER_SORTED_NUMBER = 2048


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
        return marked_rows(self.allowed) if self.allowed is not None and self.allowed.dtype == bool else self.allowed

    def admits(self, rows: Int64) -> Array:
        """Say which of `rows` pass."""
        admitted = ~is_among(rows, np.sort(self.excluded)) if len(self.excluded) else np.ones(len(rows), bool)
        if self.allowed is not None:
            admitted &= self.allowed[rows] if self.allowed.dtype == bool else is_among(rows, self.allowed)
        return admitted

    def count(self, among: Array) -> int:
        """Return the number of rows that `marks` would mark."""
        if self.allowed is None:
            if_none_excluded = among
        else:
            if_none_excluded = among & self.allowed if self.allowed.dtype == bool else among[self.allowed]
        excluded = distinct_in_order(self.excluded, len(among))
        barred = excluded[RowFilter(allowed=self.allowed).admits(excluded)]
        return int(np.count_nonzero(if_none_excluded) - np.count_nonzero(among[barred]))

    def marks(self, among: Array) -> Array:
        """Return a new mask of the rows that pass, and that are marked in `among`."""
        if self.allowed is None:
            marks = among.copy()
        elif self.allowed.dtype == bool:
            marks = among & self.allowed
        else:
            marks = np.zeros(len(among), bool)
            marks[self.allowed] = among[self.allowed]
        marks[self.excluded] = False
        return marks


NO_FILTER = RowFilter()


def marked_rows(marks: Array) -> Int64:
    """Do as `np.flatnonzero`, several times as fast on a long mask."""
    packed = np.packbits(marks, bitorder="little")
    words = np.zeros(len(packed) // 8 + 1, "<u8")
    words.view(np.uint8)[: len(packed)] = packed
    return places_of_bits(words, int(np.count_nonzero(marks)))


def distinct_in_order(numbers: Int64, limit: int) -> Int64:
    """Do as `np.unique`, for numbers from 0 up to `limit`."""
    if len(numbers) * _BITS_PER_SORTED_NUMBER >= limit:
        return order_by_bits(np.array(numbers, np.int64), limit)
    return sorted_distinct(numbers).astype(np.int64, copy=False)


def places_of(rows: Int64, ascending: Int64) -> Int64:
    """Return the place of each of `rows`, of any shape, in `ascending`; −1 for one that is not there."""
    if rows.ndim != 1:
        return places_of(rows.ravel(), ascending).reshape(rows.shape)
    return places_among(rows.astype(np.int64), ascending)  # a copy, so that the kernel meets one kind of array


def is_among(rows: Int64, ascending: Int64) -> Array:
    return np.asarray(places_of(rows, ascending) >= 0)
