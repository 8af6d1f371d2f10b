"""A greedy perfect matching."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64, Key, RecursiveSampler
from softdraw.plugin.provisional import kernel
from softdraw.plugin.provisional.structures import Batch, Races, impossible_trace
from softdraw_plugins.structures.assignment import best_assignments
from softdraw_plugins.structures.greedy_order import insert_in_order
from softdraw_plugins.structures.indicators import one_hot_rows


class Matching(RecursiveSampler):
    """Each row's column, taking the best free cell each time: not the best assignment. The dense form is [row, column].

    The state is the number of rows, and how many are free.
    """

    score_ndim = 2

    def start(self, keys: list[Key], n: int) -> tuple[int, int]:
        return n, n

    def stop(self, keys: list[Key], state: tuple[int, int]) -> list[int] | None:
        n, free = state
        return None if free else [-1] * n

    def split(self, keys: list[Key], state: tuple[int, int]) -> Iterable[Collection[Key]]:
        return [keys]

    def map(self, keys: list[Key], state: tuple[int, int], winners: list[Key]) -> tuple[Iterable[Key], Any]:
        row, column = winners[0]
        n, free = state
        return [(i, j) for i, j in keys if i != row and j != column], (n, free - 1)

    def combine(self, result: list[int], keys: list[Key], state: tuple[int, int], winners: list[Key]) -> list[int]:
        row, column = winners[0]
        return [*result[:row], column, *result[row + 1 :]]

    def trace_length(self, n: int) -> int:
        return n

    def indicators(self, values: Int64, n: int) -> Float32:
        return one_hot_rows(values)

    def is_valid(self, value: Int64, allowed: Array) -> bool:
        rows = np.arange(len(allowed))
        return np.array_equal(np.sort(value), rows) and bool(allowed[rows, value].all())

    def solve_batch(self, batch: Batch, noise: Float64) -> tuple[Int64, Int64]:
        values, traces = (np.full((len(noise), batch.n), -1, np.int64) for _ in range(2))
        free = np.empty((2, batch.n), np.int64)
        chain = np.empty(2 * batch.n + 1, np.int64)
        row, stranded = _match(noise, batch.lengths, free, chain, values, traces)
        if row < 0:
            return values, traces
        index = batch.owner(row, len(noise))
        for axis, name in ((1, "row"), (0, "column")):
            for empty in np.flatnonzero(~batch.allowed(index).any(axis))[:1]:
                raise batch.error(index, f"no perfect matching exists: {name} {empty} has no allowed cell")
        why = f"greedy matching reached a dead end: every column that row {stranded} is allowed was taken"
        raise batch.error(index, f"{why}; give forbidden cells a low finite score, so that a draw can always finish")

    def argmax_batch(self, batch: Batch) -> Int64:
        return best_assignments(batch)

    def races_batch(self, batch: Batch, traces: Int64) -> Races:
        races = Races.blank(traces, batch.n**2, batch.n)
        if (row := _list_races(batch.lengths, np.empty((2, batch.n), np.int32), *races)) >= 0:
            raise impossible_trace(batch, traces, row)
        return races


@kernel
def _match(noise: Float64, lengths: Int64, free: Int64, chain: Int64, values: Int64, traces: Int64) -> tuple[int, int]:
    """Greedy matching takes every cell that is the best of both its row and its column, so no sort is needed.

    Go from a row to its best column, from there to its best row, and so on until two choose each other. The
    rest of the chain stays good, so there are at most 3n scans. Even places of the chain hold rows.
    """
    n = free.shape[1]
    for row in range(len(noise)):
        length = lengths[row // (len(noise) // len(lengths))]
        for slot in range(length):
            free[0, slot] = free[1, slot] = slot
        left = length
        depth = 0
        while left:
            if depth == 0:
                chain[0] = free[0, 0]
                depth = 1
            end = chain[depth - 1]
            other_side = depth % 2
            start, stride = (end * n, 1) if other_side else (end, n)
            choice = -1
            best = -np.inf
            for slot in range(left):
                value = noise[row, np.uint64(start + stride * free[other_side, slot])]
                if value > best:
                    choice = free[other_side, slot]
                    best = value
            if choice < 0:
                return row, end
            if depth < 2 or choice != chain[depth - 2]:
                chain[depth] = choice
                depth += 1
                continue
            i, j = (end, choice) if other_side else (choice, end)
            values[row, i] = j
            insert_in_order(noise, traces, row, length - left, i * n + j)
            left -= 1
            depth -= 2
            for slot in range(left):  # the free lists stay sorted, so that ties go to the first cell
                free[0, slot] = free[0, slot] if free[0, slot] < i else free[0, slot + 1]
                free[1, slot] = free[1, slot] if free[1, slot] < j else free[1, slot + 1]
    return -1, -1


@kernel
def _list_races(
    lengths: Int64, taken: Array, traces: Int64, key_node: Array, parent: Array, race: Array, n_nodes: Int64
) -> int:
    """A cell runs until the race that takes its row or its column."""
    n = taken.shape[1]
    for row in range(len(traces)):
        count = lengths[row // (len(traces) // len(lengths))]
        for step in range(n):
            if (traces[row, step] >= 0) != (step < count):
                return row
            taken[0, step] = taken[1, step] = -1
        for step in range(count):
            i, j = divmod(traces[row, step], n)
            if taken[0, i] >= 0 or taken[1, j] >= 0:
                return row
            taken[0, i] = taken[1, j] = step
            parent[row, step] = step - 1
            race[row, step] = step
        for i in range(n):
            row_step = taken[0, i]
            for j in range(n):
                key_node[row, np.uint64(i * n + j)] = min(row_step, taken[1, j])
        n_nodes[row] = count
    return -1
