"""Read a backend's bounds back row by row, so that they can be compared with the true logits."""

from collections.abc import Iterator

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._race.bounds import NO_ROWS, Bounds, Layout, Need, Query, Scratch, product_rounding
from softdraw._race.kernels.masses import Envelope
from softdraw._race.kernels.screen import Screen
from softdraw._race.kernels.shortfall import screen_slots, write_slot_bounds
from softdraw._race.listings import Listings
from softdraw._race.passes.tiles import product_bounds


def bounds_by_depth(bounds: Bounds, query: Query) -> list[Float64]:
    """Return a bound for each row, shape (N,): after `fill`, after each of `Bounds.depths`, and from any screen.

    A screen's records are also read by passes, which round otherwise, so that last entry is the lower of the two.
    The list is empty if the backend declines the query. A row that `fill` returns is always scored, and gets +inf.
    """
    return [_by_row(found, bounds.layout, listed) for found, listed in _depths(bounds, query)]


def lowest_bounds(bounds: Bounds, query: Query) -> Float64 | None:
    """Return the least bound that each row could get; None if the query would get no bounds."""
    if (first := next(depths := _depths(bounds, query), None)) is None:
        if not bounds.code_width:
            return None
        # A filter or a view may still take it to a pass.
        first = _from_pass(bounds, bounds.screen(bounds.workspace()), query), NO_ROWS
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
        screened = _screened(screen, envelope.first_listed)
        yield np.minimum(screened, _from_pass(bounds, screen, query)) if bounds.code_width else screened, listed


def slot_bounds(envelope: Envelope) -> Float64:
    """Return the bound of each of the index's slots, whatever the kind of its block."""
    found = np.empty(envelope.first_listed)
    write_slot_bounds(envelope, found)
    return found


def _screened(screen: Screen, n_slots: int) -> Float64:
    found = np.empty(n_slots)
    screen_slots(screen, np.arange(n_slots), found)
    return found


def _from_pass(bounds: Bounds, screen: Screen, query: Query) -> Float64:
    """Return each slot's bound from a pass, with the least margin that any route adds to it."""
    codes = bounds.short_codes()
    by_row = np.empty(bounds.layout.n_rows, np.float32)
    listing = Listings(len(by_row), None).of(None, codes)
    product_bounds(codes, listing, query.theta[None], np.array([query.scale]), by_row)
    by_slot = by_row[codes.slot_rows].astype(np.float64) + product_rounding(query)
    return by_slot + screen.bias.astype(np.float64) * query.scale if len(screen.bias) else by_slot


def _by_row(by_slot: Float64, layout: Layout, listed: Int64) -> Float64:
    by_row = np.full(layout.n_rows + 1, -np.inf)  # padding, row −1, goes to the spare place at the end
    if len(layout.slot_rows):
        by_row[layout.slot_rows] = by_slot
    else:
        by_row[:-1] = by_slot[: layout.n_rows]
    by_row[listed] = np.inf
    return by_row[:-1]
