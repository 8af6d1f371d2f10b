"""Add Gumbel noise to scores, from a counter-based stream for each draw."""

import numpy as np

from softdraw._base.room import require_room
from softdraw._base.seeds import OneCallSeed, derive_seed, is_per_query, stream_keys
from softdraw._base.types import Array, Float64, Seed
from softdraw._base.validate import as_array
from softdraw._jit.decorators import inline, kernel
from softdraw._jit.elementary import open_uniform, vector_log
from softdraw._structures.traces.batch import Batch

# Over a wider range of scores, float64 would round the noise of the low ones too coarsely.
WIDEST_SPAN = 1e6
# A key that is this far behind another never beats it: exp(−1000) is 0 in float64.
_DECISIVE_GAP = 1000.0
_STEP = np.uint64(0x9E3779B97F4A7C15)


def draw_keys(seed: Seed, batch: Batch) -> Array:
    """Return the keys of a draw's noise. Under a seed that the caller may use again, they depend on the scores too.

    Otherwise a second draw, with the first one's winner forbidden, would reuse noise that is known to have lost.
    """
    keys = seed_keys(seed, batch, "structure")
    if seed is None or isinstance(seed, OneCallSeed | np.random.Generator):
        return keys
    mixed = np.empty(len(batch.scores), np.uint64)
    _mix_in_scores(batch.scores, batch.top, batch.n, keys, mixed)
    return mixed


def seed_keys(seed: Seed, batch: Batch, purpose: str) -> Array:
    """Return one 64-bit key for each input if `seed` has an int for each, and otherwise one key for all."""
    if isinstance(seed, int) and not isinstance(seed, bool) and seed >= 0:  # the usual case, which needs no other check
        return np.array([derive_seed(seed, purpose, 0)], np.uint64)
    if not is_per_query(seed):
        return np.array(stream_keys(seed, 1, purpose), np.uint64)
    if len(batch.shape) > 1 and (seeds := as_array(seed, "seed")).shape == batch.shape:
        seed = seeds.ravel()
    return np.array(stream_keys(seed, len(batch.scores), purpose), np.uint64)


def repeatable(seed: Seed) -> Seed:
    """Return a seed that gives the same stream every time that it is used."""
    fresh = seed is None or isinstance(seed, np.random.Generator)
    return OneCallSeed(np.random.default_rng(seed).integers(2**63)) if fresh else seed


def perturb(batch: Batch, n_samples: int, seed: Seed, first: int = 0) -> Float64:
    """Return (B·S, K) noise that gives structures the distribution of scores + Gumbel, however large the scores are.

    Each input's draws are those of its stream from number `first` on.
    """
    scores = batch.scores
    top = batch.top
    if batch.widest > WIDEST_SPAN:
        scores = scores.copy()
        top = top.copy()
        for index in np.flatnonzero(batch.span > WIDEST_SPAN):
            scores[index] = _close_gaps(scores[index])
            top[index] = 0
    return _add(scores, top, first, n_samples, draw_keys(seed, batch))


def standard_gumbel(batch: Batch, n_samples: int, keys: Array) -> Float64:
    """Return (B·S, K) standard Gumbel noise, with −inf where the scores have it."""
    zeros = np.where(batch.scores > -np.inf, 0.0, -np.inf)
    return _add(zeros, np.zeros(len(zeros)), 0, n_samples, keys)


def _add(scores: Float64, top: Float64, first: int, n_samples: int, keys: Array) -> Float64:
    require_room(scores.size * n_samples, len(scores) * n_samples, "draws of noise")
    noise = np.empty((len(scores) * n_samples, scores.shape[1]))
    _add_gumbel(scores, top, first, n_samples, keys, np.empty(scores.shape[1] + 1), noise)
    return noise


def _close_gaps(scores: Float64) -> Float64:
    """Shorten every gap between neighbouring scores to a decisive one, which leaves each race's odds as they are."""
    order = np.argsort(-scores)[: np.count_nonzero(scores > -np.inf)]
    with np.errstate(over="ignore"):
        gaps = np.diff(scores[order], prepend=scores[order[0]])
    closed = scores.copy()
    closed[order] = np.cumsum(np.maximum(gaps, -_DECISIVE_GAP))
    return closed


@inline
def splitmix(key: np.uint64, position: int) -> np.uint64:
    """Return one output of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = key + np.uint64(position + 1) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def input_key(keys: Array, index: int) -> np.uint64:
    return splitmix(keys[0], index) if len(keys) == 1 else splitmix(keys[index], 0)


@kernel
def _mix_in_scores(scores: Float64, top: Float64, n: int, keys: Array, mixed: Array) -> None:
    """Hash each input's allowed entries with their places. Neither padding nor a shift of the scores changes that."""
    for index in range(len(scores)):
        digest = np.uint64(0)
        for i in range(scores.shape[1] // max(n, 1)):
            for j in range(n):
                score = scores[index, np.uint64(i * n + j)]
                bits = np.uint64(np.float32(score - top[index]).view(np.uint32))
                digest += splitmix(bits, (i << 32) + j) if score > -np.inf else np.uint64(0)
        mixed[index] = splitmix(input_key(keys, index) ^ digest, 0)


@kernel
def _add_gumbel(
    scores: Float64, top: Float64, first: int, n_samples: int, keys: Array, scratch: Float64, noise: Float64
) -> None:
    """Only finite scores use up the stream, so masks cost no logarithms and padding does not change a draw."""
    n_keys = scores.shape[1]
    scratch[:] = 0.0
    for index in range(len(scores)):
        count = 0
        shift = top[index]
        for k in range(n_keys):
            count += scores[index, k] > -np.inf
        for sample in range(n_samples):
            key = splitmix(input_key(keys, index), first + sample)
            row = index * n_samples + sample
            # Several short loops pipeline better than one loop with a long chain of dependent steps.
            for k in range(count):
                scratch[k] = open_uniform(splitmix(key, k))
            for k in range(count):
                scratch[k] = -vector_log(scratch[k])
            for k in range(count):
                scratch[k] = -vector_log(scratch[k])
            if count == n_keys:
                for k in range(n_keys):
                    noise[row, k] = (scores[index, k] - shift) + scratch[k]
            else:
                used = np.uint64(0)
                for k in range(n_keys):
                    noise[row, k] = (scores[index, k] - shift) + scratch[used]
                    used += np.uint64(scores[index, k] > -np.inf)
