"""The rows that an index was built on, with that index. Immutable."""

import dataclasses
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softdraw._base.ids import IdTable
from softdraw._base.lazy import cached
from softdraw._base.types import Float32, Float64
from softdraw._engine.envelope import Bounds, require_guarantee
from softdraw._engine.search_bounds import SearchBounds, SearchMatrix
from softdraw.plugin._index import BuildContext, MIPSIndex
from softdraw.plugin._registry import dense_backend, indexed_backend, load_index

# Below these, the dense product is over before the index's fixed costs are paid.
_MIN_INDEXED_ROWS = 16_384
# Where bounds are loose, a query costs as much as the dense product over this many columns, plus this many values.
_OVERHEAD_COLUMNS, _OVERHEAD_VALUES = 16, 1_500_000
_MIN_ROWS_PER_COLUMN = 10
_ROWS_FOR_MEAN = 1 << 16

OpenIndex = Callable[[type[MIPSIndex], Float32, BuildContext], MIPSIndex]


def choose_backend(n_rows: int, width: int) -> str:
    """Return what "auto" means for a catalogue of this shape."""
    tall = n_rows >= max(_MIN_INDEXED_ROWS, _MIN_ROWS_PER_COLUMN * width)
    pays = tall and n_rows * (width - _OVERHEAD_COLUMNS) >= _OVERHEAD_VALUES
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
    """

    features: Float32
    bias: Float64 | None
    ids: IdTable
    max_norm: float
    requested: str
    backend: str
    context: BuildContext
    index: MIPSIndex
    bounds: Bounds
    build_seconds: float
    _tuned: dict[str, Bounds] = field(default_factory=dict)

    @classmethod
    def build(
        cls,
        features: Float32,
        bias: Float64 | None,
        ids: IdTable,
        max_norm: float,
        requested: str,
        context: BuildContext,
    ) -> "IndexedRows":
        backend = choose_backend(*features.shape) if requested == "auto" else requested
        started = time.perf_counter()
        index, bounds = open_index(backend, features, bias, context, lambda kind, *given: kind.build(*given))
        seconds = time.perf_counter() - started
        return cls(features, bias, ids, max_norm, requested, backend, context, index, bounds, seconds)

    @cached
    def shift(self) -> float:
        return 0.0 if self.bias is None else float(self.bias.max())

    @cached
    def mean_row(self) -> Float64:
        """The mean of evenly spaced rows. It only sets the scale for an expectation's tolerance."""
        spaced = self.features[:: -(-len(self.features) // _ROWS_FOR_MEAN)]
        return np.asarray(spaced.mean(axis=0, dtype=np.float64))

    def bounds_for(self, settings: Mapping[str, Any] | None) -> Bounds:
        if not settings:
            return self.bounds
        key = json.dumps(settings, sort_keys=True)
        if key not in self._tuned:
            self._tuned[key] = self.bounds.with_settings(settings)
        return self._tuned[key]


def open_index(
    backend: str, features: Float32, bias: Float64 | None, context: BuildContext, make: OpenIndex
) -> tuple[MIPSIndex, Bounds]:
    """Return an index, which `make` builds or loads, and the source of its envelopes."""
    plugin, kind = load_index(backend)
    with np.errstate(over="ignore"):
        shifted = None if bias is None else bias - bias.max()
    if plugin.capabilities.bounds:
        index = make(kind, features, context)
        bounds = index.bounds(shifted)
        require_guarantee(bounds, backend)
    else:
        searched = SearchMatrix.of(features, shifted)
        if context.typical_queries is not None:
            context = dataclasses.replace(context, typical_queries=searched.widen(context.typical_queries))
        index = make(kind, searched.matrix, context)
        bounds = SearchBounds(index, searched, len(features), plugin.capabilities.exact)
    bounds.backend = backend
    return index, bounds
