"""Turn what users pass into checked arrays and numbers. Nothing here modifies its input."""

import math
import numbers
import reprlib
import sys
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.memory import require_memory
from softdraw._base.ownership import BorrowedFile, must_copy, sealed
from softdraw._base.precision import PrecisionCheck
from softdraw._base.types import Array, Float32, Float64, RowSource

# Beyond this a float32 inner product can overflow, which ends the process in some search libraries.
MAX_NORM = 1e18
_CHUNK_VALUES = 1 << 22
_SHORT_DOT = 8192


def as_array(values: Any, name: str) -> Array:
    """View a list, array or CPU tensor as a NumPy array, copying only when it must."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        if values.device.type != "cpu" or values.layout != torch.strided:
            raise InputError(f"{name} must be a dense CPU tensor, not {values.layout} on {values.device}")
        values = values.detach()
        values = sealed(values.float().numpy()) if values.dtype == torch.bfloat16 else values.numpy()
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries; fill them first")
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None


def as_real(values: Any, name: str) -> Array:
    """Return `as_array`, having checked that it holds real numbers. A column of vectors becomes a matrix."""
    array = as_array(values, name)
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.name == "bfloat16":
        return sealed(array.astype(np.float32))
    if array.dtype.kind == "O" and array.ndim and array.size:
        return sealed(_unboxed(array, name))
    raise InputError(f"{name} must hold real numbers, not {array.dtype} (got a {type(values).__name__})")


def as_features(values: Any, name: str = "features", *, copy: bool = False, width: int | None = None) -> Float32:
    """Return a finite, non-empty, C-ordered float32 matrix: a read-only view of the input if it already is one.

    Parameters
    ----------
    values
        Real numbers of shape (N, d). Anything else is an `InputError`.
    name
        What an error calls the argument.
    copy
        Never share memory with `values`.
    width
        The d to require, if any.

    Examples
    --------
    >>> as_features([[1, 2]])
    array([[1., 2.]], dtype=float32)
    """
    return checked_features(values, name, copy=copy, width=width)[0]


def checked_features(
    values: Any, name: str, *, copy: bool | None = False, width: int | None = None, others: RowSource | None = None
) -> tuple[Float32, float]:
    """Return `as_features` and the length of the longest row, which the check finds anyway.

    With `copy` None, only what the caller could change is copied. `others` are the rows that these will join.
    """
    source = as_real(values, name)
    BorrowedFile.watch(source)
    if isinstance(values, list | tuple):  # NumPy has just copied it
        source = sealed(source)
    if source.size == 0:
        raise InputError(f"{name} is empty, with shape {source.shape}: it needs at least one row and one column")
    if source.ndim != 2:
        raise InputError(f"{name} must have shape (rows, width), not {source.shape}")
    if width is not None and source.shape[1] != width:
        raise InputError(f"{name} has width {source.shape[1]}, but the model has width {width}")
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = source
        is_usable = source.dtype == np.float32 and source.flags.c_contiguous and source.flags.aligned
        if must_copy(source, copy) or not is_usable:
            advice = "save them as float32, and map the file with np.load(path, mmap_mode='r')"
            require_memory(4 * source.size, f"{len(source):,} rows of {name}, copied as float32,", advice)
            matrix = sealed(np.array(source, np.float32, order="C"))
    longest = longest_row(matrix, name, source)
    precision = PrecisionCheck()
    precision.add(source)
    precision.require_precision(name, others)
    return read_only(matrix), longest


def longest_row(matrix: RowSource, name: str, source: Array | None = None) -> float:
    """Return a little over the length of the longest row. One that is not finite, or too long, is an error.

    `source` is the matrix as the user gave it, if that was in another type.
    """
    longest = 0.0
    largest = 0.0
    for rows in row_chunks(*matrix.shape):
        chunk = matrix[rows]
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.einsum("ij,ij->i", chunk, chunk)
        if not squares.max() <= MAX_NORM**2:
            at = int(np.argmin(squares <= MAX_NORM**2))
            given = chunk[at] if source is None else source[rows.start + at]
            raise InputError(f"{name} row {rows.start + at} {_fault(given)}")
        longest = max(longest, float(squares.max()))
        if longest < 1e-30:  # the squares may have underflowed
            largest = max(largest, float(chunk.max()), -float(chunk.min()))
    return math.sqrt(longest if longest >= 1e-30 else largest**2 * matrix.shape[1]) * 1.001


def as_queries(values: Any, width: int, name: str = "theta") -> tuple[Float64, bool]:
    """Return a float64 copy of shape (B, width), and whether the input was one query of shape (width,)."""
    source = values if type(values) is np.ndarray and values.dtype.kind == "f" else as_real(values, name)
    if source.ndim not in (1, 2):
        raise InputError(f"{name} must have shape ({width},) or (batch, {width}), not {source.shape}")
    if source.shape[-1] != width:
        raise InputError(f"{name} has width {source.shape[-1]}, but the model has width {width}")
    if source.ndim == 2:
        require_memory(8 * source.size, f"{len(source):,} rows of {name}", "ask in smaller batches")
    queries = np.array(source, np.float64, order="C", ndmin=2)
    # A dot product clears one query cheaply. A long one would wake BLAS's threads, which then spin on our cores.
    cleared = queries.size <= _SHORT_DOT and np.vdot(queries, queries) <= MAX_NORM**2
    if not cleared and not np.abs(queries).max() <= MAX_NORM:
        row = int(np.argmin(np.abs(queries).max(axis=1) <= MAX_NORM))
        raise InputError(f"{name} {'' if source.ndim == 1 else f'row {row} '}{_fault(queries[row])}")
    return queries, source.ndim == 1


def as_bias(values: Any, n_rows: int, name: str = "bias", *, need_possible: bool = True) -> Float64:
    """Return a float64 copy of shape (n_rows,), in which −inf marks an impossible item."""
    given = as_real(values, name)
    if given.dtype.kind == "b":
        raise InputError(
            f"{name} holds booleans, but is added to the logits: for a mask, use np.where(mask, 0, -np.inf)"
        )
    if given.shape != (n_rows,):
        raise InputError(f"{name} must have shape ({n_rows},), one value a row, not {given.shape}")
    bias = np.array(given, np.float64)
    if not (allowed := bias < np.inf).all():
        row = int(np.argmin(allowed))
        raise InputError(f"{name} row {row} is {'NaN' if np.isnan(bias[row]) else '+inf'}; use a finite value or -inf")
    if need_possible and bias.max() == -np.inf:
        raise InputError(f"{name} is -inf in every row from row 0 on, so no item is possible")
    return read_only(bias)


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """Return a whole number of at least `minimum` as a plain int.

    Parameters
    ----------
    value
        A Python or NumPy integer. Anything else, a bool included, is an `InputError`.
    name
        What an error calls the argument.
    minimum
        The least value allowed.

    Examples
    --------
    >>> as_count(np.int64(8), "n_tables")
    8
    """
    if type(value) is int and value >= minimum:
        return value
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def as_flag(value: Any, name: str) -> bool:
    """Return True or False. Text is refused, since "False" would count as true."""
    if value is True or value is False:
        return value
    if isinstance(value, str | bytes) or np.ndim(value) or value not in (0, 1, None):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def as_copy(value: Any) -> bool | None:
    """Check a model's `copy` argument."""
    return None if value is None else as_flag(value, "copy")


def as_non_negative(value: Any, name: str) -> float:
    """Return a finite number of at least 0 as a plain float."""
    if type(value) is float and 0 <= value < math.inf:
        return value
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number of at least 0, not {value!r}")
    return float(value)


def read_only(array: Array) -> Array:
    """Return a view that cannot be written through. Kernels then compile once for mapped and ordinary arrays."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def row_chunks(n_rows: int, width: int) -> list[slice]:
    """Split rows into runs of a few million values, so that temporaries stay small."""
    step = max(1, _CHUNK_VALUES // width)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def _unboxed(column: Array, name: str) -> Array:
    """Stack what pandas, polars and Arrow give NumPy as objects: a vector in each row, or nullable numbers."""
    if column.shape[1:] == (1,) and hasattr(column[0, 0], "__len__"):  # a table whose one column holds the vectors
        column = column[:, 0]

    def real_rows(rows: slice) -> Array | None:
        try:
            block = np.array(column[rows].tolist())
        except (TypeError, ValueError, RuntimeError):
            return None
        return block if block.dtype.kind in "fiub" else None

    stacked = first = real_rows(slice(1))
    if first is not None:
        stacked = np.empty((len(column), *first.shape[1:]), first.dtype)
    for rows in row_chunks(len(column), 16 * max(1, np.size(() if first is None else first))):
        block = real_rows(rows)
        if stacked is None or block is None or block.shape[1:] != stacked.shape[1:]:
            for row in range(rows.start, rows.stop):
                if stacked is None or (one := real_rows(slice(row, row + 1))) is None:
                    found = " ".join(reprlib.repr(column[row : row + 1].tolist()[0]).split())
                    raise InputError(f"{name} must hold real numbers, but row {row} is {found}")
                if one.shape[1:] != stacked.shape[1:]:
                    raise InputError(f"{name} row {row} has shape {one.shape[1:]}, but row 0 has {stacked.shape[1:]}")
            raise InputError(f"{name} must hold real numbers of one type")
        stacked = stacked.astype(np.result_type(stacked, block), copy=False)
        stacked[rows] = block
    return np.asarray(stacked)


def _fault(row: Array) -> str:
    if np.isnan(row).any():
        return "holds NaN"
    if np.isinf(row).any():
        return "holds an infinite value"
    return f"is too large: its length must be under {MAX_NORM:g}"
