"""A Plackett-Luce ranking."""

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64, Key
from softdraw.plugin.provisional.structures import Batch
from softdraw_plugins.structures.indicators import one_hot_rows
from softdraw_plugins.structures.ranking import Ranking, rank


class Permutation(Ranking):
    """Every allowed item, in drawn order, then −1 for each of the others. The dense form is [place, item]."""

    short = "pad"

    def start(self, keys: list[Key], n: int) -> int:
        return len(keys)

    def indicators(self, values: Int64, n: int) -> Float32:
        return one_hot_rows(values)

    def is_valid(self, value: Int64, allowed: Array) -> bool:
        items = np.flatnonzero(allowed)
        return np.array_equal(np.sort(value[: len(items)]), items) and bool((value[len(items) :] == -1).all())

    def solve_batch(self, batch: Batch, noise: Float64) -> tuple[Int64, Int64]:
        traces = rank(noise, batch.n)
        return traces.copy(), traces
