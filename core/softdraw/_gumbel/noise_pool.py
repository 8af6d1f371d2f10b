"""The stored Gumbel noise behind `GumbelMIPS`: building it into an index, and searching one column of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softdraw._base.errors import InputError, PluginError
from softdraw._base.ids import IdTable
from softdraw._base.lazy import cached
from softdraw._base.ownership import BorrowedFile
from softdraw._base.progress import progress
from softdraw._base.seeds import generator, is_per_query, query_key, stream_keys
from softdraw._base.threads import blas_threads
from softdraw._base.types import Float32, Float64, Int64, Seed
from softdraw._base.validate import MAX_NORM, as_non_negative, read_only, row_chunks
from softdraw._indexes.dense_search import dense_search
from softdraw._indexes.index import BuildContext, MIPSIndex
from softdraw._storage.fingerprints import as_fingerprint, digest

# A query whose entries exceed this is scaled down, which keeps its winner and keeps float32 products finite.
_LARGEST_ENTRY = 1e9
# A bias this far below the largest, such as −1e30, is a mask: no index could hold it beside the features.
_MASK_GAP = MAX_NORM / 10


class Winners(NamedTuple):
    """The outcome of t searches for each of B queries. Every field has shape (B, t).

    Entries that share a column share their noise, whatever their queries: columns are the independent units.

    Attributes
    ----------
    rows
        The winning rows of the features.
    logits
        Their (θ·x + b) / temperature; at temperature 0, θ·x + b.
    maxima
        H: each winner's logit plus its noise. At temperature 0 there is no noise.
    """

    columns: Int64
    rows: Int64
    logits: Float64
    maxima: Float64


@dataclass(frozen=True, kw_only=True, eq=False)
class NoisePool:
    """The whole state of a `GumbelMIPS`.

    Attributes
    ----------
    augmented
        What `index` was built on: for each of `possible_rows`, in order, its features, then its bias less
        the largest (if there is a bias), then k·t Gumbel variables.
    n_samples, pool_factor
        The paper's t and k.
    borrowed_file
        The user's file that `features` map, if any.
    """

    features: Float32
    bias: Float64 | None
    ids: IdTable
    augmented: Float32
    index: MIPSIndex
    backend: str
    context: BuildContext
    n_samples: int
    pool_factor: int
    borrowed_file: BorrowedFile | None = None

    def require_intact(self) -> None:
        if self.borrowed_file is not None:
            self.borrowed_file.require_unchanged()

    @property
    def n_columns(self) -> int:
        return self.n_samples * self.pool_factor

    @property
    def noise(self) -> Float32:
        """The Gumbel variables of `augmented`."""
        return self.augmented[:, -self.n_columns :]

    @cached
    def fingerprint(self) -> str:
        return as_fingerprint(digest(self.features, self.bias, self.ids))

    @cached
    def possible(self) -> Int64:
        return possible_rows(len(self.features), self.bias)

    def draw(self, queries: Float64, *, temperature: float, seed: Seed, purpose: str) -> Winners:
        """Choose t distinct columns for each of `queries`, which come from `as_queries`, and search each once."""
        temperature = as_non_negative(temperature, "temperature")
        columns = np.empty((len(queries), self.n_samples), np.int64)
        for position, key in enumerate(stream_keys(seed, len(queries), purpose)):
            key = query_key(key, queries[position], np.float64(temperature).tobytes())
            columns[position] = np.random.default_rng(key).choice(self.n_columns, self.n_samples, replace=False)
        return self.winners(queries, columns, temperature, alone=is_per_query(seed))

    def winners(self, queries: Float64, columns: Int64, temperature: float, *, alone: bool = False) -> Winners:
        """Search each of `queries`, shape (B, d), once with each of its `columns`, shape (B, t).

        With `alone`, queries share no call to the index, so that its rounding cannot depend on the batch.
        """
        self.require_intact()
        found = np.empty(columns.size, np.int64)
        flat = columns.ravel()
        scores = np.empty(columns.size)
        group = columns.shape[1] if alone else max(columns.size, 1)
        for first in range(0, columns.size, group):
            for chunk in row_chunks(group, self.augmented.shape[1]):
                places = np.arange(first + chunk.start, first + chunk.stop)
                thetas = queries[places // columns.shape[1]]
                found[places] = self._search(self._augmented_queries(thetas, flat[places], temperature))
                scores[places] = (self.augmented[found[places], : queries.shape[1]] * thetas).sum(axis=1)
        rows = self.possible[found].reshape(columns.shape)
        logits = scores.reshape(columns.shape)
        if self.bias is not None:
            logits += self.bias[rows]
        if temperature == 0:
            return Winners(columns, rows, logits, logits)
        with np.errstate(over="ignore"):
            logits /= temperature
        if not np.isfinite(logits).all():
            raise InputError(f"temperature {temperature!r} is so small that the logits overflow; 0 gives the best item")
        return Winners(columns, rows, logits, logits + self.noise[found, flat].reshape(columns.shape))

    def _augmented_queries(self, thetas: Float64, columns: Int64, temperature: float) -> Float32:
        """Return the paper's q_j = (θ, e_j), with θ over the temperature and a weight for the bias."""
        weights = thetas if self.bias is None else np.column_stack([thetas, np.ones(len(thetas))])
        largest = np.abs(weights).max(axis=1)
        divisors = np.where(largest / _LARGEST_ENTRY <= temperature, temperature, largest)
        divisors[divisors == 0] = 1.0
        queries = np.zeros((len(thetas), self.augmented.shape[1]), np.float32)
        queries[:, : weights.shape[1]] = weights / divisors[:, None]
        queries[np.arange(len(thetas)), weights.shape[1] + columns] = temperature / divisors
        return queries

    def _search(self, queries: Float32) -> Int64:
        answer = np.asarray(self.index.search(queries, 1).rows)
        if answer.shape != (len(queries), 1) or answer.max() >= len(self.augmented):
            raise PluginError(f"backend {self.backend!r} gave an invalid answer; run `softdraw check {self.backend}`")
        found = answer[:, 0].astype(np.int64)
        if (empty := found < 0).any():  # an approximate index may find nothing, and padding is not a row
            with blas_threads(self.context.threads):
                found[empty] = dense_search(self.augmented, queries[empty], 1).rows[:, 0]
        return found


def possible_rows(n_rows: int, bias: Float64 | None) -> Int64:
    """Return the rows that can be drawn. The others stay out of the index, which could otherwise return them."""
    return np.arange(n_rows) if bias is None else np.flatnonzero(bias >= bias.max() - _MASK_GAP)


def augmented_rows(features: Float32, bias: Float64 | None, n_columns: int, seed: int) -> Float32:
    """Return `NoisePool.augmented`: the rows v_i of Algorithm 1."""
    rows = possible_rows(len(features), bias)
    width = features.shape[1]
    augmented = np.empty((len(rows), width + (bias is not None) + n_columns), np.float32)
    if bias is not None:
        augmented[:, width] = bias[rows] - bias.max()  # a large common bias would use up float32's digits
    random = generator(seed, "stored noise")
    for chunk in progress(row_chunks(*augmented.shape), "drawing noise"):
        augmented[chunk, :width] = features[rows[chunk]]
        augmented[chunk, -n_columns:] = random.gumbel(size=(chunk.stop - chunk.start, n_columns))
    return read_only(augmented)
