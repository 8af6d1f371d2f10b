"""The log-probability of a trace, and its gradient, from its races."""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare_inline, kernel
from softdraw._jit.elementary import vector_exp
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.races import Races
from softdraw._structures.traces.weights import Weights, sum_over_races

# Scores within this range can share one scale: no rate, and no ratio of rates, comes near underflow.
_ONE_SCALE_SPAN = 500.0
_RUN = 16


class Likelihood:
    """log p(T) = Σ_s (θ_winner − logsumexp of race s), for R traces.

    Attributes
    ----------
    log_prob
        Shape (R,), never positive.
    chances
        W[s, k] = λ_k / Λ_s, the chance that key k had in race s.
    """

    def __init__(self, batch: Batch, races: Races) -> None:
        self.batch = batch
        self.races = races
        self.log_prob = np.empty(len(races.winners))
        self.chances = Weights.blank(races)
        # Λ_s = total · exp(scale)
        self._total = np.zeros(races.winners.shape)
        self._scale = np.empty(races.winners.shape)
        scratch = np.empty((2, races.parent.shape[1]))
        outputs = (*self.chances, self._total, self._scale, self.log_prob)
        _weigh(batch.scores, batch.top, batch.span, *races, scratch[0], scratch[1], *outputs)

    def gradient(self, *, out: Array | None = None) -> Array:
        """Return ∂ log p(T) / ∂θ, of shape (R, K), in `out` or else in float64."""
        return sum_over_races(self.races, self.chances, np.ones(self.races.winners.shape), centred=True, out=out)

    def log_totals(self, offset: Float64 | float = 0.0) -> Float64:
        """Return log Λ_s − offset, of shape (R, T), with 0 after the last race. A huge offset costs no digits."""
        ran = self.races.winners >= 0
        scale = np.where(ran, self._scale, 0.0) - np.where(ran, offset, 0.0)
        log_totals: Float64 = np.log(np.where(ran, self._total, 1.0)) + scale
        return log_totals


@bare_inline
def _ratio(low: float, high: float) -> float:
    return 1.0 if low == high else math.exp(low - high)


@kernel
def _weigh(
    scores: Float64,
    top: Float64,
    span: Float64,
    winners: Int64,
    key_node: Array,
    parent: Array,
    race: Array,
    n_nodes: Int64,
    mass: Float64,
    scale: Float64,
    key_weight: Float64,
    edge_weight: Float64,
    node_weight: Float64,
    race_total: Float64,
    race_scale: Float64,
    log_prob: Float64,
) -> None:
    """Sum rates up the forest, never subtracting. The keys under a node have the total rate mass · exp(scale).

    Ordinary scores share one scale, and cost one exp a key. Over a wider range, each node takes its best key's.
    """
    n_rows, n_keys = key_node.shape
    for row in range(n_rows):
        index = row // (n_rows // len(scores))
        count = n_nodes[row]
        shared = span[index] <= _ONE_SCALE_SPAN
        best = top[index]
        for node in range(count):
            mass[node] = 0.0
            scale[node] = best if shared else -np.inf
        for step in range(winners.shape[1]):
            race_scale[row, step] = best if shared else -np.inf

        if shared:
            for k in range(n_keys):
                key_weight[row, k] = vector_exp(scores[index, k] - best)
        else:
            _choose_scales(scores[index], key_node[row], parent[row], race[row], count, scale, race_scale[row])
            for k in range(n_keys):
                ran = key_node[row, k] >= 0 and scores[index, k] > -np.inf
                key_weight[row, k] = _ratio(scores[index, k], scale[key_node[row, k]]) if ran else 0.0
        _sum_own_keys(key_node[row], key_weight[row], count, mass)

        # Children come after their parents, so going backwards sums each node before it is passed up.
        for node in range(count - 1, -1, -1):
            above = parent[row, node]
            step = race[row, node]
            edge_weight[row, node] = _ratio(scale[node], scale[above]) if above >= 0 else 0.0
            if above >= 0:
                mass[above] += mass[node] * edge_weight[row, node]
            node_weight[row, node] = _ratio(scale[node], race_scale[row, step])
            race_total[row, step] += mass[node] * node_weight[row, node]
        for node in range(count):
            node_weight[row, node] /= race_total[row, race[row, node]]
        log_prob[row] = _log_prob(
            scores[index], winners[row], key_weight[row], race_total[row], race_scale[row], shared
        )


@bare_inline
def _choose_scales(
    scores: Float64, key_node: Array, parent: Array, race: Array, n_nodes: int, scale: Float64, race_scale: Float64
) -> None:
    """Give each node, and each race, the best score among its keys."""
    for k in range(len(key_node)):
        node = key_node[k]
        if node >= 0:
            scale[node] = max(scale[node], scores[k])
    for node in range(n_nodes - 1, -1, -1):
        race_scale[race[node]] = max(race_scale[race[node]], scale[node])
        above = parent[node]
        if above >= 0:
            scale[above] = max(scale[above], scale[node])


@bare_inline
def _sum_own_keys(key_node: Array, key_weight: Float64, n_nodes: int, mass: Float64) -> None:
    """Add each key's weight to its node's mass.

    The last node may hold nearly every key, so its keys are summed in registers, a run at a time if they can be.
    """
    n_keys = len(key_node)
    # Node numbers are compared as float32, which must hold them exactly.
    runs_may_pay = _RUN * n_nodes < n_keys < 2**24
    last = 0.0
    runs = lanes.splat(0.0, _RUN)
    for start in range(0, n_keys, _RUN):
        if runs_may_pay and start + _RUN <= n_keys:
            least_node = -lanes.largest(lanes.convert(lanes.load(key_node, start, _RUN), np.float32) * -1.0)
            if least_node == n_nodes - 1:
                runs = runs + lanes.load(key_weight, start, _RUN)
                continue
        for k in range(start, min(start + _RUN, n_keys)):
            node = key_node[k]
            if node == n_nodes - 1:
                last += key_weight[k]
            elif node >= 0:
                mass[node] += key_weight[k]
    if n_nodes:
        mass[n_nodes - 1] = last + lanes.total(runs)


@bare_inline
def _log_prob(
    scores: Float64, winners: Int64, key_weight: Float64, race_total: Float64, race_scale: Float64, shared: bool
) -> float:
    """Sum the logs of the winners' chances. A log is slow, so take one only when their product nears underflow."""
    logs = 0.0
    product = 1.0
    for step in range(len(winners)):
        winner = winners[step]
        if winner < 0:
            break
        if shared:
            product *= key_weight[winner] / race_total[step]
        else:
            logs += scores[winner] - race_scale[step]
            product /= race_total[step]
        if product < 1e-60:
            logs += math.log(product)
            product = 1.0
    return logs + math.log(product)
