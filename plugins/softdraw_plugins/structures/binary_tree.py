"""A binary tree over positions: the Cartesian tree of the noise."""

from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import numpy as np

from softdraw.plugin import Array, Float32, Float64, InputError, Int64, Key, RecursiveSampler
from softdraw.plugin.provisional import kernel
from softdraw.plugin.provisional.structures import Batch, Races, impossible_trace
from softdraw_plugins.structures.indicators import parent_arcs

# The number of positions, and each open interval with the position that it hangs from.
State: TypeAlias = tuple[int, list[tuple[list[int], int]]]


class BinaryTree(RecursiveSampler):
    """Each position's parent, with −1 at the root and at forbidden positions. The dense form is [parent, child].

    The winner of an interval is its root, and cuts it in two. The trace lists the tree level by level.
    """

    def start(self, keys: list[Key], n: int) -> State:
        return n, [(keys, -1)]

    def stop(self, keys: list[Key], state: State) -> list[int] | None:
        return None if keys else [-1] * state[0]

    def split(self, keys: list[Key], state: State) -> Iterable[Collection[Key]]:
        return [interval for interval, _ in state[1]]

    def map(self, keys: list[Key], state: State, winners: list[Key]) -> tuple[Iterable[Key], Any]:
        halves = []
        for (interval, _), winner in zip(state[1], winners, strict=True):
            cut = interval.index(winner)
            halves += [(half, winner) for half in (interval[:cut], interval[cut + 1 :]) if half]
        return set(keys).difference(winners), (state[0], halves)

    def combine(self, result: list[int], keys: list[Key], state: State, winners: list[Key]) -> list[int]:
        hung = {winner: above for (_, above), winner in zip(state[1], winners, strict=True)}
        return [hung.get(position, parent) for position, parent in enumerate(result)]

    def indicators(self, values: Int64, n: int) -> Float32:
        return parent_arcs(values)

    def is_valid(self, value: Int64, allowed: Array) -> bool:
        pending = [(np.flatnonzero(allowed), -1)]
        while pending:
            interval, above = pending.pop()
            if len(interval):
                if len(roots := interval[value[interval] == above]) != 1:
                    return False
                pending += [(interval[interval < roots[0]], roots[0]), (interval[interval > roots[0]], roots[0])]
        return bool((value[~allowed] == -1).all())

    def solve_batch(self, batch: Batch, noise: Float64) -> tuple[Int64, Int64]:
        values = np.empty(noise.shape, np.int64)
        traces = np.empty(noise.shape, np.int64)
        _cartesian_tree(noise, np.empty((3, batch.n), np.int64), values, traces)
        return values, traces

    def argmax_batch(self, batch: Batch) -> Int64:
        raise NotImplementedError(
            "a binary tree has no argmax, because every tree holds every position and so has the same total score;"
            " for the tree with the highest scores on top, use solve(scores), or greedy in PyTorch"
        )

    def races_batch(self, batch: Batch, traces: Int64) -> Races:
        races = Races.blank(traces, batch.n, batch.n)
        if (row := _list_races(batch.scores, np.empty((4, batch.n + 1), np.int64), *races)) >= 0:
            raise impossible_trace(batch, traces, row)
        return races

    def traces_of(self, batch: Batch, values: Int64) -> Int64:
        """A tree is the Cartesian tree of minus its depths, which pointer doubling finds."""
        above = np.clip(values, -1, batch.n - 1)
        depth = (above >= 0).astype(np.float64)
        for _ in range(batch.n.bit_length()):
            depth = depth + np.where(above >= 0, np.take_along_axis(depth, above, 1), 0)
            above = np.where(above >= 0, np.take_along_axis(above, above, 1), -1)
        allowed = np.repeat(batch.scores > -np.inf, len(values) // max(len(batch.scores), 1), axis=0)
        rebuilt, traces = self.solve_batch(batch, np.where(allowed, -depth, -np.inf))
        if not np.array_equal(rebuilt, values):
            raise InputError("value is not a binary tree over the allowed positions, in their order")
        return traces


@kernel
def _cartesian_tree(noise: Float64, scratch: Int64, values: Int64, traces: Int64) -> None:
    """One pass with a stack that holds the tree's right edge, then a breadth-first walk."""
    n = noise.shape[1]
    stack = scratch[0]
    left = scratch[1]
    right = scratch[2]
    for row in range(len(noise)):
        depth = 0
        for position in range(n):
            values[row, position] = traces[row, position] = -1
            value = noise[row, position]
            if value == -np.inf:
                continue
            below = -1
            while depth and noise[row, stack[depth - 1]] < value:
                below = stack[depth - 1]
                depth -= 1
            left[position] = below
            right[position] = -1
            if depth:
                right[stack[depth - 1]] = position
            stack[depth] = position
            depth += 1
        count = min(depth, 1)
        step = 0
        if count:
            traces[row, 0] = stack[0]
        while step < count:
            position = traces[row, step]
            step += 1
            for child in (left[position], right[position]):
                if child >= 0:
                    values[row, child] = position
                    traces[row, count] = child
                    count += 1


@kernel
def _list_races(
    scores: Float64, scratch: Int64, traces: Int64, key_node: Array, parent: Array, race: Array, n_nodes: Int64
) -> int:
    """A position runs in its own race and in those of its ancestors. Intervals count allowed positions only."""
    n_rows, n = traces.shape
    rank = scratch[0]
    low = scratch[1]
    high = scratch[2]
    above = scratch[3]
    for row in range(n_rows):
        index = row // (n_rows // len(scores))
        count = 0
        for position in range(n):
            rank[position] = count
            key_node[row, position] = -1
            count += scores[index, position] > -np.inf
        low[0] = 0
        high[0] = count
        above[0] = -1
        queued = 1
        for step in range(n):
            winner = traces[row, step]
            if (winner >= 0) != (step < count):
                return row
            if winner < 0:
                continue
            cut = rank[winner]
            if not low[step] <= cut < high[step]:
                return row
            key_node[row, winner] = step
            parent[row, step] = above[step]
            race[row, step] = step
            # An empty half is written too, and then overwritten: that costs less than a branch.
            low[queued] = low[step]
            high[queued] = cut
            above[queued] = step
            queued += low[step] < cut
            low[queued] = cut + 1
            high[queued] = high[step]
            above[queued] = step
            queued += cut + 1 < high[step]
        n_nodes[row] = count
    return -1
