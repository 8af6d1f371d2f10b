"""The rows that an index was built on, with that index. Immutable."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softdraw._base.errors import PluginError
from softdraw._base.ids import IdTable
from softdraw._base.labels import SourceFrame
from softdraw._base.lazy import cached
from softdraw._base.memory import require_memory
from softdraw._base.ownership import BorrowedFile
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._catalogue.query_moments import QueryMoments
from softdraw._indexes.index import BuildContext, MIPSIndex
from softdraw._race.added import GrowingRows
from softdraw._race.biases import shifted_bias, usual_shift
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Bounds, require_guarantee
from softdraw._race.columns import ColumnScales
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.kernels.stored_features import StoredFeatures
from softdraw._race.search_bounds import SearchBounds, SearchMatrix
from softdraw._registry.discovery import dense_backend, indexed_backend, load_index
from softdraw._storage.fingerprints import digest_from_hashes, row_hashes
from softdraw._storage.stored_ids import id_numbers

# Below these, the dense product is over before the index's fixed costs are paid.
_MIN_INDEXED_ROWS = 16_384
# Where bounds are loose, a query costs as much as the dense product over this many columns, plus this many values.
_OVERHEAD_COLUMNS = 16
_OVERHEAD_VALUES = 1_500_000
_MIN_ROWS_PER_COLUMN = 10
_MAX_INDEXED_WIDTH = 16_384
_NO_FRAME = SourceFrame()

OpenIndex = Callable[[type[MIPSIndex], Float32, BuildContext], MIPSIndex]


def choose_backend(n_rows: int, width: int) -> str:
    """Return what "auto" means for a catalogue of this shape."""
    tall = n_rows >= max(_MIN_INDEXED_ROWS, _MIN_ROWS_PER_COLUMN * width)
    pays = tall and width <= _MAX_INDEXED_WIDTH and n_rows * (width - _OVERHEAD_COLUMNS) >= _OVERHEAD_VALUES
    return indexed_backend() if pays else dense_backend()


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """Checked rows and their index.

    Attributes
    ----------
    requested, backend
        The backend as the user named it, which may be "auto", and the one in use.
    max_norm
        At least the length of the longest row.
    query_moments
        Those of the typical queries, if any were given. `context` has stand-ins for the queries themselves.
    shift
        A race takes this from every bias.
    source
        The labels of the table that the rows came from, if any.
    borrowed_file
        The user's file that `features` map, if any.
    row_hashes
        The hash of each row's features; None if a folder was saved without them.
    known_digest
        `digest`, if it has been worked out or saved.
    extra
        The buffer behind `features.extra`.
    n_absorbed, n_dropped
        The numbers of rows that the index has taken in, and has let go, since it was built.
    """

    features: StoredFeatures
    bias: Float64 | None
    ids: IdTable
    max_norm: float
    requested: str
    backend: str
    context: BuildContext
    query_moments: QueryMoments | None
    index: MIPSIndex
    bounds: Bounds
    shift: float
    build_seconds: float
    source: SourceFrame = _NO_FRAME
    borrowed_file: BorrowedFile | None = None
    row_hashes: Array | None = None
    known_digest: int | None = None
    extra: GrowingRows | None = None
    n_absorbed: int = 0
    n_dropped: int = 0
    _bounded_rows: dict[str, BoundedRows] = field(default_factory=dict, init=False)

    @classmethod
    def build(
        cls,
        features: StoredFeatures,
        bias: Float64 | None,
        ids: IdTable,
        max_norm: float,
        requested: str,
        context: BuildContext,
        query_moments: QueryMoments | None,
    ) -> "IndexedRows":
        backend = choose_backend(*features.shape) if requested == "auto" else requested
        started = time.perf_counter()
        stand_ins = None if query_moments is None else query_moments.stand_ins()
        context = dataclasses.replace(context, typical_queries=stand_ins)
        index, bounds, shift = open_index(backend, features, bias, context, lambda kind, *given: kind.build(*given))
        return cls(
            features=features,
            bias=bias,
            ids=ids,
            max_norm=max_norm,
            requested=requested,
            backend=backend,
            context=context,
            query_moments=query_moments,
            index=index,
            bounds=bounds,
            shift=shift,
            build_seconds=time.perf_counter() - started,
        )

    def require_intact(self) -> None:
        if self.borrowed_file is not None:
            self.borrowed_file.require_unchanged()

    @cached
    def table(self) -> RowTable:
        return RowTable.of(self.features, self.bias, self.shift)

    @cached
    def columns(self) -> ColumnScales:
        return ColumnScales.of(self.features)

    @cached
    def n_possible(self) -> int:
        return len(self.features) if self.bias is None else count_possible(self.bias)

    @cached
    def n_biased(self) -> int:
        return 0 if self.bias is None else count_biased(self.bias)

    @cached
    def digest(self) -> int:
        """The sum of the items' hashes."""
        if self.known_digest is not None:
            return self.known_digest
        return digest_from_hashes(self.hashes(), self.bias, id_numbers(self.ids))

    def hashes(self) -> Array:
        """Return `row_hashes`, by a pass over the features if they are not known."""
        return row_hashes(self.features) if self.row_hashes is None else self.row_hashes

    @property
    def is_as_built(self) -> bool:
        """Whether a new build could gain nothing, and erase nothing."""
        return not (self.bounds.outdated or self.n_absorbed or self.n_dropped or len(self.features.places))

    @property
    def has_index(self) -> bool:
        """False if every query takes the dense product."""
        return self.bounds.fill_cost < math.inf

    @property
    def takes_new_biases(self) -> bool:
        """Whether the index is independent of the bias. A search library holds it among its rows."""
        return not isinstance(self.bounds, SearchBounds)

    def reopened(self, index: MIPSIndex, bias: Float64 | None) -> "IndexedRows":
        """Return these rows with another index of theirs or another bias, if it `takes_new_biases`."""
        shift = 0.0 if bias is None else usual_shift(bias)
        shifted = None if bias is None else shifted_bias(bias, shift)
        bounds = self.bounds.with_bias(shifted) if index is self.index else None
        bounds = bounds or index.bounds(shifted)
        bounds.backend = self.backend
        return dataclasses.replace(self, index=index, bounds=bounds, bias=bias, shift=shift)

    def index_without(self, rows: Int64) -> MIPSIndex | None:
        """Return the index to save once `rows` have been removed; None if it must be built again."""
        if not len(rows):
            return self.index
        source = self.bounds.index_without if isinstance(self.bounds, SearchBounds) else self.index.without
        index: MIPSIndex | None = source(rows)
        return index

    def bounded_rows(self, settings: Mapping[str, Any] | None) -> BoundedRows:
        key = repr(settings) if settings else ""
        if key not in self._bounded_rows:
            bounds = self.bounds.with_settings(settings) if settings else self.bounds
            self._bounded_rows[key] = BoundedRows(self.table, bounds, self.max_norm)
        return self._bounded_rows[key]

    def bounds_for(self, settings: Mapping[str, Any] | None) -> Bounds:
        return self.bounded_rows(settings).bounds if settings else self.bounds


def count_possible(bias: Float64) -> int:
    return int(np.count_nonzero(bias > -np.inf))


def count_biased(bias: Float64) -> int:
    return int(np.count_nonzero(np.isfinite(bias) & (bias != 0)))


def open_index(
    backend: str, stored: StoredFeatures, bias: Float64 | None, context: BuildContext, make: OpenIndex
) -> tuple[MIPSIndex, Bounds, float]:
    """Return an index, which `make` builds or loads, the source of its envelopes, and the shift of its biases."""
    plugin, kind = load_index(backend)
    features: Any = stored
    if stored.is_plain or not kind.reads_stored_features:
        require_memory(0 if stored.is_plain else 4 * math.prod(stored.shape), f"features as float32, for {backend!r},")
        features = read_only(stored[:])
    shift = 0.0
    shifted = None
    if bias is not None:
        # A search index holds the shifted bias among its rows, so saved ones fix the rule for their shift.
        shift = usual_shift(bias) if plugin.capabilities.bounds else float(bias.max())
        shifted = shifted_bias(bias, shift)
    if plugin.capabilities.bounds:
        index = _checked_index(make(kind, features, context), backend)
        bounds = index.bounds(shifted)
        require_guarantee(bounds, backend)
    else:
        searched = SearchMatrix.of(features, shifted)
        if context.typical_queries is not None:
            context = dataclasses.replace(context, typical_queries=searched.widen(context.typical_queries))
        index = _checked_index(make(kind, searched.matrix, context), backend)
        bounds = SearchBounds(index, searched, len(features), plugin.capabilities.exact)
    bounds.backend = backend
    return index, bounds, shift


def _checked_index(index: object, backend: str) -> MIPSIndex:
    if not isinstance(index, MIPSIndex):
        raise PluginError(f"backend {backend!r}: build and load must return the index, not {type(index).__name__}")
    return index
