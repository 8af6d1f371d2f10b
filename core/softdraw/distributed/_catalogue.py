"""The whole catalogue as the client sees it: a summary of each shard, and a way to put a call to them all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids, require_known
from softdraw._base.results import weakest
from softdraw._base.seeds import derive, is_per_query, stream_keys
from softdraw._base.types import Array, Float64, Int64, Seed
from softdraw._base.validate import as_array, as_non_negative, as_queries
from softdraw._loglinear.filters import is_sparse, sparse_positions
from softdraw._loglinear.request import scale_for, short_of_items
from softdraw.distributed._calls import Call, ShardInfo
from softdraw.distributed._placement import Placement
from softdraw.distributed._repeats import require_distinct_ids
from softdraw.distributed._shard import Shard, Summary


@dataclass(frozen=True, eq=False)
class Batch:
    """One call's checked arguments. `offset` turns the shards' shared scale into the user's; see also `Request`."""

    thetas: Float64
    temperature: float
    keys: list[int]
    independent: bool
    filters: Mapping[str, Array | list[Int64] | None]
    single: bool
    cold: bool
    offset: float

    def require_warm(self) -> None:
        if self.cold:
            raise InputError("temperature must be above 0, and not so small that logits overflow, for an estimate")

    def require_support(self, found: Array, asked: int, name: str) -> None:
        for position in np.flatnonzero(found < asked)[:1].tolist():
            raise short_of_items(int(found[position]), asked, name, None if self.single else position)

    def shaped(self, batch: Any) -> Any:
        return batch[0] if self.single else batch


class ShardedCatalogue:
    """Opens every shard and checks that together they make one catalogue.

    `numbered` says whether ids are row numbers across the shards; by default they are if no shard has other ids.
    """

    def __init__(self, placement: Placement, numbered: bool | None = None) -> None:
        n_given = len(placement.labels)
        described = placement.run(lambda submit: [submit.beside(number, _describe) for number in range(n_given)])
        placement.keep([number for number, summary in enumerate(described) if summary is not None])
        summaries: list[Summary] = [summary for summary in described if summary is not None]
        possible = [summary for summary in summaries if summary.n_possible]
        if not possible:
            raise InputError("bias is -inf in every row of every shard" if summaries else "every shard is empty")
        labels = placement.labels
        for label, summary in zip(labels, summaries, strict=True):
            if summary.width != summaries[0].width:
                raise InputError(f"{label} has width {summary.width}, but {labels[0]} has {summaries[0].width}")
        self.placement, self.summaries, self.width = placement, summaries, summaries[0].width
        self.numbered = all(one.id_kind in ("none", "own rows") for one in summaries) if numbered is None else numbered
        self.id_type = np.dtype(np.int64) if self.numbered else _id_type(placement.labels, summaries)
        if not self.numbered and numbered is None:
            require_distinct_ids(placement, summaries)
        self._starts = np.cumsum([0, *(summary.n_items for summary in summaries)])
        self.infos = [
            ShardInfo(one, int(self._starts[at]) if self.numbered else None) for at, one in enumerate(summaries)
        ]
        self.guarantee = weakest(*(summary.guarantee for summary in summaries))
        self._shift = max(summary.shift for summary in possible)
        self._largest_score = max(abs(summary.shift) + 1e21 * summary.max_norm for summary in summaries)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def batch(self, theta: Any, temperature: float, exclude: Any, allow: Any, seed: Seed, purpose: str) -> Batch:
        thetas, single = as_queries(theta, self.width)
        temperature = as_non_negative(temperature, "temperature")
        # Decided here, or some shards could take a tiny temperature for 0 while others did not.
        scale, cold = scale_for(temperature, self._largest_score)
        given = {"exclude": exclude, "allow": allow}
        return Batch(
            thetas=thetas,
            temperature=0.0 if cold else temperature,
            filters={name: self._filter(values, name, len(thetas)) for name, values in given.items()},
            keys=stream_keys(seed, len(thetas), purpose),
            independent=is_per_query(seed),
            single=single,
            cold=cold,
            offset=self._shift * scale,
        )

    def ask(self, batch: Batch, task: Callable[..., Any], *arguments: Any, ids: Array | None = None) -> list[Any]:
        """Return each shard's answer to `task(shard, call, *arguments)`, after one round trip."""
        excluded, allowed = (self._split(batch.filters[name]) for name in ("exclude", "allow"))
        calls = [
            Call(
                info=info,
                thetas=batch.thetas,
                temperature=batch.temperature,
                shift=self._shift,
                keys=[derive(key, "shard", number) for key in batch.keys],
                independent=batch.independent,
                exclude=excluded[number],
                allow=allowed[number],
            )
            for number, info in enumerate(self.infos)
        ]
        replies = self.placement.run(
            lambda submit: [submit.beside(at, task, one, *arguments) for at, one in enumerate(calls)]
        )
        for name, wanted in {**batch.filters, "ids": ids}.items():
            if isinstance(wanted, np.ndarray):
                require_known(np.where(np.any([known[name] for _, known in replies], axis=0), 0, -1), wanted, name)
        return [answer for answer, _ in replies]

    def _filter(self, values: Any, name: str, n_queries: int) -> Array | list[Int64] | None:
        """Return flat ids that only the shards can look up, or else positions: for all queries, or for each."""
        if values is None:
            return None
        if is_sparse(values):
            return sparse_positions(values, name, n_queries, len(self))
        if "bool" in str(getattr(values, "dtype", "")):
            marks = as_array(values, name)
            if marks.shape not in ((len(self),), (n_queries, len(self))):
                raise InputError(f"{name} is a boolean mask of shape {marks.shape}, but there are {len(self)} items")
            return [np.flatnonzero(row) for row in np.atleast_2d(marks)]
        ids = as_ids(values, name)
        if ids.ndim > 1:
            raise InputError(f"{name} must be a flat collection of ids, or a sparse matrix with a row for each query")
        ids = ids.reshape(-1)
        if not self.numbered:
            return ids
        rows = np.full(ids.shape, -1) if ids.dtype.kind == "O" else ids.astype(np.int64)
        return [require_known(np.where(rows < len(self), rows, -1), ids, name)]

    def _split(self, given: Array | list[Int64] | None) -> Sequence[Array | list[Int64] | None]:
        if not isinstance(given, list):
            return [given] * len(self.infos)
        ordered = [np.sort(positions) for positions in given]
        cuts = [positions.searchsorted(self._starts) for positions in ordered]
        return [
            [positions[cut[at] : cut[at + 1]] - start for positions, cut in zip(ordered, cuts, strict=True)]
            for at, start in enumerate(self._starts[:-1])
        ]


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
