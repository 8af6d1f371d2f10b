"""The exact cross-entropy of each race of a trace, between two sets of scores."""

from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._jit.decorators import bare, kernel
from softdraw._structures.traces.likelihood import Likelihood
from softdraw._structures.traces.races import Races
from softdraw._structures.traces.weights import Weights


class CrossEntropy(NamedTuple):
    """C_s = −Σ_k p_s(k) log q_s(k) for each race s of R traces, where p has the scores θ and q the scores φ."""

    by_race: Float64  # (R, T), with 0 after the last race
    gradient: Float64  # (R, K): Σ_s ∂C_s / ∂θ, at fixed φ


def cross_entropy(p: Likelihood, q: Likelihood) -> CrossEntropy:
    """Return the cross-entropies of the same traces' races. Every runner of p's race must be a runner of q's.

    C_s = (log Λ^q_s − best_s) + Σ_k p_s(k) · (best_s − φ_k), where best_s is the highest φ among p's runners. Neither
    term is negative, so nothing cancels, even in a race among keys that all score −1e30.
    """
    races = p.races
    best = np.full(races.winners.shape, -np.inf)
    mean_gap = np.zeros(races.winners.shape)
    gradient = np.zeros(races.key_node.shape)
    scratch = np.empty((3, races.parent.shape[1]))
    _measure_gaps(p.batch.scores, q.batch.scores, races, p.chances, scratch, best, mean_gap, gradient)
    return CrossEntropy(q.log_totals(best) + mean_gap, gradient)


@kernel
def _measure_gaps(
    scores: Float64,
    other_scores: Float64,
    races: Races,
    chances: Weights,
    scratch: Float64,
    best: Float64,
    mean_gap: Float64,
    gradient: Float64,
) -> None:
    """A key's *gap* is how far its φ lies below the best. Find each race's mean gap under p, and its gradient."""
    n_rows, n_keys = races.key_node.shape
    runner_node = np.empty(n_keys, np.int32)
    node_best = scratch[0]
    for row in range(n_rows):
        index = row // (n_rows // len(scores))
        for k in range(n_keys):
            runner_node[k] = races.key_node[row, k] if scores[index, k] > -np.inf else -1
        values = other_scores[index]
        _find_best(races, row, runner_node, values, node_best, best[row])
        _sum_gaps_up(races, chances, row, runner_node, values, scratch, best[row], mean_gap[row])
        _spread_gaps_down(races, chances, row, runner_node, values, scratch, best[row], mean_gap[row], gradient[row])


@bare
def _find_best(races: Races, row: int, runner_node: Array, values: Float64, node_best: Float64, best: Float64) -> None:
    """Give each node, and each race, the highest value among its runners. A node that has none keeps −inf."""
    node_best[:] = -np.inf
    for k in range(len(values)):
        node = runner_node[k]
        if node >= 0:
            node_best[node] = max(node_best[node], values[k])
    for node in range(races.n_nodes[row] - 1, -1, -1):
        step = races.race[row, node]
        best[step] = max(best[step], node_best[node])
        above = races.parent[row, node]
        if above >= 0:
            node_best[above] = max(node_best[above], node_best[node])


@bare
def _sum_gaps_up(
    races: Races,
    chances: Weights,
    row: int,
    runner_node: Array,
    values: Float64,
    scratch: Float64,
    best: Float64,
    mean_gap: Float64,
) -> None:
    """Each node sums the weights of the keys under it, and their weighted gaps to its own best."""
    node_best = scratch[0]
    mass = scratch[1]
    gaps = scratch[2]
    mass[:] = 0.0
    gaps[:] = 0.0
    for k in range(len(values)):
        node = runner_node[k]
        if node >= 0:
            mass[node] += chances.key[row, k]
            gaps[node] += chances.key[row, k] * (node_best[node] - values[k])
    for node in range(races.n_nodes[row] - 1, -1, -1):
        if node_best[node] == -np.inf:
            continue
        step = races.race[row, node]
        share = chances.node[row, node]
        mean_gap[step] += share * gaps[node] + share * mass[node] * (best[step] - node_best[node])
        above = races.parent[row, node]
        if above >= 0:
            edge = chances.edge[row, node]
            mass[above] += edge * mass[node]
            gaps[above] += edge * gaps[node] + edge * mass[node] * (node_best[above] - node_best[node])


@bare
def _spread_gaps_down(
    races: Races,
    chances: Weights,
    row: int,
    runner_node: Array,
    values: Float64,
    scratch: Float64,
    best: Float64,
    mean_gap: Float64,
    gradient: Float64,
) -> None:
    """Key k's gradient is Σ_s p_s(k) · (its gap in race s − the race's mean gap).

    Each node sums the weights of the races on its path, and those terms for a key that has the node's best value.
    """
    node_best = scratch[0]
    exposure = scratch[1]
    excess = scratch[2]
    for node in range(races.n_nodes[row]):
        if node_best[node] == -np.inf:
            continue
        step = races.race[row, node]
        exposure[node] = chances.node[row, node]
        excess[node] = chances.node[row, node] * (best[step] - node_best[node] - mean_gap[step])
        above = races.parent[row, node]
        if above >= 0:
            edge = chances.edge[row, node]
            exposure[node] += edge * exposure[above]
            excess[node] += edge * excess[above] + edge * exposure[above] * (node_best[above] - node_best[node])
    for k in range(len(values)):
        node = runner_node[k]
        if node >= 0:
            weight = chances.key[row, k]
            gradient[k] = weight * excess[node] + weight * exposure[node] * (node_best[node] - values[k])
