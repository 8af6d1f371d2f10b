"""Answer a call from the shards: one round trip to them all, and then a merge on the client."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from softdraw._base.ids import require_known
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array
from softdraw._loglinear.arguments import Arguments
from softdraw._loglinear.filters import Selection
from softdraw._loglinear.masses import Mass, MassSpec, merged
from softdraw._loglinear.request import Drawn, Request, scale_for
from softdraw.distributed import _race
from softdraw.distributed._calls import ShardCall, estimate
from softdraw.distributed._catalogue import ShardedCatalogue


class ShardedRequest(Request):
    def __init__(self, catalogue: ShardedCatalogue, arguments: Arguments) -> None:
        # Decided here, or some shards could take a tiny temperature for 0 while others did not.
        self._scale, self.cold = scale_for(arguments.temperature, catalogue.largest_score)
        self.arguments = dataclasses.replace(arguments, temperature=0.0) if self.cold else arguments
        self._catalogue, self.guarantee, self.version = catalogue, catalogue.guarantee, 0

    def draw(self, count: int, distinct: bool) -> Drawn:
        parts = self.ask(_race.race, count, distinct)
        return _race.earliest(parts, count, self._scale, self.cold, self._catalogue.id_type)

    def top(self, k: int) -> Drawn:
        return _race.earliest(self.ask(_race.rank, k), k, self._scale, True, self._catalogue.id_type)

    def masses(self, spec: MassSpec) -> list[Mass]:
        self.require_warm()
        return [merged(parts) for parts in zip(*self.ask(estimate, spec, ids=spec.ids), strict=True)]

    def ask(self, task: Callable[..., Any], *extra: Any, ids: Array | None = None) -> list[Any]:
        """Return each shard's answer to `task(shard, call, *extra)`, having checked that every id is in one of them."""
        catalogue, arguments = self._catalogue, self.arguments
        calls = [ShardCall(info, self._arguments_for(number)) for number, info in enumerate(catalogue.infos)]
        replies = catalogue.placement.run(
            lambda submit: [submit.on_shard(at, task, call, *extra) for at, call in enumerate(calls)]
        )
        selections = {"exclude": arguments.exclude, "allow": arguments.allow}
        named = {name: one.items for name, one in selections.items() if one is not None and not one.by_position}
        for name, wanted in (named if ids is None else named | {"ids": ids}).items():
            require_known(np.where(np.any([found[name] for _, found in replies], axis=0), 0, -1), wanted, name)
        return [answer for answer, _ in replies]

    def _arguments_for(self, number: int) -> Arguments:
        arguments, (start, stop) = self.arguments, self._catalogue.starts[number : number + 2]
        return dataclasses.replace(
            arguments,
            exclude=_within(arguments.exclude, start, stop),
            allow=_within(arguments.allow, start, stop),
            keys=[derive_seed(key, "shard", number) for key in arguments.keys],
        )


def _within(selection: Selection | None, start: int, stop: int) -> Selection | None:
    """Keep the positions that lie in one shard. Ids go to every shard, since only the shards can look them up."""
    if selection is None or not selection.by_position:
        return selection
    kept = np.flatnonzero((selection.items >= start) & (selection.items < stop))
    return Selection(selection.items[kept] - start, kept.searchsorted(selection.starts), by_position=True)
