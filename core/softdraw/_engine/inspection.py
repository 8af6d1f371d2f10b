"""Read a backend's bounds back row by row, so that they can be compared with the true logits."""

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._engine.envelope import Bounds, Layout, Query
from softdraw._kernels.masses import TILE, Envelope


def bounds_by_depth(bounds: Bounds, query: Query, *, first_only: bool = False) -> list[Float64]:
    """Return a bound for each row, shape (N,), after `fill` and then after each of `Bounds.depths`.

    The list is empty if the backend declines the query. A row that it lists apart is scored exactly, and gets +inf.
    """
    envelope, workspace = bounds.layout.envelope(0, np.zeros(0, np.uint8)), bounds.workspace()
    if (listed := bounds.fill(envelope, workspace, query, 0.0)) is None:
        return []
    found = [_by_row(envelope, bounds.layout, listed)]
    if not first_only:
        found += [_by_row(envelope, bounds.layout, listed) for _ in bounds.depths(envelope, workspace, query)]
    return found


def _by_row(envelope: Envelope, layout: Layout, listed: Int64) -> Float64:
    flat = np.repeat(envelope.block_flat, np.diff(layout.block_tiles) * TILE)
    by_slot = np.where(np.isnan(flat), envelope.upper, flat)
    by_row = np.full(layout.n_rows + 1, -np.inf)  # padding, row −1, goes to the spare place at the end
    if len(layout.slot_rows):
        by_row[layout.slot_rows] = by_slot
    else:
        by_row[:-1] = by_slot[: layout.n_rows]
    by_row[listed] = np.inf
    return by_row[:-1]
