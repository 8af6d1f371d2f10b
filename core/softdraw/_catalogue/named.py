"""Score the rows whose probabilities were asked for. They are left out of the estimate of Z, and added back exactly."""

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._catalogue.row_queries import RowQueries
from softdraw._jit.decorators import kernel
from softdraw._queries.masses import NamedItems
from softdraw._race.kernels.masses import log_add
from softdraw._race.row_filter import is_among


def score_named(
    queries: RowQueries, kept_by_query: dict[int, Int64 | None], named_rows: Int64, with_features: bool
) -> NamedItems:
    """Score the named rows of some queries, given each one's `Part.kept`. Row −1 and barred rows get the bias −inf."""
    shape = (len(kept_by_query), named_rows.shape[1])
    products = np.empty(shape)
    biases = np.empty(shape)
    for place, (at, kept) in enumerate(kept_by_query.items()):
        rows = named_rows[at]
        products[place], biases[place] = queries.logit_terms(at, rows)
        row_filter = queries.row_filter(at)
        if kept is not None:
            biases[place, ~is_among(rows, kept)] = -np.inf
        elif len(row_filter.excluded) or row_filter.allowed is not None:
            biases[place, ~row_filter.admits(rows)] = -np.inf
    if not with_features:
        return NamedItems(products, biases)
    rows = named_rows[list(kept_by_query)]
    features = queries.bounded.table.features_of(rows.ravel()).reshape(*shape, queries.bounded.width)
    return NamedItems(products, biases, features * (rows >= 0)[:, :, None])


def least_named_masses(
    named: NamedItems, rows: Int64, shift: Float64 | float, scales: Float64, replace: bool
) -> Float64:
    """Return a lower bound on the log mass that each query's named `rows` add to every slot's Z, less shift · scale."""
    with np.errstate(over="ignore"):
        logits = named.products + (named.biases - shift) * scales[:, None]
    # Sorting brings an item's repeats together, so that it counts once.
    order = rows.argsort(axis=1) if replace else np.empty((0, 0), np.int64)
    return _least_masses(logits, np.array(rows, order="C"), order, replace)


@kernel
def _least_masses(logits: Float64, rows: Int64, order: Int64, replace: bool) -> Float64:
    masses = np.full(len(rows), -np.inf)
    for at in range(len(rows)):
        for slot in range(rows.shape[1]):
            if replace:
                if slot == 0 or rows[at, order[at, slot]] != rows[at, order[at, slot - 1]]:
                    masses[at] = log_add(masses[at], logits[at, order[at, slot]])
            elif logits[at, slot] > -np.inf or rows[at, slot] < 0:
                # A slate's last slot has the least. If its item is held by another shard, nothing here adds to it.
                masses[at] = logits[at, slot]
    return masses
