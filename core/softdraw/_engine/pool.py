"""A pool of envelopes. Allocating one takes longer than a query does, so each query borrows one."""

import numpy as np

from softdraw._base.types import Int64
from softdraw._engine.envelope import Bounds, Scratch
from softdraw._engine.job import RowFilter
from softdraw._kernels.masses import EXCLUDED
from softdraw._kernels.scoring import RowTable


class EnvelopePool:
    def __init__(self, bounds: Bounds, table: RowTable) -> None:
        self.bounds, self._free = bounds, list[Scratch]()
        self._n_rows, self._n_added = len(table.features) + len(table.added), len(table.added)

    def take(self, row_filter: RowFilter, barred: Int64) -> Scratch:
        """Lend an unfilled envelope, with the rows masked that the query may not return."""
        try:
            scratch = self._free.pop()
        except IndexError:
            mask = np.zeros(self._n_rows, np.uint8)
            envelope = self.bounds.layout.envelope(self.bounds.n_listed + self._n_added, mask)
            scratch = Scratch(envelope, self.bounds.workspace())
        if row_filter.allowed is not None:
            scratch.envelope.mask.fill(EXCLUDED)
            scratch.envelope.mask[row_filter.allowed] = 0
        if len(barred):
            scratch.envelope.mask[barred] = EXCLUDED
        return scratch

    def give_back(self, scratch: Scratch, row_filter: RowFilter, *masked: Int64) -> None:
        """Clear the mask and keep the envelope. One that an error interrupted is never given back."""
        if row_filter.allowed is not None:
            scratch.envelope.mask.fill(0)
        for rows in masked:
            if len(rows):
                scratch.envelope.mask[rows] = 0
        self._free.append(scratch)
