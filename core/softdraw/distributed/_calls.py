"""What the client sends to one shard for one call, and how the shard answers it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.ids import IdTable
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import row_chunks
from softdraw._catalogue.local_request import LocalRequest
from softdraw._catalogue.plans import LARGEST_TIMED_LOGIT
from softdraw._catalogue.scope import Scope
from softdraw._catalogue.subsets import IdSet, ViewCache
from softdraw._queries.arguments import Arguments
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.filters import Group
from softdraw._queries.masses import Mass, MassSpec
from softdraw._queries.probabilities import first_places
from softdraw._queries.slot_kernels import slot_log_probs
from softdraw._race.bounds import NO_ROWS
from softdraw._race.job import RowFilter
from softdraw._storage.fingerprints import digest
from softdraw.distributed._shard import OpenShard, Shard, Summary, require_same

Found = dict[tuple[str, int], Array]
"""For each argument and each of its groups of ids, which of them a shard has."""


class ViewRef(NamedTuple):
    """Names a view that shards keep. Its `filters` are sent only when it is made, or a shard has lost it."""

    token: str
    filters: list[tuple[str, Group]] | None


class ViewLostError(Exception):
    """A shard was made again, and no longer has a view."""


@dataclass(frozen=True)
class ShardInfo:
    """A shard's place in the catalogue. `first_id` is the id of its first item if ids are row numbers, else None."""

    summary: Summary
    first_id: int | None


@dataclass(frozen=True, eq=False)
class ShardCall:
    """The arguments as one shard gets them: with its own random keys, and positions counted from its first item."""

    info: ShardInfo
    arguments: Arguments
    view: ViewRef | None
    live_views: frozenset[str]  # a shard forgets all others


class LocalShard:
    """A shard that has been checked against the client's summary, and speaks in the whole catalogue's ids."""

    def __init__(self, shard: Shard, info: ShardInfo) -> None:
        self.opened: OpenShard = require_same(shard, info.summary)
        self.catalogue, self.info = self.opened.snapshot.catalogue, info

    def find(self, ids: Array) -> Int64:
        """Return each id's row; −1 for one that is not in this shard."""
        if self.info.first_id is None:
            return self.catalogue.find(ids)
        if ids.dtype.kind == "O":
            return np.full(ids.shape, -1)
        positions = ids.astype(np.int64) - self.info.first_id
        here = (positions >= 0) & (positions < len(self.catalogue))
        return np.where(here, self.catalogue.rows_at(np.where(here, positions, 0)), -1)

    def ids_of(self, rows: Int64) -> Array:
        ids = self.catalogue.ids_of(rows)
        return ids if self.info.first_id is None else ids + self.info.first_id


class ShardRequest(LocalRequest):
    """A call as one shard answers it. Only the client can tell that no shard has an id, so it is sent `found`."""

    def __init__(self, shard: Shard, call: ShardCall) -> None:
        self._shard, self.found = LocalShard(shard, call.info), Found()
        snapshot, views = self._shard.opened.snapshot, self._shard.opened.views
        for token in views.keys() - call.live_views:
            views.pop(token, None)
        scope = Scope(snapshot.catalogue, snapshot.solver)
        self.size = len(snapshot.catalogue)
        if call.view is not None:
            scope = view = self._view(call.view).scope(snapshot.catalogue, snapshot.settings)
            self.size = view.size
        if not call.info.summary.n_possible:
            scope = Scope(snapshot.catalogue, snapshot.solver, RowFilter(allowed=NO_ROWS))
        super().__init__(scope, snapshot.execution, call.arguments, snapshot.guarantee)

    def find(self, ids: Array, name: str, group: int = 0) -> Int64:
        rows = self._shard.find(ids)
        self.found[name, group] = rows >= 0
        return rows

    def ids_of(self, items: Array) -> Array:
        return self._shard.ids_of(self.scope.catalogue_rows(items))

    def sent(self, at: int, arrivals: Arrivals) -> Arrivals:
        """Speak in ids, and round the logits as every other shard does, so that ties stay ties."""
        return Arrivals(self.ids_of(arrivals.items), *self.parts_of(at, arrivals.items), arrivals.noise, arrivals.rest)

    def _view(self, ref: ViewRef) -> ViewCache:
        catalogue, views = self._shard.catalogue, self._shard.opened.views
        if ref.filters is None:
            if (view := views.get(ref.token)) is None:
                raise ViewLostError
            return view
        filters = []
        for number, (name, (items, by_position)) in enumerate(ref.filters):
            if by_position:
                rows = catalogue.rows_at(np.flatnonzero(items) if items.dtype == bool else items)
            else:
                rows = self.find(items, "where", number)
            filters.append(IdSet.of(catalogue, rows[rows >= 0], NO_ROWS, allows=name == "allow"))
        view = views[ref.token] = ViewCache(tuple(filters))
        return view


def answer(shard: Shard, call: ShardCall, task: Callable[..., Any], *extra: Any) -> tuple[Any, Found] | None:
    """Run `task(request, *extra)`. None means that the call must be sent again with its view's filters."""
    try:
        request = ShardRequest(shard, call)
    except ViewLostError:
        return None
    return task(request, *extra), request.found


def size(request: ShardRequest) -> int:
    return request.size


def estimate(request: ShardRequest, spec: MassSpec) -> list[Mass]:
    return request.masses(spec)


def rank(request: ShardRequest, k: int) -> list[Arrivals]:
    return [request.sent(at, one._replace(noise=np.zeros(len(one.items)))) for at, one in enumerate(request.top(k))]


def race(request: ShardRequest, count: int, distinct: bool, rtol: float | None) -> list[Arrivals]:
    found = []
    for at, own in enumerate(request.draw(count, distinct, rtol)):
        found.append(request.sent(at, own))
        if not request.colds[at] and np.abs(own.products).max(initial=0.0) > LARGEST_TIMED_LOGIT:
            found[-1] = found[-1]._replace(noise=_fresh_noise(request, at, own.items, distinct))
    return found


def _fresh_noise(request: ShardRequest, at: int, rows: Int64, distinct: bool) -> Float64:
    """Time draws afresh, whose huge logits swallowed their noise. Each gap is exponential at the rate left."""
    apart, scale = request.all_apart(at), request.scales[at]
    logits = apart.logits(apart.biases[apart.rows.searchsorted(rows[-1])], scale)
    drawn, rest = logits[apart.rows.searchsorted(rows)], logits[~np.isin(apart.rows, rows)]
    peak = float(rest.max(initial=-np.inf))
    log_rest = float(np.logaddexp.reduce(rest - peak, initial=-np.inf))
    # Passed as biases, the logits are kept apart from the logs of counts, which they would swallow too.
    log_chances = slot_log_probs(np.zeros(len(rows)), drawn, first_places(rows), log_rest, peak, 1.0, not distinct)[0]
    gaps = np.random.default_rng(derive_seed(request.arguments.keys[at], "gaps")).standard_exponential(len(rows))
    noise, steps = np.log((gaps if distinct else gaps.cumsum()) + 1e-300) + log_chances, np.diff(drawn)
    for slot in range(1, len(noise) if distinct else 0):
        noise[slot] = np.logaddexp(noise[slot], noise[slot - 1] + steps[slot - 1])
    return np.asarray(noise)


def shard_digest(shard: Shard, info: ShardInfo) -> int:
    """Return the sum of the hashes of a shard's items, under their ids in the whole catalogue."""
    local, total = LocalShard(shard, info), 0
    if not info.first_id and info.summary.n_possible:
        return local.catalogue.digest
    for chunk in row_chunks(len(local.catalogue), local.catalogue.width):
        rows = local.catalogue.rows_at(np.arange(chunk.start, chunk.stop))
        total += digest(
            local.catalogue.features_of(rows), local.opened.bias_of(rows), IdTable(len(rows), local.ids_of(rows))
        )
    return total
