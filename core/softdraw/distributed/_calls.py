"""What the client sends to one shard for one call, and the engine's request that the shard makes of it."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._engine.envelope import NO_ROWS
from softdraw._engine.job import RowFilter
from softdraw._kernels.scoring import score
from softdraw._loglinear.request import Request
from softdraw.distributed._shard import OpenShard, Shard, Summary, require_same

_NO_BIAS = read_only(np.empty(0))


@dataclass(frozen=True)
class ShardInfo:
    """A shard's place in the catalogue. `first_id` is the id of its first item if ids are row numbers, else None."""

    summary: Summary
    first_id: int | None


@dataclass(frozen=True, eq=False)
class Call:
    """One call's checked arguments.

    Attributes
    ----------
    shift
        The greatest bias in any shard. Answers leave it out, so that a large common bias costs no precision.
    exclude, allow
        Ids for every query, which may belong to any shard; or a list of positions in this shard, one array for each
        query or one for all.
    """

    info: ShardInfo
    thetas: Float64
    temperature: float
    shift: float
    keys: list[int]
    independent: bool
    exclude: Array | list[Int64] | None
    allow: Array | list[Int64] | None


class LocalShard:
    """A shard that has been checked against its seat, and speaks in the whole catalogue's ids."""

    def __init__(self, shard: Shard, info: ShardInfo) -> None:
        self.opened: OpenShard = require_same(shard, info.summary)
        self.catalogue, self.info = self.opened.catalogue, info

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


class ShardRequest(LocalShard):
    """A call as one shard answers it.

    Attributes
    ----------
    known
        For each filter given as ids, which of them this shard has.
    lift
        Add this to the engine's logits and log masses, to put them on the scale that all shards share.
    """

    def __init__(self, shard: Shard, call: Call) -> None:
        super().__init__(shard, call.info)
        self._shift, self.known = call.shift, dict[str, Array]()
        excluded, allowed = self._rows(call.exclude, "exclude"), self._rows(call.allow, "allow")
        if not call.info.summary.n_possible:
            allowed = [NO_ROWS]
        allowed = allowed and [np.unique(rows) for rows in allowed]
        row_filters = [
            RowFilter(
                excluded[at % len(excluded)] if excluded else NO_ROWS, allowed[at % len(allowed)] if allowed else None
            )
            for at in range(len(call.thetas))
        ]
        request = self.opened.model._request(call.thetas, call.temperature, None, None, 0, "shard")
        self.request: Request = dataclasses.replace(
            request, row_filters=row_filters, keys=call.keys, independent=call.independent
        )
        scale = request.queries[0].scale if request.queries else 1.0
        self.lift = (call.info.summary.shift - call.shift) * scale if call.info.summary.n_possible else 0.0

    def shared_logits(self, position: int, rows: Int64) -> Float64:
        """Return the rows' logits on the shared scale, rounded alike in every shard, so that ties stay ties."""
        theta, scale, _ = self.request.queries[position]
        products = score(self.request.solver.table._replace(bias=_NO_BIAS), np.array(rows), theta, 1.0)
        return (products + (self.opened.bias_of(rows) - self._shift)) * scale

    def _rows(self, given: Array | list[Int64] | None, name: str) -> list[Int64]:
        if given is None:
            return []
        if isinstance(given, list):
            return [np.array(self.catalogue.rows_at(positions)) for positions in given]
        rows = self.find(given)
        self.known[name] = rows >= 0
        return [rows[rows >= 0]]
