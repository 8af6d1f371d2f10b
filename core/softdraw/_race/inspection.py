"""Read a backend's bounds back row by row, so that they can be compared with the true logits."""

from collections.abc import Iterator

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._race.bounds import Bounds, Layout, Need, Query, Scratch
from softdraw._race.kernels.masses import Envelope
from softdraw._race.kernels.screen import Screen
from softdraw._race.kernels.shortfall import screen_slots, write_slot_bounds


def bounds_by_depth(bounds: Bounds, query: Query) -> list[Float64]:
    """Return a bound for each row, shape (N,): after `fill`, after each of `Bounds.depths`, and from any screen.

    The list is empty if the backend declines the query. A row that `fill` returns is always scored, and gets +inf.
    """
    return [_by_row(found, bounds.layout, listed) for found, listed in _depths(bounds, query)]


def lowest_bounds(bounds: Bounds, query: Query) -> Float64 | None:
    """Return the least of `bounds_by_depth` for each row; None if the backend declines the query."""
    if (first := next(depths := _depths(bounds, query), None)) is None:
        return None
    lowest, listed = first
    for found, _ in depths:
        np.minimum(lowest, found, out=lowest)
    return _by_row(lowest, bounds.layout, listed)


def _depths(bounds: Bounds, query: Query) -> Iterator[tuple[Float64, Int64]]:
    """Yield bounds by slot, each with the listed rows."""
    envelope = bounds.layout.envelope(0, np.zeros(0, np.uint8))
    workspace = bounds.workspace()
    if (listed := bounds.fill(Scratch(envelope, workspace), query, Need())) is None:
        return
    yield slot_bounds(envelope), listed
    for _ in bounds.depths(envelope, workspace, query):
        yield slot_bounds(envelope), listed
    if len((screen := bounds.screen(workspace)).records):
        yield _screened(screen, envelope.first_listed), listed


def slot_bounds(envelope: Envelope) -> Float64:
    """Return the bound of each of the index's slots, whatever the kind of its block."""
    found = np.empty(envelope.first_listed)
    write_slot_bounds(envelope, found)
    return found


def _screened(screen: Screen, n_slots: int) -> Float64:
    found = np.empty(n_slots)
    screen_slots(screen, np.arange(n_slots), found)
    return found


def _by_row(by_slot: Float64, layout: Layout, listed: Int64) -> Float64:
    by_row = np.full(layout.n_rows + 1, -np.inf)  # padding, row −1, goes to the spare place at the end
    if len(layout.slot_rows):
        by_row[layout.slot_rows] = by_slot
    else:
        by_row[:-1] = by_slot[: layout.n_rows]
    by_row[listed] = np.inf
    return by_row[:-1]
