"""The whole catalogue as the client sees it: a summary of each shard, and where each is held."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable
from softdraw._base.labels import SourceFrame
from softdraw._base.results import weakest
from softdraw._base.types import Array, Int64
from softdraw._race.biases import BIAS_HEADROOM
from softdraw._storage.fingerprints import as_fingerprint
from softdraw.distributed._calls import LocalShard, ShardInfo, shard_digest
from softdraw.distributed._placement import Placement
from softdraw.distributed._repeats import require_distinct_ids
from softdraw.distributed._shard import Shard, Summary


class ShardedCatalogue:
    """Opens every shard and checks that together they make one catalogue.

    `numbered` says whether ids are row numbers across the shards; by default they are if no shard has other ids.
    """

    columns_moved = False  # the items never change
    source = SourceFrame()
    attributes = None

    def __init__(self, placement: Placement, numbered: bool | None = None) -> None:
        n_given = len(placement.labels)
        described = placement.run(lambda submit: [submit.on_shard(number, _describe) for number in range(n_given)])
        placement.keep(described)
        summaries: list[Summary] = [summary for summary in described if summary is not None]
        possible = [summary for summary in summaries if summary.n_possible]
        if not possible:
            raise InputError("bias is -inf in every row of every shard" if summaries else "every shard is empty")
        labels = placement.labels
        for label, summary in zip(labels, summaries, strict=True):
            if summary.width != summaries[0].width:
                raise InputError(f"{label} has width {summary.width}, but {labels[0]} has {summaries[0].width}")
        self.placement = placement
        self.summaries = summaries
        self.width = summaries[0].width
        self.numbered = all(one.id_kind in ("none", "own rows") for one in summaries) if numbered is None else numbered
        self.id_type = np.dtype(np.int64) if self.numbered else _id_type(placement.labels, summaries)
        if not self.numbered and numbered is None:
            require_distinct_ids(placement, summaries)
        self.starts = np.cumsum([0, *(summary.n_items for summary in summaries)])
        self.infos = [
            ShardInfo(one, int(self.starts[at]) if self.numbered else None) for at, one in enumerate(summaries)
        ]
        self.guarantee = weakest(*(summary.guarantee for summary in summaries))
        self.largest_score = max(
            summary.largest_bias * BIAS_HEADROOM + 1e21 * summary.max_norm for summary in summaries
        )
        self.views: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        digests = placement.run(
            lambda submit: [submit.on_shard(at, shard_digest, info) for at, info in enumerate(self.infos)]
        )
        self.fingerprint = as_fingerprint(sum(digests))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def positions_of(self, ids: Array) -> Int64:
        """Return each id's place among the items of each shard in turn, or −1. That may take a round trip."""
        if (ids.dtype.kind == "O") != (self.id_type.kind == "O"):
            return np.full(ids.shape, -1)
        if self.numbered:
            return IdTable(len(self)).find(ids)
        found = self.placement.run(
            lambda submit: [submit.on_shard(at, _positions, info, ids) for at, info in enumerate(self.infos)]
        )
        positions = np.full(ids.shape, -1)
        for start, (places, own_positions) in zip(self.starts, found, strict=False):
            positions[places] = start + own_positions
        return positions

    def is_own_ids(self, ids: Any) -> bool:
        return False  # no one place holds them


def _positions(shard: Shard, info: ShardInfo, ids: Array) -> tuple[Int64, Int64]:
    """Return which of the ids a shard has, and their positions in it."""
    positions = LocalShard(shard, info).catalogue.positions_of(ids)
    places = np.flatnonzero(positions >= 0)
    return places, positions[places]


def _describe(shard: Shard) -> Summary | None:
    opened = shard.open()
    return None if opened is None else opened.summary


def _id_type(labels: Sequence[str], summaries: Sequence[Summary]) -> np.dtype[Any]:
    having = {summary.id_kind: label for label, summary in zip(labels[::-1], summaries[::-1], strict=True)}
    if "text" in having and (other := having.get("integers")):
        raise InputError(f"ids must be all strings or all integers, but differ between {having['text']} and {other}")
    named = having.get("text") or having.get("integers")
    if bare := having.get("none") or ("text" in having and having.get("own rows")):
        raise InputError(f"{bare} has no ids, but {named} has: give ids for every shard or for none")
    ranges = [summary.id_range for summary in summaries if summary.id_range is not None]
    if not ranges:
        return np.dtype(object)
    if max(high for _, high in ranges) < 2**63:
        return np.dtype(np.int64)
    if min(low for low, _ in ranges) < 0:
        raise InputError("ids holds integers that do not fit one 64-bit type; pass them as strings")
    return np.dtype(np.uint64)
