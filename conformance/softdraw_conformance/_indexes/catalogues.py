"""Catalogues on which a false claim shows: very tall, very wide, uneven, outlying, sparse, sorted or badly scaled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from softdraw.plugin import Float32, Float64, Int64
from softdraw_conformance._indexes.answers import N_ROWS, gaussian

# Past 2^16 rows and 2^10 columns, and no multiple of a likely block size.
TALL = (70_001, 8)
WIDE = (601, 1_101)
ROWS_A_PART = 4096
COLUMNS_A_PART = 128
WINNERS_A_PART = 16
_SPREADS = (0.1, 1.0, 3.0, 10.0)


class Catalogue(NamedTuple):
    """Rows to index, with the directions, shape (B, d), in which a query strains the index most."""

    features: Float32
    directions: Float32
    typical_queries: Float32 | None = None

    def queries(self, random: np.random.Generator) -> Float64:
        """Return a zero query, then random, axial and straining ones, whose logits have spreads of 0.1 to 10."""
        n_rows, width = self.features.shape
        squares = np.einsum("ij,ij->i", self.features, self.features, dtype=np.float64)
        # Cauchy-Schwarz is tight along a row, so a length that was rounded down shows there.
        rows = self.features[[squares.argmax(), squares.argmin(), n_rows - 1]]
        axes = np.eye(width)[[0, width - 1]]
        straining = self.directions[np.linspace(0, len(self.directions) - 1, min(8, len(self.directions)), dtype=int)]
        queries = np.vstack([random.standard_normal((4, width)), axes, rows, -rows[:1], straining])
        spreads = (queries @ self.features[:: 1 + n_rows // 1000].T).std(axis=1)
        wanted = np.resize(_SPREADS, len(queries))
        return np.vstack([np.zeros(width), queries * (wanted / np.where(spreads > 0, spreads, 1.0))[:, None]])


class Planted(NamedTuple):
    """A catalogue in which row `winners[p, j]` is the best answer to `queries[p, j]`, and lies in part p.

    Part p is the run of rows, or of columns, that begins at `starts[p]`.
    """

    features: Float32
    winners: Int64
    queries: Float32
    starts: list[int]

    def catalogue(self) -> Catalogue:
        return Catalogue(self.features, self.queries.reshape(self.winners.size, -1))


def planted_in_rows(random: np.random.Generator) -> Planted:
    """Return a tall catalogue with long rows in each run of rows, among them its first and its last.

    The last few rows are a run of their own, since a search by blocks tends to lose those that fill no block.
    """
    features = _unit(gaussian(random, *TALL)) * random.uniform(0.5, 1, (TALL[0], 1)).astype(np.float32)
    starts = [*range(0, TALL[0], ROWS_A_PART), TALL[0] - WINNERS_A_PART]
    parts = np.split(np.arange(TALL[0]), starts[1:])
    winners = np.array([[part[0], *random.choice(part[1:-1], WINNERS_A_PART - 2, False), part[-1]] for part in parts])
    queries = _unit(features[winners])
    features[winners] = 1.5 * queries
    return Planted(features, winners, queries, starts)


def planted_in_columns(random: np.random.Generator) -> Planted:
    """Return a wide catalogue with, for each run of columns, rows that stand out only there."""
    features = _unit(gaussian(random, *WIDE))
    starts = range(0, WIDE[1], COLUMNS_A_PART)
    winners = random.choice(WIDE[0], (len(starts), WINNERS_A_PART), replace=False)
    in_part = np.arange(WIDE[1]) // COLUMNS_A_PART == np.arange(len(starts))[:, None, None]
    queries = _unit(random.standard_normal((*winners.shape, WIDE[1]), np.float32) * in_part)
    features[winners] += queries
    return Planted(features, winners, queries, list(starts))


def clustered(random: np.random.Generator) -> Catalogue:
    """The typical queries avoid half of the columns, and the straining ones use only that half."""
    features = 2 * gaussian(random, 24, 64)[np.arange(N_ROWS) % 24] + gaussian(random, N_ROWS, 64)
    is_usual = np.arange(64) < 32
    return Catalogue(features, gaussian(random, 8, 64) * ~is_usual, gaussian(random, 200, 64) * is_usual)


def uneven_norms(random: np.random.Generator) -> Catalogue:
    features = gaussian(random, 4000, 48) * np.exp(gaussian(random, 4000, 1))
    return Catalogue(features, features[np.argsort(np.linalg.norm(features, axis=1))[::-500]])


def outlying_rows(random: np.random.Generator) -> Catalogue:
    """The last columns are small but for three rows, too few to show in a quantile or a sample."""
    features = gaussian(random, 20_000, 32)
    rare = random.choice(20_000, 3, replace=False)
    features[:, -8:] *= 0.01
    features[rare, -8:] = _unit(gaussian(random, 3, 8)) * np.array([[0.3], [3], [30]])
    return Catalogue(features, np.vstack([features[rare] * (np.arange(32) >= 24), features[rare]]))


def uneven_columns(random: np.random.Generator) -> Catalogue:
    """Columns range from 1e-3 to 1e5 in scale, which is beyond float16, and lie off centre."""
    scales = np.logspace(-3, 5, 37, dtype=np.float32)
    return Catalogue((gaussian(random, N_ROWS, 37) + 3) * scales, gaussian(random, 8, 37) / scales)


def sparse_rows(random: np.random.Generator) -> Catalogue:
    """Rows of zeros and ones, with duplicates, zero rows and columns that few rows use."""
    features = (random.random((3000, 40)) < np.logspace(-0.7, -3.3, 40)).astype(np.float32)
    return Catalogue(features, np.eye(40, dtype=np.float32)[-8:])


def sorted_rows(random: np.random.Generator) -> Catalogue:
    """Rows are sorted by topic, as a shop's often are, so that all of a query's best rows lie side by side."""
    topics = 3 * _unit(gaussian(random, 30, 12))
    features = np.repeat(topics, 1500, axis=0) + gaussian(random, 45_000, 12) / 4
    return Catalogue(features.astype(np.float32), topics)


def few_short_rows(random: np.random.Generator) -> Catalogue:
    features = np.float32(1e-6) * gaussian(random, 19, 3)
    return Catalogue(features, features)


CATALOGUES: dict[str, Callable[[np.random.Generator], Catalogue]] = {
    **{
        make.__name__: make
        for make in (clustered, uneven_norms, outlying_rows, uneven_columns, sparse_rows, sorted_rows, few_short_rows)
    },
    "tall": lambda random: planted_in_rows(random).catalogue(),
    "wide": lambda random: planted_in_columns(random).catalogue(),
}


def _unit(rows: Float32) -> Float32:
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True))
