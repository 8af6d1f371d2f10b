"""Tell the arrays that a model may safely borrow from those that their owner could still change.

A read-only flag is not enough: the array may be a view of a writable one, as those of pandas and PyTorch are.
"""

import mmap

import numpy as np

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

    A mapped file can be overwritten, but it may be too large to copy, so its owner must leave it alone.
    """
    owner = _owner(array)
    if isinstance(owner, mmap.mmap):
        return not memoryview(owner).readonly
    return not isinstance(owner, _Seal)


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
