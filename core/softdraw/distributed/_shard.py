"""One shard as its worker holds it."""

import hashlib
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.errors import InputError, SoftdrawError
from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import as_bias, row_chunks
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.feature_types import as_real_keeping_type
from softdraw._catalogue.row_set import RowSet
from softdraw._catalogue.view_layouts import ViewFilters
from softdraw._files.read import read_row_ids, read_vectors
from softdraw._files.vectors import Vectors
from softdraw._loading import load
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw._registry.discovery import dense_backend
from softdraw._storage.manifest import MANIFEST
from softdraw.distributed._recipes import Settings

_ODD_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Summary:
    """All that the client knows of a shard. Its size does not depend on the shard's.

    Attributes
    ----------
    n_items, n_rows, n_possible
        Rows include those that a saved index has removed. Possible items have a bias above −inf.
    id_kind
        "none"; "own rows" for stored ids that are 0, 1, 2..., as a file without ids has; "integers"; or "text".
    id_range
        The least and the greatest id, unless they are text.
    checksum
        Of the features, the bias and the ids, to tell that a shard made again is the same shard.
    """

    n_items: int
    n_rows: int
    n_possible: int
    width: int
    guarantee: Guarantee
    largest_bias: float
    max_norm: float
    id_kind: str
    id_range: tuple[int, int] | None
    checksum: int


@dataclass(frozen=True, eq=False)
class OpenShard:
    """A shard's model. If no item is possible, the model has no bias and serves only to look items up."""

    model: LogLinear
    summary: Summary
    views: dict[str, ViewFilters] = field(default_factory=dict)

    @property
    def rows(self) -> RowSet:
        return current_rows(self.model)

    @property
    def catalogue(self) -> Catalogue:
        return self.rows.catalogue

    def bias_of(self, rows: Int64) -> Float64:
        return self.catalogue.bias_of(rows) if self.summary.n_possible else np.full(rows.shape, -np.inf)

    def all_ids(self) -> Array:
        """Return `model.ids` without leaving a copy in the model."""
        return self.catalogue.ids_of(self.catalogue.rows_at(np.arange(len(self.catalogue))))


class Shard:
    """Opens its model on first use, and then lets go of the parts, which the model may have had to convert."""

    def __init__(self, number: int, settings: Settings, impossible: bool, *parts: Any) -> None:
        self._number = number
        self._settings = settings
        self._impossible = impossible
        self._parts = parts
        self._opened: OpenShard | None = None

    def open(self) -> OpenShard | None:
        """Return the shard's model; None if it has no rows."""
        if self._parts:
            source, bias, ids = self._parts
            if isinstance(source, Path) and (source / MANIFEST).exists():
                self._opened = self._load(source, bias is not None or ids is not None)
            else:
                self._opened = self._build(source, bias, ids)
            self._parts = ()
        return self._opened

    def _load(self, folder: Path, overridden: bool) -> OpenShard:
        if overridden:
            raise InputError("a saved index has its own bias and ids, so its entries in those must be None")
        model = load(folder, threads=self._settings.threads, verify=self._settings.verify)
        if not isinstance(model, LogLinear):
            raise InputError(f"the folder holds a {type(model).__name__}, but a shard must be a LogLinear")
        return _opened(model, self._impossible, ids_given=False)

    def _build(self, source: Any, bias: Any, ids: Any) -> OpenShard | None:
        ids_given = ids is not None
        owner = source if isinstance(source, Path) else Path("the shard")
        if isinstance(source, Path):
            source = read_vectors(source, **self._settings.reading)
        features = source.features if isinstance(source, Vectors) else as_real_keeping_type(source, "features")
        if isinstance(ids, Path):
            ids = read_row_ids(ids, len(features), owner)
        if isinstance(source, Vectors):
            bias = source.bias if bias is None else bias
            ids = source.ids if ids is None and not _counts_up(source.ids) else ids
        if len(features) == 0:
            if any(part is not None and np.size(part) for part in (bias, ids)):
                raise InputError("it has no rows, but its bias or its ids are not empty")
            return None
        bias = None if bias is None else as_bias(bias, len(features), need_possible=False)
        impossible = bias is not None and bool(bias.max() == -np.inf)
        building = {"backend": dense_backend()} if impossible else {**self._settings.building, "bias": bias}
        seed = self._settings.seed + self._number
        model = LogLinear(features, ids=ids, threads=self._settings.threads, seed=seed, **building)
        return _opened(model, impossible, ids_given, is_array=not isinstance(source, Vectors))


def require_same(shard: Shard, summary: Summary) -> OpenShard:
    opened = shard.open()
    if opened is None or opened.summary != summary:
        raise SoftdrawError("its contents are not what they were; restore them, or create the model afresh")
    return opened


def hash_ids(ids: Array) -> Array:
    """Return a well-spread uint64 for each id, the same in every process."""
    if ids.dtype.kind != "O":
        return ids.astype(np.uint64) * _ODD_MIXER
    digests = (hashlib.blake2b(one.encode("utf-8", "surrogatepass"), digest_size=8).digest() for one in ids)
    return np.fromiter((int.from_bytes(digest) for digest in digests), np.uint64, len(ids))


def _opened(model: LogLinear, impossible: bool, ids_given: bool, is_array: bool = False) -> OpenShard:
    catalogue = current_rows(model).catalogue
    table = catalogue.table
    ids = catalogue.ids_of(catalogue.rows_at(np.arange(len(catalogue))))
    is_text = ids.dtype.kind == "O"
    # Saved models hold this checksum, so the arrays that go into it must keep this form.
    biases = table.bias
    checksum = 0
    if catalogue.changes is not None:
        biases = catalogue.bias_of(np.arange(catalogue.n_rows))
        biases[catalogue.removed] = -np.inf
    for array in (table.features, table.added, biases, hash_ids(ids)):
        for rows in row_chunks(array.shape[0], catalogue.width):
            checksum = zlib.crc32(array[rows].data, checksum)
    if ids_given or not _counts_up(ids):
        id_kind = "text" if is_text else "integers"
    else:
        id_kind = "none" if is_array else "own rows"
    summary = Summary(
        n_items=len(catalogue),
        n_rows=catalogue.n_rows,
        n_possible=0 if impossible else catalogue.n_possible(),
        width=catalogue.width,
        guarantee="exact" if impossible else model.guarantee,
        largest_bias=max(abs(table.shift), float(biases.max(initial=0.0))),
        max_norm=catalogue.max_norm,
        id_kind=id_kind,
        id_range=None if is_text else (int(ids.min()), int(ids.max())),
        checksum=checksum,
    )
    return OpenShard(model, summary)


def _counts_up(ids: Array) -> bool:
    return ids.dtype.kind in "iu" and np.array_equal(ids, np.arange(len(ids)))
