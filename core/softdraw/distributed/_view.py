"""A sharded model seen through a standing filter. Each shard keeps a view of its own items."""

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.results import Guarantee
from softdraw._base.types import Filter, Ids, Seed
from softdraw._loglinear.filterable import View
from softdraw._queries.arguments import Arguments, Conditions
from softdraw._queries.filters import Group, standing_groups
from softdraw.distributed import _calls
from softdraw.distributed._catalogue import ShardedCatalogue
from softdraw.distributed._request import ShardedRequest, StandingFilters


class ShardedView(View):
    def __init__(
        self, catalogue: ShardedCatalogue, outer: list[tuple[str, Group]], own: dict[str, Group], ignore_unknown: bool
    ) -> None:
        # Copied, since a lost shard gets the filters again, and the caller may have changed its arrays by then.
        groups = [*outer, *((name, group._replace(items=group.items.copy())) for name, group in own.items())]
        self._catalogue, self._filters = catalogue, StandingFilters(catalogue, groups)
        request = self._request(np.zeros(self.width), {"unknown": "ignore" if ignore_unknown else "error"}, 0, "where")
        sizes, found = zip(*request.replies(_calls.size, (), with_filters=True), strict=True)
        for number, (name, group) in enumerate(own.items(), len(outer)):
            if not group.by_position:
                request.require_found(group.items, ("where", number), name, list(found))
        self._size: int = sum(sizes)

    def __len__(self) -> int:
        return self._size

    @property
    def width(self) -> int:
        return self._catalogue.width

    @property
    def guarantee(self) -> Guarantee:
        return self._catalogue.guarantee

    @property
    def fingerprint(self) -> str:
        return self._catalogue.fingerprint

    def _where(self, allow: Filter | None, exclude: Filter | None, ignore_unknown: bool, columns: Ids | None) -> View:
        own = standing_groups(allow, exclude, self._catalogue, columns)
        return ShardedView(self._catalogue, self._filters.groups, own, ignore_unknown)

    def _request(self, theta: ArrayLike, conditions: Conditions, seed: Seed, purpose: str) -> ShardedRequest:
        arguments = Arguments.checked(theta, conditions, seed, purpose, self._catalogue)
        return ShardedRequest(self._catalogue, arguments, self._filters)
