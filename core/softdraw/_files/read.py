"""Read vectors, queries and lists of ids from a file of any supported format."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from softdraw._base.types import Array
from softdraw._files.arrays import read_arrays, read_id_array
from softdraw._files.delimited import read_delimited
from softdraw._files.detect import binary_format, detect_format
from softdraw._files.fvecs import read_fvecs
from softdraw._files.hdf5 import hdf5_arrays, read_hdf5
from softdraw._files.id_lists import read_text_ids
from softdraw._files.npy import npy_arrays, npz_arrays
from softdraw._files.options import ReadOptions
from softdraw._files.parquet import parquet_batches, read_parquet, read_parquet_ids
from softdraw._files.rows import repeated_rows
from softdraw._files.safetensors import safetensors_arrays
from softdraw._files.source import PathLike, Source, opened, quoted
from softdraw._files.vectors import Vectors
from softdraw._files.word_binary import read_word2vec_binary
from softdraw._files.word_text import read_glove, read_word2vec

_READERS: dict[str, Callable[[Source], Vectors]] = {
    "word2vec": read_word2vec,
    "word2vec-binary": read_word2vec_binary,
    "glove": read_glove,
    "csv": read_delimited,
    "tsv": read_delimited,
    "parquet": read_parquet,
    "fvecs": read_fvecs,
    "hdf5": read_hdf5,
}
_CONTAINERS = {"npy": npy_arrays, "npz": npz_arrays, "safetensors": safetensors_arrays, "hdf5": hdf5_arrays}


def read_vectors(
    path: PathLike,
    key: str | None = None,
    *,
    format: str | None = None,
    id_column: str | int | bool | None = None,
    vector_columns: str | int | Sequence[str | int] | None = None,
    bias_column: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Vectors:
    """Read a file of vectors, recognising its format from its content.

    The formats are word2vec text and binary, fastText .vec, GloVe, CSV, TSV, .npy, .npz and .fvecs, gzipped or not,
    and with the `formats` extra Parquet, safetensors and HDF5. Nothing is unpickled. The options are needed only
    where a file leaves a choice, and the error then names the one to set.

    Parameters
    ----------
    path
        A file, or a folder of Parquet part files.
    key
        The array to read from a .npz, safetensors or HDF5 file.
    format
        "word2vec", "word2vec-binary", "glove", "csv", "tsv", "npy", "npz", "safetensors", "parquet", "fvecs" or "hdf5".
    id_column, bias_column
        A column's name, its position from 0, or the key of another array in the file. `id_column=False` says that
        there are no ids.
    vector_columns
        One column of lists, or one column for each dimension: names, positions, patterns such as "dim_*" and
        inclusive ranges such as "first:last".
    header, delimiter
        Whether a text table has a row of names, and the character between its cells.
    decimal, encoding
        The decimal mark ("." or ",") and the encoding of a text file.

    Returns
    -------
    Vectors
        `ids` of shape (N,), float32 `features` of shape (N, d), and `bias` if a column was chosen for it.

    Raises
    ------
    SoftdrawError
        If the file is missing, damaged or ambiguous. The message names the file, the line or key, and the cause.

    Examples
    --------
    >>> _ = Path("words.txt").write_text("cat 1.0 0.0 0.5\\ndog 0.0 1.0 0.5\\n")
    >>> vectors = softdraw.read_vectors("words.txt")
    >>> vectors.ids.tolist(), vectors.features.shape
    (['cat', 'dog'], (2, 3))
    """
    options = ReadOptions(
        key=key,
        format=format,
        id_column=id_column,
        vector_columns=vector_columns,
        bias_column=bias_column,
        header=header,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
    )
    with opened(path, options) as source:
        return _read(source)


def read_file(path: PathLike, options: ReadOptions) -> Vectors:
    """Return `read_vectors` for options that are already gathered."""
    with opened(path, options) as source:
        return _read(source)


def read_batches(path: PathLike, options: ReadOptions) -> Iterator[Vectors]:
    """Yield the rows of a query file in order, in batches of any size."""
    with opened(path, options) as source:
        yield from parquet_batches(source) if detect_format(source) == "parquet" else [_read(source)]


def read_queries(path: PathLike, key: str | None = None, **options: Any) -> Vectors:
    """Read queries of shape (B, d), with the options of `read_vectors`. One bare vector gives B = 1; ids may repeat."""
    return read_file(path, ReadOptions(key=key, queries=True, **options))


def read_id_list(path: PathLike, *, column: str | None = None, encoding: str | None = None) -> Array:
    """Return the ids in a file, in order and with any repeats: str from text, integers from typed formats."""
    with opened(path, ReadOptions(id_column=column, encoding=encoding)) as source:
        return _read_ids(source, None)[0]


def read_row_ids(path: PathLike, n_rows: int, owner: PathLike) -> Array:
    """Return a distinct id for each of the `n_rows` rows of the vector file `owner`."""
    with opened(path, ReadOptions()) as source:
        ids, lines = _read_ids(source, n_rows)
        if len(ids) != n_rows:
            raise source.error(f"holds {len(ids):,} ids, but {owner} has {n_rows:,} rows")
        for row, first in repeated_rows(ids).items():
            here, there = (f"line {lines[at]}" if lines else f"row {at}" for at in (row, first))
            raise source.error(f"repeats the id {quoted(ids.item(row))} of {there}", here)
        return ids


def _read(source: Source) -> Vectors:
    name = detect_format(source)
    if name in _READERS:
        return _READERS[name](source)
    with _CONTAINERS[name](source) as arrays:
        return read_arrays(source, arrays)


def _read_ids(source: Source, n_rows: int | None) -> tuple[Array, list[int] | None]:
    name = binary_format(source) if source.path.is_dir() or source.head else None
    if name is None:
        return read_text_ids(source, n_rows)
    if name == "parquet":
        return read_parquet_ids(source), None
    if name not in _CONTAINERS:
        raise source.error("holds vectors, not a list of ids")
    with _CONTAINERS[name](source) as arrays:
        return read_id_array(source, arrays), None
