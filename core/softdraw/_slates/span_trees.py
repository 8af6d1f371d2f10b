"""Weigh and draw from all rows outside some *spans* of places, at the cost of the log of their number.

A tree holds the rows' log weights: place p is node n + p, and node i is the sum of nodes 2i and 2i + 1. A few nodes
cover each gap between the spans, so no weight is ever subtracted. Spans have shape (n, 2): a start and a stop.
"""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import helper, kernel
from softdraw._race.kernels.masses import log_add
from softdraw._race.kernels.streams import uniform

# A gap is covered by at most two nodes from each level of the tree.
_MOST_NODES_PER_GAP = 2 * 40


@kernel
def fill_tree(tree: Float64) -> None:
    """Sum a tree whose leaves are set."""
    for node in range(len(tree) // 2 - 1, 0, -1):
        tree[node] = log_add(tree[2 * node], tree[2 * node + 1])


@helper
def span_of(place: int) -> Int64:
    span = np.empty((1, 2), np.int64)
    span[0, 0] = place
    span[0, 1] = place + 1
    return span


@helper
def is_within(spans: Int64, place: int) -> bool:
    found = False
    for at in range(len(spans)):
        found |= spans[at, 0] <= place < spans[at, 1]
    return found


@helper
def merged(first: Int64, second: Int64) -> Int64:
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
def covering_nodes(barred: Int64, n_places: int) -> Int64:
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
def member_shares(trees: Float64, weights: Float64, allowed: Int64, wanted: Int64) -> Float64:
    """Return the chance that each member fills the slot, and does so from the `wanted` ones of the `allowed` nodes."""
    shares = np.zeros(len(weights))
    live_weight = 0.0
    for member in range(len(weights)):
        whole, whole_peak = _weights(trees[member], allowed)
        if whole_peak > -np.inf:
            part, part_peak = _weights(trees[member], wanted)
            shares[member] = weights[member] * math.exp(part_peak - whole_peak) * part.sum() / whole.sum()
            live_weight += weights[member]
    for member in range(len(weights) if live_weight else 0):
        shares[member] /= live_weight
    return shares


@helper
def choose(weights: Float64, stream: Array) -> int:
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
def draw_place(tree: Float64, nodes: Int64, stream: Array) -> int:
    n_places = len(tree) // 2
    node = nodes[choose(_weights(tree, nodes)[0], stream)]
    while node < n_places:
        goes_left = tree[2 * node + 1] == -np.inf or uniform(stream) < math.exp(tree[2 * node] - tree[node])
        node = 2 * node if goes_left else 2 * node + 1
    return int(node - n_places)
