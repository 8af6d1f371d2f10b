"""Read vectors, queries and lists of ids from a file of any supported format."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softdraw._files.lines import head_text, numbered_lines
from softdraw._files.options import ReadOptions
from softdraw._files.source import PathLike, Source, opened
from softdraw._files.vectors import Vectors
from softdraw._files.word_binary import read_word2vec_binary
from softdraw._files.word_text import HEADER, read_glove, read_word2vec
from softdraw._types import Array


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


def read_queries(path: PathLike, key: str | None = None, **options: Any) -> Vectors:
    """Read queries of shape (B, d), with the options of `read_vectors`. One bare vector gives B = 1; ids may repeat."""
    return read_file(path, ReadOptions(key=key, queries=True, **options))


def read_id_list(path: PathLike, *, column: str | None = None, encoding: str | None = None) -> Array:
    """Return the ids in a file, in order and with any repeats: str from text, integers from typed formats."""
    with opened(path, ReadOptions(id_column=column, encoding=encoding)) as source:
        return np.array([line for _, line in numbered_lines(source) if line], dtype=object)


def _read(source: Source) -> Vectors:
    if source.head.startswith(b"\x93NUMPY"):
        features = np.ascontiguousarray(np.atleast_2d(np.load(source.path, mmap_mode="r")), np.float32)
        return Vectors(ids=np.arange(len(features)), features=features)
    if source.suffix == ".bin":
        return read_word2vec_binary(source)
    return (read_word2vec if HEADER.fullmatch(head_text(source).partition("\n")[0]) else read_glove)(source)
