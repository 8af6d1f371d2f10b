"""Simulate prefixes under caps and reserved slots, as `positions.py` describes, without a pass over the rows for each.

The rows are sorted by their capped attributes, so that whatever a prefix bars is a few spans of `span_trees.py`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softdraw._base.attributes import Column
from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import helper, kernel
from softdraw._race.kernels.streams import uniform
from softdraw._slates.span_trees import choose, covering_nodes, draw_place, is_within, member_shares, merged, span_of


class CappedLayout(NamedTuple):
    """The groups of every capped attribute, numbered together.

    Attributes
    ----------
    rows, places
        The row at each place, and the place of each row.
    groups
        Shape (attributes, places): the group of each place, or −1.
    caps
        Shape (attributes,).
    spans, starts
        Group g holds the places from `spans[i, 0]` up to `spans[i, 1]`, for i from `starts[g]` up to `starts[g + 1]`.
    """

    rows: Int64
    places: Int64
    groups: Int64
    caps: Int64
    spans: Int64
    starts: Int64

    @classmethod
    def of(cls, n_rows: int, capped: Sequence[tuple[Column, int]]) -> "CappedLayout":
        """Lay out the rows. `capped` has each column with its cap."""
        # The attribute with the fewest groups sorts first, which splits the others' groups into the fewest spans.
        capped = sorted(capped, key=lambda pair: int(pair[0].group_numbers.max()))
        numbers = [column.group_numbers for column, _ in capped]
        order = np.lexsort(numbers[::-1]) if capped else np.arange(n_rows)
        groups = np.empty((len(capped), n_rows), np.int64)
        spans = [np.empty((0, 2), np.int64)]
        n_groups = 0
        for own, by_row in zip(groups, numbers, strict=True):
            own[:] = np.where(by_row[order] >= 0, n_groups + by_row[order], -1)
            edges = np.concatenate([[0], np.flatnonzero(np.diff(own)) + 1, [n_rows]])
            runs = np.stack([edges[:-1], edges[1:]], axis=1)[own[edges[:-1]] >= 0]
            spans.append(runs[np.argsort(own[runs[:, 0]], kind="stable")])
            n_groups += by_row.max() + 1
        owners = [own[runs[:, 0]] for own, runs in zip(groups, spans[1:], strict=True)]
        starts = np.concatenate([order[:0], *owners]).searchsorted(np.arange(n_groups + 1))
        caps = np.array([min(cap, n_rows) for _, cap in capped], np.int64)
        places = np.empty(n_rows, np.int64)
        places[order] = np.arange(n_rows)
        return cls(order, places, groups, caps, np.concatenate(spans), starts)


class Setting(NamedTuple):
    """All that a simulation reads.

    Attributes
    ----------
    trees
        Shape (matches, members, nodes).
    weights
        The members' weights in the mixture.
    match_of_slot
        For each slot up to the target's, which of the matches holds there.
    target
        The place of the row whose probability is wanted.
    """

    trees: Float64
    weights: Float64
    match_of_slot: Int64
    layout: CappedLayout
    target: int


@kernel
def simulate_prefixes(setting: Setting, detour_rate: float, stream: Array, values: Float64, ratios: Float64) -> None:
    """Simulate a prefix for each of `values` and `ratios`, as `Simulation` describes."""
    last_slot = len(setting.match_of_slot) - 1
    picks = np.empty(last_slot, np.int64)
    for prefix in range(len(values)):
        usually_barred = np.empty((0, 2), np.int64)
        if detour_rate:
            usually_barred = _simulate(setting, 0.0, usually_barred, stream, picks)[2]
        values[prefix], ratios[prefix], _ = _simulate(setting, detour_rate, usually_barred, stream, picks)


@helper
def _simulate(
    setting: Setting, detour_rate: float, usually_barred: Int64, stream: Array, picks: Int64
) -> tuple[float, float, Int64]:
    """Return one prefix's value, its ratio, and the spans that it bars. `usually_barred` are those of another."""
    n_places = setting.trees.shape[2] // 2
    barred = np.empty((0, 2), np.int64)
    value = 1.0
    ratio = 1.0
    for slot in range(len(picks)):
        trees = setting.trees[setting.match_of_slot[slot]]
        allowed = covering_nodes(barred, n_places)
        avoided = _with_bars_of(barred, setting.target, picks[:slot], setting.layout)
        harmless = covering_nodes(avoided, n_places)
        shares = member_shares(trees, setting.weights, allowed, harmless)
        value *= shares.sum()
        if value == 0:
            return 0.0, ratio, barred
        picks[slot] = draw_place(trees[choose(shares, stream)], harmless, stream)
        if detour_rate:
            unusual = merged(avoided, usually_barred)
            detours = (unusual, merged(avoided, _outside_competitor(setting, unusual, stream)))
            picks[slot], step_ratio = _with_detours(
                setting.weights, trees, allowed, shares.sum(), picks[slot], detours, detour_rate, stream
            )
            ratio *= step_ratio
        barred = _with_bars_of(barred, picks[slot], picks[:slot], setting.layout)
    last_trees = setting.trees[setting.match_of_slot[-1]]
    target_node = np.full(1, n_places + setting.target)
    value *= member_shares(last_trees, setting.weights, covering_nodes(barred, n_places), target_node).sum()
    return value, ratio, barred


@helper
def _with_detours(
    weights: Float64,
    trees: Float64,
    allowed: Int64,
    harmless_share: float,
    usual_pick: int,
    detours: tuple[Int64, Int64],
    detour_rate: float,
    stream: Array,
) -> tuple[int, float]:
    """Take the usual pick or, at `detour_rate` each, one from outside either list of spans. Return it and its ratio."""
    n_places = trees.shape[1] // 2
    pick = usual_pick
    chosen = int(uniform(stream) / detour_rate)
    shares_of_harmless = np.empty(2)
    for number, spans in enumerate(detours):
        nodes = covering_nodes(spans, n_places)
        shares = member_shares(trees, weights, allowed, nodes)
        shares_of_harmless[number] = shares.sum() / harmless_share
        if number == chosen and shares_of_harmless[number] > 0:
            pick = draw_place(trees[choose(shares, stream)], nodes, stream)

    times_as_likely = 1.0
    for number, spans in enumerate(detours):
        if shares_of_harmless[number] > 0:  # otherwise its turn went to the usual pick
            boost = 0.0 if is_within(spans, pick) else 1 / max(shares_of_harmless[number], 1e-300)
            times_as_likely += detour_rate * (boost - 1)
    return pick, 1 / times_as_likely


@helper
def _outside_competitor(setting: Setting, barred: Int64, stream: Array) -> Int64:
    """Draw a winner of the last slot from outside `barred`. Return the spans of all but it and its groups."""
    trees = setting.trees[setting.match_of_slot[-1]]
    layout = setting.layout
    n_places = trees.shape[1] // 2
    nodes = covering_nodes(barred, n_places)
    shares = member_shares(trees, setting.weights, nodes, nodes)
    inside = np.empty((0, 2), np.int64)
    if shares.sum() > 0:
        place = draw_place(trees[choose(shares, stream)], nodes, stream)
        inside = span_of(place)
        for group in layout.groups[:, place]:
            if group >= 0:
                inside = merged(inside, layout.spans[layout.starts[group] : layout.starts[group + 1]])
    outside = np.empty((len(inside) + 1, 2), np.int64)
    start = 0
    for at in range(len(outside)):
        outside[at, 0] = start
        outside[at, 1] = max(start, inside[at, 0]) if at < len(inside) else n_places
        start = max(start, inside[at, 1]) if at < len(inside) else start
    return outside


@helper
def _with_bars_of(barred: Int64, place: int, picks: Int64, layout: CappedLayout) -> Int64:
    """Return the spans that are barred once `place` follows `picks`. The new ones are also its rivals."""
    barred = merged(barred, span_of(place))
    for attribute in range(len(layout.caps)):
        group = layout.groups[attribute, place]
        count = 1
        for pick in picks:
            count += layout.groups[attribute, pick] == group
        if group >= 0 and count == layout.caps[attribute]:
            barred = merged(barred, layout.spans[layout.starts[group] : layout.starts[group + 1]])
    return barred
