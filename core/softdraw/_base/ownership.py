"""Tell the arrays that a model may safely borrow from those that their owner could still change.

A read-only flag is not enough: the array may be a view of a writable one, as those of pandas and PyTorch are.
"""

import mmap
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array


class _Seal:
    """Holds the only writable reference to some memory, and shows it to NumPy as read-only."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, True)}


def sealed(array: Array) -> Array:
    """Return a view that nobody can make writable. The caller must have made `array`, and never write to it again."""
    # The view restores a type that NumPy's array interface cannot name, such as bfloat16.
    return np.asarray(_Seal(array)).view(array.dtype) if can_change(array) else array


def can_change(array: Array) -> bool:
    """Say whether an array's memory is anything but `sealed` or a read-only map of a file.

    A mapped file can be overwritten, but it may be too large to copy, so it is watched instead: see `BorrowedFile`.
    """
    owner = _owner(array)
    if isinstance(owner, mmap.mmap):
        return not memoryview(owner).readonly
    return not isinstance(owner, _Seal)


class BorrowedFile(NamedTuple):
    """The file behind a model's mapped features, as it was when the model was built."""

    path: Path
    status: os.stat_result

    @classmethod
    def behind(cls, array: Array) -> "BorrowedFile | None":
        """Return None if the array is no map, or if its file has no name by which it could be overwritten."""
        owner: object = array
        while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
            owner = owner.base
        if not (isinstance(owner, np.memmap) and owner.filename and is_mapped(array)):
            return None
        path = Path(owner.filename)
        try:
            return cls(path, path.stat())
        except OSError:
            return None

    def require_unchanged(self) -> None:
        """Refuse to read a map whose file has been written to. The index would not match it, and it may be shorter."""
        try:
            now = self.path.stat()
        except OSError:  # a map outlives its file's name
            return
        then = self.status
        is_written = now.st_mtime_ns != then.st_mtime_ns or now.st_size != then.st_size
        if is_written and os.path.samestat(now, then):
            raise InputError(
                f"{self.path} has been overwritten, and this model's features are a map of it: build the model again. "
                "To keep a model, build it with copy=True, or write the new file under another name and rename it"
            )


def is_mapped(array: Array) -> bool:
    return isinstance(_owner(array), mmap.mmap)


def _owner(array: Array) -> object:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner


def must_copy(array: Array, copy: bool | None) -> bool:
    """Apply a model's `copy` argument, whose default, None, copies only what can change."""
    return can_change(array) if copy is None else copy
