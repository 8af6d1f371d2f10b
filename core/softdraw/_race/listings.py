"""List the rows that a pass reads."""

import math

import numpy as np

from softdraw._base.types import Array, Float32
from softdraw._race.bounds import Bounds
from softdraw._race.costs import stays_in_cache
from softdraw._race.kernels.masses import TILE
from softdraw._race.passes.codes import ShortCodes
from softdraw._race.passes.tiles import NOT_INTERLEAVED, Listing, interleave
from softdraw._race.row_filter import distinct_in_order, marked_rows

_MOST_KEPT_PER_ROW = 2
# A listing's Python objects take about as much memory as this many of its rows.
_ROWS_OF_OVERHEAD = 100


class Listings:
    """The listings of one version of a catalogue's rows. Those of all its rows are kept, and so are those of groups.

    `bias` is by row, with −inf for those that are hidden; None stands for zeros. `interleaved` is a copy of all the
    records for the listing of all rows, or `NOT_INTERLEAVED`.
    """

    def __init__(self, n_rows: int, bias: Float32 | None, interleaved: Array = NOT_INTERLEAVED) -> None:
        self._interleaved = interleaved
        self._n_rows = n_rows
        self._bias = bias
        self._whole: dict[int, Listing] = {}
        # By the array's identity, which stays its own while it is held here.
        self._groups: dict[tuple[int, int], tuple[Array, Listing]] = {}
        self._n_in_groups = 0

    def of(self, allowed: Array | None, codes: ShortCodes) -> Listing:
        """List the `allowed` rows of a `RowFilter`. Those that `codes` covers are read from their records."""
        n_coded = len(codes.row_slots)
        if allowed is not None and allowed.dtype == bool:
            return self._list(marked_rows(allowed), codes)
        if allowed is not None:
            return self._list(allowed, codes) if allowed.flags.writeable else self._of_group(allowed, codes)
        if n_coded not in self._whole:
            whole = self._list(np.arange(self._n_rows), codes)
            self._whole[n_coded] = whole._replace(interleaved=self._interleaved) if n_coded else whole
        return self._whole[n_coded]

    def _of_group(self, rows: Array, codes: ShortCodes) -> Listing:
        """List rows that are read-only, as those of an attribute's group are. Many requests will ask for them."""
        key = (id(rows), len(codes.row_slots))
        kept = self._groups.get(key)
        if kept is None:
            if self._n_in_groups > _MOST_KEPT_PER_ROW * self._n_rows:
                self._groups = {}
                self._n_in_groups = 0
            kept = (rows, self._list(rows, codes))
            self._groups[key] = kept
            self._n_in_groups += len(rows) + _ROWS_OF_OVERHEAD
        return kept[1]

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
        return Listing(entries, bias, n_coded, n_uncoded, NOT_INTERLEAVED)


def interleaved_records(bounds: Bounds) -> Array:
    """Return a copy of every record, laid out for a quicker pass over all rows; or none, if that would gain little.

    Only a pass over records that stay in the cache is bound by arithmetic. Rows that have an index too go without, to
    keep their memory down.
    """
    n_coded = bounds.layout.n_rows
    if not (bounds.code_width and bounds.fill_cost == math.inf and stays_in_cache(n_coded, bounds.code_width)):
        return NOT_INTERLEAVED
    codes = bounds.short_codes()
    entries = Listings(n_coded, None).of(None, codes).entries
    return interleave(codes, entries, n_coded)


def whole_tiles(n_rows: int) -> int:
    """Round a number of rows up to whole tiles."""
    return -(-n_rows // TILE) * TILE
