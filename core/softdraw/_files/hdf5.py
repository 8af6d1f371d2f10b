"""HDF5, including the layout of ann-benchmarks: items under `train` and queries under `test`."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from softdraw._base.types import Array
from softdraw._base.validate import row_chunks
from softdraw._files.arrays import Arrays, Stored, read_arrays
from softdraw._files.source import Source, quoted
from softdraw._files.vectors import Vectors
from softdraw.plugin._registry import import_extra

_CHECKED_ROWS = 1000


def read_hdf5(source: Source) -> Vectors:
    with _opened(source) as file:
        arrays, key = _datasets(source, file), None
        is_benchmark = all(name in arrays and len(arrays[name].shape) == 2 for name in ("train", "test"))
        if is_benchmark and source.options.key is None:
            key = "test" if source.options.queries else "train"
        vectors = read_arrays(source, arrays, key)
        label = file.attrs.get("distance", "")
    if str(label.decode("latin-1") if isinstance(label, bytes) else label) in ("angular", "cosine"):
        lengths = np.linalg.norm(vectors.features[:_CHECKED_ROWS].astype(np.float64), axis=1)
        if not np.allclose(lengths, 1, atol=0.01):
            source.warn("is labelled angular, but its rows are not of unit length; they are read as stored")
    return vectors


@contextlib.contextmanager
def hdf5_arrays(source: Source) -> Iterator[Arrays]:
    with _opened(source) as file:
        yield _datasets(source, file)


@contextlib.contextmanager
def _opened(source: Source) -> Iterator[Any]:
    source.refuse_gzip("HDF5")
    h5py = import_extra("h5py", "formats", f"reading {source.name}")
    with source.library_errors("HDF5"), h5py.File(source.path, "r") as file:
        yield file


def _datasets(source: Source, file: Any) -> Arrays:
    arrays = {}

    def note(key: str, item: Any) -> None:
        if getattr(item, "shape", None) is not None:
            arrays[key] = Stored(item.shape, item.dtype, functools.partial(_load, source, key, item))

    file.visititems(note)  # follows hard links only, so it never leaves the file
    return arrays


def _load(source: Source, key: str, dataset: Any) -> Array | Iterator[Array]:
    place, shape = f"key {quoted(key)}", dataset.shape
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
    offset = dataset.id.get_offset()
    h5py = import_extra("h5py", "formats", f"reading {source.name}")
    if offset is not None and dataset.id.get_type() == h5py.h5t.NATIVE_FLOAT:
        return np.memmap(source.path, np.float32, "r", offset, shape)
    return (dataset[rows] for rows in row_chunks(shape[0], math.prod(shape[1:])))
