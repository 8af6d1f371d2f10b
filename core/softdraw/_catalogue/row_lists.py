"""Look up the ids of a call's filter, all at once, into lists of rows in CSR form."""

from typing import NamedTuple

import numpy as np

from softdraw._base.ids import require_kind, require_known
from softdraw._base.types import Array, Int64
from softdraw._catalogue.catalogue import Catalogue
from softdraw._jit.decorators import kernel
from softdraw._queries.filters import Group, Selection
from softdraw._race.bounds import NO_ROWS
from softdraw._race.kernels.masks import places_among


class RowLists(NamedTuple):
    """What a filter selects for each query, or once for all of them.

    Attributes
    ----------
    rows, starts
        Entry i lists `rows[starts[i] : starts[i + 1]]`.
    others
        The entries that are not lists: a mask over positions as it came, or None where nothing was given.
    """

    rows: Int64
    starts: Int64
    others: dict[int, Array | None]

    @property
    def n_entries(self) -> int:
        return len(self.starts) - 1

    def entry(self, at: int) -> Array | None:
        """Return what it selects for the query at this position."""
        at %= len(self.starts) - 1
        return self.others[at] if at in self.others else self.rows[self.starts[at] : self.starts[at + 1]]

    def extended(self, more: Int64) -> "RowLists":
        """Return a list for each query, with its row of `more`, shape (B, k), added. Row −1 is left out."""
        return RowLists(*_extended(self.rows, self.starts, np.array(more, order="C")), {})


NO_LISTS = RowLists(NO_ROWS, np.zeros(2, np.int64), {0: None})


def look_up(selection: Selection, name: str, ignore_unknown: bool, catalogue: Catalogue, view_rows: Int64) -> RowLists:
    """Look up the argument `name`.

    A view that numbers its rows afresh gives the catalogue's row for each, in order, and gets its own numbers. For any
    other set of rows, `view_rows` is empty.
    """
    others: dict[int, Array | None] = {}
    listed = []
    starts = [0]
    for at, group in enumerate(selection):
        size = 0
        if group is None or group.items.dtype.kind == "b":
            others[at] = None if group is None else group.items
        elif size := len(group.items):
            listed.append(group)
        starts.append(starts[-1] + size)
    own_starts = np.array(starts)
    if not listed:
        return RowLists(NO_ROWS, own_starts, others)

    # Groups are looked up together only if they are of one kind: NumPy would make floats of int64 beside uint64.
    if len(listed) > 1 and len({(group.items.dtype, group.by_position) for group in listed}) == 1:
        listed = [Group(np.concatenate([group.items for group in listed]), listed[0].by_position)]
    is_unchecked = catalogue.ids_are_rows and len(listed) == 1 and listed[0].items.dtype == np.int64
    if is_unchecked:
        rows = listed[0].items.copy()
    else:
        rows = np.concatenate([_catalogue_rows(group, name, ignore_unknown, catalogue) for group in listed])
    n_kept, n_unknown = _keep_own(rows, own_starts, catalogue.n_rows, view_rows)
    if is_unchecked and n_unknown:
        _catalogue_rows(listed[0], name, ignore_unknown, catalogue)  # refuses all but padding and what is ignored
    return RowLists(rows[:n_kept], own_starts, others)


def _catalogue_rows(group: Group, name: str, ignore_unknown: bool, catalogue: Catalogue) -> Int64:
    if group.by_position:
        return catalogue.rows_at(group.items)
    return find_rows(catalogue, group.items, name, ignore_unknown)


def find_rows(catalogue: Catalogue, ids: Array, name: str, ignore_unknown: bool) -> Int64:
    """Return the catalogue's row for each id of the argument `name`; −1 for padding, and for an id that is ignored."""
    rows = catalogue.find(ids)
    if ignore_unknown:
        require_kind(ids, catalogue.base.ids.is_text, name)
        return rows
    return require_known(rows, ids, name, padded=True)


@kernel
def _keep_own(rows: Int64, starts: Int64, n_rows: int, view_rows: Int64) -> tuple[int, int]:
    """Do the keeping and numbering of `look_up` in place. Return how many rows are kept, and how many are no row."""
    places = places_among(rows, view_rows) if len(view_rows) else rows
    n_kept = 0
    n_unknown = 0
    start = 0
    for entry in range(1, len(starts)):
        for at in range(start, starts[entry]):
            is_known = 0 <= rows[at] < n_rows
            place = places[at]
            rows[n_kept] = place
            n_kept += is_known & (place >= 0)
            n_unknown += not is_known
        start = starts[entry]
        starts[entry] = n_kept
    return n_kept, n_unknown


@kernel
def _extended(rows: Int64, starts: Int64, more: Int64) -> tuple[Int64, Int64]:
    n_entries = len(starts) - 1
    joined = np.empty(len(rows) * (len(more) // n_entries) + more.size, np.int64)
    joined_starts = np.zeros(len(more) + 1, np.int64)
    end = 0
    for at in range(len(more)):
        for some in (rows[starts[at % n_entries] : starts[at % n_entries + 1]], more[at]):
            for row in some:
                if row >= 0:
                    joined[end] = row
                    end += 1
        joined_starts[at + 1] = end
    return joined, joined_starts
