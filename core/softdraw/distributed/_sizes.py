"""Measure the memory that a shard holds, whatever its backend."""

import gc
import sys
import types
from typing import Any

import numpy as np

from softdraw._base.types import Array

_SHARED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
_SAMPLED = 1000


def bytes_held(root: object) -> int:
    """Count all that `root` refers to, mapped arrays included. Memory inside a native library cannot be seen."""
    total = 0
    spans = []
    seen = set()
    waiting = [root]
    while waiting:
        one = waiting.pop()
        if id(one) in seen or isinstance(one, _SHARED):
            continue
        seen.add(id(one))
        if isinstance(one, np.ndarray):
            spans.append((one.ctypes.data, one.ctypes.data + one.nbytes))
            total += _bytes_of_objects(one)
        else:
            total += sys.getsizeof(one, 0)
            # A long collection holds ids, which are counted with their array.
            if not (isinstance(one, dict | list | tuple | set) and len(one) > _SAMPLED):
                waiting.extend(gc.get_referents(one))
    reached = 0
    for start, stop in sorted(spans):  # views of one buffer count once
        total += max(stop - max(start, reached), 0)
        reached = max(reached, stop)
    return total


def _bytes_of_objects(array: Array) -> int:
    if array.dtype.kind != "O" or not array.size:
        return 0
    sample: Any = array.flat[:: -(-array.size // _SAMPLED)]
    return sum(map(sys.getsizeof, sample)) * array.size // len(sample)
