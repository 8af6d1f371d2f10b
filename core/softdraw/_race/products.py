"""The float32 products of many queries, or of many rows, by BLAS."""

import numpy as np

from softdraw._base.threads import blas_threads
from softdraw._base.types import Array, Float32, Float64
from softdraw._race.costs import WORTH_A_THREAD
from softdraw._race.kernels.scoring import RowTable

PRODUCTS_AT_ONCE = 1 << 26
# BLAS is slow on one query with rows narrower than this.
_NARROW = 24
_GATHERED_VALUES = 1 << 18  # few enough to stay in the cache


def suits_blas(n_rows: int, width: int, n_queries: int, threads: int) -> bool:
    """Say whether BLAS would be quicker than our own loop, which takes one query on one thread."""
    if n_queries > 1:
        return n_rows > 0
    return threads > 1 and width >= _NARROW and 4 * n_rows * width >= WORTH_A_THREAD


def blas_products(
    thetas: Float64, scales: Float64, table: RowTable, rows: Array | None, threads: int, found: Float32
) -> None:
    """Write θ·x · scale to the first columns of `found`, for some `rows` in order, or for all base rows."""
    has_every_base_row = rows is None or (len(rows) >= table.n_base and rows[table.n_base - 1] == table.n_base - 1)
    # A query that overflows here is served in float64 instead.
    with blas_threads(threads), np.errstate(over="ignore", invalid="ignore"):
        scaled = (thetas * scales[:, None]).astype(np.float32)
        for chunk, features in table.base_chunks() if has_every_base_row else ():
            np.matmul(scaled, features.T, out=found[:, chunk])
        if rows is not None:
            step = 1 + _GATHERED_VALUES // thetas.shape[1]
            for start in range(table.n_base if has_every_base_row else 0, len(rows), step):
                some = rows[start : start + step]
                np.matmul(scaled, table.features_of(some).T, out=found[:, start : start + len(some)])
