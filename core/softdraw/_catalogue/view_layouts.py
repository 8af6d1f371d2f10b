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
        The catalogue's version at the view's latest request.
    was_asked
        Whether there has been a request since the index was last replaced.
    """

    subset: BaseSubset
    rows: ViewRows | None = None
    last_asked: int = 0
    was_asked: bool = False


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
                    layout = self._laid_out(whole, layout and layout.subset)
                    with _REGISTERING:
                        whole.view_layouts[self] = layout
        layout.last_asked = whole.version
        layout.was_asked = True
        return cast(ViewRows, layout.rows)

    def _laid_out(self, whole: RowSet, subset: BaseSubset | None) -> _Layout:
        """Reuse a `subset` of the same base, if the view's match still picks the same rows."""
        catalogue = whole.catalogue
        matching = None
        in_base = None
        if self.match:
            matching = passes(self.match, catalogue.attributes)
            matching[catalogue.removed] = False  # a saved copy does not have their attributes
            in_base = matching[: len(catalogue.base.features)]
        if subset is None or not subset.has_match(in_base, catalogue.removed):
            subset = BaseSubset(catalogue.base, whole.settings, self.filters, in_base)
        rows = ViewRows(whole, subset, self.filters, matching)
        rows.prepare()
        return _Layout(subset, rows)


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
        subset = layout.subset.on_base(new_base)
        is_busy = new.version - layout.last_asked <= _CHANGES_WHILE_BUSY
        # A new layout takes long, so it is made for any view that has been used at all since the last.
        if is_busy or (subset is None and layout.was_asked):
            following = view._laid_out(new, subset)
        elif subset is not None:
            following = _Layout(subset)
        else:
            continue
        following.last_asked = layout.last_asked
        following.was_asked = layout.was_asked and subset is not None
        carried[view] = following
