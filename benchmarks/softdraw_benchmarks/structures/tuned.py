"""Harder baselines: PyTorch again, but with softdraw's algebra, so that autograd sees no loop over races."""

import torch
from torch import Tensor


def spanning_tree(scores: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    batch, n, _ = scores.shape
    i, j = torch.triu_indices(n, n, 1)
    scores = scores[:, i, j]
    noise = noise[:, i, j]
    component = torch.arange(n, dtype=torch.int16).repeat(batch, 1)
    last_race = torch.zeros_like(noise)
    edges = []
    for _ in range(n - 1):
        edges.append(edge := noise.max(1, keepdim=True).indices)
        kept = component.gather(1, i[edge])
        joined = component.gather(1, j[edge])
        component = torch.where(component == joined, kept, component)
        between = component.index_select(1, i) != component.index_select(1, j)
        noise = noise.where(between, -torch.inf)
        last_race = last_race.add_(between)
    order = torch.cat(edges, 1)
    return torch.stack([i[order], j[order]], 2), _nested_log_prob(scores, order, last_race.long())


def matching(scores: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    batch, n, _ = scores.shape
    noise = noise.clone()
    inputs = torch.arange(batch)
    cells = []
    for _ in range(n):
        row = noise.amax(2).argmax(1)
        column = noise[inputs, row].argmax(1)
        noise[inputs, row] = noise[inputs, :, column] = -torch.inf
        cells.append(row * n + column)
    order = torch.stack(cells, 1)
    row_race = (order // n).argsort(1)
    column_race = (order % n).argsort(1)
    last_race = torch.minimum(row_race[:, :, None], column_race[:, None]).flatten(1)
    return (order % n).gather(1, row_race), _nested_log_prob(scores.flatten(1), order, last_race)


def binary_tree(scores: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A position's interval reaches to the nearest higher noise on each side, and the lower of those is its parent."""
    n = scores.shape[1]
    positions = torch.arange(n)
    higher = noise[:, None] > noise[:, :, None]
    left = positions.where(higher & (positions < positions[:, None]), -1).amax(2)
    right = positions.where(higher & (positions > positions[:, None]), n).amin(2)
    walls = torch.nn.functional.pad(noise, (1, 1), value=torch.inf)
    parents = torch.where(walls.gather(1, left + 1) <= walls.gather(1, right + 1), left, right)
    inside = (positions > left[:, :, None]) & (positions < right[:, :, None])
    shifted = scores - scores.detach().amax(1, keepdim=True)
    return parents, (shifted - (inside * shifted.exp()[:, None]).sum(2).log()).sum(1)


def _nested_log_prob(scores: Tensor, winners: Tensor, last_race: Tensor) -> Tensor:
    shifted = scores - scores.detach().amax(1, keepdim=True)
    leaving = scores.new_zeros(winners.shape).scatter_add(1, last_race, shifted.exp())
    return shifted.gather(1, winners).sum(1) - leaving.flip(1).cumsum(1).log().sum(1)
