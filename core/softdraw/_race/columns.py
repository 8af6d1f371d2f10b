"""The centre and the spread of each column of the features, which size the errors of E[x]."""

from typing import NamedTuple

import numpy as np

from softdraw._base.types import Float32, Float64
from softdraw._base.validate import read_only, row_chunks
from softdraw._race.kernels.moments import column_powers
from softdraw._race.kernels.stored_features import StoredFeatures

_ROWS_FOR_ORIGIN = 1024


class ColumnScales(NamedTuple):
    """For each column, its mean, its variance, and E[g⁴] / E[g²] for the gaps g from its mean.

    That last is the squared size of the entries that make up the variance: about 1 for a column of rare ones.
    """

    means: Float64
    variances: Float64
    large_squares: Float64

    @classmethod
    def of(cls, features: StoredFeatures) -> "ColumnScales":
        origin = features[:: 1 + len(features) // _ROWS_FOR_ORIGIN].mean(axis=0, dtype=np.float64)
        chunks = [column_powers(read_only(features[rows]), origin) for rows in row_chunks(*features.shape)]
        firsts, seconds, fourths = np.sum(chunks, axis=0) / len(features)
        return cls(origin + firsts, np.maximum(seconds - firsts**2, 0), fourths / np.maximum(seconds, 1e-300))

    def with_rows(self, features: Float32) -> "ColumnScales":
        """Allow for added rows, which may have large entries in other columns."""
        if not len(features):
            return self
        _, seconds, fourths = column_powers(read_only(features), self.means)
        return self._replace(large_squares=np.maximum(self.large_squares, fourths / np.maximum(seconds, 1e-300)))

    def for_sizing(self) -> "ColumnScales":
        """Allow only for an ordinary unseen row. Rare large entries add little to the length of the whole error."""
        return self._replace(large_squares=self.variances / 3)
