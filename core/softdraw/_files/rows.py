"""The batches of rows that every reader yields, and how they are checked and gathered without being held twice."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from softdraw._base.ownership import BorrowedFile, sealed
from softdraw._base.precision import PrecisionCheck
from softdraw._base.progress import progress
from softdraw._base.types import Array, Float32, Float64
from softdraw._base.validate import row_chunks
from softdraw._files.source import Place, Source, quoted
from softdraw._files.vectors import Vectors

T = TypeVar("T")
# Of a repeated "token" the first is kept. A "cell" may be padded, and an "index" may just count the rows.
IdKind: TypeAlias = Literal["exact", "token", "cell", "index"]
# Turns the name and all the cells of a column into an array of attributes.
AsAttribute: TypeAlias = Callable[[Source, str, list[Any], Place], Array]


class Batch(NamedTuple):
    """Rows as the file stores them. `place` names one of them in a message, as `id_place` names its id."""

    values: Array
    place: Place
    ids: Array | None = None
    bias: Array | None = None
    id_place: Place | None = None
    id_kind: IdKind = "exact"
    # The attributes, as `Block.cells` gives them.
    cells: Mapping[str, list[Any]] = {}


def batched(rows: Iterator[T], width: int) -> Iterator[list[T]]:
    """Group rows of text: enough to spread NumPy's overhead, few enough to stay in cache."""
    return iter(lambda: list(itertools.islice(rows, max(1, min(2048, 32_768 // width)))), [])


def places(unit: str, numbers: Sequence[int]) -> Place:
    """Return what names a batch's rows by their line or record numbers. It outlives the batch, so it is kept small."""
    kept = range(numbers[0], numbers[-1] + 1) if numbers[-1] - numbers[0] + 1 == len(numbers) else np.array(numbers)
    return lambda row: f"{unit} {kept[row]}"


def joined_places(sizes: Sequence[int], parts: Sequence[Place]) -> Place:
    """Return what names the rows of consecutive batches, given the size of each and what names its own rows."""
    starts = [0, *itertools.accumulate(sizes)]

    def place(row: int) -> str:
        at = bisect.bisect_right(starts, row) - 1
        return parts[at](row - starts[at])

    return place


def gather(source: Source, batches: Iterable[Batch], as_attribute: AsAttribute) -> Vectors:
    """Return all the rows. One batch that maps a whole matrix of a type that models hold is checked where it lies."""
    features = np.empty((0, 0), np.float32)
    count = 0
    precision = PrecisionCheck()
    sizes = []
    id_places = []
    id_parts = []
    biases = []
    cells: dict[str, list[Any]] = {}
    with progress(range(0), "Reading", unit="row", unit_scale=True) as bar:
        for batch in batches:
            values = batch.values
            stop = count + len(batch.values)
            width = batch.values.shape[1]
            if _can_stay_mapped(values, source.options.queries):
                features = values
            elif stop > len(features):
                source.check_shape(stop, width, batch.place(0))
                source.check_memory(4 * (source.n_rows or stop) * width)
                if count:  # realloc moves large blocks by remapping pages, so this needs no room for a second copy
                    features.resize((stop + stop // 16, width), refcheck=False)
                else:
                    features = np.empty((source.n_rows or stop, width), np.float32)
            bar.total = source.n_rows
            for rows in row_chunks(*values.shape):
                finite = as_finite(source, batch, rows)
                if features is not values:
                    features[count + rows.start : count + rows.stop] = finite
                bar.update(len(finite))
            precision.add(values)
            sizes.append(len(values))
            id_places.append(batch.id_place or batch.place)
            id_parts += [] if batch.ids is None else [batch.ids]
            biases += [] if batch.bias is None else [_checked_bias(source, batch.bias, batch.place)]
            for name, column in batch.cells.items():
                cells.setdefault(name, []).extend(column)
            count = stop
    if not count:
        raise source.error("holds no vectors")
    place = joined_places(sizes, id_places)
    ids = joined_ids(source, id_parts) if id_parts else np.arange(count, dtype=np.int64)
    repeats = repeated_rows(ids) if id_parts and not source.options.queries else {}
    for row, first in itertools.islice(repeats.items(), 1):
        cause = f"{quoted(ids.item(row))} of {place(first)}"
        if batch.id_kind != "token":
            advice = f"to number the rows instead, {source.advice('no_id_column')}"
            raise source.error(f"repeats the id {cause}; {advice}", place(row))
        source.warn(f"repeats the token {cause}; kept the first of each token and dropped {len(repeats):,}", place(row))
        kept = np.delete(np.arange(count), list(repeats))
        for rows in row_chunks(len(kept), width):  # rows only move up, so this is safe in place
            features[rows] = features[kept[rows]]
        ids = ids[kept]
    if len(features) > len(ids):
        features.resize((len(ids), width), refcheck=False)
    ids = without_padding(ids) if batch.id_kind in ("cell", "index") else ids
    ids = np.arange(count, dtype=np.int64) if batch.id_kind == "index" and counts_rows(ids) else ids
    if not source.options.queries:
        precision.require_precision(f"{source.name}: the vectors'")
    features = sealed(features)  # so that a model can use it without a copy
    BorrowedFile.watch(features)  # from now on, overwriting a mapped file is noticed
    bias = np.concatenate(biases) if biases else None
    attributes = {name: as_attribute(source, name, column, place) for name, column in cells.items()}
    return Vectors(ids=ids, features=features, bias=bias, attributes=attributes or None)


def _can_stay_mapped(values: Array, are_queries: bool) -> bool:
    types = ("float32",) if are_queries else ("float32", "float16", "bfloat16")
    is_laid_out = values.dtype.isnative and values.flags.c_contiguous and values.flags.aligned
    return isinstance(values, np.memmap) and values.dtype.name in types and is_laid_out


def as_finite(source: Source, batch: Batch, rows: slice) -> Float32:
    with np.errstate(over="ignore", invalid="ignore"):
        values = batch.values[rows].astype(np.float32, copy=False)
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0]
        value = float(batch.values[rows][row, column])
        fault = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else f"{value:g}, too large for float32"
        raise source.error(f"value {column + 1} of {values.shape[1]} is {fault}", batch.place(rows.start + int(row)))
    return values


def _checked_bias(source: Source, values: Array, place: Place) -> Float64:
    with np.errstate(invalid="ignore"):
        bias = np.array(values, np.float64)
    for row in np.flatnonzero(~(bias < np.inf)):
        raise source.error(f"the bias is {bias[row]}; it must be finite or -inf", place(int(row)))
    return bias


def joined_ids(source: Source, parts: list[Array]) -> Array:
    if len(kinds := {part.dtype.kind for part in parts}) == 1:
        return np.concatenate(parts)
    if "O" in kinds or any(part.min() < 0 for part in parts):
        raise source.error("the ids have different types in different parts")
    return np.concatenate([part.astype(np.uint64) for part in parts])  # NumPy would join int64 and uint64 as floats


def repeated_rows(ids: Array) -> dict[int, int]:
    """Map each row whose id came earlier to the first row with that id. Sorting hashes is far smaller than a set."""
    keys = np.fromiter(map(hash, ids), np.int64, len(ids)) if ids.dtype == object else ids
    ascending = np.sort(keys)
    shared = ascending[1:][ascending[1:] == ascending[:-1]]
    first_row: dict[Any, int] = {}
    suspects = np.flatnonzero(np.isin(keys, shared)).tolist() if shared.size else []
    return {row: first for row in suspects if (first := first_row.setdefault(ids[row], row)) != row}


def without_padding(ids: Array) -> Array:
    """Drop the spaces around ids, unless they tell ids apart, as " the" and "the" in a vocabulary."""
    if all(one == one.strip(" \t") for one in ids):
        return ids
    stripped = np.array([one.strip(" \t") for one in ids], dtype=object)
    return stripped if all(stripped) and len(repeated_rows(stripped)) == len(repeated_rows(ids)) else ids


def counts_rows(ids: Array) -> bool:
    """Whether ids are pandas' default index, in which case the file reads as it would without them."""
    return all(one == str(row) for row, one in enumerate(ids))
