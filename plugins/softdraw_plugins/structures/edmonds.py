"""The Chu-Liu-Edmonds algorithm as kernels, in time linear in the n² arcs.

Groups 0 to n−1 are the vertices, and each contraction makes the next. The kernels share rows of an int scratch array.
"""

import math

import numpy as np

from softdraw.plugin import Array, Float64, Int64
from softdraw.plugin.provisional import inline, kernel
from softdraw.plugin.provisional.structures import vector_exp

SCRATCH_ROWS = 8
(
    _GROUP,  # of each vertex
    _SOURCE,  # the vertex that each group's winning arc leaves
    _TARGET,  # and the vertex that it enters
    _MERGED_INTO,  # the group that each group became part of, or −1
    _MARK,  # the last search that passed through each group, or _ROOTED
    _CYCLE,  # the groups of the cycle just found
    _NODE,  # each vertex's latest node in the forest of races
    _MEMBERS,  # the vertices of the group being merged
) = range(SCRATCH_ROWS)
_ROOTED = -2
# Noise within this range is handled as plain times exp(−G), and otherwise as their logarithms.
_LINEAR_SPAN = 600.0


@inline
def _reset(state: Int64, root: int, child: int) -> None:
    for label in range(state.shape[1]):
        state[_GROUP, label] = label
        state[_MERGED_INTO, label] = -1
        state[_MARK, label] = -1
    state[_MARK, root] = state[_MARK, child] = _ROOTED


@kernel
def _next_cycle(state: Int64, length: int, label: int) -> int:
    """Find the cycle behind the lowest vertex not joined to the root, assign it to `label` and return its size."""
    for vertex in range(length):
        group = state[_GROUP, vertex]
        while state[_MARK, group] != _ROOTED and state[_MARK, group] != label:
            state[_MARK, group] = label
            group = state[_GROUP, state[_SOURCE, group]]
        if state[_MARK, group] == label:
            size = 0
            while state[_MERGED_INTO, group] < 0:
                state[_CYCLE, size] = group
                state[_MERGED_INTO, group] = label
                size += 1
                group = state[_GROUP, state[_SOURCE, group]]
            return size
        group = state[_GROUP, vertex]
        while state[_MARK, group] != _ROOTED:
            state[_MARK, group] = _ROOTED
            group = state[_GROUP, state[_SOURCE, group]]
    return 0


@inline
def _race(times: Float64, targets: Int64, state: Int64, length: int, group: int, last_resort: int) -> bool:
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
    state[_SOURCE, group] = source
    state[_TARGET, group] = targets[group, source]
    return least < np.inf


@inline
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
    state: Int64,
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
        _reset(state, root, child)

        high, low = -np.inf, np.inf
        for i in range(length):
            for j in range(length):
                value = noise[row, np.uint64(i * n + j)]
                times[j, i] = -value
                targets[j, i] = j
                if value > -np.inf:
                    high, low = max(high, value), min(low, value)
        linear = by_total or high - low <= _LINEAR_SPAN
        for j in range(length):
            if linear and not by_total:
                for i in range(length):
                    time = vector_exp(times[j, i] + high)
                    times[j, i] = time if times[j, i] < np.inf else np.inf
            if child_first:
                times[j, root] = np.inf
            if j != root and j != child:
                if not _race(times, targets, state, length, j, last_resort):
                    return row, j
                traces[row, count] = state[_SOURCE, j] * n + j
                count += 1

        label = length
        while True:
            size = _next_cycle(state, length, label)
            if size == 0:
                break
            for i in range(length):
                times[label, i] = np.inf
                targets[label, i] = 0
            for place in range(size):
                member = state[_CYCLE, place]
                least = times[member, state[_SOURCE, member]]
                for i in range(length):
                    time = _remainder(times[member, i], least, linear)
                    target = targets[member, i]
                    best = times[label, i]
                    best_target = targets[label, i]
                    better = (time < best) | ((time == best) & (target < best_target))
                    times[label, i], targets[label, i] = (time, target) if better else (best, best_target)
            inside = 0
            for i in range(length):
                if state[_MERGED_INTO, state[_GROUP, i]] == label:
                    state[_GROUP, i] = label
                    times[label, i] = np.inf
                    inside = i
            if not _race(times, targets, state, length, label, last_resort):
                return row, inside
            traces[row, count] = state[_SOURCE, label] * n + state[_TARGET, label]
            count += 1
            label += 1

        # Last group first: an arc that is kept displaces the winners of the groups inside that it enters.
        for group in range(label - 1, -1, -1):
            if group != root and group != child and state[_SOURCE, group] >= 0:
                inner = state[_TARGET, group]
                parents[row, inner] = state[_SOURCE, group]
                while inner != group:
                    state[_SOURCE, inner] = -1
                    inner = state[_MERGED_INTO, inner]
    return -1, -1


@kernel
def list_races(
    lengths: Int64,
    root: int,
    single_root: bool,
    children: Array,
    state: Int64,
    traces: Int64,
    key_node: Array,
    parent: Array,
    race: Array,
    n_nodes: Int64,
) -> int:
    """An arc runs in the races of the groups that hold its head, until it wins or a group holds its tail too."""
    n = children.shape[1]
    for row in range(len(traces)):
        index = row // (len(traces) // len(lengths))
        length = lengths[index]
        child = root
        step = 0
        nodes = 0
        for key in range(n * n):
            key_node[row, key] = -1
        if length >= 2:
            if single_root:
                source, child = divmod(traces[row, 0], n)
                if source != root or not children[index, child]:
                    return row
                parent[row, 0] = -1
                race[row, 0] = 0
                step = 1
                nodes = 1
            _reset(state, root, child)
            for j in range(length):
                state[_NODE, j] = -1

            label = 0
            n_members = 0
            while True:
                if label < length:
                    state[_MEMBERS, 0] = label
                    n_members = 1
                else:
                    size = _next_cycle(state, length, label)
                    if size == 0:
                        break
                    n_members = _merge(state, length, label, size, n, key_node, row)
                if label != root and label != child:
                    if step == traces.shape[1] or traces[row, step] < 0:
                        return row
                    i, j = divmod(traces[row, step], n)
                    if state[_GROUP, j] != label or state[_GROUP, i] == label or (single_root and i == root):
                        return row
                    for slot in range(n_members):
                        vertex = state[_MEMBERS, slot]
                        parent[row, nodes] = state[_NODE, vertex]
                        race[row, nodes] = step
                        state[_NODE, vertex] = nodes
                        nodes += 1
                    state[_SOURCE, label] = i
                    key_node[row, i * n + j] = state[_NODE, j]
                    step += 1
                label += 1

            for i in range(length):
                for j in range(length):
                    known = key_node[row, np.uint64(i * n + j)]
                    key_node[row, np.uint64(i * n + j)] = known if known >= 0 else state[_NODE, j]
            if single_root:
                for j in range(length):
                    key_node[row, root * n + j] = 0 if children[index, j] else -1
        if step < traces.shape[1] and traces[row, step] >= 0:
            return row
        n_nodes[row] = nodes
    return -1


@inline
def _merge(state: Int64, length: int, label: int, size: int, n: int, key_node: Array, row: int) -> int:
    """List the new group's vertices, end the runs of the arcs between its parts, and return how many it has."""
    count = 0
    for place in range(size):
        earlier = count
        for i in range(length):
            if state[_GROUP, i] == state[_CYCLE, place]:
                state[_GROUP, i] = label
                state[_MEMBERS, count] = i
                count += 1
                for slot in range(earlier):
                    j = state[_MEMBERS, slot]
                    if key_node[row, i * n + j] < 0:
                        key_node[row, i * n + j] = state[_NODE, j]
                    if key_node[row, j * n + i] < 0:
                        key_node[row, j * n + i] = state[_NODE, i]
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
