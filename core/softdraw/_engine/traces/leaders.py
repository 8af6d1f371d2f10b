"""The k keys with the best noise, without working out the noise of those that cannot be among them."""

import math

import numpy as np

from softdraw._base.jit import inline, kernel
from softdraw._base.types import Array, Float32, Float64, Int64, Seed
from softdraw._engine.traces.batch import Batch
from softdraw._engine.traces.noise import WIDEST_SPAN, input_key, seed_keys, splitmix
from softdraw._kernels import lanes
from softdraw._kernels.elementary import open_uniform, vector_log

_GROUP = 16
_LEAST_KEYS_A_LEADER = 16


def noisy_top_k(batch: Batch, n_samples: int, seed: Seed, k: int) -> Int64 | None:
    """Return the first k keys of each row of `perturb`, best first; None where that is the better way to find them."""
    scores = batch.scores
    if k > _GROUP or k * _LEAST_KEYS_A_LEADER > batch.n or not len(scores):
        return None
    if batch.span.max() > WIDEST_SPAN or scores.min() == -np.inf:
        return None
    found = np.empty((len(scores) * n_samples, k), np.int64)
    ceilings = np.full(-(-batch.n // _GROUP) * _GROUP, -np.inf, np.float32)
    _lead(scores, batch.top, seed_keys(seed, batch, "structure"), ceilings, np.empty(k), np.empty(_GROUP, "f4"), found)
    return found


@inline
def _insert(best: Float64, found: Int64, row: int, value: float, key: int) -> None:
    place = len(best) - 1
    while place > 0 and best[place - 1] < value:
        best[place], found[row, place] = best[place - 1], found[row, place - 1]
        place -= 1
    best[place], found[row, place] = value, key


@kernel
def _lead(
    scores: Float64, top: Float64, keys: Array, ceilings: Float32, best: Float64, peaks: Float32, found: Int64
) -> None:
    n_keys, n_samples = scores.shape[1], len(found) // len(scores)
    for row in range(len(found)):
        index = row // n_samples
        stream, shift = splitmix(input_key(keys, index), row % n_samples), top[index]
        for key in range(n_keys):
            # The noise −log(−log u) is at most −log(1 − u), which the exponent of 1 − u bounds.
            exponent = np.float32(1 - open_uniform(splitmix(stream, key))).view(np.int32) >> 23
            lift = np.float32(127.01 - np.float32(exponent)) * np.float32(math.log(2))
            ceilings[key] = np.float32(scores[index, key] - shift) * np.float32(1 - 1e-6) + lift
        # At least k ceilings reach the k-th highest of the lanes' peaks. Those go first, and rule most others out.
        highest = lanes.load(ceilings, 0, _GROUP)
        for start in range(0, n_keys, _GROUP):
            highest = lanes.maximum(lanes.load(ceilings, start, _GROUP), highest)
        lanes.store(peaks, 0, highest)
        best[:] = -np.inf
        for peak in peaks:
            if peak > best[-1]:
                _insert(best, found, row, peak, 0)
        floor, roof = best[-1] - 0.7, np.inf
        best[:] = -np.inf
        while best[-1] < roof:
            for start in range(0, n_keys, _GROUP):
                if lanes.largest(lanes.load(ceilings, start, _GROUP)) > floor:
                    for key in range(start, start + _GROUP):
                        if max(floor, best[-1]) < ceilings[key] <= roof:
                            noise = -vector_log(-vector_log(open_uniform(splitmix(stream, key))))
                            if (scores[index, key] - shift) + noise > best[-1]:
                                _insert(best, found, row, (scores[index, key] - shift) + noise, key)
            floor, roof = best[-1], floor
