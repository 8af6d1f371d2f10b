"""HDF5, including the layout of ann-benchmarks: items under `train` and queries under `test`."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from softdraw._base.types import Array
from softdraw._base.validate import row_chunks
from softdraw._files.arrays.named import Arrays, Stored
from softdraw._files.source import Source, quoted

_CHECKED_ROWS = 1000


def hdf5_arrays(source: Source) -> Arrays:
    source.refuse_gzip("HDF5")
    file = source.closing.enter_context(source.library("h5py").File(source.path, "r"))
    arrays = {}

    def note(key: str, item: Any) -> None:
        if getattr(item, "shape", None) is not None:
            arrays[key] = Stored(item.shape, item.dtype, functools.partial(_load, source, key, item))

    file.visititems(note)  # follows hard links only, so it never leaves the file
    return arrays


def benchmark_key(source: Source, arrays: Arrays) -> str | None:
    is_benchmark = all(name in arrays and len(arrays[name].shape) == 2 for name in ("train", "test"))
    return None if source.options.key or not is_benchmark else "test" if source.options.queries else "train"


def _load(source: Source, key: str, dataset: Any) -> Array | Iterator[Array]:
    place = f"key {quoted(key)}"
    shape = dataset.shape
    if dataset.is_virtual or dataset.external:
        raise source.error("keeps its data in other files, which are not followed; copy it into this one", place)
    # HDF5 gives zeros for the parts that were never written.
    if dataset.chunks is None:
        is_written = dataset.id.get_storage_size() >= dataset.nbytes
    else:
        n_chunks = math.prod(-(-length // step) for length, step in zip(shape, dataset.chunks, strict=True))
        is_written = dataset.id.get_num_chunks() >= n_chunks
    if not is_written:
        raise source.error(f"claims shape {shape}, more than the file holds; some of it was never written", place)
    if len(shape) == 2 and dataset.dtype.kind in "fiu":
        # A contiguous dataset keeps no record of what was written.
        if dataset.chunks is None and shape[1] > 1 and not dataset[-1].any():
            source.warn("ends in zeros, as it would if its last rows were never written", place)
        is_angular = any(name in str(dataset.file.attrs.get("distance")) for name in ("angular", "cosine"))
        if is_angular and not np.allclose(np.linalg.norm(dataset[:_CHECKED_ROWS].astype(float), axis=1), 1, atol=0.01):
            source.warn("is labelled angular, but its rows are not of unit length; they are read as stored")
    offset = dataset.id.get_offset()
    is_float32 = dataset.id.get_type() == source.library("h5py").h5t.NATIVE_FLOAT
    if offset is not None and is_float32 and not source.is_streamed:
        return np.memmap(source.path, np.float32, "r", offset, shape)
    return (dataset[rows] for rows in row_chunks(shape[0], 4 * math.prod(shape[1:])))
