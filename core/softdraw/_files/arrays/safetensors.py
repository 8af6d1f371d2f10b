"""safetensors. The library checks the file; tensors are then mapped, which its NumPy loader cannot do."""

import functools
import json

import numpy as np

from softdraw._files.arrays.named import Arrays, Stored
from softdraw._files.source import Source

_NUMPY_TYPES = {"BOOL": "?", "C64": "<c8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8) if (kind, size) != ("F", 1)
}
_ML_TYPES = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}


def safetensors_arrays(source: Source) -> Arrays:
    source.refuse_gzip("safetensors")
    with source.library("safetensors").safe_open(source.path, "numpy"), source.open() as file:
        length = int.from_bytes(file.read(8), "little")
        entries = json.loads(file.read(length))
        arrays = {}
    entries.pop("__metadata__", None)
    for key, entry in entries.items():
        # An unknown type matters only if its tensor is chosen; the message then shows its name.
        plain = _NUMPY_TYPES.get(name := entry["dtype"], [(name, "V1")])
        dtype = np.dtype(getattr(source.library("ml_dtypes"), _ML_TYPES[name]) if name in _ML_TYPES else plain)
        start = 8 + length + entry["data_offsets"][0]
        shape = tuple(entry["shape"])
        arrays[key] = Stored(shape, dtype, functools.partial(np.memmap, source.path, dtype, "r", start, shape))
    return arrays
