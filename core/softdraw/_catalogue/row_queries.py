"""A call's queries as a race needs them: with filters and boosts in row numbers, and with their final keys."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from softdraw._base.attributes import Attributes
from softdraw._base.types import Array, Float64, Int64
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.row_lists import NO_LISTS, RowLists, find_rows, look_up
from softdraw._queries.filters import NO_SELECTION
from softdraw._queries.matches import Match, passes
from softdraw._queries.queries import Queries, Truncation
from softdraw._queries.request_keys import digest, request_keys, set_digest
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.columns import ColumnScales
from softdraw._race.held import HeldRounds
from softdraw._race.kernels.scoring import score_parts
from softdraw._race.planning import Execution
from softdraw._race.row_filter import RowFilter, distinct_in_order, is_among


class RowBoost(NamedTuple):
    rows: Int64  # in order
    amounts: Float64


_UNBOOSTED = [RowBoost(NO_ROWS, np.empty(0))]
_NO_BOOST = digest(b"", b"")
_NO_ITEMS = set_digest(NO_ROWS, 0)
_MOST_REMEMBERED_BYTES = 1 << 25


class Numbering(Protocol):
    """The part of `RowSet` that turns a catalogue's rows into its own."""

    catalogue: Catalogue
    catalogue_rows: Int64
    standing: RowFilter
    threads: int

    @property
    def bounded(self) -> BoundedRows: ...
    @property
    def has_extreme_biases(self) -> bool: ...
    @property
    def digest(self) -> bytes: ...
    @property
    def attributes(self) -> Attributes: ...
    def own_rows(self, rows: Int64) -> Int64: ...
    def own_mask(self, marks: Array) -> Array: ...


class RowQueries:
    """Ids are looked up at once, so that a bad one is an error before any work. Masks wait until their query's turn.

    The methods take a query's position in the batch.

    Attributes
    ----------
    given
        The queries as they were checked.
    is_plain
        Whether a race can hold every row of every query, so that none is to be scored one by one.
    excluded
        The rows that `exclude` selects.
    common_filter
        What every query has besides its list in `excluded`; None if they differ in that too.
    keys
        Their random keys. In a seeded call each now depends on all that shapes its query's distribution.
    held
        Where one query keeps its envelope between tasks, if it does.
    """

    held: HeldRounds | None = None

    def __init__(self, rows: Numbering, given: Queries) -> None:
        self.given = given
        self.bounded = rows.bounded
        self.execution = Execution(rows.threads, given.is_independent, given.forced_route)
        self.is_plain = not (given.boosts or given.truncation or rows.has_extreme_biases)
        self._rows = rows
        self.excluded = NO_LISTS
        self._allowed = NO_LISTS
        if given.exclude is not NO_SELECTION:
            self.excluded = look_up(given.exclude, "exclude", given.ignore_unknown, rows.catalogue, rows.catalogue_rows)
        if given.allow is not NO_SELECTION:
            self._allowed = look_up(given.allow, "allow", given.ignore_unknown, rows.catalogue, rows.catalogue_rows)
        # This has an entry for every query, or one that all share.
        self._boosts = [self._look_up_boost(*boost) for boost in given.boosts] if given.boosts else _UNBOOSTED

        self._recent_marks: dict[Match, Array] = {}
        self.common_filter: RowFilter | None = rows.standing
        if given.matches or self._allowed is not NO_LISTS or (self.excluded is not NO_LISTS and self.excluded.others):
            has_masks = any(entry is not None for entry in self.excluded.others.values())
            is_common = self._allowed.n_entries == 1 and (self.excluded.n_entries == 1 or not has_masks)
            self.common_filter = self._without_list(0) if is_common and len(set(given.matches)) <= 1 else None
        self.keys = request_keys(given, rows.digest, self._digests()) if given.is_seeded else given.keys

    @property
    def columns(self) -> ColumnScales:
        """What an estimate of E[x] needs to know of the features."""
        return self._rows.catalogue.columns

    def query(self, at: int) -> Query:
        return self.bounded.query(self.given.thetas[at], self.given.scales.item(at))

    def row_filter(self, at: int) -> RowFilter:
        row_filter = self.common_filter or self._without_list(at)
        excluded = None if self.excluded is NO_LISTS else self.excluded.entry(at)
        return row_filter if excluded is None or excluded.dtype.kind == "b" else row_filter.without(excluded)

    def boost(self, at: int) -> RowBoost:
        return self._boosts[at % len(self._boosts)]

    def logit_terms(self, at: int, rows: Int64) -> tuple[Float64, Float64]:
        """Return the rows' products, and their biases with any boosts. A logit is `products + biases * scale`."""
        given = self.given
        plain_rows = rows.copy()  # so that the kernel meets one kind of array
        products, biases = score_parts(self.bounded.table, plain_rows, given.thetas[at], given.scales.item(at))
        boost = self.boost(at)
        if len(boost.rows):
            is_boosted = is_among(rows, boost.rows)
            biases[is_boosted] += boost.amounts[boost.rows.searchsorted(rows[is_boosted])]
        return products, biases

    def own_bytes(self, row_filter: RowFilter) -> int:
        """Return the memory that one query's filter takes, besides what all queries share."""
        allowed = row_filter.allowed
        is_shared = self.common_filter is not None or allowed is self._rows.standing.allowed
        n_bytes = 0 if allowed is None or is_shared else allowed.nbytes
        # A list of exclusions is a slice of `excluded`, unless it was joined to a view's.
        return n_bytes + row_filter.excluded.nbytes if len(self._rows.standing.excluded) else n_bytes

    def _look_up_boost(self, ids: Array, amounts: Float64) -> RowBoost:
        rows = self._rows.own_rows(find_rows(self._rows.catalogue, ids, "boost", self.given.ignore_unknown))
        order = np.argsort(rows)[np.count_nonzero(rows < 0) :]
        return RowBoost(rows[order], amounts[order])

    def _without_list(self, at: int) -> RowFilter:
        """Return a query's filter but for any list of exclusions."""
        excluded = self.excluded.entry(at)
        allowed = self._allowed.entry(at)
        row_filter = self._rows.standing
        matches = self.given.matches
        if matches and (match := matches[at % len(matches)]):
            row_filter = row_filter.within(self._marks(match))
        if excluded is not None and excluded.dtype == bool:
            row_filter = row_filter.within(~self._row_mask(excluded))
        if allowed is not None and allowed.dtype == bool:
            row_filter = row_filter.within(self._row_mask(allowed))
        elif allowed is not None:
            row_filter = row_filter.within(distinct_in_order(allowed, self.bounded.n_rows))
        return row_filter

    def _marks(self, match: Match) -> Array:
        """Mark the rows that pass. Queries with one match get the very same array, and so can share a pass."""
        marks = self._recent_marks.get(match)
        if marks is None:
            marks = passes(match, self._rows.attributes)
            if len(self._recent_marks) * marks.nbytes < _MOST_REMEMBERED_BYTES:
                self._recent_marks[match] = marks
        return marks

    def _row_mask(self, by_position: Array) -> Array:
        return self._rows.own_mask(self._rows.catalogue.row_mask(by_position))

    def _digests(self) -> list[list[bytes]]:
        """Describe the exclusions, the allowed rows and the boosts: each for every query, or once for all."""
        excluded = self._list_digests(self.excluded, _NO_ITEMS)
        allowed = self._list_digests(self._allowed, b"all")
        boosts = [_NO_BOOST]
        if self._boosts is not _UNBOOSTED:
            boosts = [digest(boost.rows.tobytes(), boost.amounts.tobytes()) for boost in self._boosts]
        if matches := self.given.matches:
            n_entries = max(len(allowed), len(matches))
            described = [repr(match).encode() if match else b"" for match in matches]
            allowed = [allowed[at % len(allowed)] + described[at % len(described)] for at in range(n_entries)]
        return [excluded, allowed, boosts]

    def _list_digests(self, lists: RowLists, if_none: bytes) -> list[bytes]:
        digests = []
        for at in range(lists.n_entries):
            rows = lists.entry(at)
            if rows is None:
                digests.append(if_none)
            else:
                digests.append(set_digest(self._row_mask(rows) if rows.dtype == bool else rows, self.bounded.n_rows))
        return digests


class RowVariants(RowQueries):
    """One query of a batch, with another θ and truncation, as a batch that asks it once for each of some filters."""

    def __init__(self, batch: RowQueries, at: int, theta: Float64, truncation: Truncation | None = None) -> None:
        self.given = batch.given.picked([at])
        self.given.thetas[0] = theta
        self.given.truncation = truncation
        self.bounded = batch.bounded
        self.execution = batch.execution._replace(is_one_query=True)
        self.is_plain = not (batch.given.boosts or truncation or batch._rows.has_extreme_biases)
        self.common_filter = None
        self._rows = batch._rows
        self._boosts = [batch.boost(at)]
        self._filters: Sequence[RowFilter] = ()

    def under(self, filters: Sequence[RowFilter], keys: list[int]) -> "RowVariants":
        """Take these filters in the place of all that it had, with a key for each."""
        if len(filters) != len(self.given):
            self.given = self.given.picked([0] * len(filters))
        self._filters = filters
        self.keys = keys
        return self

    def row_filter(self, at: int) -> RowFilter:
        return self._filters[at]
