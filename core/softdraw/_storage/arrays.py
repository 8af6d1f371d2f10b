"""Write and map .npy files, and check arrays before kernels that check nothing get them."""

import math
import tokenize
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array
from softdraw._base.validate import read_only, row_chunks

# A map holds a file descriptor for as long as it lives, which a small array is not worth.
_LEAST_MAPPED_BYTES = 1 << 16


@dataclass(frozen=True)
class ArrayInChunks:
    """An array that is made a run of rows at a time, since all of it may not fit in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk: Callable[[slice], Array]

    def __getitem__(self, rows: slice) -> Array:
        return self.chunk(slice(*rows.indices(self.shape[0])))


def write_array(path: Path, array: Array | ArrayInChunks) -> None:
    """Write a .npy file. `numpy.save` can miss a failed write of its last few bytes."""
    header = {"descr": np.lib.format.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
    with path.open("xb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for rows in row_chunks(array.shape[0], math.prod(array.shape[1:])):
            file.write(np.ascontiguousarray(array[rows]).data)


def require_whole_arrays(folder: Path) -> None:
    """Raise OSError if a .npy file that a backend has just written is shorter than its header says."""
    for path in folder.rglob("*.npy"):
        with path.open("rb") as file:
            try:
                if np.lib.format.read_magic(file) != (1, 0):
                    continue
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                whole = path.stat().st_size >= file.tell() + math.prod(shape) * dtype.itemsize
            except ValueError:
                whole = False
        if not whole:
            raise OSError(f"{path} was not written in full: is the disk full?")


def map_array(path: Path) -> Array:
    """Map a .npy file of numbers, or read it if it is small. A missing or damaged one is an `InputError`.

    Parameters
    ----------
    path
        The file. Nothing is unpickled.

    Examples
    --------
    >>> np.save("codes.npy", np.arange(3))
    >>> map_array(Path("codes.npy"))
    array([0, 1, 2])
    """
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except (ValueError, TypeError, OverflowError, SyntaxError, EOFError, tokenize.TokenError):
        raise InputError(f"{path} is damaged: it is not a whole .npy file of numbers") from None
    return np.asarray(mapped) if mapped.nbytes >= _LEAST_MAPPED_BYTES else np.array(mapped)


class StoredArrays:
    """Named arrays from outside the process, handed out only with the type and shape that are due."""

    def __init__(self, arrays: Mapping[str, Array], folder: Path) -> None:
        self._arrays = arrays
        self.folder = folder

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def get(self, name: str, dtypes: str, *shape: int | None) -> Array:
        """Return a read-only array of one of `dtypes`, such as "i8 u8". None in `shape` allows any length."""
        if name not in self._arrays:
            raise InputError(f"{self.folder / name}.npy is missing from the list of files")
        array = self._arrays[name]
        fits = array.ndim == len(shape) and all(due in (None, n) for due, n in zip(shape, array.shape, strict=True))
        if not (fits and array.dtype in map(np.dtype, dtypes.split()) and array.flags.c_contiguous):
            raise self.damaged(name, f"it holds {array.dtype} of shape {array.shape}")
        return read_only(np.require(array, requirements="A"))

    def damaged(self, name: str, cause: str) -> InputError:
        return InputError(f"{self.folder / name}.npy is damaged: {cause}")
