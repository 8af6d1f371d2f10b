"""What top-k subsets and permutations share: every race takes the best item that is left."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from softdraw.plugin import Array, Float64, Int64, Key, RecursiveSampler
from softdraw.plugin.provisional import kernel
from softdraw.plugin.provisional.structures import Batch, Races, impossible_trace


class Ranking(RecursiveSampler):
    """Items in drawn order. The state is how many are still to be drawn, and the value is the trace."""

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

    def traces_of(self, batch: Batch, values: Int64) -> Int64:
        return values


def rank(noise: Float64, length: int) -> Int64:
    """Return each row's first `length` items by falling noise, with −1 in place of forbidden ones."""
    ranks = np.full((len(noise), length), -1, np.int64)
    falling = -noise
    # The default sort is several times faster than the stable one, and differs from it only on ties.
    if not _take_untied(noise, falling.argsort(axis=1), ranks):
        _take_untied(noise, falling.argsort(axis=1, kind="stable"), ranks)
    return ranks


def ranking_races(batch: Batch, traces: Int64, *, exhaustive: bool) -> Races:
    """Return the races of rankings that must list every allowed item if `exhaustive`, and otherwise fill the trace."""
    races = Races.blank(traces, batch.n, traces.shape[1])
    if (row := _list_races(batch.scores, exhaustive, *races)) >= 0:
        raise impossible_trace(batch, traces, row)
    return races


@kernel
def _take_untied(noise: Float64, order: Int64, ranks: Int64) -> bool:
    """Copy the head of each order, and say whether no tie could have changed it."""
    untied, n = True, noise.shape[1]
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
    scores: Float64, exhaustive: bool, traces: Int64, key_node: Array, parent: Array, race: Array, n_nodes: Int64
) -> int:
    n_rows, n = key_node.shape
    for row in range(n_rows):
        index, count, needed = row // (n_rows // len(scores)), 0, traces.shape[1]
        for step in range(traces.shape[1]):
            count += traces[row, step] >= 0
        if exhaustive:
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
            key_node[row, traces[row, step]], parent[row, step], race[row, step] = step, step - 1, step
        n_nodes[row] = count
    return -1
