"""The log posterior of observed items, approximated from samples and from the rows that have mattered so far."""

import math

import numpy as np
from numpy.typing import DTypeLike

from softdraw._base.errors import InputError
from softdraw._base.memory import require_memory
from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import row_chunks
from softdraw._learning.ascent import LocalModel, normalised
from softdraw._learning.sources import RowSample, RowSource

# A row that has held this share of Z is kept in every later local model, so no step can overlook it.
_LASTING_SHARE = 0.005
_MOST_OBSERVED_KEPT = 512
_ROWS_FOR_SCALES = 256
# With a tolerance under this, float32 products would hide the last gains.
_FLOAT32_TOL = 1e-4
# The share of the tolerance that the rounding of a float32 logit may reach.
_ROUNDING_SHARE = 0.01
# A little above the rounding of float32 rows.
_RANK_TOL = 1e-6


class Posterior:
    """mean log P(observed) − l2/2·|θ|²."""

    def __init__(self, source: RowSource, observed: Int64, l2: float, tol: float) -> None:
        rows, repeats = np.unique(observed, return_counts=True)
        bias = source.bias_of(rows)
        shares = repeats / observed.size
        if (impossible := rows[bias == -np.inf]).size:
            raise InputError(f"observed_ids holds {source.ids_of(impossible[:1]).item()!r}, whose bias is -inf")
        self._source = source
        self._l2 = l2
        self._tol = tol
        self._observed = rows
        parts = [shares[part] @ source.features_of(rows[part]) for part in row_chunks(len(rows), source.width)]
        self._mean_row = np.sum(parts, axis=0)
        self._mean_bias = float(shares @ bias)
        self._kept = rows[np.argsort(-repeats, kind="stable")[:_MOST_OBSERVED_KEPT]]
        self._is_kept = np.zeros(source.n_rows, bool)
        self._is_kept[self._kept] = True
        spaced = np.arange(0, source.n_rows, -(-source.n_rows // _ROWS_FOR_SCALES))
        centred = self._centred(np.concatenate([spaced, self._kept]), np.float64)
        self._mean_squares = np.einsum("ij,ij->j", centred, centred) / len(centred)

    def scales(self) -> Float64:
        """Guess the inverse Hessian's diagonal, so that the features' units do not matter."""
        squares = self._mean_squares + self._l2
        return np.asarray(1 / np.where(squares > 0, squares, squares.max() or 1.0))

    def near(self, theta: Float64, sample: RowSample) -> LocalModel:
        """Return the local model at `theta`: the kept rows in full, and `sample` for the others."""
        fresh = ~self._is_kept[sample.rows]
        rows = np.concatenate([sample.rows[fresh], self._kept])
        dtype = self._dtype_at(theta)
        self._require_room(len(rows), dtype)
        counts = np.concatenate([sample.counts[fresh], np.ones(len(self._kept))])
        offsets = self._source.bias_of(rows) - self._mean_bias + np.log(counts)
        n_sampled = len(rows) - len(self._kept)
        model = LocalModel(self._centred(rows, dtype), offsets, counts, n_sampled, self._l2, theta)
        if (heavy := rows[:n_sampled][model.shares[:n_sampled] > _LASTING_SHARE * counts[:n_sampled]]).size:
            self._kept = np.concatenate([self._kept, np.unique(heavy)])
            self._is_kept[heavy] = True
        self._latest = rows, model.shares
        return model

    def exact_value(self, theta: Float64) -> float:
        """Return the log posterior from every row, in float64."""
        rows = np.arange(self._source.n_rows)
        logits = self._source.bias_of(rows) - self._mean_bias
        for chunk in row_chunks(len(rows), self._source.width):
            logits[chunk] += self._centred(rows[chunk], np.float64) @ theta
        return -normalised(logits)[0] - self._l2 / 2 * float(theta @ theta)

    def seems_separable(self, least_share: float) -> bool:
        """Say whether the latest local model leaves other items under `least_share`, and θ may be running off."""
        rows, shares = self._latest
        others = ~np.isin(rows, self._observed)
        if shares[others].sum() >= least_share or self._source.n_possible() == len(self._observed):
            return False
        # If the observed rows span every direction, their mean lies inside the rows' hull and the maximum is finite.
        units = np.sqrt(np.where(self._mean_squares > 0, self._mean_squares, 1.0))
        rank = np.linalg.matrix_rank(self._centred(rows[~others], np.float64) / units, rtol=_RANK_TOL)
        return bool(rank < self._source.width)

    def _require_room(self, n_rows: int, dtype: DTypeLike) -> None:
        """Refuse a sample that cannot be held: its rows are fetched in float32, and then converted to `dtype`."""
        n_bytes = n_rows * self._source.width * (4 if dtype is np.float32 else 4 + 8)
        require_memory(n_bytes, f"the {n_rows:,} rows that fit samples for tol={self._tol:.2g}", "raise tol")

    def _dtype_at(self, theta: Float64) -> DTypeLike:
        """Use float32, which is quicker, unless a logit is a sum of large terms that cancel."""
        rounding = 2.0**-24 * math.sqrt(np.square(theta) @ self._mean_squares)
        return np.float32 if self._tol >= _FLOAT32_TOL and rounding < _ROUNDING_SHARE * self._tol else np.float64

    def _centred(self, rows: Array, dtype: DTypeLike) -> Array:
        features: Array = self._source.features_of(rows).astype(dtype, copy=False)
        features -= self._mean_row.astype(dtype)
        return features
