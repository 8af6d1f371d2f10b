"""NumPy's .npy and .npz, and .fbin. Headers are checked against the file's size, and nothing is ever unpickled."""

import functools
import io
import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from softdraw._base.types import Array
from softdraw._base.validate import row_chunks
from softdraw._files import limits
from softdraw._files.arrays.named import Arrays, Stored
from softdraw._files.source import Source, quoted

# Nothing in the file tells the value's type, so the name must.
FBIN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".ibin": "<i4", ".i8bin": "i1", ".u8bin": "u1"}
# Members that give away other kinds of zip archive.
_OTHER_ARCHIVES = {
    ("indptr.npy", "format.npy"): "is a SciPy sparse matrix; save its dense form, matrix.toarray()",
    ("row.npy", "col.npy", "format.npy"): "is a SciPy sparse matrix; save its dense form, matrix.toarray()",
    ("[Content_Types].xml",): "is a spreadsheet or an office document; save the sheet as CSV",
    ("mimetype",): "is a spreadsheet or an office document; save the sheet as CSV",
}
_Header = tuple[tuple[int, ...], bool, np.dtype[Any]]


def npy_arrays(source: Source) -> Arrays:
    records = _stored(source, source.open, _npy_header, source.capacity, None)

    def load(name: str) -> Array | Iterator[Array]:
        return data[name] if isinstance(data := records.load(), np.ndarray) else (block[name] for block in data)

    # Each field of a structured array is an array of its own.
    fields = {name: records.dtype[name] for name in records.dtype.names or ()}
    arrays = {
        name: Stored(records.shape + one.shape, one.base, functools.partial(load, name)) for name, one in fields.items()
    }
    return arrays or {"": records}


def fbin_arrays(source: Source) -> Arrays:
    """The format of DiskANN and big-ann-benchmarks: the rows and the width as 32-bit integers, then the values."""
    dtype = np.dtype(FBIN_TYPES.get(source.suffix, "<f4"))
    return {
        "": _stored(
            source, source.open, lambda file: (struct.unpack("<II", file.read(8)), False, dtype), source.capacity, None
        )
    }


def require_npz(source: Source) -> None:
    """Say what a zip archive is, if it holds no NumPy arrays or is a sparse matrix."""
    with source.library_errors("a zip archive"), source.open() as file, zipfile.ZipFile(file) as archive:
        names = archive.namelist()
    for members, cause in _OTHER_ARCHIVES.items():
        if set(members) <= set(names):
            raise source.error(cause)
    if names and not any(name.endswith(".npy") for name in names):
        first = next((name for name in names if not name.endswith("/")), names[0])
        raise source.error(f"is a zip archive; unzip it and read {quoted(first)}")


def npz_arrays(source: Source) -> Arrays:
    archive = source.closing.enter_context(zipfile.ZipFile(source.closing.enter_context(source.open())))
    arrays = {}
    for member in archive.infolist():
        if (key := member.filename.removesuffix(".npy")) != member.filename:
            expansion = 1 if member.compress_type == zipfile.ZIP_STORED else limits.MAX_EXPANSION
            size = min(member.file_size, source.capacity * expansion)
            place = f"key {quoted(key)}"
            with source.library_errors("a .npz file", place):
                arrays[key] = _stored(source, functools.partial(archive.open, member), _npy_header, size, place)
    return arrays


def _npy_header(file: IO[bytes]) -> _Header:
    readers = {
        1: npy_format.read_array_header_1_0,
        2: npy_format.read_array_header_2_0,
        3: npy_format.read_array_header_2_0,
    }
    # The buffer keeps a damaged length from being read in full.
    shape, is_fortran, dtype = readers[npy_format.read_magic(head := io.BytesIO(file.read(10_240)))[0]](head)
    if min(shape, default=0) < 0 or not dtype.itemsize or dtype.subdtype:
        raise ValueError(f"impossible shape {shape} of {dtype}")
    file.seek(head.tell())
    return tuple(map(int, shape)), is_fortran, dtype


def _stored(
    source: Source,
    reopen: Callable[[], IO[bytes]],
    read_header: Callable[[IO[bytes]], _Header],
    size: int,
    member: str | None,
) -> Stored:
    """Describe the array in a file, or in an archive's `member`, that holds at most `size` bytes."""
    with reopen() as file:
        shape, is_fortran, dtype = read_header(file)
        offset = file.tell()
    spare = size - offset - math.prod(shape) * dtype.itemsize
    promise = f"the header promises shape {shape} of {dtype}"
    if spare < 0 and not dtype.hasobject:
        raise source.error(f"{promise}, more than the file can hold; it is damaged or cut short", member)
    if spare and not dtype.hasobject and (member or not source.is_gzip):
        cause = f"{promise}, but {spare:,} more bytes follow"
        raise source.error(f"{cause}; it is damaged, or several arrays were saved to one file", member)

    def stream() -> Iterator[Array]:
        if dtype.hasobject:
            raise source.error("holds Python objects, which are never unpickled; save text with dtype=str", member)
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        source.check_memory(shape[0] * row_bytes if is_fortran else 0, member)  # no row is complete before the end
        with reopen() as file:
            file.read(offset)
            for rows in [slice(0, shape[0])] if is_fortran else row_chunks(shape[0], row_bytes):
                if len(data := file.read(n_bytes := (rows.stop - rows.start) * row_bytes)) < n_bytes:
                    raise source.error(f"ends before the {shape[0]:,} rows that its header promises", member)
                yield np.frombuffer(data, dtype).reshape((-1, *shape[1:]), order="F" if is_fortran else "C")
            if file.read(1):  # reaching the end is also what checks the CRC
                raise source.error(f"holds more than the {shape[0]:,} rows that its header promises", member)

    # The pages of a map stay resident, so a job that streams reads the file instead.
    if member or source.is_gzip or dtype.hasobject or (source.is_streamed and not is_fortran):
        return Stored(shape, dtype, stream)
    return Stored(shape, dtype, lambda: np.memmap(source.path, dtype, "r", offset, shape, "F" if is_fortran else "C"))
