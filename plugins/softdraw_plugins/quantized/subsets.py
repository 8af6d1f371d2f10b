"""The codes of some of an index's rows, gathered into tiles of their own.

The centres and the rotation are shared, so every row keeps the very bounds that it had.
"""

import numpy as np

from softdraw.plugin import Array, Float32, Int64
from softdraw.plugin.provisional import aligned_zeros, kernel, read_only
from softdraw.plugin.provisional.envelopes import TILE
from softdraw_plugins.quantized.building import split_blocks
from softdraw_plugins.quantized.codes import Codes


def gathered_codes(codes: Codes, rows: Int64, n_rows: int) -> Codes:
    """Return the codes of `rows`, which are in order and are numbered from 0 again."""
    numbers = np.full(n_rows + 1, -1, np.int32)  # padding, row −1, reads the spare place at the end
    numbers[rows] = np.arange(len(rows), dtype=np.int32)
    sources = np.flatnonzero(numbers[codes.slot_rows] >= 0)
    blocks = np.repeat(np.arange(len(codes.block_clusters)), np.diff(codes.block_tiles))[sources // TILE]
    clusters = codes.block_clusters[blocks]
    sizes = np.bincount(clusters, minlength=len(codes.centres.values))
    cluster_tiles = np.append(0, np.cumsum(-(-sizes // TILE)))
    targets = np.arange(len(rows)) + (cluster_tiles[:-1] * TILE - (np.cumsum(sizes) - sizes))[clusters]
    n_tiles = int(cluster_tiles[-1])

    slot_rows, radii = np.full(n_tiles * TILE, -1, np.int32), np.zeros(n_tiles * TILE, np.float32)
    slot_rows[targets], radii[targets] = numbers[codes.slot_rows[sources]], codes.block_radii[blocks]
    n_planes, _, n_bytes, _ = codes.planes.shape
    planes = aligned_zeros(n_planes * n_tiles * n_bytes * TILE, np.uint8).reshape(n_planes, n_tiles, n_bytes, TILE)
    factors = aligned_zeros(len(codes.factors) * n_tiles * TILE, np.float32).reshape(-1, n_tiles, TILE)
    factors[:] = np.nan  # stays in padding, where it turns the bound into −inf
    _copy_slots(codes.planes, codes.factors, sources, targets, planes, factors)
    block_tiles, block_clusters, block_radii = split_blocks(cluster_tiles, radii.reshape(-1, TILE).max(axis=1))
    return codes._replace(
        block_tiles=read_only(block_tiles),
        block_clusters=read_only(block_clusters),
        block_radii=read_only(block_radii),
        slot_rows=read_only(slot_rows),
        planes=read_only(planes),
        factors=read_only(factors),
    )


@kernel
def _copy_slots(
    planes: Array, factors: Float32, sources: Int64, targets: Int64, new_planes: Array, new_factors: Float32
) -> None:
    for at in range(len(sources)):
        (tile, lane), (new_tile, new_lane) = divmod(sources[at], TILE), divmod(targets[at], TILE)
        place, new_place = 2 * (lane % 16) + lane // 16, 2 * (new_lane % 16) + new_lane // 16
        for plane in range(len(planes)):
            old, new = planes[plane, tile], new_planes[plane, new_tile]
            for byte in range(len(old)):
                new[byte, np.uint64(new_place)] = old[byte, np.uint64(place)]
        for level in range(len(factors)):
            new_factors[level, new_tile, new_lane] = factors[level, tile, lane]
