"""Answer a call from the shards: one round trip to them all, and then a merge on the client."""

import dataclasses
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import require_kind, require_known
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array
from softdraw._queries.arguments import Arguments
from softdraw._queries.arrivals import Arrivals, earliest
from softdraw._queries.filters import Group
from softdraw._queries.masses import Mass, MassSpec, merged
from softdraw._queries.request import Request
from softdraw._queries.request_keys import digest, request_keys, set_digest
from softdraw._race.bounds import NO_ROWS
from softdraw.distributed import _calls
from softdraw.distributed._calls import Found, ShardCall, ViewRef
from softdraw.distributed._catalogue import ShardedCatalogue


class StandingFilters:
    """A view's filters, each named "allow" or "exclude". Shards keep the view for as long as this lives."""

    def __init__(self, catalogue: ShardedCatalogue, groups: list[tuple[str, Group]]) -> None:
        self.groups, self.token = groups, uuid.uuid4().hex
        self.digest = digest(*(name.encode() + _group_digest(group, catalogue) for name, group in groups))
        catalogue.views[self.token] = self


class ShardedRequest(Request):
    def __init__(self, catalogue: ShardedCatalogue, arguments: Arguments, view: StandingFilters | None = None) -> None:
        if arguments.truncation is not None:
            raise InputError("a sharded model does not take top_k, top_p or min_p: pass the ids of top() as allow")
        self._catalogue, self._view, self.arguments = catalogue, view, arguments
        self.guarantee, self.version, self.fingerprint = catalogue.guarantee, 0, catalogue.fingerprint
        self.n_items = len(catalogue)
        self.set_scales(catalogue.largest_score + arguments.largest_boost())
        if arguments.seeded:
            self.arguments = dataclasses.replace(arguments, keys=self._keys())

    def _keys(self) -> list[int]:
        """Tie the keys to all of the filters here: a shard sees only those of its own items."""
        catalogue = self._catalogue
        arguments = self.arguments
        items = catalogue.fingerprint.encode() + (b"" if self._view is None else self._view.digest)
        excluded = [_group_digest(group or Group(NO_ROWS), catalogue) for group in arguments.exclude]
        allowed = [b"all" if group is None else _group_digest(group, catalogue) for group in arguments.allow]
        boosts = [sorted(zip(ids.tolist(), amounts.tolist(), strict=True)) for ids, amounts in arguments.boosts]
        return request_keys(arguments, items, [excluded, allowed, [ascii(one).encode() for one in boosts or [[]]]])

    def with_arguments(self, arguments: Arguments) -> "ShardedRequest":
        return ShardedRequest(self._catalogue, arguments, self._view)

    def ids_of(self, items: Array) -> Array:
        return items

    def has_id(self, one: Array) -> bool:
        ranges = [summary.id_range for summary in self._catalogue.summaries]
        # Only padding is asked about, and it is the least or the greatest value of its type.
        return one.dtype == self.id_type and any(ends is not None and one.item() in ends for ends in ranges)

    @property
    def id_type(self) -> np.dtype[Any]:
        return self._catalogue.id_type

    def draw(self, count: int, distinct: bool, rtol: float | None) -> list[Arrivals]:
        return self._merged(self.ask(_calls.race, count, distinct, rtol), count, self.colds)

    def top(self, k: int) -> list[Arrivals]:
        return self._merged(self.ask(_calls.rank, k), k, [True] * len(self.scales))

    def masses(self, spec: MassSpec) -> list[Mass]:
        self.require_warm()
        return [merged(parts) for parts in zip(*self.ask(_calls.estimate, spec, ids=spec.ids), strict=True)]

    def ask(self, task: Callable[..., Any], *extra: Any, ids: Array | None = None) -> list[Any]:
        """Return each shard's answer to `task(request, *extra)`, having checked that every id is in one of them."""
        replies = self.replies(task, extra, with_filters=False)
        if any(reply is None for reply in replies):
            replies = self.replies(task, extra, with_filters=True)
        arguments = self.arguments
        named = {("boost", at): boosted for at, (boosted, _) in enumerate(arguments.boosts)}
        for name, selection in (("exclude", arguments.exclude), ("allow", arguments.allow)):
            named |= {(name, at): one.items for at, one in enumerate(selection) if one and not one.by_position}
        for key, wanted in (named if ids is None else named | {("ids", 0): ids}).items():
            self.require_found(wanted, key, key[0], [found for _, found in replies])
        return [answer for answer, _ in replies]

    def replies(self, task: Callable[..., Any], extra: tuple[Any, ...], *, with_filters: bool) -> list[Any]:
        catalogue, live = self._catalogue, frozenset(self._catalogue.views.copy())
        calls = [
            ShardCall(info, self._arguments_for(number), self._view_for(number, with_filters), live)
            for number, info in enumerate(catalogue.infos)
        ]
        return catalogue.placement.run(
            lambda submit: [submit.on_shard(at, _calls.answer, call, task, *extra) for at, call in enumerate(calls)]
        )

    def require_found(self, ids: Array, key: tuple[str, int], name: str, found: list[Found]) -> None:
        if self.arguments.ignore_unknown and name != "ids":
            require_kind(ids, self.id_type.kind == "O", name)
        else:
            require_known(np.where(np.any([one[key] for one in found], axis=0), 0, -1), ids, name, padded=True)

    def _merged(self, answers: list[list[Arrivals]], count: int, by_logit: list[bool]) -> list[Arrivals]:
        typed = [[one._replace(items=one.items.astype(self.id_type)) for one in answer] for answer in answers]
        by_query = zip(zip(*typed, strict=True), self.scales, by_logit, strict=True)
        return [earliest(parts, count, scale, ranked) for parts, scale, ranked in by_query]

    def _arguments_for(self, number: int) -> Arguments:
        arguments = self.arguments
        # Decided here, or some shards could take a tiny temperature for 0 while others did not.
        temperatures = list(arguments.temperatures) * (len(self.colds) // max(len(arguments.temperatures), 1))
        return dataclasses.replace(
            arguments,
            labels=None,  # workers need no pandas
            temperatures=[0.0 if cold else one for one, cold in zip(temperatures, self.colds, strict=True)],
            exclude=[group and self._within(group, number) for group in arguments.exclude],
            allow=[group and self._within(group, number) for group in arguments.allow],
            keys=[derive_seed(key, "shard", number) for key in arguments.keys],
        )

    def _view_for(self, number: int, with_filters: bool) -> ViewRef | None:
        if self._view is None:
            return None
        filters = [(name, self._within(group, number)) for name, group in self._view.groups] if with_filters else None
        return ViewRef(self._view.token, filters)

    def _within(self, group: Group, number: int) -> Group:
        """Keep the positions that lie in one shard. Ids go to every shard, since only the shards can look them up."""
        (items, by_position), (start, stop) = group, self._catalogue.starts[number : number + 2]
        if not by_position:
            return group
        return Group(
            items[start:stop] if items.dtype == bool else items[(items >= start) & (items < stop)] - start, True
        )


def _group_digest(group: Group, catalogue: ShardedCatalogue) -> bytes:
    are_ids = not group.by_position and not catalogue.numbered and len(group.items) > 0
    return (b"ids" if are_ids else b"positions") + set_digest(group.items, len(catalogue))
