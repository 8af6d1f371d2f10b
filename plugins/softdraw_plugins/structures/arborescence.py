"""A rooted directed tree, by the algorithm of Chu, Liu and Edmonds."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from softdraw.plugin import Array, Float32, Float64, InputError, Int64, Key, RecursiveSampler, as_count
from softdraw.plugin.provisional.structures import Batch, Races, impossible_trace
from softdraw_plugins.structures import edmonds
from softdraw_plugins.structures.indicators import parent_arcs


class State(NamedTuple):
    """Each vertex's group, named by its lowest vertex, and what the next level does."""

    group: list[int]
    choosing_child: bool = False
    finished: bool = False


class Arborescence(RecursiveSampler):
    """Each vertex's parent, with −1 at the root. scores[i, j] is the arc i→j, and so is the dense form.

    Every group of vertices races the arcs that enter it, and a cycle of winners becomes one group. With `single_root`
    the root's arcs race first and the losers leave. That is a distribution of its own, not the first one given one
    child.
    """

    score_ndim = 2

    def __init__(self, *, root: int = 0, single_root: bool = False) -> None:
        if not isinstance(single_root, bool | np.bool_):
            raise InputError(f"single_root must be True or False, not {single_root!r}")
        self.root = as_count(root, "root", minimum=0)
        self.single_root = bool(single_root)
        self.optimum = None if single_root else "arborescence"

    def start(self, keys: list[Key], n: int) -> State:
        return State(list(range(n)), choosing_child=self.single_root, finished=n < 2)

    def stop(self, keys: list[Key], state: State) -> list[int] | None:
        return [-1] * len(state.group) if state.finished else None

    def split(self, keys: list[Key], state: State) -> Iterable[Collection[Key]]:
        group = state.group
        if state.choosing_child:
            return [[(i, j) for i, j in keys if i == self.root and len(_reached(j, keys)) == len(group) - 1]]
        entering: dict[int, list[Key]] = {label: [] for label in sorted(set(group) - {self.root})}
        for i, j in keys:
            entering[group[j]].append((i, j))
        return entering.values()

    def map(self, keys: list[Key], state: State, winners: list[Key]) -> tuple[Iterable[Key], Any]:
        if state.choosing_child:
            return [key for key in keys if key[0] != self.root or key == winners[0]], State(state.group)
        cycle = self._first_cycle(state.group, winners)
        group = [min(cycle) if label in cycle else label for label in state.group]
        return [(i, j) for i, j in keys if group[i] != group[j]], State(group, finished=not cycle)

    def combine(self, result: list[int], keys: list[Key], state: State, winners: list[Key]) -> list[int]:
        entered = {state.group[child] for child, parent in enumerate(result) if parent >= 0}
        added = {j: i for i, j in winners if state.group[j] not in entered}
        return [added.get(child, parent) for child, parent in enumerate(result)]

    def key_mask(self, n: int) -> Array:
        vertices = np.arange(n)
        mask: Array = (vertices[:, None] != vertices) & (vertices != self.root)
        return mask

    def trace_length(self, n: int) -> int:
        return max(2 * n - 3, 0)

    def indicators(self, values: Int64, n: int) -> Float32:
        return parent_arcs(values)

    def is_valid(self, value: Int64, allowed: Array) -> bool:
        n = len(allowed)
        arcs = [(i, j) for j, i in enumerate(value.tolist()) if i != -1]
        if not all(0 <= i < n and allowed[i, j] for i, j in arcs) or len(arcs) != max(n - 1, 0):
            return False
        return len(_reached(self.root, arcs)) >= n and not (self.single_root and (value == self.root).sum() > 1)

    def _first_cycle(self, group: list[int], winners: list[Key]) -> list[int]:
        """Return the cycle behind the lowest vertex that the winners do not join to the root, if there is one."""
        source = {group[j]: group[i] for i, j in winners}
        for label in group:
            path: list[int] = []
            while label != self.root and label not in path:
                path.append(label)
                label = source[label]
            if label != self.root:
                return path[path.index(label) :]
        return []

    def solve_batch(self, batch: Batch, noise: Float64) -> tuple[Int64, Int64]:
        return self._edmonds(batch, noise, by_total=False)

    def argmax_batch(self, batch: Batch) -> Int64:
        # The kernel subtracts up to 2n costs from an arc. Dividing by a power of two is exact, and prevents overflow.
        return self._edmonds(batch, batch.scores / 2 ** (4 * batch.n).bit_length(), by_total=True)[0]

    def _edmonds(self, batch: Batch, noise: Float64, *, by_total: bool) -> tuple[Int64, Int64]:
        n = batch.n
        values = np.full((len(noise), n), -1, np.int64)
        traces = np.full((len(noise), self.trace_length(n)), -1, np.int64)
        children = self._possible_children(batch)
        scratch = (
            np.empty((2 * n, n)),
            np.empty((2 * n, n), np.int64),
            edmonds.Groups.for_vertices(n),
        )
        row, vertex = edmonds.solve(
            noise, batch.lengths, self.root, self.single_root, by_total, children, *scratch, values, traces
        )
        if row >= 0:
            why = f"no arborescence exists: the root {self.root} cannot reach vertex {vertex}"
            raise batch.error(batch.owner(row, len(noise)), why)
        return values, traces

    def races_batch(self, batch: Batch, traces: Int64) -> Races:
        n = batch.n
        # A node for each vertex and for the root's race, and one for each vertex of each merged group.
        races = Races.blank(traces, n * n, n * (n + 1) // 2 + 1)
        children = self._possible_children(batch)
        scratch = edmonds.Groups.for_vertices(n)
        if (row := edmonds.list_races(batch.lengths, self.root, self.single_root, children, scratch, *races)) >= 0:
            raise impossible_trace(batch, traces, row)
        return races

    def contenders_batch(self, batch: Batch) -> Array:
        allowed: Array = batch.scores > -np.inf
        if not (self.single_root and self.root < batch.n):
            return allowed
        # The arcs into a vertex race only if the root takes another one as its child.
        children = self._possible_children(batch)
        has_rival = children.sum(axis=1, keepdims=True) > children
        contenders: Array = allowed.reshape(len(allowed), batch.n, batch.n) & has_rival[:, None, :]
        contenders[:, self.root] = children
        return contenders.reshape(allowed.shape)

    def _possible_children(self, batch: Batch) -> Array:
        """Check the root, and return (B, n): with `single_root`, the vertices that could be its only child."""
        for index in np.flatnonzero((batch.lengths > 0) & (batch.lengths <= self.root))[:1]:
            raise batch.error(int(index), f"root is {self.root}, but the graph has {batch.lengths[index]} vertices")
        children = np.zeros((len(batch.scores), batch.n), np.bool_)
        if self.single_root:
            edmonds.find_children(batch.scores, batch.lengths, self.root, np.empty(batch.n, np.int64), children)
            for index in np.flatnonzero(~children.any(axis=1) & (batch.lengths > 1))[:1]:
                why = f"no child of the root {self.root} can reach every other vertex"
                raise batch.error(int(index), f"no arborescence with a single root arc exists: {why}")
        return children


def _reached(start: int, arcs: list[Key]) -> set[int]:
    reached = {start}
    while new := {j for i, j in arcs if i in reached} - reached:
        reached |= new
    return reached
