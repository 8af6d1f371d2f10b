"""The codes of some of an index's rows, gathered into tiles of their own.

The centres and the rotation are shared, so a row's bounds fail only where they would in the whole index.
"""

import numpy as np

from softdraw.plugin import Array, Int64
from softdraw.plugin.provisional import aligned_zeros, kernel, read_only, row_chunks
from softdraw.plugin.provisional.envelopes import TILE, ShortCodes
from softdraw_plugins.quantized.building import split_blocks
from softdraw_plugins.quantized.codes import LINE, Codes, blank_codes, place_in_line, record_size, runs_of, short_codes


def blocks_of(codes: Codes, slots: Array) -> Int64:
    block_of_tile = np.repeat(np.arange(len(codes.block_clusters)), np.diff(codes.block_tiles))
    return np.asarray(block_of_tile[slots // TILE])


def n_gathered_slots(codes: Codes, slots: Array) -> int:
    """Return the number of slots that `gathered_codes` would give the rows in these."""
    blocks = blocks_of(codes, slots)
    return int((-(-np.bincount(codes.block_clusters[blocks]) // TILE)).sum()) * TILE


def gathered_records(codes: Codes, slots: Array) -> ShortCodes:
    """Return the records in `slots` with no padding between them, for rows that are numbered from 0 again."""
    slot_rows = np.argsort(slots).astype(np.int32)
    row_slots = np.empty_like(slot_rows)
    row_slots[slot_rows] = np.arange(len(slots), dtype=np.int32)
    size = record_size(len(codes.query_map))
    records = aligned_zeros(len(slots) * size + LINE, np.uint8)
    records[:-LINE].reshape(-1, size)[:] = codes.records[:-LINE].reshape(-1, size)[slots[slot_rows]]
    return short_codes(codes, records, slot_rows, row_slots)


def gathered_codes(codes: Codes, rows: Int64, n_rows: int) -> Codes:
    """Return the codes of `rows`, which are in order and are numbered from 0 again."""
    numbers = np.full(n_rows + 1, -1, np.int32)  # padding, row −1, reads the spare place at the end
    numbers[rows] = np.arange(len(rows), dtype=np.int32)
    sources = np.flatnonzero(numbers[codes.slot_rows] >= 0)
    blocks = blocks_of(codes, sources)
    clusters = codes.block_clusters[blocks]
    sizes = np.bincount(clusters, minlength=len(codes.centres.values))
    cluster_tiles = np.append(0, np.cumsum(-(-sizes // TILE)))
    targets = np.arange(len(rows)) + (cluster_tiles[:-1] * TILE - (np.cumsum(sizes) - sizes))[clusters]
    n_tiles = int(cluster_tiles[-1])

    slot_rows = np.full(n_tiles * TILE, -1, np.int32)
    radii = np.zeros(n_tiles * TILE, np.float32)
    slot_rows[targets] = numbers[codes.slot_rows[sources]]
    radii[targets] = codes.block_radii[blocks]
    signs, records = blank_codes(codes.lengths, n_tiles)
    copy_codes(codes, sources, targets, signs, records)
    block_tiles, block_clusters, block_radii = split_blocks(cluster_tiles, radii.reshape(-1, TILE).max(axis=1))
    return codes._replace(
        block_tiles=read_only(block_tiles),
        block_clusters=read_only(block_clusters),
        block_radii=read_only(block_radii),
        slot_rows=read_only(slot_rows),
        signs=read_only(signs),
        records=read_only(records),
    )


def copy_codes(codes: Codes, sources: Int64, targets: Int64, signs: Array, records: Array) -> None:
    """Copy the codes in the slots `sources` to the slots `targets` of new `signs` and `records`."""
    for old, new in zip(runs_of(codes.signs, codes.lengths), runs_of(signs, codes.lengths), strict=True):
        _copy_signs(old, sources, targets, new)
    size = record_size(len(codes.query_map))
    for some in row_chunks(len(sources), size):
        records[:-LINE].reshape(-1, size)[targets[some]] = codes.records[:-LINE].reshape(-1, size)[sources[some]]


@kernel
def _copy_signs(runs: Array, sources: Int64, targets: Int64, new_runs: Array) -> None:
    for at in range(len(sources)):
        old = runs[sources[at] // TILE]
        place = place_in_line(sources[at])
        new = new_runs[targets[at] // TILE]
        new_place = place_in_line(targets[at])
        new[2 * new_place] = old[2 * place]
        new[2 * new_place + 1] = old[2 * place + 1]
        for start in range(LINE, len(old), TILE):
            new[np.uint64(start + new_place)] = old[np.uint64(start + place)]
