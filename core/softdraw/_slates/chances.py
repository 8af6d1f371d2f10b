"""The probability of each slot of a given slate: Σ_m chance_m · w_m(item) / (the weight that the slot allows).

That weight may be a tiny share of Z, so nothing is subtracted. It is a sum of disjoint *pieces*: some named rows, the
slate's among them, whose weights are exact; what the last slot still allows; and each group that was not yet full.
A slot with a one-slot condition has a piece of its own instead of the last two.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._queries.probabilities import WithErrors, inverse_of, product_correction
from softdraw._race.estimate import Statistics
from softdraw._race.row_filter import RowFilter
from softdraw._slates.chance_kernels import least_sum, mix_members
from softdraw._slates.members import Member
from softdraw._slates.so_far import SlateSoFar


class SlotChances(NamedTuple):
    """The log-probabilities of k slots, each given those before it, and how the estimates of n pieces moved them.

    Attributes
    ----------
    errors
        Shape (k, n): the standard error that each piece gives each slot. Those of different pieces are independent.
    deviations
        Shape (k, repeats): the relative change in 1 / probability if the pieces took one replicate alone.
    gradients
        Shape (k, d): the gradient of each log-probability in θ. It has no columns unless a mean was asked for.
    """

    log_probs: Float64
    errors: Float64
    deviations: Float64
    gradients: Float64

    def log_prob(self, cumulative: bool) -> WithErrors:
        if not cumulative:
            return WithErrors(self.log_probs, np.sqrt(np.square(self.errors).sum(axis=1)))
        values = self.log_probs.cumsum()
        errors = np.sqrt(np.square(self.errors.cumsum(axis=0)).sum(axis=1))
        return WithErrors(values, np.where(values > -np.inf, errors, 0.0))

    def inverse_propensity(self, cumulative: bool) -> WithErrors:
        if not cumulative:
            return inverse_of(self.log_prob(cumulative=False))
        # Each slot takes another replicate, so that the errors of a prefix's factors are independent.
        slots = np.arange(len(self.log_probs))
        n_repeats = self.deviations.shape[1]
        correction = product_correction(lambda turn: self.deviations[slots, (slots + turn) % n_repeats], n_repeats)
        return inverse_of(self.log_prob(cumulative=True), correction)

    def placed(self, is_filled: Array) -> "SlotChances":
        """Return them among empty slots, each of which has probability 1."""
        if len(is_filled) == len(self.log_probs):
            return self
        spread = SlotChances(*(np.zeros((len(is_filled), *field.shape[1:])) for field in self))
        for wide, field in zip(spread, self, strict=True):
            wide[is_filled] = field
        return spread


def slot_chances(slate: SlateSoFar, members: Sequence[Member], rtol: float, wanted: Statistics) -> SlotChances:
    """Return the chances of a slate's picks. `wanted` may ask for replicates; and for a mean, to give gradients."""
    width = slate.rows.catalogue.width if wanted.mean else 0
    if not slate.picks:
        return SlotChances(np.zeros(0), np.zeros((0, 0)), np.zeros((0, wanted.repeats)), np.zeros((0, width)))
    place_of = dict.fromkeys([*slate.picks, *(row for member in members for row in member.arrived)], -1)
    named = np.array([row for row in place_of if row >= 0], np.int64)
    place_of.update(zip(named.tolist(), itertools.count()))
    n_named = len(named)

    # If all slots allow the same, the first stands for them all.
    n_slots = 1 if slate.is_constant else len(slate.picks)
    own_slots = [slot for slot in range(n_slots) if slate.has_one_slot_conditions(slot)]
    filters, allowed = _lasting_pieces(slate, named, n_slots, own_slots)
    weights = _PieceWeights(members, named, allowed, wanted, width)
    weights.estimate(filters, n_named, rtol)
    for piece, slot in enumerate(own_slots, n_named + len(filters)):
        row_filter = slate.exact_filter(slot)
        allowed[slot, :n_named] = row_filter.admits(named)
        allowed[slot, piece] = True
        weights.estimate([row_filter.without(named)], piece, rtol)
    return weights.mixed(np.array([place_of[row] for row in slate.picks]))


def _lasting_pieces(
    slate: SlateSoFar, named: Int64, n_slots: int, own_slots: list[int]
) -> tuple[list[RowFilter], Array]:
    """Return the filters of the pieces that serve the slots with no one-slot condition, and what those slots allow.

    That has shape (slots, pieces). Its columns are the named rows; then these pieces; and then one for each of the
    `own_slots`, which have a piece of their own. The caller fills in those slots' rows.
    """
    barred_from = [slate.barred_from(row) for row in named.tolist()]
    filters = []
    if len(own_slots) < n_slots:
        lasting = sorted(set(range(n_slots)).difference(own_slots))
        last = lasting[-1]
        unnamed = slate.row_filter.without(named)
        filters.append(unnamed.without(slate.full_rows(last)))
        barred_from.append(last + 1)
        for slot in range(lasting[0], last):
            if len(slate.newly_full[slot]):
                filters.append(unnamed.within(slate.newly_full[slot]))
                barred_from.append(slot + 1)
    allowed = np.arange(n_slots)[:, None] < np.array(barred_from + [0] * len(own_slots))
    if not slate.is_drawn:
        allowed[:, : len(named)] &= slate.row_filter.admits(named)
    if own_slots:
        allowed[own_slots] = False
    return filters, allowed


class _PieceWeights:
    """Every member's weight for every piece, filled in as they are estimated. The `named` rows are the first pieces."""

    def __init__(self, members: Sequence[Member], named: Int64, allowed: Array, wanted: Statistics, width: int) -> None:
        self._members = members
        self._allowed = allowed
        self._n_named = len(named)
        self._wanted = wanted
        shape = (len(members), allowed.shape[1])
        self._logs = np.zeros(shape)
        self._biases = np.zeros(shape)
        self._errors = np.zeros(shape)
        self._deviations = np.zeros((*shape, wanted.repeats))
        self._gradients = np.zeros((*shape, width))
        for number, member in enumerate(members):
            self._logs[number, : len(named)], self._biases[number, : len(named)] = member.item_weights(named)
            if wanted.mean:
                self._gradients[number, : len(named)] = member.item_gradients(named)

    def estimate(self, filters: list[RowFilter], first: int, rtol: float) -> None:
        """Estimate the pieces from `first` on, each to `rtol` of itself plus what the named rows add to its slots."""
        if not filters:
            return
        named = slice(self._n_named)
        own = slice(first, first + len(filters))
        for number, member in enumerate(self._members):
            logs = self._logs[number]
            biases = self._biases[number]
            # The first of these pieces is in every slot that any of them is in.
            log_known, bias = least_sum(logs[named], biases[named], self._allowed, first, member.scale)
            # Shared out, so that the pieces' errors, which add in squares, stay within `rtol` together.
            known = (log_known - math.log(len(filters)) / 2, bias)
            found = member.masses(filters, known, rtol, self._wanted)
            logs[own] = found.logs
            biases[own] = found.biases
            self._errors[number, own] = found.errors
            if found.replicates is not None:
                self._deviations[number, own] = found.replicates - 1
            if found.gradients is not None:
                self._gradients[number, own] = found.gradients

    def mixed(self, places: Int64) -> SlotChances:
        """Return the chances of the picks, given each one's piece."""
        chances = np.array([member.chance for member in self._members])
        scales = np.array([member.scale for member in self._members])
        # Exact weights bring no error, so only a gradient needs the influence of the named rows.
        first = 0 if self._wanted.mean else self._n_named
        log_probs, influence = mix_members(chances, scales, self._logs, self._biases, self._allowed, places, first)
        gradients = self._slot_gradients(influence, places) if self._wanted.mean else np.zeros((len(places), 0))
        influence = influence.reshape(len(places), -1)
        errors = influence * self._errors[:, first:].ravel()
        deviations = influence @ self._deviations[:, first:].reshape(-1, self._wanted.repeats)
        return SlotChances(log_probs, errors, deviations, gradients)

    def _slot_gradients(self, influence: Float64, places: Int64) -> Float64:
        """Return Σ influence · (the pick's gradient − the piece's), over the members and all their pieces."""
        gradients = np.zeros((len(places), self._gradients.shape[2]))
        for number, own in enumerate(self._gradients):
            # A member's influences add up to the chance that it was the one that drew the pick.
            drew_it = influence[:, number].sum(axis=1, keepdims=True)
            gradients += drew_it * own[places] - influence[:, number] @ own
        return gradients
