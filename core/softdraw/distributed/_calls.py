"""What the client sends to one shard for one call, and how the shard answers it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.ids import IdTable
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import row_chunks
from softdraw._catalogue.parts import LARGEST_TIMED_LOGIT, score_allowed
from softdraw._catalogue.row_queries import RowQueries
from softdraw._catalogue.row_set import RowSet
from softdraw._catalogue.subsets import standing_filter
from softdraw._catalogue.view_layouts import ViewFilters
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.boosts import ItemBoost
from softdraw._queries.filters import Group
from softdraw._queries.masses import Masses
from softdraw._queries.probabilities import first_places
from softdraw._queries.queries import Queries
from softdraw._queries.slot_kernels import slot_log_probs
from softdraw._race.bounds import NO_ROWS
from softdraw._race.estimate import Statistics
from softdraw._race.row_filter import RowFilter
from softdraw._storage.fingerprints import digest
from softdraw.distributed._shard import OpenShard, Shard, Summary, require_same

Found = dict[tuple[str, int], Array]
"""For each argument and each of its groups of ids, which of them a shard has."""


class ViewRef(NamedTuple):
    """Names a view that shards keep. Its `filters` are sent only when it is made, or a shard has lost it."""

    token: str
    filters: list[tuple[str, Group]] | None


@dataclass(frozen=True)
class ShardInfo:
    """A shard's place in the catalogue. `first_id` is the id of its first item if ids are row numbers, else None."""

    summary: Summary
    first_id: int | None


@dataclass(frozen=True, eq=False)
class ShardCall:
    """A call as one shard gets it: with its own random keys, and positions counted from its first item."""

    info: ShardInfo
    queries: Queries
    view: ViewRef | None
    live_views: frozenset[str]  # a shard forgets all others


class LocalShard:
    """A shard that has been checked against the client's summary. It translates the whole catalogue's ids.

    Only the client can tell that no shard has an id, so this notes in `found` which of a call's ids it has.
    """

    def __init__(self, shard: Shard, info: ShardInfo) -> None:
        self.opened: OpenShard = require_same(shard, info.summary)
        self.catalogue = self.opened.catalogue
        self.info = info
        self.found = Found()

    def find(self, ids: Array) -> Int64:
        """Return each id's row; −1 for one that is not in this shard."""
        if self.info.first_id is None:
            return self.catalogue.find(ids)
        if ids.dtype.kind == "O":
            return np.full(ids.shape, -1)
        positions = ids.astype(np.int64) - self.info.first_id
        here = (positions >= 0) & (positions < len(self.catalogue))
        return np.where(here, self.catalogue.rows_at(np.where(here, positions, 0)), -1)

    def find_argument(self, ids: Array, name: str, group: int) -> Int64:
        """Do as `find` for one group of the argument `name`, and note the result in `found`."""
        rows = self.find(ids)
        self.found[name, group] = rows >= 0
        return rows

    def ids_of(self, rows: Int64) -> Array:
        return self.whole_ids(self.catalogue.ids_of(rows))

    def whole_ids(self, own_ids: Array) -> Array:
        """Turn ids of the shard's own model into those of the whole catalogue."""
        return own_ids if self.info.first_id is None else own_ids + self.info.first_id

    def own_queries(self, queries: Queries) -> Queries:
        """Return the queries as the shard's own model takes them, without the items of other shards."""
        own = copy.copy(queries)
        own.exclude = [one and self._own_group(one, "exclude", at) for at, one in enumerate(queries.exclude)]
        own.allow = [one and self._own_group(one, "allow", at) for at, one in enumerate(queries.allow)]
        own.boosts = [self._own_boost(boost, at) for at, boost in enumerate(queries.boosts)]
        return own

    def view(self, ref: ViewRef) -> ViewFilters | None:
        """Return a view, which is made now if its filters were sent. None means that the shard has lost it."""
        if ref.filters is not None:
            filters = [
                standing_filter(self.catalogue, name, self._own_group(group, "where", number), ignore_unknown=False)
                for number, (name, group) in enumerate(ref.filters)
            ]
            self.opened.views[ref.token] = ViewFilters(tuple(filters))
        return self.opened.views.get(ref.token)

    def keep_views(self, tokens: frozenset[str]) -> None:
        for token in self.opened.views.keys() - tokens:
            self.opened.views.pop(token, None)

    def _own_group(self, group: Group, name: str, number: int) -> Group:
        if group.by_position:
            return group
        rows = self.find_argument(group.items, name, number)
        return Group(self.catalogue.ids_of(rows[rows >= 0]))

    def _own_boost(self, boost: ItemBoost, number: int) -> ItemBoost:
        rows = self.find_argument(boost.ids, "boost", number)
        return ItemBoost(self.catalogue.ids_of(rows[rows >= 0]), boost.amounts[rows >= 0])


def open_view(shard: Shard, info: ShardInfo, ref: ViewRef, live_views: frozenset[str]) -> tuple[int, Found]:
    """Make a view from its filters, and return how many of the shard's items it has."""
    local = LocalShard(shard, info)
    local.keep_views(live_views)
    view = local.view(ref)
    assert view is not None
    return view.within(local.opened.rows).size, local.found


def answer(shard: Shard, call: ShardCall, task: Callable[..., Any], *extra: Any) -> tuple[Any, Found] | None:
    """Run `task(local shard, rows, queries, *extra)`. None asks for the call again, with its view's filters."""
    local = LocalShard(shard, call.info)
    local.keep_views(call.live_views)
    rows = local.opened.rows
    if call.view is not None:
        view = local.view(call.view)
        if view is None:
            return None
        rows = view.within(rows)
    if not call.info.summary.n_possible:  # its model was built with no bias, and only looks items up
        rows = copy.copy(local.opened.rows)
        rows.standing = RowFilter(allowed=NO_ROWS)
    return task(local, rows, local.own_queries(call.queries), *extra), local.found


def estimate(
    local: LocalShard, rows: RowSet, queries: Queries, rtol: float, wanted: Statistics, ids: Array | None, replace: bool
) -> Masses:
    named = None if ids is None else local.find_argument(ids, "ids", 0)
    return rows.estimate_beside(queries, rtol, wanted, named, replace)


def top(local: LocalShard, rows: RowSet, queries: Queries, k: int) -> Arrivals:
    best = rows.top(queries, k)
    best.noise[:] = 0  # so that among equal logits the first shard comes first
    return _for_client(local, rows, RowQueries(rows, queries), best)


def draw(local: LocalShard, rows: RowSet, queries: Queries, count: int, distinct: bool, rtol: float | None) -> Arrivals:
    arrivals = rows.draw(queries, count, distinct, rtol)
    in_rows = RowQueries(rows, queries)
    has_huge_logits = np.abs(arrivals.products).max(axis=1, initial=0.0) > LARGEST_TIMED_LOGIT
    for at in np.flatnonzero(has_huge_logits).tolist():
        if not queries.is_greedy[at]:
            length = arrivals.lengths[at]
            arrivals.noise[at, :length] = _fresh_noise(in_rows, at, arrivals.items[at, :length], distinct)
    return _for_client(local, rows, in_rows, arrivals)


def _for_client(local: LocalShard, rows: RowSet, queries: RowQueries, arrivals: Arrivals) -> Arrivals:
    """Give ids in place of rows, and round the logits as every other shard does, so that ties stay ties."""
    for at, length in enumerate(arrivals.lengths):
        products, biases = queries.logit_terms(at, arrivals.items[at, :length])
        arrivals.products[at, :length] = products
        arrivals.biases[at, :length] = biases
    return arrivals._replace(items=local.whole_ids(rows.ids_of(arrivals.items)))


def _fresh_noise(queries: RowQueries, at: int, rows: Int64, distinct: bool) -> Float64:
    """Time draws afresh, whose huge logits swallowed their noise. Each gap is exponential at the rate left."""
    scored = score_allowed(queries, at)
    shift = scored.biases[scored.rows.searchsorted(rows[-1])]
    logits = scored.logits(shift, queries.given.scales.item(at))
    drawn = logits[scored.rows.searchsorted(rows)]
    rest = logits[~np.isin(scored.rows, rows)]
    peak = rest.max(initial=-np.inf, keepdims=True)
    log_rest = np.logaddexp.reduce(rest - peak, initial=-np.inf, keepdims=True)
    # Passed as biases, the logits are kept apart from the logs of counts, which they would swallow too.
    no_products = np.zeros((1, len(rows)))
    counted = first_places(rows)[None]
    no_error = np.full(1, -np.inf)
    log_chances = slot_log_probs(no_products, drawn[None], counted, log_rest, no_error, peak, np.ones(1), not distinct)[
        0
    ]

    gaps = np.random.default_rng(derive_seed(queries.keys[at], "gaps")).standard_exponential(len(rows))
    noise = np.log((gaps if distinct else gaps.cumsum()) + 1e-300) + log_chances[0]
    steps = np.diff(drawn)
    for slot in range(1, len(noise) if distinct else 0):
        noise[slot] = np.logaddexp(noise[slot], noise[slot - 1] + steps[slot - 1])
    return np.asarray(noise)


def shard_digest(shard: Shard, info: ShardInfo) -> int:
    """Return the sum of the hashes of a shard's items, under their ids in the whole catalogue."""
    local = LocalShard(shard, info)
    total = 0
    if not info.first_id and info.summary.n_possible:
        return local.catalogue.digest
    for chunk in row_chunks(len(local.catalogue), local.catalogue.width):
        rows = local.catalogue.rows_at(np.arange(chunk.start, chunk.stop))
        total += digest(
            local.catalogue.features_of(rows), local.opened.bias_of(rows), IdTable(len(rows), local.ids_of(rows))
        )
    return total
