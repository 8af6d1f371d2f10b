"""A few named numbers that Python and kernels both change in place."""

import ctypes
import inspect
from typing import Any, TypeVar

_C_TYPES: dict[type, Any] = {float: ctypes.c_double, int: ctypes.c_int64, bool: ctypes.c_bool}


class Record(ctypes.Structure):
    """The base of such a record, which starts as zeros. A kernel reaches it as a field of a `Bundle`.

    A subclass annotates its fields as `float`, `int` or `bool`, and is decorated with `record`. In a kernel it is a
    NumPy structured scalar. In Python it is a C structure, whose fields are far quicker to read than that scalar's.
    """

    def load(self, saved: bytes) -> None:
        """Set every field at once, from the `bytes` of another record."""
        memoryview(self).cast("B")[:] = saved


R = TypeVar("R", bound=Record)


def record(cls: type[R]) -> type[R]:
    """Lay out the annotated fields of a `Record`."""
    cls._fields_ = [(name, _C_TYPES[kind]) for name, kind in inspect.get_annotations(cls).items()]
    return cls
