"""Read vectors, queries, pairs and lists of ids from a file of any supported format."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array
from softdraw._base.validate import row_chunks
from softdraw._files.arrays.fvecs import read_fvecs
from softdraw._files.arrays.hdf5 import benchmark_key, hdf5_arrays
from softdraw._files.arrays.named import Arrays, read_arrays, read_id_array
from softdraw._files.arrays.npy import fbin_arrays, npy_arrays, npz_arrays
from softdraw._files.arrays.pytorch import pytorch_arrays
from softdraw._files.arrays.safetensors import safetensors_arrays
from softdraw._files.detect import binary_format, detect_format, is_json
from softdraw._files.options import ReadOptions
from softdraw._files.rows import Batch, as_finite, counts_rows, gather, repeated_rows, without_padding
from softdraw._files.source import PathLike, Source, opened, quoted
from softdraw._files.tables.arrow import ArrowTable
from softdraw._files.tables.attributes import attribute_column
from softdraw._files.tables.delimited import TextTable
from softdraw._files.tables.id_lists import IdList, table_ids, text_id_list
from softdraw._files.tables.json_table import JsonTable
from softdraw._files.tables.pairs import AreItems, Pairs, table_pairs
from softdraw._files.tables.table import Table
from softdraw._files.tables.vectors import table_vectors
from softdraw._files.vectors import Vectors
from softdraw._files.words import read_word_binary, read_word_text

_READERS: dict[str, Callable[[Source], Iterator[Batch]]] = {
    "word2vec": functools.partial(read_word_text, has_header=True),
    "glove": functools.partial(read_word_text, has_header=False),
    "word2vec-binary": read_word_binary,
    "fvecs": read_fvecs,
}
_TABLES: dict[str, Callable[[Source], Table]] = {
    "csv": TextTable,
    "tsv": TextTable,
    "json": JsonTable,
    "jsonl": JsonTable,
    "parquet": ArrowTable,
    "arrow": ArrowTable,
}
# Files of named arrays, with what a message calls them.
_CONTAINERS: dict[str, tuple[Callable[[Source], Arrays], str]] = {
    "npy": (npy_arrays, "a .npy array"),
    "npz": (npz_arrays, "a .npz file"),
    "safetensors": (safetensors_arrays, "safetensors"),
    "hdf5": (hdf5_arrays, "HDF5"),
    "fbin": (fbin_arrays, "an .fbin file"),
    "pytorch": (pytorch_arrays, "a PyTorch file"),
}
_ID_LIST = ReadOptions(of_ids="list")


class NamedVectors(NamedTuple):
    vectors: Vectors
    # The names of the vector's columns, if the file has a named column for each dimension.
    dimensions: tuple[str, ...] | None


class QueryBatch(NamedTuple):
    """Some rows of a query file."""

    ids: Array
    features: Array
    # An object array for each of the options' `query_columns`, as `Block.cells` gives it.
    cells: Mapping[str, Array] = {}
    # As in `Source`.
    decimal: str | None = None

    def take(self, rows: slice) -> "QueryBatch":
        cells = {name: column[rows] for name, column in self.cells.items()}
        return QueryBatch(self.ids[rows], self.features[rows], cells, self.decimal)


def read_vectors(
    path: PathLike,
    key: str | None = None,
    *,
    format: str | None = None,
    id_column: str | int | bool | None = None,
    vector_columns: str | int | Sequence[str | int] | None = None,
    bias_column: str | int | bool | None = None,
    attributes: str | int | Sequence[str | int] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Vectors:
    """Read a file of vectors, recognising its format from its content.

    The formats are word2vec text and binary, fastText .vec, GloVe, CSV, TSV, JSON, JSON Lines, .npy, .npz, .fvecs and
    .fbin, gzipped or not; with the `formats` extra Parquet, Arrow, safetensors and HDF5; and with the `torch` extra
    PyTorch tensors, through `weights_only=True`. A warning names whatever part of a table is left out. The options are
    needed only where a file leaves a choice, and the error then names the one to set.

    Parameters
    ----------
    path
        A file, or a folder of Parquet or Arrow part files.
    key
        The array to read from a .npz, safetensors, HDF5 or PyTorch file.
    format
        "word2vec", "word2vec-binary", "glove", "csv", "tsv", "json", "jsonl", "npy", "npz", "fvecs", "fbin",
        "parquet", "arrow", "safetensors", "hdf5" or "pytorch".
    id_column, bias_column
        A column's name, its position from 0, or the key of another array in the file. False says that there are no
        ids, or no bias. By default both are found by name.
    vector_columns
        One column of lists, or one column for each dimension: names, positions, patterns such as "dim_*" and
        inclusive ranges such as "first:last".
    attributes
        The columns of a table to keep beside the items, such as ["brand", "price"], given as `vector_columns` are.
        They are never part of the vector. In delimited text, a column stays text unless all its cells are plainly
        numbers, or all are true or false.
    header, delimiter
        Whether a text table has a row of names, and the character between its cells.
    decimal, encoding
        The decimal mark ("." or ",") of a text file, and its encoding if that is not UTF-8.

    Returns
    -------
    Vectors
        `ids` of shape (N,), read-only `features` of shape (N, d), `bias` if the file has one, and any `attributes`.
        The features are float32, unless they are mapped from a file of float16 or bfloat16.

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
        attributes=attributes,
        header=header,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
    )
    with opened(path, options) as source:
        return gather(source, _batches(source), attribute_column)


def read_file(path: PathLike, options: ReadOptions) -> NamedVectors:
    """Read as `read_vectors` does, with options that are already gathered."""
    with opened(path, options) as source:
        vectors = gather(source, _batches(source), attribute_column)
        return NamedVectors(vectors, source.dimensions)


def read_batches(path: PathLike, options: ReadOptions, copy: Path | None = None) -> Iterator[QueryBatch]:
    """Yield the rows of a query file, or of its `copy`, in batches of any size. Warnings come after the last."""
    with opened(path, options, copy) as source:
        source.is_streamed = True
        count = 0
        is_index = False
        for batch in _batches(source):
            ids: Array = np.arange(count, count + len(batch.values)) if batch.ids is None else batch.ids
            ids = without_padding(ids) if batch.id_kind in ("cell", "index") else ids
            is_index = is_index if count else batch.id_kind == "index" and counts_rows(ids)
            if is_index:  # the first batch has settled that the ids are integers
                for row in (row for row, one in enumerate(ids) if not (one.isdecimal() and len(one) < 19)):
                    raise source.error(f"the index {quoted(ids[row])} is not a whole number", batch.place(row))
                ids = ids.astype(np.int64)
            for rows in row_chunks(*batch.values.shape):
                cells = {name: np.fromiter(column[rows], object) for name, column in batch.cells.items()}
                yield QueryBatch(ids[rows], as_finite(source, batch, rows), cells, source.decimal)
            count += len(ids)
        if not count:
            raise source.error("holds no vectors")


def read_queries(path: PathLike, key: str | None = None, **options: Any) -> Vectors:
    """Read queries of shape (B, d), with the options of `read_vectors`. One bare vector gives B = 1; ids may repeat."""
    return read_file(path, ReadOptions(key=key, queries=True, **options)).vectors


def read_pairs(path: PathLike, options: ReadOptions, are_items: AreItems) -> Iterator[Pairs]:
    """Yield batches of query ids and item ids, as text or as integers."""
    with opened(path, options) as source:
        name = binary_format(source) or ("json" if is_json(source) else "csv")
        if name not in _TABLES:
            raise source.error(f"is a {name} file; pairs are read from delimited text, JSON, Parquet or Arrow")
        yield from table_pairs(source, _TABLES[name](source), are_items)


def read_id_list(path: PathLike, options: ReadOptions = _ID_LIST) -> Array:
    """Return the ids in a file, in order and with any repeats: str from text, integers from typed formats."""
    with opened(path, options) as source:
        return _read_ids(source, None).ids


def read_row_ids(path: PathLike, n_rows: int, owner: PathLike, options: ReadOptions = _ID_LIST) -> Array:
    """Return a distinct id for each of the `n_rows` rows of the vector file `owner`."""
    with opened(path, options) as source:
        ids, place = _read_ids(source, n_rows)
        if len(ids) != n_rows:
            advice = f"; if the first line is a header, {source.advice('header')}" if len(ids) == n_rows + 1 else ""
            raise source.error(f"holds {len(ids):,} ids, but {owner} has {n_rows:,} rows{advice}")
        for row, first in repeated_rows(ids).items():
            raise source.error(f"repeats the id {quoted(ids.item(row))} of {place(first)}", place(row))
        return ids


def _batches(source: Source) -> Iterator[Batch]:
    name = detect_format(source)
    if name in _READERS:
        yield from _READERS[name](source)
    elif name in _TABLES:
        yield from table_vectors(source, _TABLES[name](source))
    else:
        list_arrays, kind = _CONTAINERS[name]
        with source.library_errors(kind):
            arrays = list_arrays(source)
            yield from read_arrays(source, arrays, benchmark_key(source, arrays) if name == "hdf5" else None)


def _read_ids(source: Source, n_rows: int | None) -> IdList:
    name = binary_format(source)
    if name is None:
        return text_id_list(source, n_rows)
    if name in _TABLES:
        return table_ids(source, _TABLES[name](source))
    if name not in _CONTAINERS:
        raise source.error("holds vectors, not a list of ids")
    list_arrays, kind = _CONTAINERS[name]
    with source.library_errors(kind):
        return IdList(read_id_array(source, list_arrays(source)), lambda row: f"row {row}")
