"""The `quantized` index: building, searching, saving and loading."""

from pathlib import Path
from typing import Self

import numpy as np

from softdraw import BuildContext, MIPSIndex, Neighbors
from softdraw.plugin import Float32, Float64, Int64, as_features
from softdraw.plugin.provisional import longest_row, read_only
from softdraw.plugin.provisional.envelopes import BoundsSearch, StoredFeatures
from softdraw_plugins.quantized.absorbing import absorbed_codes
from softdraw_plugins.quantized.bounds import QuantizedBounds
from softdraw_plugins.quantized.building import build_codes
from softdraw_plugins.quantized.codes import Codes
from softdraw_plugins.quantized.reading import read_codes
from softdraw_plugins.quantized.removal import RowSlots, codes_without


class QuantizedIndex(MIPSIndex):
    """Bounds every row from a few bits a coordinate. A search misses a true neighbour with probability under 1e-6."""

    reads_stored_features = True

    def __init__(self, codes: Codes, features: Float32 | StoredFeatures, threads: int) -> None:
        self._codes = Codes.of_arrays(lambda name: read_only(codes.arrays()[name]))
        self._features = StoredFeatures.of(features)
        self._threads = threads
        self._search: BoundsSearch | None = None

    @classmethod
    def build(cls, features: Float32 | StoredFeatures, context: BuildContext) -> Self:
        context.with_defaults()
        stored = features if isinstance(features, StoredFeatures) else StoredFeatures.of(as_features(features))
        return cls(build_codes(stored, longest_row(stored, "features"), context), stored, context.threads)

    def bounds(self, bias: Float64 | None) -> QuantizedBounds:
        return QuantizedBounds(self._codes, self._features, bias)

    def search(self, queries: Float32, k: int) -> Neighbors:
        if self._search is None:
            self._search = BoundsSearch(self.bounds(None), self._features, self._threads)
        return self._search.search(queries, k)

    def absorbing(self, old_rows: Int64, features: StoredFeatures) -> Self:
        old_slots = np.where(old_rows >= 0, RowSlots(self._codes, len(self._features)).of_rows[old_rows], -1)
        return type(self)(absorbed_codes(self._codes, old_slots, features, self._threads), features, self._threads)

    def without(self, rows: Int64) -> Self:
        codes = codes_without(self._codes, RowSlots(self._codes, len(self._features)), rows)
        return type(self)(codes, self._features, self._threads)

    def save(self, folder: Path) -> None:
        for name, array in self._codes.arrays().items():
            np.save(Path(folder) / f"{name}.npy", array, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path, features: Float32, context: BuildContext) -> Self:
        return cls(read_codes(Path(folder), *features.shape), features, context.threads)
