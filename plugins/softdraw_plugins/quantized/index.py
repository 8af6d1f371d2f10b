"""The `quantized` index: building, searching, saving and loading."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from softdraw import BuildContext, MIPSIndex, Neighbors
from softdraw.plugin import Float32, Float64, InputError, map_array
from softdraw.plugin.provisional import checked_features, read_only
from softdraw.plugin.provisional.envelopes import MAX_BLOCK_TILES, TILE, BoundsSearch, padded_width
from softdraw_plugins.quantized.bounds import QuantizedBounds
from softdraw_plugins.quantized.building import build_codes
from softdraw_plugins.quantized.codes import DEPTHS, N_PLANES, Codes


class QuantizedIndex(MIPSIndex):
    """Bounds every row from a few bits a coordinate. A search misses a true neighbour with probability under 1e-6."""

    def __init__(self, codes: Codes, features: Float32, threads: int) -> None:
        self._codes = Codes.of_arrays(lambda name: read_only(codes.arrays()[name]))
        self._features, self._threads = read_only(features), threads
        self._search: BoundsSearch | None = None

    @classmethod
    def build(cls, features: Float32, context: BuildContext) -> Self:
        context.with_defaults()
        features, max_norm = checked_features(features, "features")
        return cls(build_codes(features, max_norm, context), features, context.threads)

    def bounds(self, bias: Float64 | None) -> QuantizedBounds:
        return QuantizedBounds(self._codes, self._features, bias)

    def search(self, queries: Float32, k: int) -> Neighbors:
        if self._search is None:
            self._search = BoundsSearch(self.bounds(None), self._features, self._threads)
        return self._search.search(queries, k)

    def save(self, folder: Path) -> None:
        for name, array in self._codes.arrays().items():
            np.save(Path(folder) / f"{name}.npy", array, allow_pickle=False)

    @classmethod
    def load(cls, folder: Path, features: Float32, context: BuildContext) -> Self:
        codes = Codes.of_arrays(lambda name: map_array(Path(folder) / f"{name}.npy"))
        if fault := _fault(codes, *features.shape):
            raise InputError(f"{Path(folder) / fault}.npy is damaged, or belongs to other features")
        return cls(codes, features, context.threads)


def _fault(codes: Codes, n_rows: int, width: int) -> str | None:
    """Name an array that would send a kernel, which checks no index, outside its memory."""
    padded, n_blocks = padded_width(width), codes.block_clusters.size
    n_tiles, n_clusters = codes.slot_rows.size // TILE, codes.centres.row_scales.size
    due: dict[str, tuple[Any, ...]] = {
        "query_map": ("f4", (padded, width)),
        "centre_origin": ("f8", (width,)),
        "centre_column_scales": ("f8", (width,)),
        "centre_row_scales": ("f4", (n_clusters,)),
        "centre_values": ("i1", (n_clusters, padded)),
        "block_tiles": ("i8", (n_blocks + 1,)),
        "block_clusters": ("i4", (n_blocks,)),
        "block_radii": ("f4", (n_blocks,)),
        "slot_rows": ("i4", (n_tiles * TILE,)),
        "planes": ("u1", (N_PLANES, n_tiles, padded // 8, TILE)),
        "factors": ("f4", (len(DEPTHS), n_tiles, TILE)),
        "code_lengths": ("f8", (len(DEPTHS),)),
    }
    for name, array in codes.arrays().items():
        if (array.dtype, array.shape) != due[name] or not array.flags.c_contiguous or array.size == 0:
            return name
    sizes = np.diff(codes.block_tiles)
    sound = {
        "block_tiles": codes.block_tiles[0] == 0
        and sizes.sum() == n_tiles
        and 0 < sizes.min() <= sizes.max() <= MAX_BLOCK_TILES,
        "block_clusters": 0 <= codes.block_clusters.min() <= codes.block_clusters.max() < n_clusters,
        "slot_rows": codes.slot_rows.max() == n_rows - 1,
    }
    return next((name for name, holds in sound.items() if not holds), None)
