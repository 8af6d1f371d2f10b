"""An ordered subset of k items."""

from typing import Literal

import numpy as np

from softdraw.plugin import Array, Float64, InputError, Int64, Key, Seed, as_count
from softdraw.plugin.provisional import kernel
from softdraw.plugin.provisional.structures import Batch, noisy_top_k
from softdraw_plugins.structures.ranking import Ranking, rank

# Up to this k, keeping a sorted list in one pass beats sorting all the items.
_MOST_BY_INSERTION = 32


class TopK(Ranking):
    """k items without replacement, in drawn order: a Plackett-Luce slate. The dense form is k-hot, of shape (n,).

    An input with fewer than k allowed items is an error. With `short="pad"` it gets them all, and then −1.
    """

    def __init__(self, *, k: int, short: Literal["error", "pad"] = "error") -> None:
        if not isinstance(short, str) or short not in ("error", "pad"):
            raise InputError(f'short must be "error" or "pad", not {short!r}')
        self.k = as_count(k, "k")
        self.short = short

    def start(self, keys: list[Key], n: int) -> int:
        return self._n_drawn(len(keys))

    def value_shape(self, n: int) -> tuple[int, ...]:
        return (self.k,)

    def trace_length(self, n: int) -> int:
        return self.k

    def is_valid(self, value: Int64, allowed: Array) -> bool:
        items = set(np.flatnonzero(allowed).tolist())
        count = self._n_drawn(len(items))
        is_padded = len(value) == self.k and bool((value[count:] == -1).all())
        return is_padded and len(items.intersection(value[:count].tolist())) == count

    def draw_batch(self, batch: Batch, n_samples: int, seed: Seed) -> tuple[Int64, Int64]:
        traces = noisy_top_k(batch, n_samples, seed, self.k)
        return super().draw_batch(batch, n_samples, seed) if traces is None else (traces.copy(), traces)

    def solve_batch(self, batch: Batch, noise: Float64) -> tuple[Int64, Int64]:
        must_fill = len(noise) > 0 and self.short == "error"
        if must_fill and self.k > batch.n:
            raise self._too_few(batch, 0)
        if self.k <= _MOST_BY_INSERTION:
            traces = np.full((len(noise), self.k), -1, np.int64)
            _select(noise, np.empty(self.k), traces)
        else:
            traces = rank(noise, self.k)
        if must_fill and traces[row := int(traces[:, -1].argmin()), -1] < 0:
            raise self._too_few(batch, batch.owner(row, len(noise)))
        return traces.copy(), traces

    def _n_drawn(self, n_allowed: int) -> int:
        return min(self.k, n_allowed) if self.short == "pad" else self.k

    def _too_few(self, batch: Batch, index: int) -> Exception:
        why = f"top_k needs k={self.k} items, but only {batch.allowed(index).sum()} are allowed"
        return InputError(f'{batch.error(index, why)}; short="pad" gives a shorter subset')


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
