"""`View`, a model seen through a standing filter."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from softdraw._base.ids import require_kind, require_known
from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Filter, Ids, Seed
from softdraw._catalogue.local_request import LocalRequest
from softdraw._catalogue.subsets import IdSet, ViewCache, ViewScope, standing_filter
from softdraw._loglinear.filterable import View
from softdraw._loglinear.snapshot import Snapshot
from softdraw._queries.arguments import Arguments, Conditions
from softdraw._queries.filters import standing_groups


class LocalView(View):
    """A view of a `LogLinear`, which `current` gives a snapshot of."""

    def __init__(self, current: Callable[[], Snapshot], filters: tuple[IdSet, ...]) -> None:
        self._current, self._cache = current, ViewCache(filters)

    def __len__(self) -> int:
        return self._scope(self._current()).size

    @property
    def width(self) -> int:
        return self._current().catalogue.width

    @property
    def guarantee(self) -> Guarantee:
        return self._current().guarantee

    @property
    def fingerprint(self) -> str:
        return self._current().catalogue.fingerprint

    @property
    def version(self) -> int:
        return self._current().catalogue.version

    @property
    def ids(self) -> Array:
        return self._scope(self._current()).ids

    def _where(self, allow: Filter | None, exclude: Filter | None, ignore_unknown: bool, columns: Ids | None) -> View:
        snapshot, filters = self._current(), self._cache.filters
        catalogue = snapshot.catalogue
        for name, (items, by_position) in standing_groups(allow, exclude, catalogue, columns).items():
            found = None if by_position else catalogue.find(items)
            if found is not None and ignore_unknown:
                require_kind(items, catalogue.base.ids.is_text, name)
            elif found is not None:
                require_known(found, items, name, padded=True)
            filters += (standing_filter(catalogue, items, found, allows=name == "allow"),)
        view = LocalView(self._current, filters)
        view._scope(snapshot)  # pay now, and not in the first request
        return view

    def _request(self, theta: ArrayLike, conditions: Conditions, seed: Seed, purpose: str) -> LocalRequest:
        snapshot = self._current()
        scope = self._scope(snapshot)
        arguments = Arguments.checked(theta, conditions, seed, purpose, snapshot.catalogue)
        return LocalRequest(scope, snapshot.execution, arguments, snapshot.guarantee)

    def _scope(self, snapshot: Snapshot) -> ViewScope:
        return self._cache.scope(snapshot.catalogue, snapshot.settings)
