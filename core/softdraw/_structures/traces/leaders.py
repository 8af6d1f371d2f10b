"""The k keys with the best noise, without working out the noise of those that cannot be among them."""

import math

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64, Seed
from softdraw._jit import lanes
from softdraw._jit.decorators import inline, kernel
from softdraw._jit.elementary import open_uniform, vector_log
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.noise import WIDEST_SPAN, draw_keys, input_key, splitmix

_GROUP = 16
_LEAST_KEYS_A_LEADER = 16
# How far a leader's noise usually lies below its ceiling. It affects only the speed.
_USUAL_SLACK = 0.15
# A float32 x, read as an integer, is at most 2^23 · (127 + log₂ x). With x = 2^31 · (1 − u), that bounds −log(1 − u).
_LOG_SLOPE = np.float32(-math.log(2) / 2**23)
_LOG_OFFSET = np.float32((127 + 31) * math.log(2) + 0.01)


def noisy_top_k(batch: Batch, n_samples: int, seed: Seed, k: int) -> Int64 | None:
    """Return the first k keys of each row of `perturb`, best first; None where that is the better way to find them."""
    scores = batch.scores
    if k > _GROUP or k * _LEAST_KEYS_A_LEADER > batch.n or not len(scores):
        return None
    if batch.widest > WIDEST_SPAN or not batch.all_finite:
        return None
    found = np.empty((len(scores) * n_samples, k), np.int64)
    ceilings = np.full(-(-batch.n // _GROUP) * _GROUP, -np.inf, np.float32)
    peaks = np.empty(_GROUP, np.float32)
    groups = np.empty(len(ceilings) // _GROUP, np.int32)
    listed = np.empty(len(ceilings), np.int32)
    scratch = ceilings, peaks, groups, listed, np.empty(batch.n), np.empty(k)
    _lead(scores, batch.top, draw_keys(seed, batch), *scratch, found)
    return found


@kernel
def _lead(
    scores: Float64,
    top: Float64,
    keys: Array,
    ceilings: Float32,
    peaks: Float32,
    groups: Array,
    listed: Array,
    noise: Float64,
    best: Float64,
    found: Int64,
) -> None:
    """Give each key a cheap ceiling, and work out the noise only of those whose ceiling reaches the k-th best."""
    n_keys = scores.shape[1]
    n_samples = len(found) // len(scores)
    for row in range(len(found)):
        index = row // n_samples
        stream = splitmix(input_key(keys, index), row % n_samples)
        shift = top[index]
        # The noise −log(−log u) is at most −log(1 − u), and the top 31 random bits bound 1 − u from below.
        for key in range(n_keys):
            listed[key] = np.int32(~splitmix(stream, key) >> np.uint64(33))
        for key in range(n_keys):
            lift = np.float32(np.float32(listed[key]).view(np.int32)) * _LOG_SLOPE + _LOG_OFFSET
            ceilings[key] = np.float32(scores[index, key] - shift) * np.float32(1 - 1e-6) + lift

        # A second round is needed only if the k-th best noise falls below the first round's floor.
        floor = _reached_by(len(best), ceilings, peaks) - _USUAL_SLACK
        roof = np.inf
        best[:] = -np.inf
        while best[-1] < roof:
            count = _list_between(ceilings, floor, roof, groups, listed)
            for place in range(count):
                noise[place] = -vector_log(open_uniform(splitmix(stream, listed[place])))
            for place in range(count):
                noise[place] = -vector_log(noise[place])
            for place in range(count):
                value = (scores[index, listed[place]] - shift) + noise[place]
                if value > best[-1]:
                    _insert(best, found, row, value, listed[place])
            roof = floor
            floor = best[-1]


@inline
def _reached_by(k: int, ceilings: Float32, peaks: Float32) -> float:
    """Return a level that at least k ceilings reach: the k-th highest of the vector lanes' maxima."""
    highest = lanes.load(ceilings, 0, _GROUP)
    for start in range(0, len(ceilings), _GROUP):
        highest = lanes.maximum(lanes.load(ceilings, start, _GROUP), highest)
    lanes.store(peaks, 0, highest)
    level = -np.inf
    for lane in range(_GROUP):
        reaching = 0
        for other in range(_GROUP):
            reaching += peaks[other] >= peaks[lane]
        level = max(level, peaks[lane] if reaching >= k else -np.inf)
    return level


@inline
def _list_between(ceilings: Float32, floor: float, roof: float, groups: Array, listed: Array) -> int:
    """List the keys whose ceiling is in (floor, roof], and count them. No branch depends on a ceiling."""
    n_groups = np.uint64(0)
    for start in range(0, len(ceilings), _GROUP):
        groups[n_groups] = start
        n_groups += np.uint64(lanes.largest(lanes.load(ceilings, start, _GROUP)) > floor)
    count = np.uint64(0)
    for group in range(np.int64(n_groups)):
        start = groups[group]
        for lane in range(_GROUP):
            ceiling = ceilings[np.uint32(start + lane)]
            listed[count] = start + lane
            count += np.uint64((ceiling > floor) & (ceiling <= roof))
    return int(np.int64(count))


@inline
def _insert(best: Float64, found: Int64, row: int, value: float, key: int) -> None:
    place = len(best) - 1
    while place > 0 and best[place - 1] < value:
        best[place] = best[place - 1]
        found[row, place] = found[row, place - 1]
        place -= 1
    best[place] = value
    found[row, place] = key
