"""safetensors. The library checks the file; tensors are then mapped, which its NumPy loader cannot do."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from softdraw._files.arrays import Arrays, Stored
from softdraw._files.source import Source
from softdraw.plugin._registry import import_extra

_NUMPY_TYPES = {"BOOL": "?", "C64": "<c8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8) if (kind, size) != ("F", 1)
}
_ML_TYPES = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}


@contextlib.contextmanager
def safetensors_arrays(source: Source) -> Iterator[Arrays]:
    source.refuse_gzip("safetensors")
    library = import_extra("safetensors", "formats", f"reading {source.name}")
    with source.library_errors("safetensors"), library.safe_open(source.path, "numpy"), source.open() as file:
        length = int.from_bytes(file.read(8), "little")
        entries = json.loads(file.read(length))
    entries.pop("__metadata__", None)
    arrays = {}
    for key, entry in entries.items():
        dtype, shape = _dtype(source, entry["dtype"]), tuple(entry["shape"])
        load = functools.partial(np.memmap, source.path, dtype, "r", 8 + length + entry["data_offsets"][0], shape)
        arrays[key] = Stored(shape, dtype, load)
    yield arrays


def _dtype(source: Source, name: str) -> np.dtype[Any]:
    if name in _ML_TYPES:
        ml_dtypes = import_extra("ml_dtypes", "formats", f"reading {name} from {source.name}")
        return np.dtype(getattr(ml_dtypes, _ML_TYPES[name]))  # type: ignore[no-any-return]
    # An unknown type matters only if its tensor is chosen; the message then shows its name.
    return np.dtype(_NUMPY_TYPES.get(name, [(name, "V1")]))
