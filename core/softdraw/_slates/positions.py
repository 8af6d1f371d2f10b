"""The probability that an item is in a given slot under rules: its chance there, averaged over simulated prefixes.

A prefix that bars the item adds nothing, and for a likely item in a late slot nearly all of them do. So each step of a
prefix avoids the item's rivals, and the prefix is weighted by the chance that it would have done so anyway.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from softdraw._base.memory import require_memory
from softdraw._base.types import Float64, Int64
from softdraw._queries.matches import passes
from softdraw._queries.probabilities import WithErrors
from softdraw._slates.dense import DenseMixture
from softdraw._slates.members import Member
from softdraw._slates.prefix_kernels import CappedLayout, fill_tree, simulate_prefixes
from softdraw._slates.so_far import SlateSoFar

MAX_PREFIXES = 1 << 16
# With this many prefixes over rtol, those that are too rare to be met hold well under a share rtol of the chance.
_PREFIXES_TIMES_RTOL = 4
_FEWEST_PREFIXES = 32
_MOST_PILOT_PREFIXES = 256
_PREFIXES_AT_ONCE = 1024  # a kernel cannot be interrupted
_VARIANCE_MARGIN = 1.5

Simulation = Callable[[int, int, int], Float64]
"""Given a row, a slot and a number of prefixes, returns each prefix's unbiased estimate of the row's chance there."""


def position_chances(
    slate: SlateSoFar, members: Sequence[Member], layout: CappedLayout, asked: Int64, rtol: float, key: int
) -> WithErrors:
    """Return P(asked[s] is in slot s), given an empty slate and the layout of its caps. Row −1 gets 0."""
    random = np.random.default_rng(key)
    mixture = DenseMixture(slate, members)
    if slate.rules.function is None:
        simulate = _on_trees(slate, mixture, layout, random)
    else:
        simulate = _on_every_row(slate, mixture, random)
    rtol = max(rtol, 1e-6)
    fewest = max(math.ceil(_PREFIXES_TIMES_RTOL / rtol), _FEWEST_PREFIXES)
    found = WithErrors(np.zeros(len(asked)), np.zeros(len(asked)))
    for slot, row in enumerate(asked.tolist()):
        if row < 0 or mixture.log_weights[:, row].max() == -np.inf:
            continue
        if slot == 0:
            found.values[0] = simulate(row, 0, 1)[0]
            continue
        # The result comes from fresh prefixes, since stopping on a running error would bias it.
        pilot = simulate(row, slot, min(fewest // 4, _MOST_PILOT_PREFIXES))
        # A pilot of zeros may only have missed the prefixes that lead to the item.
        variance = _relative_variance(pilot) if pilot.any() else 1.0
        estimates = simulate(
            row, slot, min(max(math.ceil(_VARIANCE_MARGIN * variance / rtol**2), fewest), MAX_PREFIXES)
        )
        found.values[slot] = min(estimates.mean(), 1.0)
        found.errors[slot] = found.values[slot] * math.sqrt(_relative_variance(estimates) / len(estimates))
    return found


def _relative_variance(estimates: Float64) -> float:
    return float((estimates / estimates.mean()).var(ddof=1)) if estimates.mean() > 0 else 0.0


def _on_trees(
    slate: SlateSoFar, mixture: DenseMixture, layout: CappedLayout, random: np.random.Generator
) -> Simulation:
    """Simulate caps and reserved slots in a kernel, where a step costs the log of the number of rows."""
    rules = slate.rules
    attributes = slate.rows.attributes
    n_members, n_rows = mixture.log_weights.shape

    # Each member has a tree for the slots with no match, and one for each match.
    matches = [(), *dict.fromkeys(rules.slots.values())]
    require_memory(16 * len(matches) * n_members * n_rows, "position_prob under these rules")
    trees = np.empty((len(matches), n_members, 2 * n_rows))
    for own_trees, match in zip(trees, matches, strict=True):
        own_trees[:, n_rows:] = mixture.log_weights[:, layout.rows]
        if match:
            own_trees[:, n_rows:][:, ~passes(match, attributes)[layout.rows]] = -np.inf
        for tree in own_trees:
            fill_tree(tree)

    def simulate(row: int, slot: int, n_prefixes: int) -> Float64:
        match_of_slot = np.array([matches.index(rules.slots.get(one, ())) for one in range(slot + 1)])
        stream = random.integers(2**63, size=1, dtype=np.uint64)
        estimates = np.empty(n_prefixes)
        for start in range(0, n_prefixes, _PREFIXES_AT_ONCE):
            some = estimates[start : start + _PREFIXES_AT_ONCE]
            simulate_prefixes(trees, mixture.chances, match_of_slot, layout, layout.places[row], stream, some)
        return estimates

    return simulate


def _on_every_row(empty: SlateSoFar, mixture: DenseMixture, random: np.random.Generator) -> Simulation:
    """Simulate any rules, at the cost of a pass over the rows for each distinct prefix."""

    def continued(slate: SlateSoFar, row: int, slot: int, n_prefixes: int) -> Float64:
        probabilities = mixture.next_slot(slate)
        if len(slate.picks) == slot:
            return np.full(n_prefixes, probabilities[row])
        probabilities[slate.rivals_of(row)] = 0.0
        survival = probabilities.sum()
        if survival == 0:
            return np.zeros(n_prefixes)
        drawn = random.choice(len(probabilities), n_prefixes, p=probabilities / survival)
        del probabilities  # a long slate would hold one for each slot
        branches = zip(*np.unique(drawn, return_counts=True), strict=True)
        estimates = [continued(slate.followed_by(int(pick)), row, slot, int(count)) for pick, count in branches]
        return np.asarray(survival * np.concatenate(estimates))

    return lambda row, slot, n_prefixes: continued(empty, row, slot, n_prefixes)
