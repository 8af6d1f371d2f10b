"""An ordered subset of k items."""

import numpy as np

from softdraw.plugin import Array, Float64, Int64, Key, Seed, as_count
from softdraw.plugin.provisional import kernel
from softdraw.plugin.provisional.structures import Batch, noisy_top_k
from softdraw_plugins.structures.ranking import Ranking, rank

# Up to this k, keeping a sorted list in one pass beats sorting all the items.
_MOST_BY_INSERTION = 32


class TopK(Ranking):
    """k items without replacement, in drawn order: a Plackett-Luce slate. The dense form is k-hot, of shape (n,)."""

    _exhaustive = False

    def __init__(self, *, k: int) -> None:
        self.k = as_count(k, "k")

    def start(self, keys: list[Key], n: int) -> int:
        return self.k

    def value_shape(self, n: int) -> tuple[int, ...]:
        return (self.k,)

    def trace_length(self, n: int) -> int:
        return self.k

    def is_valid(self, value: Int64, allowed: Array) -> bool:
        return len(value) == self.k == len(set(value.tolist()) & set(np.flatnonzero(allowed).tolist()))

    def draw_batch(self, batch: Batch, n_samples: int, seed: Seed) -> tuple[Int64, Int64]:
        traces = noisy_top_k(batch, n_samples, seed, self.k)
        return super().draw_batch(batch, n_samples, seed) if traces is None else (traces.copy(), traces)

    def solve_batch(self, batch: Batch, noise: Float64) -> tuple[Int64, Int64]:
        if len(noise) and self.k > batch.n:
            raise self._too_few(batch, 0)
        if self.k <= _MOST_BY_INSERTION:
            traces = np.full((len(noise), self.k), -1, np.int64)
            _select(noise, np.empty(self.k), traces)
        else:
            traces = rank(noise, self.k)
        if len(noise) and traces[row := int(traces[:, -1].argmin()), -1] < 0:
            raise self._too_few(batch, batch.owner(row, len(noise)))
        return traces.copy(), traces

    def _too_few(self, batch: Batch, index: int) -> Exception:
        return batch.error(index, f"top_k needs k={self.k} items, but only {batch.allowed(index).sum()} are allowed")


@kernel
def _select(noise: Float64, best: Float64, traces: Int64) -> None:
    last = len(best) - 1
    for row in range(len(noise)):
        best[:] = -np.inf
        threshold = -np.inf
        for item in range(noise.shape[1]):
            value = noise[row, item]
            if value > threshold:
                place = last
                while place > 0 and best[place - 1] < value:
                    best[place] = best[place - 1]
                    traces[row, place] = traces[row, place - 1]
                    place -= 1
                best[place] = value
                traces[row, place] = item
                threshold = best[last]
