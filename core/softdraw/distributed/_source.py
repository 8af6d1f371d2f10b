"""A sharded model as `fit` sees it. Rows are numbered across the shards, and only sampled ones reach the client."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from softdraw._base.ids import as_ids, require_known
from softdraw._base.seeds import derive_seed
from softdraw._base.threads import thread_count
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._catalogue.row_set import RowSet
from softdraw._learning.sources import FIRST_RTOL, RowSample, sample_of
from softdraw._queries.queries import Queries, check_queries
from softdraw.distributed._calls import LocalShard, ShardInfo
from softdraw.distributed._catalogue import ShardedCatalogue
from softdraw.distributed._rows import ShardedRows
from softdraw.distributed._shard import Shard


class ShardSource:
    """The counterpart of `IndexSource`."""

    def __init__(self, catalogue: ShardedCatalogue, random: np.random.Generator) -> None:
        self._catalogue = catalogue
        self._random = random
        self._rtol = FIRST_RTOL
        self._starts = np.cumsum([0, *(summary.n_rows for summary in catalogue.summaries)])
        self.n_rows = int(self._starts[-1])
        self.width = catalogue.width
        self.threads = thread_count(None)
        self._fetched: tuple[Int64, Float32, Float64] | None = None

    def n_possible(self) -> int:
        return sum(summary.n_possible for summary in self._catalogue.summaries)

    def rows_of(self, ids: Any, name: str) -> Int64:
        wanted = as_ids(ids, name)
        infos = self._catalogue.infos
        found = self._catalogue.placement.run(
            lambda submit: [submit.on_shard(at, _find, info, wanted.ravel()) for at, info in enumerate(infos)]
        )
        rows = np.full(wanted.size, -1)
        for start, (places, own_rows) in zip(self._starts, found, strict=False):
            rows[places] = start + own_rows
        return require_known(rows.reshape(wanted.shape), wanted, name)

    def ids_of(self, rows: Int64) -> Array:
        ids = np.empty(len(rows), self._catalogue.id_type)
        for places, found in self._ask_owners(rows, _ids):
            ids[places] = found
        return ids

    def features_of(self, rows: Int64) -> Float32:
        return self._fetch(rows)[0].copy()

    def bias_of(self, rows: Int64) -> Float64:
        return self._fetch(rows)[1].copy()

    def sample(self, theta: Float64) -> RowSample:
        sharded = ShardedRows(self._catalogue)
        parts = sharded.ask(check_queries(theta, {}, self._random, "fit", sharded), _sample, self._rtol)
        rows = [start + part.rows for start, part in zip(self._starts, parts, strict=False)]
        return RowSample(np.concatenate(rows), np.concatenate([part.counts for part in parts]))

    def refine(self, excess: float) -> None:
        self._rtol = max(self._rtol / min(max(math.sqrt(excess), 1.5), 4.0), 1e-9)

    def _fetch(self, rows: Int64) -> tuple[Float32, Float64]:
        """Learning asks for the bias and then the features of the same rows, so one round trip brings both."""
        if self._fetched is None or not np.array_equal(self._fetched[0], rows):
            features = np.empty((len(rows), self.width), np.float32)
            bias = np.empty(len(rows))
            for places, found in self._ask_owners(rows, _contents):
                features[places], bias[places] = found
            self._fetched = rows.copy(), features, bias
        return self._fetched[1:]

    def _ask_owners(self, rows: Int64, task: Callable[[Shard, ShardInfo, Int64], Any]) -> list[tuple[Int64, Any]]:
        """Return, for each shard that has some of `rows`, their places and its answer."""
        owners = self._starts.searchsorted(rows, side="right") - 1
        infos = self._catalogue.infos
        places = {owner: np.flatnonzero(owners == owner) for owner in np.unique(owners).tolist()}
        answers = self._catalogue.placement.run(
            lambda submit: [
                submit.on_shard(at, task, infos[at], rows[own] - self._starts[at]) for at, own in places.items()
            ]
        )
        return list(zip(places.values(), answers, strict=True))


def _find(shard: Shard, info: ShardInfo, ids: Array) -> tuple[Int64, Int64]:
    rows = LocalShard(shard, info).find(ids)
    return np.flatnonzero(rows >= 0), rows[rows >= 0]


def _ids(shard: Shard, info: ShardInfo, rows: Int64) -> Array:
    return LocalShard(shard, info).ids_of(rows)


def _contents(shard: Shard, info: ShardInfo, rows: Int64) -> tuple[Float32, Float64]:
    local = LocalShard(shard, info)
    return local.catalogue.features_of(rows), local.opened.bias_of(rows)


def _sample(local: LocalShard, rows: RowSet, queries: Queries, rtol: float) -> RowSample:
    random = np.random.default_rng(derive_seed(queries.keys[0], "thinning"))
    return sample_of(rows.weighted_samples(queries, rtol)[0], rtol**2 / 100, random)
