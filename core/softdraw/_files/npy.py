"""NumPy's .npy and .npz. Headers are checked against the file's size, and nothing is ever unpickled."""

import contextlib
import functools
import io
import math
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from softdraw._base.types import Array
from softdraw._base.validate import row_chunks
from softdraw._files import limits
from softdraw._files.arrays import Arrays, Stored
from softdraw._files.source import Source, quoted

_HEADER_BYTES = 10_240


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    offset: int

    @property
    def file_size(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


@contextlib.contextmanager
def npy_arrays(source: Source) -> Iterator[Arrays]:
    header = _read_header(source, source.head, None)
    _check_size(source, header, source.capacity, not source.is_gzip, None)

    def load() -> Array | Iterator[Array]:
        if source.is_gzip or header.dtype.hasobject:
            return _stream(source, source.open, header, None)
        return np.memmap(source.path, header.dtype, "r", header.offset, header.shape, "F" if header.is_fortran else "C")

    stored = Stored(header.shape, header.dtype, load)
    yield _fields(stored) if header.dtype.names else {"": stored}


@contextlib.contextmanager
def npz_arrays(source: Source) -> Iterator[Arrays]:
    with source.open() as file, source.library_errors("a .npz file"), zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        _refuse_other_archives(source, archive.namelist(), bool(members))
        arrays = {}
        for member in members:
            key = member.filename.removesuffix(".npy")
            place, reopen = f"key {quoted(key)}", functools.partial(archive.open, member)
            with source.library_errors("a .npz file", place), reopen() as stream:
                header = _read_header(source, stream.read(_HEADER_BYTES), place)
            expansion = 1 if member.compress_type == zipfile.ZIP_STORED else limits.MAX_EXPANSION
            _check_size(source, header, min(member.file_size, source.capacity * expansion), True, place)
            arrays[key] = Stored(header.shape, header.dtype, functools.partial(_stream, source, reopen, header, place))
        yield arrays


def _refuse_other_archives(source: Source, names: list[str], has_arrays: bool) -> None:
    if {"indptr.npy", "format.npy"} <= set(names) or {"row.npy", "col.npy", "format.npy"} <= set(names):
        raise source.error("is a SciPy sparse matrix; save its dense form with numpy.save(path, matrix.toarray())")
    if any(name.endswith("data.pkl") for name in names):
        raise source.error("is a PyTorch pickle, which is never loaded; save the tensor as safetensors or .npy")
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise source.error("is a spreadsheet or an office document; save the sheet as CSV")
    if names and not has_arrays:
        raise source.error(f"is a zip archive, not a .npz file; unzip it and read {quoted(names[0])}")


def _read_header(source: Source, head: bytes, place: str | None) -> _Header:
    stream = io.BytesIO(head)
    with source.library_errors("a .npy array", place):
        version = npy_format.read_magic(stream)
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"unknown version {version}")
        read = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
        shape, is_fortran, dtype = read(stream)
        if min(shape, default=0) < 0 or not dtype.itemsize or dtype.subdtype:
            raise ValueError(f"impossible shape {shape} of {dtype}")
    return _Header(tuple(map(int, shape)), is_fortran, dtype, stream.tell())


def _check_size(source: Source, header: _Header, size: int, is_exact: bool, place: str | None) -> None:
    if header.dtype.hasobject:
        return
    promise = f"the header promises shape {header.shape} of {header.dtype}"
    if header.file_size > size:
        raise source.error(f"{promise}, more than the file can hold; it is damaged or cut short", place)
    if is_exact and header.file_size < size:
        cause = f"{promise}, but {size - header.file_size:,} more bytes follow"
        raise source.error(f"{cause}; it is damaged, or several arrays were saved to one file", place)


def _stream(source: Source, reopen: Callable[[], IO[bytes]], header: _Header, place: str | None) -> Iterator[Array]:
    if header.dtype.hasobject:
        raise source.error("holds Python objects, which are never unpickled; save text with dtype=str", place)
    shape, row_bytes = header.shape, math.prod(header.shape[1:]) * header.dtype.itemsize
    if header.is_fortran:  # no row is complete before the end
        source.check_memory(header.file_size, place)
    with reopen() as stream:
        stream.read(header.offset)
        for rows in [slice(0, shape[0])] if header.is_fortran else row_chunks(shape[0], row_bytes):
            n_rows = rows.stop - rows.start
            if len(data := stream.read(n_rows * row_bytes)) < n_rows * row_bytes:
                raise source.error(f"ends before the {shape[0]:,} rows that its header promises", place)
            yield np.frombuffer(data, header.dtype).reshape(
                (n_rows, *shape[1:]), order="F" if header.is_fortran else "C"
            )
        if stream.read(1):  # reaching the end is also what checks the CRC
            raise source.error(f"holds more than the {shape[0]:,} rows that its header promises", place)


def _fields(records: Stored) -> Arrays:
    """Present each field of a structured array as an array of its own."""

    def load(name: str) -> Array | Iterator[Array]:
        data = records.load()
        return data[name] if isinstance(data, np.ndarray) else (block[name] for block in data)

    dtypes = {name: records.dtype[name] for name in records.dtype.names or ()}
    return {
        name: Stored(records.shape + dtype.shape, dtype.base, functools.partial(load, name))
        for name, dtype in dtypes.items()
    }
