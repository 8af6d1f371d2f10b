"""What top-k subsets and permutations share: every race takes the best item that is left."""

from collections.abc import Collection, Iterable
from typing import Any, Literal

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64, Key, RecursiveSampler
from softdraw.plugin.provisional import kernel
from softdraw.plugin.provisional.structures import Batch, Races, impossible_trace
from softdraw_plugins.structures.greedy_order import beats
from softdraw_plugins.structures.plackett_luce import WIDEST_SPAN, ranking_log_prob

# Up to this many items, comparing every pair in vector registers beats sorting.
_MOST_BY_COUNTING = 64
# Sorting a few rows at a time needs no second and third array the size of the noise.
_SORTED_AT_ONCE = 1 << 16


class Ranking(RecursiveSampler):
    """Items in drawn order. The state is how many are still to be drawn, and the value is the trace."""

    # With "pad", a ranking ends early if the allowed items run out. Otherwise it must fill its trace.
    short: Literal["error", "pad"] = "error"

    def stop(self, keys: list[Key], state: int) -> list[int] | None:
        return None if state else []

    def split(self, keys: list[Key], state: int) -> Iterable[Collection[Key]]:
        return [keys]

    def map(self, keys: list[Key], state: int, winners: list[Key]) -> tuple[Iterable[Key], Any]:
        return [key for key in keys if key != winners[0]], state - 1

    def combine(self, result: list[int], keys: list[Key], state: int, winners: list[Key]) -> list[int]:
        return winners + result

    def argmax_batch(self, batch: Batch) -> Int64:
        return self.solve_batch(batch, batch.scores)[0]

    def races_batch(self, batch: Batch, traces: Int64) -> Races:
        races = Races.blank(traces, batch.n, traces.shape[1])
        if (row := _list_races(batch.scores, self.short == "pad", *races)) >= 0:
            raise impossible_trace(batch, traces, row)
        return races

    def log_prob_batch(self, batch: Batch, traces: Int64, gradient: Array | None = None) -> Float64:
        if batch.widest > WIDEST_SPAN:
            return super().log_prob_batch(batch, traces, gradient)
        return ranking_log_prob(batch, traces, gradient, pad=self.short == "pad")

    def traces_of(self, batch: Batch, values: Int64) -> Int64:
        return values


def rank(noise: Float64, length: int) -> Int64:
    """Return each row's first `length` items by falling noise, with −1 in place of forbidden ones."""
    ranks = np.full((len(noise), length), -1, np.int64)
    if noise.shape[1] <= _MOST_BY_COUNTING:
        _rank_by_counting(noise, np.empty(_MOST_BY_COUNTING, np.float32), np.empty(noise.shape[1], np.int32), ranks)
        return ranks
    step = max(_SORTED_AT_ONCE // noise.shape[1], 1)
    for first in range(0, len(noise), step):
        rows = slice(first, first + step)
        falling = -noise[rows]
        # The default sort is several times faster than the stable one, and differs from it only on ties.
        if not _take_untied(noise[rows], falling.argsort(axis=1), ranks[rows]):
            _take_untied(noise[rows], falling.argsort(axis=1, kind="stable"), ranks[rows])
    return ranks


@kernel
def _rank_by_counting(noise: Float64, rounded: Float32, places: Array, ranks: Int64) -> None:
    """An item's place is the number that beat it. Count in float32, and again exactly if that leaves a tie."""
    n = noise.shape[1]
    rounded[:] = -np.inf
    for row in range(len(noise)):
        for item in range(n):
            rounded[item] = noise[row, item]
        allowed = 0
        pairs = 0
        for item in range(n):
            value = rounded[item]
            place = np.int32(0)
            for other in range(_MOST_BY_COUNTING):
                place = np.int32(place + np.int32(rounded[other] > value))
            places[item] = place
            if noise[row, item] > -np.inf:
                allowed += 1
                pairs += int(place)
        tied = pairs != allowed * (allowed - 1) // 2
        for item in range(n):
            if noise[row, item] > -np.inf:
                if tied:
                    places[item] = 0
                    for other in range(n):
                        places[item] += beats(noise[row, other], other, noise[row, item], item)
                if places[item] < ranks.shape[1]:
                    ranks[row, np.uint32(places[item])] = item


@kernel
def _take_untied(noise: Float64, order: Int64, ranks: Int64) -> bool:
    """Copy the head of each order, and say whether no tie could have changed it."""
    untied = True
    n = noise.shape[1]
    for row in range(len(noise)):
        for place in range(min(n, ranks.shape[1])):
            best = noise[row, order[row, place]]
            if best == -np.inf:
                break
            ranks[row, place] = order[row, place]
            if place + 1 < n and noise[row, order[row, place + 1]] == best:
                untied = False
    return untied


@kernel
def _list_races(
    scores: Float64, pad: bool, traces: Int64, key_node: Array, parent: Array, race: Array, n_nodes: Int64
) -> int:
    n_rows, n = key_node.shape
    for row in range(n_rows):
        index = row // (n_rows // len(scores))
        count = 0
        needed = traces.shape[1]
        for step in range(traces.shape[1]):
            count += traces[row, step] >= 0
        if pad and count < needed:
            needed = 0
            for item in range(n):
                needed += scores[index, item] > -np.inf
        if count != needed:
            return row
        for item in range(n):
            key_node[row, item] = count - 1
        for step in range(count):
            if key_node[row, traces[row, step]] != count - 1:  # drawn twice
                return row
            key_node[row, traces[row, step]] = step
            parent[row, step] = step - 1
            race[row, step] = step
        n_nodes[row] = count
    return -1
