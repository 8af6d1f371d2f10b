"""Tell the arrays that a model may safely borrow from those that their owner could still change.

A read-only flag is not enough: the array may be a view of a writable one, as those of pandas and PyTorch are.
"""

import mmap
import os
import weakref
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
    """The file behind a read-only map, as it was when softdraw first met that map."""

    path: Path
    status: os.stat_result

    @classmethod
    def watch(cls, array: Array) -> "BorrowedFile | None":
        """Return the file behind an array, and refuse one that has been overwritten. None if it has no named file."""
        mapping = _owner(array)
        if not isinstance(mapping, mmap.mmap) or can_change(array):
            return None
        if mapping not in _BORROWED_FILES:
            named: object = array
            while isinstance(named, np.ndarray) and not isinstance(named, np.memmap):
                named = named.base
            if not (isinstance(named, np.memmap) and named.filename):
                return None
            path = Path(named.filename)
            try:
                _BORROWED_FILES[mapping] = cls(path, path.stat())
            except OSError:
                return None
        borrowed = _BORROWED_FILES[mapping]
        borrowed.require_unchanged()
        if mapping.size() < len(mapping):  # it was cut short before we met it
            raise borrowed._overwritten()
        return borrowed

    def require_unchanged(self) -> None:
        """Refuse to read a map whose file has been written to. The index would not match it, and it may be shorter."""
        try:
            now = self.path.stat()
        except OSError:  # a map outlives its file's name
            return
        then = self.status
        is_written = now.st_mtime_ns != then.st_mtime_ns or now.st_size != then.st_size
        if is_written and os.path.samestat(now, then):
            raise self._overwritten()

    def _overwritten(self) -> InputError:
        return InputError(
            f"{self.path} has been overwritten since it was mapped: read it again, and build a new model. "
            "To keep a model, build it with copy=True, or write the new file under another name and rename it"
        )


_BORROWED_FILES: weakref.WeakKeyDictionary[mmap.mmap, BorrowedFile] = weakref.WeakKeyDictionary()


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
