"""What the client sends to one shard for one call, and how the shard answers it."""

from dataclasses import dataclass

import numpy as np

from softdraw._base.types import Array, Int64
from softdraw._engine.envelope import NO_ROWS
from softdraw._engine.job import RowFilter
from softdraw._loglinear.arguments import Arguments
from softdraw._loglinear.local_request import LocalRequest
from softdraw._loglinear.masses import Mass, MassSpec
from softdraw.distributed._shard import OpenShard, Shard, Summary, require_same

Found = dict[str, Array]
"""For each argument that holds ids, which of them a shard has."""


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
        snapshot = self._shard.opened.snapshot
        super().__init__(snapshot.catalogue, snapshot.solver, snapshot.execution, call.arguments)
        if not call.info.summary.n_possible:
            self.row_filters = [RowFilter(allowed=NO_ROWS)] * len(self.queries)

    def find(self, ids: Array, name: str) -> Int64:
        rows = self._shard.find(ids)
        self.found[name] = rows >= 0
        return rows

    def ids_of(self, rows: Int64) -> Array:
        return self._shard.ids_of(rows)


def estimate(shard: Shard, call: ShardCall, spec: MassSpec) -> tuple[list[Mass], Found]:
    request = ShardRequest(shard, call)
    return request.masses(spec), request.found
