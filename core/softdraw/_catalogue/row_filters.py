"""A call's filters and boosts in the solver's rows."""

from collections.abc import Callable

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._catalogue.plans import NO_BOOST, RowBoost, allowed_from
from softdraw._catalogue.scope import Scope
from softdraw._queries.arguments import Arguments
from softdraw._queries.filters import NO_SELECTION, Selection
from softdraw._queries.request_keys import digest, set_digest
from softdraw._race.bounds import NO_ROWS
from softdraw._race.job import RowFilter

NO_FILTER = RowFilter()
_NO_ROWS: list[Array | None] = [None]
Find = Callable[[Array, str, int], Int64]


class RowFilters:
    """Ids are looked up at once, so that a bad one is an error before any work. Masks wait until their query's turn.

    `find(ids, name, group)` gives the catalogue's rows, or −1 for an id that is passed over.
    """

    def __init__(self, scope: Scope, arguments: Arguments, find: Find) -> None:
        self._scope, self._boosts = scope, [NO_BOOST]
        self._excluded = (
            _NO_ROWS if arguments.exclude is NO_SELECTION else self._rows(arguments.exclude, "exclude", find)
        )
        self._allowed = _NO_ROWS if arguments.allow is NO_SELECTION else self._rows(arguments.allow, "allow", find)
        if arguments.boosts:
            self._boosts = [
                self._boost(find(ids, "boost", at), amounts) for at, (ids, amounts) in enumerate(arguments.boosts)
            ]
        self._shared = self._combined(0) if len(self._excluded) == len(self._allowed) == 1 else None

    def row_filter(self, at: int) -> RowFilter:
        return self._shared or self._combined(at)

    def boost(self, at: int) -> RowBoost:
        return self._boosts[at % len(self._boosts)]

    def digests(self) -> list[list[bytes]]:
        """Describe the exclusions, the allowed rows and the boosts: each for every query, or once for all."""
        excluded = [self._digest(NO_ROWS if rows is None else rows) for rows in self._excluded]
        allowed = [b"all" if rows is None else self._digest(rows) for rows in self._allowed]
        boosts = [digest(boost.rows.tobytes(), boost.amounts.tobytes()) for boost in self._boosts]
        return [excluded, allowed, boosts]

    def _digest(self, rows: Array) -> bytes:
        scope = self._scope
        if rows.dtype == bool:
            rows = scope.own_mask(scope.catalogue.row_mask(rows))
        return set_digest(rows, scope.solver.n_rows)

    def own_bytes(self, row_filter: RowFilter) -> int:
        """Return the memory that one query's filter takes, besides what all queries share."""
        if row_filter is self._shared:
            return 0
        is_shared = self._shared is not None or row_filter.allowed is (self._scope.standing or NO_FILTER).allowed
        return row_filter.excluded.nbytes + (
            0 if is_shared or row_filter.allowed is None else row_filter.allowed.nbytes
        )

    def _rows(self, selection: Selection, name: str, find: Find) -> list[Array | None]:
        scope = self._scope
        found: list[Array | None] = []
        for at, group in enumerate(selection):
            if group is None or group.items.dtype == bool:
                found.append(None if group is None else group.items)
                continue
            items, by_position = group
            rows = scope.own_rows(scope.catalogue.rows_at(items) if by_position else find(items, name, at))
            found.append(rows[rows >= 0])
        return found

    def _boost(self, catalogue_rows: Int64, amounts: Float64) -> RowBoost:
        rows = self._scope.own_rows(catalogue_rows)
        order = np.argsort(rows)[np.count_nonzero(rows < 0) :]
        return RowBoost(rows[order], amounts[order])

    def _combined(self, at: int) -> RowFilter:
        excluded, allowed = self._excluded[at % len(self._excluded)], self._allowed[at % len(self._allowed)]
        scope, row_filter = self._scope, self._scope.standing or NO_FILTER
        if excluded is not None and excluded.dtype == bool:
            row_filter = row_filter.within(~scope.own_mask(scope.catalogue.row_mask(excluded)))
        elif excluded is not None:
            row_filter = row_filter.without(excluded)
        if allowed is not None and allowed.dtype == bool:
            row_filter = row_filter.within(scope.own_mask(scope.catalogue.row_mask(allowed)))
        elif allowed is not None:
            row_filter = row_filter.within(allowed_from(allowed, scope.solver.n_rows))
        return row_filter
