"""The probability of each slot of a given slate: Σ_m chance_m · w_m(item) / (the weight that the slot allows).

That weight may be a tiny share of Z, so nothing is subtracted. It is a sum of disjoint *pieces*: some named rows, the
slate's among them, whose weights are exact; what the last slot still allows; and each group that was not yet full.
A slot with a passing condition has a piece of its own instead of the last two.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._queries.batches import concatenate
from softdraw._queries.probabilities import WithErrors, inverse_of, product_correction
from softdraw._race.row_filter import RowFilter
from softdraw._slates.members import Member, Weights
from softdraw._slates.so_far import SlateSoFar


class SlotChances(NamedTuple):
    """The log-probabilities of k slots, each given those before it, and how the estimates of n pieces moved them.

    Attributes
    ----------
    errors
        Shape (k, n): the standard error that each piece gives each slot. Those of different pieces are independent.
    deviations
        Shape (k, repeats): the relative change in 1 / probability if the pieces took one replicate alone.
    """

    log_probs: Float64
    errors: Float64
    deviations: Float64

    def log_prob(self, cumulative: bool) -> WithErrors:
        if not cumulative:
            return WithErrors(self.log_probs, np.sqrt(np.square(self.errors).sum(axis=1)))
        values = self.log_probs.cumsum()
        errors = np.sqrt(np.square(self.errors.cumsum(axis=0)).sum(axis=1))
        return WithErrors(values, np.where(values > -np.inf, errors, 0.0))

    def inverse_propensity(self, cumulative: bool) -> WithErrors:
        if not cumulative:
            return inverse_of(self.log_prob(cumulative=False))
        slots = np.arange(len(self.log_probs))
        n_repeats = self.deviations.shape[1]
        correction = product_correction(lambda turn: self.deviations[slots, (slots + turn) % n_repeats], n_repeats)
        return inverse_of(self.log_prob(cumulative=True), correction)

    def placed(self, is_filled: Array) -> "SlotChances":
        """Return them among empty slots, each of which has probability 1."""
        spread = SlotChances(*(np.zeros((len(is_filled), *field.shape[1:])) for field in self))
        for wide, field in zip(spread, self, strict=True):
            wide[is_filled] = field
        return spread


class _Pieces(NamedTuple):
    """Pieces that are estimated together: their filters, and in shape (slots, pieces), the slots that allow them."""

    filters: list[RowFilter]
    in_slots: Array


def slot_chances(slate: SlateSoFar, members: Sequence[Member], picks: Int64, rtol: float, repeats: int) -> SlotChances:
    """Return the chances that the empty `slate` is filled with `picks`, in which −1 is an impossible item."""
    if not len(picks):
        return SlotChances(np.zeros(0), np.zeros((0, 0)), np.zeros((0, repeats)))
    named = np.unique(np.concatenate([np.maximum(picks, 0), *(member.drawn for member in members)]))
    # If all slots allow the same, the first stands for them all.
    slots = np.zeros(len(picks), np.int64) if slate.is_constant else np.arange(len(picks))
    named_in_slots = np.zeros((slots[-1] + 1, len(named)), bool)
    named_weights = [member.item_weights(named, repeats) for member in members]

    weights = [[own] for own in named_weights]
    in_slots = [named_in_slots]
    for pieces in _walk(slate, picks, named, named_in_slots):
        in_slots.append(pieces.in_slots)
        for member, own in zip(members, weights, strict=True):
            known = _least_known(own[0], named_in_slots[pieces.in_slots.any(axis=1)], member.scale, len(pieces.filters))
            own.append(member.masses(pieces.filters, known, rtol, repeats))

    allowed = np.hstack(in_slots)
    places = named.searchsorted(np.maximum(picks, 0))
    return _mixed(members, [concatenate(own) for own in weights], allowed, slots, places, picks >= 0, len(named))


def _walk(slate: SlateSoFar, picks: Int64, named: Int64, named_in_slots: Array) -> Iterator[_Pieces]:
    """Fill the slate, marking in `named_in_slots` the named rows that each slot allows. Yield the other pieces."""
    n_slots = len(named_in_slots)
    passes_filter = slate.row_filter.admits(named)
    is_lasting = np.zeros(n_slots, bool)  # whether a slot has only lasting conditions
    for slot in range(n_slots):
        if slate.has_passing_conditions:
            row_filter = slate.exact_filter()
            named_in_slots[slot] = row_filter.admits(named)
            yield _Pieces([row_filter.without(named)], np.arange(n_slots)[:, None] == slot)
        else:
            named_in_slots[slot] = passes_filter & slate.allows(named)
            is_lasting[slot] = True
        slate.add(picks.item(slot))
    if not is_lasting.any():
        return

    first, last = np.flatnonzero(is_lasting)[[0, -1]].tolist()
    unnamed = slate.row_filter.without(named)
    filters = [unnamed.without(np.concatenate([named[:0], *slate.filled[:last]]))]
    last_slots = [last]
    for slot in range(first, last):
        if len(slate.filled[slot]):
            filters.append(unnamed.within(slate.filled[slot]))
            last_slots.append(slot)
    yield _Pieces(filters, is_lasting[:, None] & (np.arange(n_slots)[:, None] <= last_slots))


def _log_shares(weights: Weights, allowed: Array, scale: float) -> tuple[Float64, Float64, Float64]:
    """Return each piece's log share of each slot, shape (slots, pieces); and the log and the bias of each slot's sum.

    A slot that allows no weight has −inf for all of these but its bias.
    """
    biases = np.where(allowed & (weights.logs > -np.inf), weights.biases, -np.inf)
    top_biases = biases.max(axis=1, keepdims=True)
    top_biases[top_biases == -np.inf] = 0.0
    logs = weights.logs + _scaled(biases - top_biases, scale)
    log_sums = np.logaddexp.reduce(logs, axis=1, keepdims=True)
    return logs - np.where(log_sums > -np.inf, log_sums, 0.0), log_sums[:, 0], top_biases[:, 0]


def _scaled(gaps: Float64, scale: float) -> Float64:
    """Multiply gaps between biases, none above 0, by a scale that may be infinite."""
    with np.errstate(over="ignore"):
        return np.where(gaps < 0, -np.inf, 0.0) if scale == math.inf else gaps * scale


def _least_known(named: Weights, in_slots: Array, scale: float, n_pieces: int) -> Weights:
    """Return, for each of some pieces, a weight that the named rows add to each of its slots.

    It is scaled down so that the pieces' errors, which add in squares, stay within `rtol` together.
    """
    _, log_sums, biases = _log_shares(named, in_slots, scale)
    least = np.argmin(log_sums + _scaled(biases - biases.max(), scale))
    log_known = log_sums[least] - math.log(n_pieces) / 2
    return Weights.exact(np.full(n_pieces, log_known), np.full(n_pieces, biases[least]), 1)


def _mixed(
    members: Sequence[Member],
    weights: Sequence[Weights],
    allowed: Array,
    slots: Int64,
    places: Int64,
    is_possible: Array,
    n_named: int,
) -> SlotChances:
    """Add up the members' chances. Each pick has its row of `allowed` in `slots`, and its own piece in `places`."""
    log_joint = np.empty((len(members), len(slots)))  # that the member is chosen, and draws the pick
    live_chance = np.zeros(len(slots))
    estimated_shares = []
    for number, (member, own) in enumerate(zip(members, weights, strict=True)):
        log_shares, log_sums, _ = _log_shares(own, allowed, member.scale)
        log_joint[number] = math.log(member.chance) + log_shares[slots, places]
        live_chance += member.chance * (log_sums[slots] > -np.inf)  # a truncated member may have run out
        estimated_shares.append(np.exp(log_shares[slots, n_named:]))
    log_joint[:, ~is_possible] = -np.inf
    log_total = np.logaddexp.reduce(log_joint, axis=0)
    log_probs = np.minimum(log_total - np.log(np.where(live_chance > 0, live_chance, 1.0)), 0.0)

    # A piece that is 1% too heavy takes 1% of its share of the member's part from the probability.
    parts = np.exp(log_joint - np.where(log_total > -np.inf, log_total, 0.0))
    influence = np.hstack([part[:, None] * shares for part, shares in zip(parts, estimated_shares, strict=True)])
    errors = np.concatenate([own.errors[n_named:] for own in weights])
    replicates = np.concatenate([own.replicates[n_named:] for own in weights])
    return SlotChances(log_probs, influence * errors, influence @ (replicates - 1))
