"""The choices that settle how a file is read."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from softdraw._base.errors import InputError

# A column's name or position.
ColumnKey: TypeAlias = str | int

_TEXT_FORMATS = ("word2vec", "glove", "csv", "tsv", "json", "jsonl")
_ARRAY_FORMATS = ("npy", "npz", "safetensors", "hdf5", "pytorch", "fbin")
FORMATS = (*_TEXT_FORMATS, *_ARRAY_FORMATS, "word2vec-binary", "fvecs", "parquet", "arrow")
COLUMN_OPTIONS = ("id_column", "vector_columns", "bias_column")
TABLE_OPTIONS = (*COLUMN_OPTIONS, "attributes")
_ID_OPTIONS = {"list": "id_column", "pairs": "columns"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The arguments of `read_vectors`, checked, and how the caller spells them."""

    key: str | None = None
    format: str | None = None
    id_column: ColumnKey | bool | None = None
    vector_columns: ColumnKey | Sequence[ColumnKey] | None = None
    bias_column: ColumnKey | bool | None = None
    attributes: ColumnKey | Sequence[ColumnKey] | None = None
    # "QUERY,ITEM", in a file of pairs.
    columns: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    # Query files may hold one bare vector, and may repeat an id.
    queries: bool = False
    # The columns of a query file that are read like attributes, each with the flag that named it.
    query_columns: Mapping[str, str] = field(default_factory=dict)
    # What a model says about its queries: their width, and the names of their dimensions if it has any.
    width: int | None = None
    dimensions: tuple[str, ...] | None = None
    # For a file that holds ids and no vectors.
    of_ids: Literal["list", "pairs"] | None = None
    # "--" or "--queries-" on the command line, so that advice names a flag that exists.
    flag_prefix: str | None = None

    def __post_init__(self) -> None:
        self._require("key", isinstance(self.key, str), "the name of an array")
        self._require("format", self.format in FORMATS, f"one of {', '.join(FORMATS)}")
        for name in ("id_column", "bias_column"):
            column = getattr(self, name)
            self._require(name, column is False or _is_column(column), "a name, a position or False")
        is_pair = len(self.pair_columns) == 2 and all(self.pair_columns)
        self._require("columns", is_pair, "QUERY,ITEM: two names or positions, such as user_id,book_id or 0,1")
        columns = self.vector_column_list
        self._require("vector_columns", bool(columns) and all(map(_is_column, columns)), "names or positions")
        self._require("attributes", all(map(_is_column, self.attribute_list)), "names or positions")
        self._require("header", isinstance(self.header, bool), "True or False")
        mark = self.delimiter
        is_mark = isinstance(mark, str) and len(mark) == 1 and mark not in '"\r\n' and not mark.isalnum()
        self._require("delimiter", is_mark or mark == "::", "one character, such as ';', or '::'")
        self._require("decimal", self.decimal in (".", ","), "'.' or ','")
        self._require("encoding", _is_encoding(self.encoding), "a text encoding, such as 'cp1252'")

    @property
    def vector_column_list(self) -> list[ColumnKey]:
        return _as_list(self.vector_columns)

    @property
    def attribute_list(self) -> list[ColumnKey]:
        return _as_list(self.attributes)

    @property
    def pair_columns(self) -> list[str]:
        return [] if self.columns is None else [one.strip() for one in self.columns.split(",")]

    def offers(self, name: str) -> bool:
        """Whether an option can be set for this kind of file."""
        if self.of_ids is None:
            return name != "columns" and not (self.queries and name.endswith(("bias_column", "attributes")))
        return name in ("header", "no_header", "delimiter", "encoding", _ID_OPTIONS[self.of_ids])

    def spell(self, name: str) -> str:
        """Return an option's name as the caller would type it. A flag is spelt already."""
        if name.startswith("--"):
            return name
        if self.flag_prefix is None:
            return f"{name[3:]}=False" if name.startswith("no_") else name
        return self.flag_prefix + name.replace("_", "-")

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds and (value := getattr(self, name)) is not None:
            raise InputError(f"{self.spell(name)} must be {wanted}, not {value!r}")


def _as_list(columns: ColumnKey | Sequence[ColumnKey] | None) -> list[ColumnKey]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int) or not np.iterable(columns) else list(columns)


def _is_column(value: object) -> bool:
    return isinstance(value, str | int | np.integer) and not isinstance(value, bool)


def _is_encoding(name: str | None) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "")
    except (LookupError, TypeError, ValueError):
        return False
    return True
