"""A sharded model seen through a standing filter. Each shard keeps a view of its own items."""

from softdraw._base.results import Guarantee
from softdraw._loglinear.filterable import StandingFilter, View
from softdraw._queries.filters import Group, not_for_shards, standing_groups
from softdraw.distributed._catalogue import ShardedCatalogue
from softdraw.distributed._rows import ShardedRows, StandingFilters


class ShardedView(View):
    """`outer` has the filters of the view that this one narrows, if any, and `own` those that it adds."""

    def __init__(
        self, catalogue: ShardedCatalogue, outer: list[tuple[str, Group]], own: dict[str, Group], ignore_unknown: bool
    ) -> None:
        # Copied, since a lost shard gets the filters again, and the caller may have changed its arrays by then.
        groups = [*outer, *((name, group._replace(items=group.items.copy())) for name, group in own.items())]
        self._catalogue = catalogue
        self._filters = StandingFilters(catalogue, groups)
        self._size = self._current().open_view(len(outer), ignore_unknown)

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

    def _where(self, wanted: StandingFilter) -> View:
        return sharded_view(self._catalogue, self._filters.groups, wanted)

    def _current(self) -> ShardedRows:
        return ShardedRows(self._catalogue, self._filters)


def sharded_view(catalogue: ShardedCatalogue, earlier: list[tuple[str, Group]], wanted: StandingFilter) -> View:
    """Return a view with the `earlier` filters and a new one."""
    if wanted.match is not None:
        raise not_for_shards("match")
    own = standing_groups(wanted.allow, wanted.exclude, catalogue, wanted.columns)
    return ShardedView(catalogue, earlier, own, wanted.ignore_unknown)
