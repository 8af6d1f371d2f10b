"""Check the `boost` argument."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.labels import Labels, are_plain_integers, in_query_order, item_positions, labels_of
from softdraw._base.types import Array, Float64
from softdraw._base.validate import as_real
from softdraw._queries.filters import ItemSpace, is_collection


class ItemBoost(NamedTuple):
    """Distinct ids, and what is added to their biases."""

    ids: Array
    amounts: Float64


def as_boosts(values: Any, n_queries: int, query_labels: Labels, space: ItemSpace) -> Sequence[ItemBoost]:
    """Return one boost for all queries, or one for each."""
    is_series_of_mappings = labels_of(values) is not None and getattr(values, "dtype", None) == np.dtype(object)
    if hasattr(values, "items") and not is_series_of_mappings:
        return [_boost(values, "boost", space)]
    values = in_query_order(values, "boost", n_queries, query_labels, may_lack=True)
    entries = list(values) if is_collection(values) else [values]
    if len(entries) != n_queries or not all(one is None or hasattr(one, "items") for one in entries):
        raise InputError(f"boost must be one mapping from id to number, or a list of {n_queries}, one for each query")
    return [_boost({} if one is None else one, f"boost for query {at}", space) for at, one in enumerate(entries)]


def _boost(mapping: Any, name: str, space: ItemSpace) -> ItemBoost:
    labels = labels_of(mapping)
    may_be_a_column = labels is not None and are_plain_integers(labels) and len(labels) == len(space)
    if may_be_a_column and item_positions(labels, name, len(space), space.positions_of) is None:
        raise InputError(
            f"{name} has row numbers for labels, but must map ids to numbers: give it the ids as its index"
        )
    pairs = list(mapping.items())
    for key, value in pairs:
        if isinstance(value, bool | np.bool_):
            raise InputError(
                f"{name} gives {value} for {key!r}, but boosts are numbers added to the bias, as in {{{key!r}: 1.5}}; "
                "-inf or exclude= bars an item"
            )
    ids = as_ids([key for key, _ in pairs], name)
    amounts = as_real([value for _, value in pairs], name).astype(float)
    if ids.ndim != 1 or amounts.shape != ids.shape or len(set(ids.tolist())) < len(ids):
        raise InputError(f"{name} must map each id, once, to one number")
    is_invalid = ~(amounts < 1e100)  # NaN too
    if is_invalid.any():
        at = int(is_invalid.argmax())
        raise InputError(f"{name} gives {amounts[at]} for {ids.item(at)!r}; use -inf or a number under 1e100")
    return ItemBoost(ids, amounts)
