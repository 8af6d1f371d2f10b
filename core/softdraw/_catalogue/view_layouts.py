"""Keep each view's rows with the model's current version, and not with the view.

An idle view then holds nothing of an old catalogue. A busy one is laid out by whoever changes the model, before the
change can be seen, so that no request waits for that.
"""

import weakref
from dataclasses import dataclass
from typing import Any, cast

from softdraw._base.threads import ForkSafeLock
from softdraw._catalogue.row_set import RowSet
from softdraw._catalogue.subsets import BaseSubset, IdSet, ViewRows
from softdraw._queries.matches import Match, passes

# A view is busy until this many changes have passed since its last request.
_CHANGES_WHILE_BUSY = 4


@dataclass
class _Layout:
    """One view's rows.

    Attributes
    ----------
    rows
        None if they are yet to be made from `subset`, for this version.
    last_asked
        The version of the latest request on this base; None if there has been none.
    """

    subset: BaseSubset
    rows: ViewRows | None
    last_asked: int | None


class ViewFilters:
    """All that a view holds: its filters on ids, and its match."""

    def __init__(self, filters: tuple[IdSet, ...], match: Match = ()) -> None:
        self.filters = filters
        self.match = match
        self._lock = ForkSafeLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ViewFilters, (tuple(one.detached() for one in self.filters), self.match)

    def within(self, whole: RowSet) -> ViewRows:
        """Return the view's rows among a model's."""
        layout = whole.view_layouts.get(self)
        if layout is None or layout.rows is None:
            with self._lock:  # so that threads which ask together do the work once
                layout = whole.view_layouts.get(self)
                if layout is None or layout.rows is None:
                    layout = self._laid_out(whole, layout and layout.subset, None)
                    with _REGISTERING:
                        whole.view_layouts[self] = layout
        layout.last_asked = whole.version
        return cast(ViewRows, layout.rows)

    def _laid_out(self, whole: RowSet, earlier: BaseSubset | None, last_asked: int | None) -> _Layout:
        base = whole.catalogue.base
        matching = passes(self.match, whole.catalogue.attributes) if self.match else None
        in_base = None if matching is None else matching[: len(base.features)]
        subset = earlier and earlier.reused_for(base, in_base)
        subset = subset or BaseSubset(base, whole.settings, self.filters, in_base)
        rows = ViewRows(whole, subset, self.filters, matching)
        rows.prepare()
        return _Layout(subset, rows, last_asked)


_REGISTERING = ForkSafeLock()


def carry_views_over(old: RowSet, new: RowSet) -> None:
    """Lay out the busy views of a model's rows for its next version. The others keep only what is still of use."""
    with _REGISTERING:
        layouts: list[tuple[ViewFilters, _Layout]] = list(old.view_layouts.items())
    old_base = old.catalogue.base
    new_base = new.catalogue.base
    carried: weakref.WeakKeyDictionary[ViewFilters, _Layout] = new.view_layouts
    for view, layout in layouts:
        if new_base.ids is not old_base.ids:
            view.filters = tuple(one.detached() for one in view.filters)
        if new_base is not old_base:
            if layout.last_asked is not None:
                carried[view] = view._laid_out(new, layout.subset, None)
        elif layout.last_asked is not None and new.version - layout.last_asked <= _CHANGES_WHILE_BUSY:
            carried[view] = view._laid_out(new, layout.subset, layout.last_asked)
        else:
            carried[view] = _Layout(layout.subset, None, layout.last_asked)
