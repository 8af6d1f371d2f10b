"""Reduce inner product search to cosine search (Bachrach et al., 2014; Mussmann and Ermon, 2016, section 2.3.1)."""

import numpy as np

from softdraw.plugin import Float32, Int64


class CosineReduction:
    """Maps a row x to the unit vector r(x) = (x/M, √(1 − |x/M|²)), where M is the length of the longest row.

    A unit query q maps to (q, 0), so its cosine with r(x) is q·x/M: the best rows are the same. Callers need no
    mapping for queries, as they can drop the last column of whatever a query is multiplied by.
    """

    def __init__(self, rows: Float32) -> None:
        squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
        longest_square = float(squares.max()) or 1.0
        self._rows = rows
        self._scale = np.float32(longest_square**-0.5)
        self._last_column = np.sqrt(1 - squares / longest_square).astype(np.float32)
        self.n_rows = len(rows)
        self.width = rows.shape[1] + 1

    def unit_rows(self, chosen: slice | Int64) -> Float32:
        """Return r(x) for the chosen rows, shape (n, d + 1). They are made on demand, to spare a copy of all."""
        rows = self._rows[chosen]
        units = np.empty((len(rows), self.width), np.float32)
        np.multiply(rows, self._scale, out=units[:, :-1])
        units[:, -1] = self._last_column[chosen]
        return units
