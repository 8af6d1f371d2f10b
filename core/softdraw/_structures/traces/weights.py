"""Multiply by a matrix W[race, key] that is stored as factors along the forest of races."""

from typing import NamedTuple, Self

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import kernel
from softdraw._structures.traces.races import Races


class Weights(NamedTuple):
    """W[s, k] = node[v] · (the product of `edge` below v on k's path) · key[k], where v is that path's node of race s.

    Every factor is a ratio that float64 can hold, whatever the range of the scores.
    """

    key: Float64  # (R, K)
    edge: Float64  # (R, V), for the step from a node's parent to the node
    node: Float64  # (R, V)

    @classmethod
    def blank(cls, races: Races) -> Self:
        """Return unwritten arrays for a kernel to fill."""
        return cls(np.empty(races.key_node.shape), np.empty(races.parent.shape), np.empty(races.parent.shape))


def sum_over_races(
    races: Races, weights: Weights, values: Float64, *, centred: bool = False, out: Array | None = None
) -> Array:
    """Return Σ_s W[s, k] · values[s], of shape (R, K). If `centred`, use 1[k won s] − W[s, k] for W."""
    sums = np.empty(races.key_node.shape) if out is None else out
    _sum_over_races(*races, *weights, values, centred, np.empty(races.parent.shape[1] + 1), sums)
    return sums


def sum_over_keys(races: Races, weights: Weights, values: Float64) -> Float64:
    """Return Σ_k W[s, k] · values[k], of shape (R, T)."""
    sums = np.zeros(races.winners.shape)
    _sum_over_keys(*races[1:], *weights, values, np.empty(races.parent.shape[1] + 1), sums)
    return sums


# In both kernels, `partial` has a slot for each node after slot 0, which stands for node −1.


@kernel
def _sum_over_races(
    winners: Int64,
    key_node: Array,
    parent: Array,
    race: Array,
    n_nodes: Int64,
    key_weight: Float64,
    edge_weight: Float64,
    node_weight: Float64,
    values: Float64,
    centred: bool,
    partial: Float64,
    sums: Array,
) -> None:
    partial[0] = 0.0
    sign = -1.0 if centred else 1.0
    for row in range(len(sums)):
        for node in range(n_nodes[row]):
            above = edge_weight[row, node] * partial[np.uint32(parent[row, node] + 1)]
            partial[node + 1] = above + sign * node_weight[row, node] * values[row, race[row, node]]
        for k in range(sums.shape[1]):
            sums[row, k] = key_weight[row, k] * partial[np.uint32(key_node[row, k] + 1)]
        if centred:
            for step in range(winners.shape[1]):
                # The two terms nearly cancel for a likely winner, so they are added before rounding to float32.
                winner = winners[row, step]
                if winner >= 0:
                    spent = key_weight[row, winner] * partial[np.uint32(key_node[row, winner] + 1)]
                    sums[row, winner] = values[row, step] + spent


@kernel
def _sum_over_keys(
    key_node: Array,
    parent: Array,
    race: Array,
    n_nodes: Int64,
    key_weight: Float64,
    edge_weight: Float64,
    node_weight: Float64,
    values: Float64,
    partial: Float64,
    sums: Float64,
) -> None:
    for row in range(len(sums)):
        partial[: n_nodes[row] + 1] = 0.0
        for k in range(values.shape[1]):
            partial[key_node[row, k] + 1] += key_weight[row, k] * values[row, k]
        for node in range(n_nodes[row] - 1, -1, -1):
            partial[parent[row, node] + 1] += edge_weight[row, node] * partial[node + 1]
            sums[row, race[row, node]] += node_weight[row, node] * partial[node + 1]
