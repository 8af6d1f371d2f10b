"""Rows that the model has removed: a scan passes over their codes, and a save leaves the codes out.

Since no bound depends on them, a model and its saved copy give the same seeded draws. `codes.py` describes how rows lie
in slots and tiles, and how a tile's signs lie in lines.
"""

from dataclasses import replace

import numpy as np

from softdraw.plugin import Array, Int64
from softdraw.plugin.provisional import read_only
from softdraw.plugin.provisional.envelopes import TILE
from softdraw_plugins.quantized.codes import LINE, PADDING, Codes, place_in_line, record_size, runs_of
from softdraw_plugins.quantized.state import Setup, probed_rows


class RowSlots:
    """Where each of an index's rows lies."""

    def __init__(self, codes: Codes, n_rows: int) -> None:
        used = codes.slot_rows >= 0
        self.of_rows = np.empty(n_rows, np.int32)
        self.of_rows[codes.slot_rows[used]] = np.flatnonzero(used)
        self._block_starts = codes.block_tiles[:-1] * TILE
        self._block_sizes = np.add.reduceat(used, self._block_starts, dtype=np.int64)

    def emptied_blocks(self, rows: Int64) -> Array:
        """Mark the blocks that hold nothing but some of `rows`."""
        blocks = self._block_starts.searchsorted(self.of_rows[rows], side="right") - 1
        return np.asarray(np.bincount(blocks, minlength=len(self._block_sizes)) == self._block_sizes)


def setup_without(setup: Setup, codes: Codes, slots: RowSlots, rows: Int64) -> Setup:
    """Return a setup whose bounds do not depend on the features or the codes of `rows`."""
    is_removed = np.zeros(len(codes.slot_rows), bool)
    is_removed[slots.of_rows[rows]] = True
    removed = np.packbits(is_removed, bitorder="little").view(np.int32)
    emptied = slots.emptied_blocks(rows)
    blocks = setup.blocks._replace(
        top_bias=np.where(emptied, np.float32(-np.inf), setup.blocks.top_bias),
        usual_bias=np.where(emptied, np.float32(-np.inf), setup.blocks.usual_bias),
    )
    is_probed = ~is_removed[slots.of_rows[probed_rows(len(slots.of_rows))]]
    probe = setup.probe[is_probed] if is_probed.any() else np.zeros_like(setup.probe[:1])
    probe_bias = setup.probe_bias[is_probed] if is_probed.any() else np.zeros(1)
    return replace(setup, removed=read_only(removed), blocks=blocks, probe=read_only(probe), probe_bias=probe_bias)


def codes_without(codes: Codes, slots: RowSlots, rows: Int64) -> Codes:
    """Return a copy in which the slots of `rows` are blank, as is the centre of any cluster that held only those."""
    tiles, lanes = np.divmod(slots.of_rows[rows], TILE)
    places = place_in_line.py_func(lanes)  # type: ignore[attr-defined]
    signs = codes.signs.copy()
    for runs in runs_of(signs, codes.lengths):
        runs.view(np.uint16)[tiles, places] = PADDING
        for start in range(LINE, runs.shape[1], TILE):
            runs[tiles, start + places] = 0
    records = codes.records.copy()
    records[:-LINE].reshape(-1, record_size(len(codes.query_map)))[slots.of_rows[rows]] = 0
    blanked = codes._replace(signs=signs, records=records)
    return with_only_centres(blanked, codes.block_clusters[~slots.emptied_blocks(rows)])


def with_only_centres(codes: Codes, clusters: Array) -> Codes:
    """Blank the centres of all other clusters, which would tell of rows that have been removed."""
    is_used = np.zeros(len(codes.centres.values), bool)
    is_used[clusters] = True
    centres = codes.centres._replace(
        values=codes.centres.values * is_used[:, None], row_scales=codes.centres.row_scales * is_used
    )
    return codes._replace(centres=centres)
