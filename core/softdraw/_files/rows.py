"""Gather blocks of rows into `Vectors`, checking values and ids on the way, without holding anything twice."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from softdraw._base.types import Array, Float32, Float64
from softdraw._base.validate import row_chunks
from softdraw._files import limits
from softdraw._files.source import Source, quoted
from softdraw._files.vectors import Vectors

Place = Callable[[int], str]


def as_finite(source: Source, block: Array, place: Place) -> Float32:
    """Return `block` as float32. `place` names one of its rows in a message."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = block.astype(np.float32, copy=False)
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0]
        value = float(block[row, column])
        fault = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else f"{value:g}, too large for float32"
        raise source.error(f"value {column + 1} of {block.shape[1]} is {fault}", place(int(row)))
    return values


def checked_bias(source: Source, values: Array, place: Place) -> Float64:
    with np.errstate(invalid="ignore"):
        bias = np.array(values, np.float64)
    if not (allowed := bias < np.inf).all():
        row = int(np.argmin(allowed))
        raise source.error(f"the bias is {bias[row]}; it must be finite or -inf", place(row))
    return bias


def repeated_rows(ids: Array) -> dict[int, int]:
    """Map each row whose id came earlier to the first row with that id. Sorting hashes is far smaller than a set."""

    def keys() -> Array:
        return np.fromiter(map(hash, ids), np.int64, len(ids)) if ids.dtype == object else ids.copy()

    ascending = keys()
    ascending.sort()
    shared = ascending[1:][ascending[1:] == ascending[:-1]]
    del ascending
    first_row: dict[Any, int] = {}
    suspects = np.flatnonzero(np.isin(keys(), shared)).tolist() if shared.size else []
    return {row: first for row in suspects if (first := first_row.setdefault(ids[row], row)) != row}


def require_distinct(source: Source, ids: Array, place: Place) -> None:
    if not source.options.queries:
        for row, first in repeated_rows(ids).items():
            advice = f"to number the rows instead, set {source.options.spell('no_id_column')}"
            raise source.error(f"repeats the id {quoted(ids.item(row))} of {place(first)}; {advice}", place(row))


class Rows:
    """Rows read so far. Memory follows what has arrived, never what a header promises."""

    def __init__(self, source: Source, width: int, unit: str = "line", expected: int | None = None) -> None:
        source.check_shape(1, width)
        self.source, self.width, self.unit, self.expected = source, width, unit, expected
        self.count = 0
        self._features = np.empty((0, width), np.float32)
        self._ids: list[str] = []
        self._biases: list[Float64] = []
        self._numbers: list[Sequence[int]] = []

    def add(self, numbers: Sequence[int], values: Array, ids: Sequence[str] = (), bias: Array | None = None) -> None:
        """Append a block. `numbers` gives each row's line or record number."""

        def place(row: int) -> str:
            return f"{self.unit} {numbers[row]}"

        if ids and max(map(len, ids)) > limits.MAX_ID_LENGTH:
            row = ids.index(max(ids, key=len))
            raise self.source.error(f"the id is past the limit of {limits.MAX_ID_LENGTH:,} characters", place(row))
        stop = self.count + len(values)
        if stop > len(self._features):
            self.source.check_shape(stop, self.width, place(0))
            self.source.check_memory(4 * stop * self.width, place(0))
            self._resize(max(stop, min(stop + stop // 16, self.expected or limits.MAX_ROWS)))
        self._features[self.count : stop] = as_finite(self.source, values, place)
        self.count = stop
        self._ids += ids
        if bias is not None:
            self._biases.append(checked_bias(self.source, bias, place))
        is_run = numbers[-1] - numbers[0] + 1 == len(numbers)
        self._numbers.append(range(numbers[0], numbers[-1] + 1) if is_run else numbers)

    def place(self, row: int) -> str:
        for numbers in self._numbers:
            if row < len(numbers):
                return f"{self.unit} {numbers[row]}"
            row -= len(numbers)
        raise IndexError(row)

    def finish(self, *, keep_first: bool = False) -> Vectors:
        """Return the result. A repeated id is an error, or with `keep_first` a warning."""
        if not self.count:
            raise self.source.error("holds no vectors")
        self._resize(self.count)
        has_ids = self._ids and self.source.options.id_column is not False
        ids = np.array(self._ids, dtype=object) if has_ids else np.arange(self.count, dtype=np.int64)
        self._ids = []
        if not keep_first:
            require_distinct(self.source, ids, self.place)
        elif not self.source.options.queries and (repeats := repeated_rows(ids)):
            ids = self._drop(ids, repeats)
        return Vectors(ids=ids, features=self._features, bias=np.concatenate(self._biases) if self._biases else None)

    def _drop(self, ids: Array, repeats: dict[int, int]) -> Array:
        row, first = next(iter(repeats.items()))
        cause = f"repeats the token {quoted(ids[row])} of {self.place(first)}"
        self.source.warn(f"{cause}; kept the first of each token and dropped {len(repeats):,}", self.place(row))
        kept = np.delete(np.arange(self.count), list(repeats))
        for rows in row_chunks(len(kept), self.width):  # rows only move up, so this is safe in place
            self._features[rows] = self._features[kept[rows]]
        self._resize(len(kept))
        return ids[kept]

    def _resize(self, n_rows: int) -> None:
        # realloc moves large blocks by remapping pages, so growing does not need room for a second copy.
        self._features.resize((n_rows, self.width), refcheck=False)
