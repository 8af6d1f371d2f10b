"""Simulate prefixes under caps, as `positions.py` describes, without a pass over the rows for each.

The rows are sorted by their capped attributes, so that a group is a few *spans* of places. A tree holds their log
weights: place p is node n + p, and node i is the sum of nodes 2i and 2i + 1. What a prefix allows is the gaps between
its barred spans, and a few nodes cover each gap, so no weight is ever subtracted.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softdraw._base.attributes import Column
from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import helper, kernel
from softdraw._race.kernels.masses import log_add
from softdraw._race.kernels.streams import uniform

# A gap is covered by at most two nodes from each level of the tree.
_MOST_NODES_PER_GAP = 2 * 40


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


@kernel
def fill_tree(tree: Float64) -> None:
    """Sum a tree whose leaves are set."""
    for node in range(len(tree) // 2 - 1, 0, -1):
        tree[node] = log_add(tree[2 * node], tree[2 * node + 1])


@kernel
def simulate_prefixes(
    trees: Float64,
    chances: Float64,
    match_of_slot: Int64,
    layout: CappedLayout,
    target: int,
    stream: Array,
    estimates: Float64,
) -> None:
    """Fill `estimates` of the chance that the place `target` is in the last slot.

    `trees` has shape (matches, members, nodes), and `match_of_slot` chooses along its first axis.
    """
    n_places = trees.shape[2] // 2
    last_slot = len(match_of_slot) - 1
    picks = np.empty(last_slot, np.int64)
    for prefix in range(len(estimates)):
        barred = np.empty((0, 2), np.int64)
        estimate = 1.0
        for slot in range(last_slot + 1):
            own_trees = trees[match_of_slot[slot]]
            allowed = _covering_nodes(barred, n_places)
            if slot == last_slot:
                estimate *= _member_shares(own_trees, chances, allowed, np.full(1, n_places + target)).sum()
                break
            harmless = _covering_nodes(_with_bars_of(barred, target, picks[:slot], layout), n_places)
            shares = _member_shares(own_trees, chances, allowed, harmless)
            estimate *= shares.sum()
            if estimate == 0:
                break
            picks[slot] = _draw_place(own_trees[_choose(shares, stream)], harmless, stream)
            barred = _with_bars_of(barred, picks[slot], picks[:slot], layout)
        estimates[prefix] = estimate


@helper
def _with_bars_of(barred: Int64, place: int, picks: Int64, layout: CappedLayout) -> Int64:
    """Return the spans that are barred once `place` follows `picks`. The new ones are also its rivals."""
    own = np.empty((1, 2), np.int64)
    own[0, 0] = place
    own[0, 1] = place + 1
    barred = _merged(barred, own)
    for attribute in range(len(layout.caps)):
        group = layout.groups[attribute, place]
        count = 1
        for pick in picks:
            count += layout.groups[attribute, pick] == group
        if group >= 0 and count == layout.caps[attribute]:
            barred = _merged(barred, layout.spans[layout.starts[group] : layout.starts[group + 1]])
    return barred


@helper
def _merged(first: Int64, second: Int64) -> Int64:
    """Merge two lists of spans that are each in the order of their starts. Spans may overlap."""
    both = np.empty((len(first) + len(second), 2), np.int64)
    from_first = 0
    for at in range(len(both)):
        from_second = at - from_first
        is_second_spent = from_second == len(second)
        takes_first = is_second_spent or (from_first < len(first) and first[from_first, 0] <= second[from_second, 0])
        for end in range(2):
            both[at, end] = first[from_first, end] if takes_first else second[from_second, end]
        from_first += takes_first
    return both


@helper
def _covering_nodes(barred: Int64, n_places: int) -> Int64:
    """Return nodes that together hold just the places outside the spans."""
    nodes = np.empty((len(barred) + 1) * _MOST_NODES_PER_GAP, np.int64)
    count = 0
    start = 0
    for at in range(len(barred) + 1):
        low = n_places + start
        high = n_places + (barred[at, 0] if at < len(barred) else n_places)
        while low < high:
            if low & 1:
                nodes[count] = low
                count += 1
            if high & 1:
                nodes[count] = high - 1
                count += 1
            low = (low + 1) // 2
            high //= 2
        if at < len(barred):
            start = max(start, barred[at, 1])
    return nodes[:count]


@helper
def _weights(tree: Float64, nodes: Int64) -> tuple[Float64, float]:
    """Return the nodes' weights relative to the largest, and the log of that."""
    peak = -np.inf
    for node in nodes:
        peak = max(peak, tree[node])
    weights = np.zeros(len(nodes))
    for at in range(len(nodes) if peak > -np.inf else 0):
        weights[at] = math.exp(tree[nodes[at]] - peak)
    return weights, peak


@helper
def _member_shares(trees: Float64, chances: Float64, allowed: Int64, wanted: Int64) -> Float64:
    """Return the chance that each member fills the slot, and does so from the `wanted` ones of the `allowed` nodes."""
    shares = np.zeros(len(chances))
    live_chance = 0.0
    for member in range(len(chances)):
        whole, whole_peak = _weights(trees[member], allowed)
        if whole_peak > -np.inf:
            part, part_peak = _weights(trees[member], wanted)
            shares[member] = chances[member] * math.exp(part_peak - whole_peak) * part.sum() / whole.sum()
            live_chance += chances[member]
    for member in range(len(chances) if live_chance else 0):
        shares[member] /= live_chance
    return shares


@helper
def _choose(weights: Float64, stream: Array) -> int:
    """Return a place in proportion to its weight: never one whose weight is 0."""
    left = uniform(stream) * weights.sum()
    chosen = 0
    for at in range(len(weights)):
        if weights[at] > 0:
            chosen = at
            left -= weights[at]
            if left < 0:
                break
    return chosen


@helper
def _draw_place(tree: Float64, nodes: Int64, stream: Array) -> int:
    n_places = len(tree) // 2
    node = nodes[_choose(_weights(tree, nodes)[0], stream)]
    while node < n_places:
        goes_left = tree[2 * node + 1] == -np.inf or uniform(stream) < math.exp(tree[2 * node] - tree[node])
        node = 2 * node if goes_left else 2 * node + 1
    return int(node - n_places)
