"""Find an id that two shards share. Workers exchange 8-byte hashes; the client sees only the few that repeat."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array
from softdraw.distributed._placement import Placement, Submitter
from softdraw.distributed._shard import Shard, Summary, hash_ids, require_same

_HASHES_IN_A_BUCKET = 1 << 24
# Far more than chance ever gives one bucket, so if an id repeats there, one of these is such an id.
_MOST_SUSPECTS = 16


def require_distinct_ids(placement: Placement, summaries: Sequence[Summary]) -> None:
    ranges = sorted(summary.id_range for summary in summaries if summary.id_range is not None)
    if len(summaries) == 1 or (ranges and all(low[1] < high[0] for low, high in itertools.pairwise(ranges))):
        return
    n_buckets = -(-sum(summary.n_items for summary in summaries) // _HASHES_IN_A_BUCKET)

    def shuffle(submit: Submitter) -> list[Any]:
        hashes = [submit.on_shard(number, _sorted_hashes, summary) for number, summary in enumerate(summaries)]
        return [
            submit.anywhere(_repeated, *(submit.anywhere(_bucket, one, bucket, n_buckets) for one in hashes))
            for bucket in range(n_buckets)
        ]

    suspects = np.concatenate(placement.run(shuffle))
    if not len(suspects):
        return
    found = placement.run(
        lambda submit: [submit.on_shard(at, _ids_with, one, suspects) for at, one in enumerate(summaries)]
    )
    owners: dict[Any, str] = {}
    for label, ids in zip(placement.labels, found, strict=True):
        for one in ids:
            if owners.setdefault(one, label) != label:
                raise InputError(f"the id {one!r} is in both {owners[one]} and {label}")


def _sorted_hashes(shard: Shard, summary: Summary) -> Array:
    return np.sort(hash_ids(require_same(shard, summary).all_ids()))


def _bucket(hashes: Array | Exception, bucket: int, n_buckets: int) -> Array:
    if isinstance(hashes, Exception):
        raise hashes
    edges = np.array([(at << 64) // n_buckets for at in range(n_buckets)], np.uint64)
    starts = [*hashes.searchsorted(edges), len(hashes)]
    return hashes[starts[bucket] : starts[bucket + 1]].copy()


def _repeated(*pieces: Array) -> Array:
    hashes = np.sort(np.concatenate(pieces))
    return np.unique(hashes[1:][hashes[1:] == hashes[:-1]])[:_MOST_SUSPECTS]


def _ids_with(shard: Shard, summary: Summary, suspects: Array) -> list[Any]:
    ids = require_same(shard, summary).all_ids()
    return list(ids[np.isin(hash_ids(ids), suspects)].tolist())
