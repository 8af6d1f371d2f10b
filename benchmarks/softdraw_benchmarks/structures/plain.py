"""Each structure in plain PyTorch, vectorised over the batch, with autograd for the gradient.

A baseline maps scores and their noise to the value and log p(trace). None handles masks or lengths.
"""

import torch
from torch import Tensor


def top_k(scores: Tensor, noise: Tensor, k: int) -> tuple[Tensor, Tensor]:
    items = noise.topk(k).indices
    chosen = scores.gather(1, items)
    rest = scores.scatter(1, items, -torch.inf).logsumexp(1, keepdim=True)
    totals = torch.cat([rest, chosen.flip(1)], 1).logcumsumexp(1)[:, 1:]
    return items, chosen.sum(1) - totals.sum(1)


def permutation(scores: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    rising = noise.argsort(1)
    chosen = scores.gather(1, rising)
    return rising.flip(1), (chosen - chosen.logcumsumexp(1)).sum(1)


def spanning_tree(scores: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    batch, n, _ = scores.shape
    i, j = torch.triu_indices(n, n, 1)
    scores = scores[:, i, j]
    noise = noise[:, i, j]
    component = torch.arange(n).repeat(batch, 1)
    edges = []
    log_prob = scores.new_zeros(batch)
    for _ in range(n - 1):
        inside = component.index_select(1, i) == component.index_select(1, j)
        edge, log_chance = _race(scores, noise, inside)
        log_prob = log_prob + log_chance
        kept = component.gather(1, i[edge])
        joined = component.gather(1, j[edge])
        component = torch.where(component == joined, kept, component)
        edges.append(edge)
    order = torch.cat(edges, 1)
    return torch.stack([i[order], j[order]], 2), log_prob


def matching(scores: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    batch, n, _ = scores.shape
    rows, columns = torch.zeros(2, batch, n, dtype=torch.bool)
    value = torch.empty(batch, n, dtype=torch.long)
    log_prob = scores.new_zeros(batch)
    for _ in range(n):
        cell, log_chance = _race(scores.flatten(1), noise.flatten(1), (rows[:, :, None] | columns[:, None]).flatten(1))
        log_prob = log_prob + log_chance
        rows = rows.scatter(1, cell // n, True)
        columns = columns.scatter(1, cell % n, True)
        value.scatter_(1, cell // n, cell % n)
    return value, log_prob


def binary_tree(scores: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """One pass for each level of the tree, which races all its intervals at once."""
    batch, n = scores.shape
    positions = torch.arange(n).expand(batch, n)
    rates = _rates(scores)
    placed = torch.zeros(batch, n, dtype=torch.bool)
    parents = torch.full((batch, n), -1)
    log_prob = scores.new_zeros(batch)
    while not placed.all():
        interval = placed.cumsum(1)
        live = noise.masked_fill(placed, -torch.inf)
        best = _by_group(live, interval, "amax")
        winner = _by_group(torch.where(live == best, positions, n), interval, "amin")
        wins = (winner == positions) & ~placed
        totals = rates.new_zeros(batch, n + 1).scatter_add(1, interval, rates * ~placed).gather(1, interval)
        log_prob = log_prob + (rates.where(wins, 1) / totals.where(wins, 1)).log().sum(1)
        placed = placed | wins
        parents = torch.where(placed, parents, winner)
    return parents, log_prob


def arborescence(scores: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Chu-Liu-Edmonds from root 0. One pass contracts every cycle of every input, and groups are named by vertices."""
    batch, n, _ = scores.shape
    vertices = torch.arange(n).expand(batch, n)
    rates = _rates(scores.flatten(1)).view_as(scores)
    times = (-noise).exp()
    group = vertices
    racing = vertices > 0
    levels = []
    log_prob = scores.new_zeros(batch)
    while racing.any():
        outside = group[:, :, None] != group[:, None]
        earliest, sources = times.where(outside, torch.inf).min(1)
        least = _by_group(earliest, group, "amin")
        head = _by_group(torch.where(earliest == least, vertices, n), group, "amin")
        tail = sources.gather(1, head)
        totals = rates.new_zeros(batch, n).scatter_add(1, group, (rates * outside).sum(1)).gather(1, group)
        chances = rates.flatten(1).gather(1, tail * n + head) / totals
        log_prob = log_prob + chances.where(racing & (head == vertices), 1).log().sum(1)
        times = times - least[:, None]
        levels.append((group, head, tail))

        ahead = group.gather(1, tail).where(group > 0, 0)
        lowest = group
        for _ in range(n.bit_length()):
            lowest = torch.minimum(lowest, lowest.gather(1, ahead))
            ahead = ahead.gather(1, ahead)
        racing = torch.zeros_like(racing).scatter(1, ahead, True).gather(1, group) & (group > 0)
        group = torch.where(racing, lowest, group)
    parents = torch.full((batch, n), -1)
    for group, head, tail in reversed(levels):
        entered = _by_group(parents, group, "amax") >= 0
        parents = torch.where((head == vertices) & ~entered & (group > 0), tail, parents)
    return parents, log_prob


def _race(scores: Tensor, noise: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    winner = noise.masked_fill(out, -torch.inf).max(1, keepdim=True).indices
    return winner, scores.masked_fill(out, -torch.inf).log_softmax(1).gather(1, winner)[:, 0]


def _rates(scores: Tensor) -> Tensor:
    return (scores - scores.detach().amax(1, keepdim=True)).exp()


def _by_group(values: Tensor, group: Tensor, reduce: str) -> Tensor:
    """Give each entry its group's reduction."""
    slots = values.new_zeros(len(values), values.shape[1] + 1)
    return slots.scatter_reduce(1, group, values, reduce, include_self=False).gather(1, group)
