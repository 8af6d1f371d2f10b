"""A pool of envelopes. Allocating one takes longer than a query does, so each query borrows one."""

import math

import numpy as np

from softdraw._base.types import Int64
from softdraw._race.bounds import NO_ROWS, Bounds, Scratch
from softdraw._race.kernels.masks import change_bits
from softdraw._race.kernels.masses import EXCLUDED, HIDDEN
from softdraw._race.row_filter import RowFilter

_ALL_BITS = 0xFF
_Free = tuple[Scratch, Int64]
"""A spare envelope, and the rows that are marked HIDDEN in its mask."""


class EnvelopePool:
    """Serves every version of a catalogue, so that a change allocates nothing as long as the catalogue."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self._free = list[_Free]()

    def take(self, n_added: int, hidden: Int64, row_filter: RowFilter, barred: Int64) -> Scratch:
        """Lend an unfilled envelope, with the rows masked that the query may not return."""
        try:
            scratch, was_hidden = self._free.pop()
            room = len(scratch.envelope.mask) - self.bounds.layout.n_rows
        except IndexError:
            room = -1
        if not n_added <= room <= 2 * n_added + 1024:
            scratch = self._new_scratch(n_added)
            was_hidden = NO_ROWS
        scratch.envelope.forecast.tight_to = math.inf
        mask = scratch.envelope.mask
        allowed = row_filter.allowed
        if was_hidden is not hidden:
            mask[was_hidden] = 0
            mask[hidden] = HIDDEN
        if allowed is not None and allowed.dtype == bool:
            mask[: len(allowed)] |= (~allowed).view(np.uint8)  # EXCLUDED is 1
        elif allowed is not None:
            mask |= EXCLUDED
            change_bits(mask, allowed, HIDDEN, 0)
        if len(barred):
            change_bits(mask, barred, _ALL_BITS, EXCLUDED)
        return scratch

    def give_back(self, scratch: Scratch, hidden: Int64, row_filter: RowFilter, *masked: Int64) -> None:
        """Clear the query's marks and keep the envelope. One that an error interrupted is never given back."""
        mask = scratch.envelope.mask
        if row_filter.allowed is not None:
            mask &= HIDDEN
        for rows in masked:
            if len(rows):
                change_bits(mask, rows, HIDDEN, 0)
        self._free.append((scratch, hidden))

    def _new_scratch(self, n_added: int) -> Scratch:
        n_rows = self.bounds.layout.n_rows
        room = n_added + n_added // 4 + 256 if n_added else 0
        envelope = self.bounds.layout.envelope(self.bounds.n_listed + room, np.zeros(n_rows + room, np.uint8))
        return Scratch(envelope, self.bounds.workspace())
