"""Which keys ran in which races, for a batch of traces, in space linear in the keys.

The races that one key ran in are a path in a forest, from a root down to the key's own node. Keys with the same
history share a path, so a sum over every race's keys, or over every key's races, is one pass over the forest.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from softdraw._base.room import require_room
from softdraw._base.types import Array, Int64


class Races(NamedTuple):
    """One forest for each of R rows. A node comes after its parent, and race s is won by `winners[row, s]`."""

    winners: Int64  # (R, T) the traces, padded with −1
    key_node: Array  # (R, K) int32; −1 for a key that ran in no race
    parent: Array  # (R, V) int32; −1 at a root
    race: Array  # (R, V) int32
    n_nodes: Int64  # (R,)

    @classmethod
    def blank(cls, winners: Int64, n_keys: int, max_nodes: int) -> Self:
        """Return unwritten arrays for a kernel to fill."""
        n_rows = len(winners)
        # This also counts the `Likelihood` that is made from the races.
        require_room(n_rows * (3 * n_keys // 2 + 3 * max_nodes + 2 * winners.shape[1]), n_rows, "traces")
        parent = np.empty((n_rows, max_nodes), np.int32)
        race = np.empty((n_rows, max_nodes), np.int32)
        return cls(winners, np.empty((n_rows, n_keys), np.int32), parent, race, np.empty(n_rows, np.int64))

    @classmethod
    def from_sets(cls, winners: Int64, n_keys: int, sets: Iterable[Sequence[Sequence[int]]]) -> Self:
        """Build the forests from each row's races, each a list of flat keys."""
        forests = [_grow(races, n_keys) for races in sets]
        table = cls.blank(winners, n_keys, max((len(nodes) for _, nodes in forests), default=0))
        for row, (key_node, nodes) in enumerate(forests):
            table.key_node[row] = key_node
            table.n_nodes[row] = len(nodes)
            table.parent[row, : len(nodes)] = [parent for parent, _ in nodes]
            table.race[row, : len(nodes)] = [race for _, race in nodes]
        return table


def _grow(races: Sequence[Sequence[int]], n_keys: int) -> tuple[list[int], dict[tuple[int, int], int]]:
    key_node = [-1] * n_keys
    nodes: dict[tuple[int, int], int] = {}
    for race, keys in enumerate(races):
        for key in keys:
            key_node[key] = nodes.setdefault((key_node[key], race), len(nodes))
    return key_node, nodes
