"""List the rows that a pass reads."""

import numpy as np

from softdraw._base.types import Array, Float32
from softdraw._race.kernels.masses import TILE
from softdraw._race.passes.codes import ShortCodes
from softdraw._race.passes.tiles import Listing
from softdraw._race.row_filter import distinct_in_order


class Listings:
    """The listings of one version of a catalogue's rows. Those of all its rows are kept.

    `bias` is by row, with −inf for those that are hidden; None stands for zeros.
    """

    def __init__(self, n_rows: int, bias: Float32 | None) -> None:
        self._n_rows = n_rows
        self._bias = bias
        self._whole: dict[int, Listing] = {}

    def of(self, allowed: Array | None, codes: ShortCodes) -> Listing:
        """List the `allowed` rows of a `RowFilter`. Those that `codes` covers are read from their records."""
        if allowed is not None:
            return self._list(np.flatnonzero(allowed) if allowed.dtype == bool else allowed, codes)
        n_coded = len(codes.row_slots)
        if n_coded not in self._whole:
            self._whole[n_coded] = self._list(np.arange(self._n_rows), codes)
        return self._whole[n_coded]

    def _list(self, rows: Array, codes: ShortCodes) -> Listing:
        n_coded = int(rows.searchsorted(len(codes.row_slots)))
        n_uncoded = len(rows) - n_coded
        first_uncoded = whole_tiles(n_coded)
        uncoded = slice(first_uncoded, first_uncoded + n_uncoded)
        entries = np.zeros(first_uncoded + whole_tiles(n_uncoded), np.int32)
        bias = np.full(len(entries), -np.inf, np.float32)
        if n_coded:
            entries[:n_coded] = distinct_in_order(codes.row_slots[rows[:n_coded]], len(codes.slot_rows))
            entries[n_coded:first_uncoded] = entries[0]  # padding reads a real record
            bias[:n_coded] = 0 if self._bias is None else self._bias[codes.slot_rows[entries[:n_coded]]]
        entries[uncoded] = rows[n_coded:]
        bias[uncoded] = 0 if self._bias is None else self._bias[rows[n_coded:]]
        return Listing(entries, bias, n_coded, n_uncoded)


def whole_tiles(n_rows: int) -> int:
    """Round a number of rows up to whole tiles."""
    return -(-n_rows // TILE) * TILE
