"""Kruskal's spanning tree."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64, Key, RecursiveSampler
from softdraw.plugin.provisional import kernel
from softdraw.plugin.provisional.structures import Batch, Races, impossible_trace
from softdraw_plugins.structures.greedy_order import beats, insert_in_order


class SpanningTree(RecursiveSampler):
    """The edges (i, j), i < j, of the tree of highest noise, best first. The dense form is the symmetric adjacency.

    Each race is among the edges between components. The state is each vertex's component.
    """

    score_ndim = 2
    optimum = "spanning_tree"

    def start(self, keys: list[Key], n: int) -> list[int]:
        return list(range(n))

    def stop(self, keys: list[Key], state: list[int]) -> list[Key] | None:
        return None if len(set(state)) > 1 else []

    def split(self, keys: list[Key], state: list[int]) -> Iterable[Collection[Key]]:
        return [keys]

    def map(self, keys: list[Key], state: list[int], winners: list[Key]) -> tuple[Iterable[Key], Any]:
        kept, joined = (state[vertex] for vertex in winners[0])
        component = [kept if label == joined else label for label in state]
        return [(i, j) for i, j in keys if component[i] != component[j]], component

    def combine(self, result: list[Key], keys: list[Key], state: list[int], winners: list[Key]) -> list[Key]:
        return winners + result

    def key_mask(self, n: int) -> Array:
        return np.arange(n)[:, None] < np.arange(n)

    def value_shape(self, n: int) -> tuple[int, ...]:
        return (max(n - 1, 0), 2)

    def trace_length(self, n: int) -> int:
        return max(n - 1, 0)

    def indicators(self, values: Int64, n: int) -> Float32:
        dense = np.zeros((len(values), n, n), np.float32)
        rows, edges = np.nonzero(values[..., 0] >= 0)
        i, j = values[rows, edges].T
        dense[rows, i, j] = dense[rows, j, i] = 1
        return dense

    def is_valid(self, value: Int64, allowed: Array) -> bool:
        n = len(allowed)
        edges = value.tolist()
        if len(edges) != max(n - 1, 0) or not all(0 <= i < j < n and allowed[i, j] for i, j in edges):
            return False
        reached = {0}
        for _ in edges:
            reached.update(*(edge for edge in edges if reached.intersection(edge)))
        return len(reached) >= n

    def solve_batch(self, batch: Batch, noise: Float64) -> tuple[Int64, Int64]:
        n = batch.n
        values = np.full((len(noise), *self.value_shape(n)), -1, np.int64)
        traces = np.full(values.shape[:2], -1, np.int64)
        row, vertex = _prim(noise, batch.lengths, np.empty(n), np.empty((2, n), np.int64), values, traces)
        if row >= 0:
            why = f"the graph is disconnected, so it has no spanning tree: no path joins vertices 0 and {vertex}"
            raise batch.error(batch.owner(row, len(noise)), why)
        return values, traces

    def argmax_batch(self, batch: Batch) -> Int64:
        """The best spanning tree depends only on the order of the scores, so the greedy one is it."""
        return self.solve_batch(batch, batch.scores)[0]

    def races_batch(self, batch: Batch, traces: Int64) -> Races:
        races = Races.blank(traces, batch.n**2, traces.shape[1])
        if (row := _list_races(batch.lengths, np.empty((3, batch.n), np.int64), *races)) >= 0:
            raise impossible_trace(batch, traces, row)
        return races


@kernel
def _prim(
    noise: Float64, lengths: Int64, best: Float64, scratch: Int64, values: Int64, traces: Int64
) -> tuple[int, int]:
    """Find the tree by Prim's algorithm, which needs no sort of all edges. In order of noise it is Kruskal's trace."""
    n = len(best)
    outside = scratch[0]
    best_edge = scratch[1]
    for row in range(len(noise)):
        n_edges = lengths[row // (len(noise) // len(lengths))] - 1
        newest = 0
        for slot in range(n_edges):
            outside[slot] = slot + 1
            best[slot] = -np.inf
            best_edge[slot] = 0
        for count in range(n_edges):
            left = n_edges - count
            chosen = 0
            top = -np.inf
            top_edge = 0
            for slot in range(left):
                edge = min(newest, outside[slot]) * n + max(newest, outside[slot])
                value = noise[row, np.uint64(edge)]
                better = beats(value, edge, best[slot], best_edge[slot])
                value, edge = (value, edge) if better else (best[slot], best_edge[slot])
                best[slot] = value
                best_edge[slot] = edge
                if value >= top and beats(value, edge, top, top_edge):
                    chosen = slot
                    top = value
                    top_edge = edge
            if top == -np.inf:
                return row, outside[0]
            insert_in_order(noise, traces, row, count, top_edge)
            newest = outside[chosen]
            last = left - 1
            outside[chosen] = outside[last]
            best[chosen] = best[last]
            best_edge[chosen] = best_edge[last]
        for step in range(n_edges):
            values[row, step, 0], values[row, step, 1] = divmod(traces[row, step], n)
    return -1, -1


@kernel
def _list_races(
    lengths: Int64, scratch: Int64, traces: Int64, key_node: Array, parent: Array, race: Array, n_nodes: Int64
) -> int:
    """An edge runs until the race that joins its ends. Each component is a ring, linked by `following`."""
    n = scratch.shape[1]
    component = scratch[0]
    following = scratch[1]
    members = scratch[2]
    for row in range(len(traces)):
        count = max(lengths[row // (len(traces) // len(lengths))] - 1, 0)
        for key in range(n * n):
            key_node[row, key] = -1
        for vertex in range(n):
            component[vertex] = following[vertex] = vertex
        for step in range(traces.shape[1]):
            if (traces[row, step] >= 0) != (step < count):
                return row
        for step in range(count):
            first, second = divmod(traces[row, step], n)
            if component[first] == component[second]:
                return row
            size = 0
            vertex = second
            while size == 0 or vertex != second:
                members[size] = vertex
                component[vertex] = component[first]
                size += 1
                vertex = following[vertex]
            vertex = first
            while True:
                for slot in range(size):
                    key_node[row, np.uint64(min(vertex, members[slot]) * n + max(vertex, members[slot]))] = step
                vertex = following[vertex]
                if vertex == first:
                    break
            following[first], following[second] = following[second], following[first]
            parent[row, step] = step - 1
            race[row, step] = step
        n_nodes[row] = count
    return -1
