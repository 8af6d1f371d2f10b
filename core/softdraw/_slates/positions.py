"""The probability that an item is in a given slot under rules: its chance there, averaged over simulated prefixes.

A *prefix* is the slots before that one. Plain simulation would miss the prefixes that matter, in two ways:

- Most prefixes may bar the item, as they do a likely item in a late slot. So each step avoids the item's *rivals*,
  whose pick would bar it, and the prefix is weighted by the chance that it would have done so anyway.
- The item may owe its slot to a rare prefix: one with an unusual pick, or one that fills the group of the item that
  would win there. So a step may take a *detour* to such picks, and importance weights make up for that. Detours add
  noise where no prefix is rare, so a pilot that takes them decides whether the rest do.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from softdraw._base.memory import require_memory
from softdraw._base.types import Float64, Int64
from softdraw._queries.matches import passes
from softdraw._queries.probabilities import WithErrors
from softdraw._slates.dense import DenseMixture
from softdraw._slates.members import Member
from softdraw._slates.prefix_kernels import CappedLayout, Setting, simulate_prefixes
from softdraw._slates.so_far import SlateSoFar
from softdraw._slates.span_trees import fill_tree

MAX_PREFIXES = 1 << 16
# Prefixes that bar the item may be too rare for the pilot. With this many over rtol, missing them costs little.
_PREFIXES_TIMES_RTOL = 4
_FEWEST_PREFIXES = 32
# A pilot should take each of the two detours at each step about six times.
_PILOT_PREFIXES_PER_STEP = 12
_FEWEST_PILOT_PREFIXES = 32
_PREFIXES_AT_ONCE = 1024  # a kernel cannot be interrupted
_VARIANCE_MARGIN = 1.5

Simulation = Callable[[int, int, int, float], tuple[Float64, Float64]]
"""Takes a row, a slot, a number of prefixes, and the chance of each of the two detours at a step.

Returns each prefix's *value*, which without detours is an unbiased estimate of the row's chance in that slot; and its
*ratio*, the prefix's chance without detours over its chance with them.
"""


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
    found = WithErrors(np.zeros(len(asked)), np.zeros(len(asked)))
    for slot, row in enumerate(asked.tolist()):
        if row >= 0 and mixture.log_weights[:, row].max() > -np.inf:
            found.values[slot], found.errors[slot] = _mean_over_prefixes(simulate, row, slot, max(rtol, 1e-6))
    return found


def _mean_over_prefixes(simulate: Simulation, row: int, slot: int, rtol: float) -> tuple[float, float]:
    """Return a row's chance in a slot, and its standard error."""
    if slot == 0:
        return simulate(row, 0, 1, 0.0)[0].item(), 0.0
    detour_rate = min(0.5 / slot, 0.25)  # about one detour in a prefix
    values, ratios = simulate(row, slot, max(_PILOT_PREFIXES_PER_STEP * slot, _FEWEST_PILOT_PREFIXES), detour_rate)
    least_variance = 0.0
    variance = 1.0  # a pilot of zeros may only have missed the prefixes that lead to the item
    if (mean := np.average(values, weights=ratios)) > 0:
        with np.errstate(over="ignore", invalid="ignore"):
            plain_variance = np.average(np.square(values / mean - 1), weights=ratios)
        variance = _relative_variance(values * ratios)
        if plain_variance <= variance:
            variance = plain_variance
            least_variance = plain_variance  # plain prefixes may all miss what the pilot's detours met
            detour_rate = 0.0

    # The result comes from fresh prefixes, since stopping on a running error would bias it.
    n_wanted = max(_VARIANCE_MARGIN * variance / rtol**2, _PREFIXES_TIMES_RTOL / rtol, _FEWEST_PREFIXES)
    values, ratios = simulate(row, slot, math.ceil(min(n_wanted, MAX_PREFIXES)), detour_rate)
    estimates = values * ratios
    chance = min(float(estimates.mean()), 1.0)
    return chance, chance * math.sqrt(max(_relative_variance(estimates), least_variance) / len(estimates))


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

    def simulate(row: int, slot: int, n_prefixes: int, detour_rate: float) -> tuple[Float64, Float64]:
        match_of_slot = np.array([matches.index(rules.slots.get(one, ())) for one in range(slot + 1)])
        setting = Setting(trees, mixture.chances, match_of_slot, layout, layout.places.item(row))
        stream = random.integers(2**63, size=1, dtype=np.uint64)
        values, ratios = np.empty((2, n_prefixes))
        for start in range(0, n_prefixes, _PREFIXES_AT_ONCE):
            some = slice(start, start + _PREFIXES_AT_ONCE)
            simulate_prefixes(setting, detour_rate, stream, values[some], ratios[some])
        return values, ratios

    return simulate


def _on_every_row(empty: SlateSoFar, mixture: DenseMixture, random: np.random.Generator) -> Simulation:
    """Simulate any rules, at the cost of a pass over the rows for each distinct prefix."""

    @functools.cache
    def near_competitor(row: int, slot: int) -> Int64:
        """Return the fellows of the row that would win the slot after the likeliest prefix, if `row` were not there."""
        slate = empty
        for _ in range(slot + 1):
            probabilities = mixture.next_slot(slate)
            probabilities[slate.rivals_of(row)] = 0.0
            slate = slate.followed_by(int(probabilities.argmax()))
        return slate.fellows_of(slate.picks[-1])

    def continued(slate: SlateSoFar, row: int, slot: int, n_prefixes: int, detour_rate: float) -> Float64:
        """Return the values and the ratios of the steps that are left, in shape (2, prefixes)."""
        probabilities = mixture.next_slot(slate)
        if len(slate.picks) == slot:
            return np.outer([probabilities[row], 1.0], np.ones(n_prefixes))
        probabilities[slate.rivals_of(row)] = 0.0
        survival = probabilities.sum()
        if survival == 0:
            return np.outer([0.0, 1.0], np.ones(n_prefixes))
        probabilities /= survival
        proposal = _with_detours(probabilities, slot - len(slate.picks), near_competitor(row, slot), detour_rate)
        picks, counts = np.unique(random.choice(len(proposal), n_prefixes, p=proposal), return_counts=True)
        ratios = probabilities[picks] / proposal[picks]
        del probabilities, proposal  # a long slate would hold them for each slot
        branches = []
        for pick, count, ratio in zip(picks.tolist(), counts.tolist(), ratios, strict=True):
            branches.append(continued(slate.followed_by(pick), row, slot, count, detour_rate) * [[survival], [ratio]])
        return np.hstack(branches)

    def simulate(row: int, slot: int, n_prefixes: int, detour_rate: float) -> tuple[Float64, Float64]:
        values, ratios = continued(empty, row, slot, n_prefixes, detour_rate)
        return values, ratios

    return simulate


def _with_detours(probabilities: Float64, n_steps_left: int, near_competitor: Int64, detour_rate: float) -> Float64:
    """Mix in the two detours. What a function will bar cannot be told, so the first is half an even pick."""
    if not detour_rate:
        return probabilities
    unusual = probabilities.copy()
    unusual[np.argsort(-probabilities)[:n_steps_left]] = 0.0
    filling = np.zeros(len(probabilities))
    filling[near_competitor] = probabilities[near_competitor]
    proposal = (1 - 2 * detour_rate) * probabilities
    for detour, share in ((unusual, 0.5), (probabilities > 0, 0.5), (filling, 1.0)):
        proposal += share * detour_rate * (detour / detour.sum() if detour.any() else probabilities)
    return proposal
