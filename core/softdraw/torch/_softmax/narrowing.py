"""Temperatures, filters and boosts for a layer, whose ids are its class numbers."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.ids import is_padding
from softdraw._base.types import Array, Float64, Ids, Int64
from softdraw._catalogue.row_lists import find_rows
from softdraw._catalogue.row_queries import RowBoost, RowQueries
from softdraw._catalogue.row_set import RowSet
from softdraw._loglinear.estimates import as_items
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw._queries.conditions import Conditions
from softdraw._queries.queries import check_queries
from softdraw._race.row_filter import RowFilter, places_of
from softdraw._registry.discovery import dense_backend

_ONLY_FOR_FIXED_ROWS = ("match", "at_most", "slots", "rule", "epsilon", "top_k", "top_p", "min_p")


class Narrowing(NamedTuple):
    """For each of B queries: 1 / temperature, the classes that it allows, and its boosts."""

    n_classes: int
    scales: Float64
    filters: list[RowFilter]
    boosts: list[RowBoost]

    def without(self, named: Int64) -> "Narrowing":
        """Also bar each query's `named` classes, shape (B, k). −1 names none."""
        filters = [own.without(rows[rows >= 0]) for own, rows in zip(self.filters, named, strict=True)]
        return self._replace(filters=filters)

    def offsets_of(self, named: Int64) -> Float64:
        """Return what the `named` classes' biases gain, shape (B, k): a boost, or −inf if barred. −1 is barred."""
        offsets = np.zeros(named.shape)
        for own, rows, row_filter, boost in zip(offsets, named, self.filters, self.boosts, strict=True):
            places = places_of(rows, boost.rows)
            own[places >= 0] = boost.amounts[places[places >= 0]]
            own[(rows < 0) | ~row_filter.admits(rows)] = -np.inf
        return offsets

    def apply(self, logits: Tensor, at: int, classes: Int64 | None, barred_logit: float) -> None:
        """Boost and bar one query's scaled logits, in place. They are those of `classes`, in order, or else of all."""

        def as_tensor(values: Array) -> Tensor:
            return torch.tensor(values, device=logits.device)

        row_filter = self.filters[at]
        boost = self.boosts[at]
        if len(boost.rows):
            places = boost.rows if classes is None else places_of(boost.rows, classes)
            amounts = (boost.amounts[places >= 0] * self.scales[at]).clip(min=barred_logit)
            logits.index_add_(0, as_tensor(places[places >= 0]), torch.from_numpy(amounts).to(logits))
        if row_filter.allowed is not None:
            passes = row_filter.marks(np.ones(self.n_classes, bool))
            logits.masked_fill_(as_tensor(~passes if classes is None else ~passes[classes]), barred_logit)
        elif len(row_filter.excluded):
            places = row_filter.excluded if classes is None else places_of(row_filter.excluded, classes)
            logits.index_fill_(0, as_tensor(places[places >= 0]), barred_logit)

    def conditions(self, some: slice, left_out: Int64) -> Conditions:
        """Return the temperatures and filters of `some` queries, for a model, without the classes `left_out`."""
        filters = self.filters[some]
        return {
            "temperature": 1 / self.scales[some],
            "exclude": [np.concatenate([own.excluded, left_out]) for own in filters],
            "allow": [own.allowed for own in filters],
        }


def read_slates(
    n_classes: int, n_queries: int, ids: Ids, replace: bool, conditions: Any
) -> tuple[Narrowing, Int64, Array]:
    """Check the conditions and ids of a call on a layer, as a model would.

    Returns the conditions; each id's class, shape (B, k), which is −1 for padding and for an ignored id; and a mask of
    the padding.
    """
    for name in _ONLY_FOR_FIXED_ROWS:
        if conditions.get(name) is not None and not (name == "epsilon" and not np.any(conditions[name])):
            raise InputError(
                f"log_prob takes {name} for a LogLinear or a view, but not for an IndexedLinear, "
                "which takes temperature, exclude, allow and boost"
            )
    rows = _numbered_rows(n_classes)
    checked = check_queries(np.zeros((n_queries, 1)), conditions, None, "log_prob", rows)
    checked.require_positive_temperature()
    in_rows = RowQueries(rows, checked)
    filters = [in_rows.row_filter(at) for at in range(n_queries)]
    boosts = [in_rows.boost(at) for at in range(n_queries)]
    items, _ = as_items(checked, ids, distinct=not replace)
    if (
        items.dtype.kind == "i"
        and not checked.ignore_unknown
        and (negative := items[(items < 0) & ~is_padding(items)]).size
    ):
        raise InputError(
            f"ids holds {negative[0]}, which is no class; mark an empty slot with torch.iinfo(torch.int64).min, "
            'as short="pad" does'
        )
    named = find_rows(rows.catalogue, items, "ids", checked.ignore_unknown)
    return Narrowing(n_classes, checked.scales, filters, boosts), named, is_padding(items)


@functools.lru_cache(maxsize=4)
def _numbered_rows(n_classes: int) -> RowSet:
    """Return rows that have a layer's ids and nothing else of it, against which to look ids up."""
    return current_rows(LogLinear(np.zeros((n_classes, 1), np.float32), backend=dense_backend(), threads=1))
