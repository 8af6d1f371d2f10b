"""The Chu-Liu-Edmonds algorithm as kernels, in time linear in the n² arcs.

Groups 0 to n−1 are the vertices, and each contraction makes the next.
"""

import math
from typing import NamedTuple

import numpy as np

from softdraw.plugin import Array, Float64, Int64
from softdraw.plugin.provisional import bare, bare_inline, kernel
from softdraw.plugin.provisional.structures import vector_exp

_ROOTED = -2
# Noise within this range is handled as plain times exp(−G), and otherwise as their logarithms.
_LINEAR_SPAN = 600.0


class Groups(NamedTuple):
    """Scratch space for the contractions of one graph. Each array has room for 2n groups."""

    of_vertex: Int64  # each vertex's outermost group
    source: Int64  # the vertex that each group's winning arc leaves
    target: Int64  # the vertex that it enters
    merged_into: Int64  # the group that each group became part of, or −1
    mark: Int64  # the last search that passed through each group, or _ROOTED
    cycle: Int64  # the groups of the cycle just found
    node: Int64  # each vertex's latest node in the forest of races
    members: Int64  # the vertices of the group being merged

    @classmethod
    def for_vertices(cls, n: int) -> "Groups":
        return cls(*np.empty((len(cls._fields), 2 * n), np.int64))


@bare_inline
def _reset(groups: Groups, root: int, child: int) -> None:
    for label in range(len(groups.mark)):
        groups.of_vertex[label] = label
        groups.merged_into[label] = -1
        groups.mark[label] = -1
    groups.mark[root] = groups.mark[child] = _ROOTED


@bare
def _next_cycle(groups: Groups, length: int, label: int) -> int:
    """Find the cycle behind the lowest vertex not joined to the root, assign it to `label` and return its size."""
    for vertex in range(length):
        group = groups.of_vertex[vertex]
        while groups.mark[group] != _ROOTED and groups.mark[group] != label:
            groups.mark[group] = label
            group = groups.of_vertex[groups.source[group]]
        if groups.mark[group] == label:
            size = 0
            while groups.merged_into[group] < 0:
                groups.cycle[size] = group
                groups.merged_into[group] = label
                size += 1
                group = groups.of_vertex[groups.source[group]]
            return size
        group = groups.of_vertex[vertex]
        while groups.mark[group] != _ROOTED:
            groups.mark[group] = _ROOTED
            group = groups.of_vertex[groups.source[group]]
    return 0


@bare_inline
def _race(times: Float64, targets: Int64, groups: Groups, length: int, group: int, last_resort: int) -> bool:
    """Record the group's earliest entering arc, and say whether it has one.

    The arc from the vertex `last_resort`, unless that is −1, wins only if there is no other.
    """
    source = 0
    least = np.inf
    for i in range(length):
        if times[group, i] < least and i != last_resort:
            source = i
            least = times[group, i]
    if least == np.inf and last_resort >= 0:
        source = last_resort
        least = times[group, last_resort]
    groups.source[group] = source
    groups.target[group] = targets[group, source]
    return least < np.inf


@bare_inline
def _remainder(time: float, least: float, linear: bool) -> float:
    if linear:
        return time - least
    return time + math.log(-math.expm1(least - time)) if time > least else -np.inf


@kernel
def solve(
    noise: Float64,
    lengths: Int64,
    root: int,
    single_root: bool,
    by_total: bool,
    children: Array,
    times: Float64,
    targets: Int64,
    groups: Groups,
    parents: Int64,
    traces: Int64,
) -> tuple[int, int]:
    """Fill in parents and traces, or return a row and a vertex that its root cannot reach.

    times[g, i] is what is left of the earliest arc from vertex i into group g, and targets[g, i] is where it ends.

    A draw minimises Σ exp(−G). With `by_total` the times are −G, so the tree maximises Σ G. A single root then comes
    from treating the root's arcs as dearer than all others, which gives the best tree among those with fewest of them.
    """
    n = parents.shape[1]
    child_first = single_root and not by_total
    last_resort = root if single_root and by_total else -1
    for row in range(len(noise)):
        index = row // (len(noise) // len(lengths))
        length = lengths[index]
        if length < 2:
            continue
        child = root
        count = 0
        if child_first:
            for j in range(length):
                if children[index, j] and noise[row, root * n + j] > noise[row, root * n + child]:
                    child = j
            parents[row, child] = root
            traces[row, 0] = root * n + child
            count = 1
        _reset(groups, root, child)
        linear = _set_times(noise[row], n, length, by_total, times, targets)

        # Each vertex picks its earliest entering arc.
        for j in range(length):
            if child_first:
                times[j, root] = np.inf
            if j != root and j != child:
                if not _race(times, targets, groups, length, j, last_resort):
                    return row, j
                traces[row, count] = groups.source[j] * n + j
                count += 1

        # While the picked arcs have a cycle, it becomes a group, which picks again.
        label = length
        while True:
            size = _next_cycle(groups, length, label)
            if size == 0:
                break
            inside = _contract(times, targets, groups, length, label, size, linear)
            if not _race(times, targets, groups, length, label, last_resort):
                return row, inside
            traces[row, count] = groups.source[label] * n + groups.target[label]
            count += 1
            label += 1
        _expand(groups, label, root, child, parents[row])
    return -1, -1


@bare_inline
def _set_times(noise: Float64, n: int, length: int, by_total: bool, times: Float64, targets: Int64) -> bool:
    """Give each arc its time, and say whether those are plain times and not their logarithms."""
    high, low = -np.inf, np.inf
    for i in range(length):
        for j in range(length):
            value = noise[np.uint64(i * n + j)]
            times[j, i] = -value
            targets[j, i] = j
            if value > -np.inf:
                high, low = max(high, value), min(low, value)
    linear = by_total or high - low <= _LINEAR_SPAN
    if linear and not by_total:
        for j in range(length):
            for i in range(length):
                time = vector_exp(times[j, i] + high)
                times[j, i] = time if times[j, i] < np.inf else np.inf
    return linear


@bare_inline
def _contract(times: Float64, targets: Int64, groups: Groups, length: int, label: int, size: int, linear: bool) -> int:
    """Make the cycle of `size` groups into the group `label`, and return one of its vertices.

    From each outside vertex it keeps the arc with the least time left, once that arc's own group has had its winner.
    """
    for i in range(length):
        times[label, i] = np.inf
        targets[label, i] = 0
    for place in range(size):
        member = groups.cycle[place]
        least = times[member, groups.source[member]]
        for i in range(length):
            time = _remainder(times[member, i], least, linear)
            target = targets[member, i]
            best = times[label, i]
            best_target = targets[label, i]
            better = (time < best) | ((time == best) & (target < best_target))
            times[label, i] = time if better else best
            targets[label, i] = target if better else best_target
    inside = 0
    for i in range(length):
        if groups.merged_into[groups.of_vertex[i]] == label:
            groups.of_vertex[i] = label
            times[label, i] = np.inf
            inside = i
    return inside


@bare_inline
def _expand(groups: Groups, n_groups: int, root: int, child: int, parents: Int64) -> None:
    """Write each vertex's parent, last group first. An arc that is kept displaces the winners of those it enters."""
    for group in range(n_groups - 1, -1, -1):
        if group != root and group != child and groups.source[group] >= 0:
            inner = groups.target[group]
            parents[inner] = groups.source[group]
            while inner != group:
                groups.source[inner] = -1
                inner = groups.merged_into[inner]


@kernel
def list_races(
    lengths: Int64,
    root: int,
    single_root: bool,
    children: Array,
    groups: Groups,
    traces: Int64,
    key_node: Array,
    parent: Array,
    race: Array,
    n_nodes: Int64,
) -> int:
    """Fill in the fields of `Races`, and return a row whose trace is impossible, or −1.

    An arc runs in the races of the groups that hold its head, until it wins or a group holds its tail too.
    """
    n = children.shape[1]
    for row in range(len(traces)):
        index = row // (len(traces) // len(lengths))
        length = lengths[index]
        n_steps = 0
        n_nodes[row] = 0
        for key in range(n * n):
            key_node[row, key] = -1
        if length >= 2:
            child = root
            if single_root:  # the first race is among the root's arcs, and is node 0
                source, child = divmod(traces[row, 0], n)
                if source != root or not children[index, child]:
                    return row
                parent[row, 0] = -1
                race[row, 0] = 0
            _reset(groups, root, child)
            n_steps, n_nodes[row] = _replay(
                traces[row], n, length, root, child, groups, key_node[row], parent[row], race[row]
            )
            if n_steps < 0:
                return row
            _end_runs(groups, n, length, key_node[row])
            if single_root:
                for j in range(length):
                    key_node[row, root * n + j] = 0 if children[index, j] else -1
        if n_steps < traces.shape[1] and traces[row, n_steps] >= 0:
            return row
    return -1


@bare_inline
def _replay(
    trace: Int64,
    n: int,
    length: int,
    root: int,
    child: int,
    groups: Groups,
    key_node: Array,
    parent: Array,
    race: Array,
) -> tuple[int, int]:
    """Follow one trace's races, with a node for each vertex in each. `child` is the root's only child, or the root.

    Returns the numbers of races and of nodes, or −1 for both if the trace is impossible.
    """
    single_root = child != root
    step = 1 if single_root else 0
    n_nodes = step
    for j in range(length):
        groups.node[j] = -1
    label = 0
    while True:
        if label < length:
            groups.members[0] = label
            n_members = 1
        else:
            size = _next_cycle(groups, length, label)
            if size == 0:
                return step, n_nodes
            n_members = _merge(groups, length, label, size, n, key_node)
        if label != root and label != child:
            if step == len(trace) or trace[step] < 0:
                return -1, -1
            i, j = divmod(trace[step], n)
            if groups.of_vertex[j] != label or groups.of_vertex[i] == label or (single_root and i == root):
                return -1, -1
            for slot in range(n_members):
                vertex = groups.members[slot]
                parent[n_nodes] = groups.node[vertex]
                race[n_nodes] = step
                groups.node[vertex] = n_nodes
                n_nodes += 1
            groups.source[label] = i
            key_node[i * n + j] = groups.node[j]
            step += 1
        label += 1


@bare_inline
def _end_runs(groups: Groups, n: int, length: int, key_node: Array) -> None:
    """An arc that is still running ran in every race of its head."""
    for i in range(length):
        for j in range(length):
            known = key_node[np.uint64(i * n + j)]
            key_node[np.uint64(i * n + j)] = known if known >= 0 else groups.node[j]


@bare_inline
def _merge(groups: Groups, length: int, label: int, size: int, n: int, key_node: Array) -> int:
    """List the new group's vertices, end the runs of the arcs between its parts, and return how many it has."""
    count = 0
    for place in range(size):
        earlier = count
        for i in range(length):
            if groups.of_vertex[i] == groups.cycle[place]:
                groups.of_vertex[i] = label
                groups.members[count] = i
                count += 1
                for slot in range(earlier):
                    j = groups.members[slot]
                    if key_node[i * n + j] < 0:
                        key_node[i * n + j] = groups.node[j]
                    if key_node[j * n + i] < 0:
                        key_node[j * n + i] = groups.node[i]
    return count


@kernel
def _flood(
    scores: Float64, length: int, start: int, tail_stride: int, head_stride: int, stack: Int64, seen: Array
) -> int:
    """Mark the unseen vertices that `start` reaches, and count them. Swapped strides follow arcs backwards."""
    stack[0] = start
    seen[start] = True
    depth = 1
    count = 1
    while depth and count < length - 1:
        vertex = stack[depth - 1]
        depth -= 1
        for other in range(length):
            if not seen[other] and scores[vertex * tail_stride + other * head_stride] > -np.inf:
                stack[depth] = other
                seen[other] = True
                depth += 1
                count += 1
    return count


@kernel
def find_children(scores: Float64, lengths: Int64, root: int, stack: Int64, children: Array) -> None:
    """Mark the vertices that have an arc from the root and reach all the others.

    If any vertex reaches all, the last one to start a flood does, and then so do just those that reach it.
    """
    n = children.shape[1]
    strides = (n, 1)
    for index in range(len(scores)):
        length = lengths[index]
        if length < 2:
            continue
        seen = children[index]
        last = 0
        seen[root] = True
        for vertex in range(length):
            if not seen[vertex]:
                last = vertex
                _flood(scores[index], length, last, strides[0], strides[1], stack, seen)
        spans = True
        for backwards in range(2):
            for vertex in range(length):
                seen[vertex] = vertex == root
            count = _flood(scores[index], length, last, strides[backwards], strides[1 - backwards], stack, seen)
            spans = spans and (backwards == 1 or count == length - 1)
        for vertex in range(length):
            seen[vertex] = spans and seen[vertex] and scores[index, root * n + vertex] > -np.inf
