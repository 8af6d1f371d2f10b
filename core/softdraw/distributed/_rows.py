"""`Rows` on a cluster. A question is one round trip to all the shards, and then a merge on the client."""

import copy
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import require_kind, require_known
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array
from softdraw._queries.arrivals import Arrivals, join_arrivals, merge_arrivals
from softdraw._queries.batches import concatenate
from softdraw._queries.filters import Group
from softdraw._queries.masses import Masses, merge_masses
from softdraw._queries.queries import Queries
from softdraw._queries.request_keys import digest, request_keys, set_digest
from softdraw._race.bounds import NO_ROWS
from softdraw._race.estimate import ONLY_Z, Statistics
from softdraw.distributed import _calls
from softdraw.distributed._calls import Found, ShardCall, ViewRef
from softdraw.distributed._catalogue import ShardedCatalogue


class StandingFilters:
    """A view's filters, each named "allow" or "exclude". Shards keep the view for as long as this lives."""

    def __init__(self, catalogue: ShardedCatalogue, groups: list[tuple[str, Group]]) -> None:
        self.groups = groups
        self.token = uuid.uuid4().hex
        self.digest = digest(*(name.encode() + _group_digest(group, catalogue) for name, group in groups))
        catalogue.views[self.token] = self


class ShardedRows:
    """The items of all shards, or those that pass a view's `filters`. It implements `Rows`."""

    version = 0  # the items never change

    def __init__(self, catalogue: ShardedCatalogue, filters: StandingFilters | None = None) -> None:
        self.catalogue = catalogue
        self.filters = filters
        self.guarantee = catalogue.guarantee
        self.fingerprint = catalogue.fingerprint
        self.id_type = catalogue.id_type
        self.largest_score = catalogue.largest_score
        self.n_rows = len(catalogue)

    def draw(self, queries: Queries, count: int, distinct: bool, rtol: float | None) -> Arrivals:
        answers = self.ask(queries, _calls.draw, count, distinct, rtol)
        return self._merge(queries, answers, count, queries.is_greedy)

    def top(self, queries: Queries, k: int) -> Arrivals:
        return self._merge(queries, self.ask(queries, _calls.top, k), k, [True] * len(queries))

    def estimate(
        self, queries: Queries, rtol: float, wanted: Statistics = ONLY_Z, ids: Array | None = None, replace: bool = True
    ) -> Masses:
        queries.require_positive_temperature()
        answers = self.ask(queries, _calls.estimate, rtol, wanted, ids, replace, ids=ids)
        return merge_masses(concatenate(answers), self._owners(queries), queries.scales)

    def ids_of(self, items: Array) -> Array:
        return items

    def has_id(self, one: Array) -> bool:
        ranges = [summary.id_range for summary in self.catalogue.summaries]
        # Only padding is asked about, and it is the least or the greatest value of its type.
        return one.dtype == self.id_type and any(ends is not None and one.item() in ends for ends in ranges)

    def ask(self, queries: Queries, task: Callable[..., Any], *extra: Any, ids: Array | None = None) -> list[Any]:
        """Return each shard's answer, as `_calls.answer` gives it, having checked that every id is in some shard."""
        if queries.truncation is not None:
            raise InputError("a sharded model does not take top_k, top_p or min_p: pass the ids of top() as allow")
        keys = self._tied_keys(queries) if queries.is_seeded else queries.keys
        replies = self._replies(queries, keys, task, extra, with_filters=False)
        if any(reply is None for reply in replies):
            replies = self._replies(queries, keys, task, extra, with_filters=True)

        named = {("boost", at): boost.ids for at, boost in enumerate(queries.boosts)}
        for name, selection in (("exclude", queries.exclude), ("allow", queries.allow)):
            named |= {(name, at): one.items for at, one in enumerate(selection) if one and not one.by_position}
        found = [own_found for _, own_found in replies]
        for (name, at), wanted in named.items():
            self._require_found(wanted, name, [own[name, at] for own in found], queries.ignore_unknown)
        if ids is not None:
            self._require_found(ids, "ids", [own["ids", 0] for own in found], queries.ignore_unknown)
        return [answer for answer, _ in replies]

    def open_view(self, first_new: int, ignore_unknown: bool) -> int:
        """Have each shard make the view, check the ids in its filters from `first_new` on, and return its size."""
        assert self.filters is not None
        live_views = frozenset(self.catalogue.views.copy())
        replies: list[tuple[int, Found]] = self.catalogue.placement.run(
            lambda submit: [
                submit.on_shard(at, _calls.open_view, info, self._view_for(at, with_filters=True), live_views)
                for at, info in enumerate(self.catalogue.infos)
            ]
        )
        for number, (name, group) in enumerate(self.filters.groups[first_new:], first_new):
            if not group.by_position:
                self._require_found(group.items, name, [own["where", number] for _, own in replies], ignore_unknown)
        return sum(size for size, _ in replies)

    def _tied_keys(self, queries: Queries) -> list[int]:
        """Tie the keys to all of the filters here: a shard sees only those of its own items."""
        items = self.fingerprint.encode() + (b"" if self.filters is None else self.filters.digest)
        excluded = [_group_digest(group or Group(NO_ROWS), self.catalogue) for group in queries.exclude]
        allowed = [b"all" if group is None else _group_digest(group, self.catalogue) for group in queries.allow]
        boosts = [sorted(zip(ids.tolist(), amounts.tolist(), strict=True)) for ids, amounts in queries.boosts]
        return request_keys(queries, items, [excluded, allowed, [ascii(one).encode() for one in boosts or [[]]]])

    def _replies(
        self, queries: Queries, keys: list[int], task: Callable[..., Any], extra: tuple[Any, ...], *, with_filters: bool
    ) -> list[Any]:
        live_views = frozenset(self.catalogue.views.copy())
        calls = [
            ShardCall(info, self._queries_for(number, queries, keys), self._view_for(number, with_filters), live_views)
            for number, info in enumerate(self.catalogue.infos)
        ]
        return self.catalogue.placement.run(
            lambda submit: [submit.on_shard(at, _calls.answer, call, task, *extra) for at, call in enumerate(calls)]
        )

    def _require_found(self, ids: Array, name: str, found_by_shard: list[Array], ignore_unknown: bool) -> None:
        if ignore_unknown:
            require_kind(ids, self.id_type.kind == "O", name)
        else:
            require_known(np.where(np.any(found_by_shard, axis=0), 0, -1), ids, name, padded=True)

    def _merge(self, queries: Queries, answers: list[Arrivals], count: int, by_logit: list[bool]) -> Arrivals:
        parts = join_arrivals([answer._replace(items=answer.items.astype(self.id_type)) for answer in answers])
        return merge_arrivals(parts, self._owners(queries), count, queries.scales, by_logit)

    def _owners(self, queries: Queries) -> list[int]:
        """Return the query of each entry, once the shards' answers have been joined."""
        return list(range(len(queries))) * len(self.catalogue.infos)

    def _queries_for(self, number: int, queries: Queries, keys: list[int]) -> Queries:
        own = copy.copy(queries)
        own.labels = None  # workers need no pandas
        own.exclude = [group and self._within(group, number) for group in queries.exclude]
        own.allow = [group and self._within(group, number) for group in queries.allow]
        own.keys = [derive_seed(key, "shard", number) for key in keys]
        return own

    def _view_for(self, number: int, with_filters: bool) -> ViewRef | None:
        if self.filters is None:
            return None
        if not with_filters:
            return ViewRef(self.filters.token, None)
        return ViewRef(self.filters.token, [(name, self._within(group, number)) for name, group in self.filters.groups])

    def _within(self, group: Group, number: int) -> Group:
        """Keep the positions that lie in one shard. Ids go to every shard, since only the shards can look them up."""
        if not group.by_position:
            return group
        start, stop = self.catalogue.starts[number : number + 2]
        items = group.items
        own = items[start:stop] if items.dtype == bool else items[(items >= start) & (items < stop)] - start
        return Group(own, by_position=True)


def _group_digest(group: Group, catalogue: ShardedCatalogue) -> bytes:
    are_ids = not group.by_position and not catalogue.numbered and len(group.items) > 0
    return (b"ids" if are_ids else b"positions") + set_digest(group.items, len(catalogue))
