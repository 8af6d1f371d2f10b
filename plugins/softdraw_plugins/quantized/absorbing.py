"""Take new rows into an index without building it again: they get its centres and its rotation.

A bound fails with a small chance over the rotation, for any one residual that was chosen without knowing it. That holds
whatever the centres are, so a new row's bounds are as sure as the others'. They are looser if no centre is near it.
"""

import math

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64, blas_threads
from softdraw.plugin.provisional import kernel, row_chunks
from softdraw.plugin.provisional.envelopes import TILE, StoredFeatures, screen
from softdraw_plugins.quantized.building import assign_slots, split_blocks
from softdraw_plugins.quantized.clusters import Space, nearest
from softdraw_plugins.quantized.codes import Codes, blank_codes, encode
from softdraw_plugins.quantized.removal import with_only_centres
from softdraw_plugins.quantized.subsets import blocks_of, copy_codes


def absorbed_codes(codes: Codes, old_slots: Array, features: StoredFeatures, threads: int) -> Codes:
    """Return the codes of `features`. `old_slots` has each row's slot in `codes`, or −1 if it is new."""
    new = np.flatnonzero(old_slots < 0)
    kept = np.argsort(old_slots)[len(new) :]  # in the order of their slots, so that the old codes are read in one sweep
    sources = old_slots[kept].astype(np.int64)
    blocks = blocks_of(codes, sources)
    clusters = np.empty(len(old_slots), np.int32)
    radii = np.empty(len(old_slots), np.float32)
    clusters[kept] = codes.block_clusters[blocks]
    # A block's radius alone would creep up, as each round of this mixes the blocks.
    radii[kept] = np.minimum(
        codes.block_radii[blocks], _radii_from_records(codes.records, sources, len(codes.query_map))
    )

    with blas_threads(1):  # as in the build, so that any number of threads gives the same codes
        row_map = _row_map(codes.query_map)
        centres = codes.centres.decoded()
        if len(new):
            origin = centres.mean(axis=0).astype(np.float32)
            rotated_centres = ((centres - origin) @ row_map.T).astype(np.float32)
            clusters[new], squares = nearest(Space(features.only(new), origin, 1.0, row_map), rotated_centres, threads)
            radii[new] = np.sqrt(squares)
        slots, cluster_tiles = assign_slots(clusters, radii)
        signs, records = blank_codes(codes.lengths, int(cluster_tiles[-1]))
        slot_radii = np.zeros(cluster_tiles[-1] * TILE, np.float32)
        slot_radii[slots[kept]] = radii[kept]
        copy_codes(codes, sources, slots[kept].astype(np.int64), signs, records)
        for chunk in row_chunks(len(new), 8 * len(row_map)):
            rows = new[chunk]
            rotated = np.subtract(features[rows], centres[clusters[rows]], dtype=np.float64) @ row_map.T
            encode(rotated, slots[rows], clusters[rows], codes.lengths, codes.slacks, signs, records, slot_radii)

    slot_rows = np.full(len(slot_radii), -1, np.int32)
    slot_rows[slots] = np.arange(len(slots), dtype=np.int32)
    block_tiles, block_clusters, block_radii = split_blocks(cluster_tiles, slot_radii.reshape(-1, TILE).max(axis=1))
    absorbed = codes._replace(
        block_tiles=block_tiles,
        block_clusters=block_clusters,
        block_radii=block_radii,
        slot_rows=slot_rows,
        signs=signs,
        records=records,
    )
    return with_only_centres(absorbed, block_clusters)


def _row_map(query_map: Float32) -> Float64:
    """Return the map A of `rotated_maps`. It is the one that spans what B does, and for which Bθ · Ar = θ · r."""
    frame, triangle = np.linalg.qr(query_map.astype(np.float64))
    return np.ascontiguousarray(np.linalg.solve(triangle, frame.T).T)


@kernel
def _radii_from_records(records: Array, slots: Int64, width: int) -> Float32:
    """Return a bound on the length of each residual y: that of ŷ, its code times its factor.

    The factor was chosen so that ŷ − y is orthogonal to y. So |ŷ|² = |y|² + |ŷ − y|², which is about 1% over |y|².
    """
    radii = np.empty(len(slots), np.float32)
    factor = np.empty(4, np.uint8)
    size = width // 2 + screen.TRAILER
    for at in range(len(slots)):
        start = slots[at] * size
        square = np.int32(0)
        for byte in range(width // 2):
            packed = np.int32(records[np.uint64(start + byte)])
            low = np.int32(2 * (packed & 15) - screen.LARGEST_VALUE)
            high = np.int32(2 * (packed >> 4) - screen.LARGEST_VALUE)
            square = np.int32(square + low * low + high * high)
        for byte in range(4):
            factor[byte] = records[start + width // 2 + byte]
        radii[at] = factor.view(np.float32)[0] * math.sqrt(square) * (1 + 2 * screen.SCALE_ERROR) + 1e-30
    return radii
