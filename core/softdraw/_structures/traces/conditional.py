"""Noise given a trace, and its derivative in the scores."""

import math

import numpy as np

from softdraw._base.lazy import cached
from softdraw._base.room import require_room
from softdraw._base.types import Array, Float64, Int64, Seed
from softdraw._jit.decorators import kernel
from softdraw._structures.traces.likelihood import Likelihood
from softdraw._structures.traces.noise import seed_keys, standard_gumbel
from softdraw._structures.traces.weights import Weights, sum_over_keys, sum_over_races

# The most arrays, each with a value for every key or every race, that are alive at once.
_ARRAYS = 7


class ConditionalNoise:
    """G = −log Ẽ, where Ẽ_k = Σ_{races s of k} ε_s / Λ_s + 1[k never won] · ε_k / λ_k.

    A key that wins needs no ε of its own, so it lends it to its race.

    Attributes
    ----------
    noise
        Shape (R, K), with −inf where the scores have it.
    """

    def __init__(self, likelihood: Likelihood, seed: Seed) -> None:
        self._likelihood = likelihood
        batch = likelihood.batch
        races = likelihood.races
        require_room(_ARRAYS * (races.key_node.size + races.winners.size), len(races.winners), "draws of noise")
        n_samples = len(races.winners) // max(len(batch.scores), 1)
        # The stream ignores the scores, so that the noise at a fixed seed is a differentiable function of them.
        gumbel = standard_gumbel(batch, n_samples, seed_keys(seed, batch, "conditional noise"))
        rows, steps = np.nonzero(races.winners >= 0)
        winners = races.winners[rows, steps]

        log_minima = -likelihood.log_totals()
        log_minima[rows, steps] -= gumbel[rows, winners]
        scores = np.repeat(batch.scores, n_samples, axis=0)
        self._allowed = scores > -np.inf
        self._log_own = np.where(self._allowed, -(scores + gumbel), 0.0)
        self._log_own[rows, winners] = -np.inf

        self._log_lost = np.empty(races.key_node.shape)
        self._edge = np.empty(races.parent.shape)
        self._node = np.empty(races.parent.shape)
        _add_minima(*races[1:], log_minima, np.empty(races.parent.shape[1] + 1), self._log_lost, self._edge, self._node)
        self._log_time = np.logaddexp(self._log_lost, self._log_own)
        self.noise: Float64 = np.where(self._allowed, -self._log_time, -np.inf)

    def push(self, tangent: Float64) -> Float64:
        """Return (∂G/∂θ) · tangent at fixed trace and ε, row by row."""
        races = self._likelihood.races
        tangent = np.where(self._allowed, tangent, 0.0)
        shares, own_share = self._shares
        by_race = sum_over_keys(races, self._likelihood.chances, tangent)
        return sum_over_races(races, shares, by_race) + own_share * tangent

    def pull(self, cotangent: Float64) -> Float64:
        """Return cotangent · (∂G/∂θ) at fixed trace and ε, row by row."""
        races = self._likelihood.races
        cotangent = np.where(self._allowed, cotangent, 0.0)
        shares, own_share = self._shares
        by_race = sum_over_keys(races, shares, cotangent)
        return sum_over_races(races, self._likelihood.chances, by_race) + own_share * cotangent

    @cached
    def _shares(self) -> tuple[Weights, Float64]:
        """The part of Ẽ_k that is race s's minimum, and the part that is the key's own."""
        lost = np.exp(self._log_lost - self._log_time) * self._allowed
        return Weights(lost, self._edge, self._node), np.exp(self._log_own - self._log_time)


@kernel
def _add_minima(
    key_node: Array,
    parent: Array,
    race: Array,
    n_nodes: Int64,
    log_minima: Float64,
    elapsed: Float64,
    log_lost: Float64,
    edge_weight: Float64,
    node_weight: Float64,
) -> None:
    """Sum the minima down the forest, in log space. `elapsed[0]` stands for node −1."""
    elapsed[0] = -np.inf
    for row in range(len(key_node)):
        for node in range(n_nodes[row]):
            before = elapsed[parent[row, node] + 1]
            minimum = log_minima[row, race[row, node]]
            ratio = math.exp(-abs(before - minimum))
            elapsed[node + 1] = max(before, minimum) + math.log1p(ratio)
            large = 1 / (1 + ratio)
            small = ratio / (1 + ratio)
            edge_weight[row, node], node_weight[row, node] = (large, small) if before > minimum else (small, large)
        for k in range(key_node.shape[1]):
            log_lost[row, k] = elapsed[key_node[row, k] + 1]
