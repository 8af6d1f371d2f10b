"""Build the codes: cluster, lay rows out in tiles, rotate and encode. Features are only ever read in chunks."""

from collections.abc import Callable

import numpy as np

from softdraw import BuildContext
from softdraw.plugin import Array, Float32, Float64, InputError, Int64, blas_threads
from softdraw.plugin.provisional import available_bytes, in_units, map_threads, progress
from softdraw.plugin.provisional.envelopes import MAX_BLOCK_TILES, TILE, ByteRows, StoredFeatures, padded_width
from softdraw_plugins.quantized.clusters import Space, cluster, means
from softdraw_plugins.quantized.codes import Codes, blank_codes, encode, record_size
from softdraw_plugins.quantized.lengths import MISS_RATE, lengths_for, slacks_for
from softdraw_plugins.quantized.metric import balance, rotated_maps

_MAX_ROWS = 2**31 - 2**20
# The rotation is a dense matrix: making it takes width³ steps, and every query reads it.
_MAX_WIDTH = 16_384
# Floors, so that a build that would fit is never refused: float64 matrices of the rotation's size that are alive at
# once, and a row's bytes beside its code.
_MATRICES_AT_ONCE = 5
_BYTES_A_ROW = 18
_CLUSTERING_WIDTH = 160
_CHUNK_VALUES = 1 << 17
# A block ends where its rows have become this much shorter, since one radius must stand for them all.
_RADIUS_RATIO = 0.8


def build_codes(
    features: StoredFeatures, max_norm: float, context: BuildContext, miss_rate: float = MISS_RATE
) -> Codes:
    n_rows, width = features.shape
    _require_room(n_rows, width)
    unit = max(max_norm, 1e-30)
    # BLAS rounds differently on different numbers of threads. With ours instead, any number builds the same index.
    with blas_threads(1):
        labels, distances, centres, metric = _describe(features, unit, context)
        # Residuals are taken from the centres as stored, so rounding these adds no error.
        stored = ByteRows.nearest(centres)
        shape = (padded_width(width), width)
        query_map, row_map = rotated_maps(metric, shape, unit, context.seed)
        slots, cluster_tiles = assign_slots(labels, distances)
        lengths = lengths_for(width, shape[0])
        n_tiles = int(cluster_tiles[-1])
        slacks = slacks_for(lengths, miss_rate)
        signs, records = blank_codes(lengths, n_tiles)
        radii = np.zeros(n_tiles * TILE, np.float32)
        decoded = stored.decoded()

        def encode_chunk(chunk: slice) -> None:
            residuals = np.subtract(features[chunk], decoded[labels[chunk]], dtype=np.float64)
            encode(residuals @ row_map.T, slots[chunk], labels[chunk], lengths, slacks, signs, records, radii)

        _in_chunks(encode_chunk, n_rows, max(128, _CHUNK_VALUES // len(row_map)), context.threads)
    slot_rows = np.full(n_tiles * TILE, -1, np.int32)
    slot_rows[slots] = np.arange(n_rows, dtype=np.int32)
    blocks = split_blocks(cluster_tiles, radii.reshape(-1, TILE).max(axis=1))
    return Codes(query_map, stored, *blocks, slot_rows, lengths, slacks, signs, records)


def _require_room(n_rows: int, width: int) -> None:
    if n_rows > _MAX_ROWS:
        raise InputError(f"features has {n_rows} rows, but one quantized index holds {_MAX_ROWS}: use shards")
    if width > _MAX_WIDTH:
        raise InputError(f'features has width {width:,}, but "quantized" takes at most {_MAX_WIDTH:,}: use "naive"')
    padded = padded_width(width)
    needed = max(_MATRICES_AT_ONCE * 8 * padded * width, n_rows * (record_size(padded) + padded // 8 + _BYTES_A_ROW))
    if needed > (available := available_bytes()):
        raise InputError(
            f"a quantized index of {n_rows:,} rows of width {width:,} needs at least {in_units(needed)} of memory to "
            f'build, but {in_units(available)} is available: use shards, or "naive"'
        )


def _describe(
    features: StoredFeatures, unit: float, context: BuildContext
) -> tuple[Array, Float32, Float32, Float64 | None]:
    """Return the rows' clusters, their distances in them, the centres and the metric. None depends on the rotation."""
    n_rows, width = features.shape
    rng = np.random.default_rng([context.seed, 0])
    n_sampled = min(n_rows, max(4 * width, min(n_rows // 16, 32 * width + 8192)))
    chosen = np.sort(rng.choice(n_rows, n_sampled, replace=False))
    sample = features[chosen]
    mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    sample -= mean
    metric = balance(sample, context.typical_queries)
    del sample
    axes = None if metric is None else metric[:_CLUSTERING_WIDTH]
    labels, distances = cluster(Space(features, mean, unit, axes), rng, context.threads)
    centres = means(features, labels)
    if metric is not None and len(centres) > 1:
        sample = features[chosen]
        for start in range(0, n_sampled, 1024):
            sample[start : start + 1024] -= centres[labels[chosen[start : start + 1024]]]
        metric = balance(sample, context.typical_queries)
    return labels, distances, centres, metric


def assign_slots(labels: Array, distances: Float32) -> tuple[Array, Int64]:
    """Give each cluster whole tiles, with its farthest rows first. Return each row's slot and the clusters' tiles."""
    sizes = np.bincount(labels)
    cluster_tiles = np.append(0, np.cumsum(-(-sizes // TILE)))
    padding_before = (cluster_tiles[:-1] * TILE - (np.cumsum(sizes) - sizes)).astype(np.int32)
    slots = np.empty(len(labels), np.int32)
    slots[np.lexsort((-distances, labels))] = np.arange(len(labels), dtype=np.int32)
    return slots + padding_before[labels], cluster_tiles


def _in_chunks(code: Callable[[slice], None], n_rows: int, size: int, threads: int) -> None:
    step = size * 64 * threads
    for first in progress(range(0, n_rows, step), "coding rows"):
        map_threads(
            code, [slice(start, start + size) for start in range(first, min(first + step, n_rows), size)], threads
        )


def split_blocks(cluster_tiles: Int64, tile_radii: Float32) -> tuple[Int64, Array, Float32]:
    firsts = list[int]()
    clusters = list[int]()
    radii = tile_radii.tolist()
    for label, (start, stop) in enumerate(zip(cluster_tiles[:-1].tolist(), cluster_tiles[1:].tolist(), strict=True)):
        for tile in range(start, stop):
            if tile == start or tile - firsts[-1] == MAX_BLOCK_TILES or radii[tile] < _RADIUS_RATIO * radii[firsts[-1]]:
                firsts.append(tile)
                clusters.append(label)
    return np.array([*firsts, len(radii)]), np.array(clusters, np.int32), np.maximum.reduceat(tile_radii, firsts)
