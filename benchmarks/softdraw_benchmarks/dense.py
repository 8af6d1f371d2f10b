"""The baseline of every ratio: the softmax in plain NumPy, written for speed."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64

# A cumulative sum over all rows costs more than their exp, so a draw picks a block first.
_BLOCK = 512
# A batch's logits are made this many at a time: enough for BLAS to run at full speed.
LOGITS_AT_ONCE = 1 << 27


class DenseSoftmax:
    """One float32 BLAS product into a reused buffer, exp in place, and an inverse CDF in two levels.

    Queries are float32 with the temperature folded in. Not for use from several threads.
    """

    def __init__(self, features: Float32, bias: Array | None = None, seed: int = 0) -> None:
        self.features = features
        self.bias = None if bias is None else np.asarray(bias - bias.max(), np.float32)
        self._shift = 0.0 if bias is None else float(bias.max())
        self._random = np.random.default_rng(seed)
        self._ones = np.ones(_BLOCK, np.float32)
        self._buffer = np.zeros((1, -(-len(features) // _BLOCK) * _BLOCK), np.float32)

    def sample(self, theta: Float32, n_samples: int = 1, *, exclude: Array | None = None) -> Int64:
        """Draw with replacement: shape (n_samples,) for θ of shape (d,), and (B, n_samples) for (B, d)."""
        if theta.ndim == 1:
            blocks, _ = self._weigh(self._products(theta), exclude)
            return self._draw(blocks, blocks @ self._ones, n_samples)
        drawn = np.empty((len(theta), n_samples), np.int64)
        for at, padded in enumerate(self._batch_products(theta)):
            blocks, _ = self._weigh(padded, exclude)
            drawn[at] = self._draw(blocks, blocks @ self._ones, n_samples)
        return drawn

    def slate(self, theta: Float32, size: int, *, exclude: Array | None = None) -> Int64:
        """Draw `size` distinct rows in Plackett-Luce order."""
        return self._slots(theta, self._products(theta), size, exclude)[0]

    def slates(self, thetas: Float32, size: int, excluded: Sequence[Array]) -> tuple[Int64, Float64]:
        """Draw a slate for each query without its own excluded rows. Return rows and slots' log-probabilities."""
        drawn = np.empty((len(thetas), size), np.int64)
        log_probs = np.empty((len(thetas), size))
        for at, padded in enumerate([self._products(thetas[0])] if len(thetas) == 1 else self._batch_products(thetas)):
            drawn[at], log_probs[at] = self._slots(thetas[at], padded, size, excluded[at])
        return drawn, log_probs

    def sample_among(self, theta: Float32, allowed: Array) -> int:
        """Draw one of a few allowed rows, scoring only those."""
        logits = self.features.take(allowed, axis=0) @ theta
        if self.bias is not None:
            logits += self.bias[allowed]
        running = np.exp(logits - logits.max()).cumsum(dtype=np.float64)
        return int(allowed[running.searchsorted(self._random.random() * running[-1], "right")])

    def log_partition(self, theta: Float32) -> float:
        """Return log Z."""
        blocks, peak = self._weigh(self._products(theta), None)
        return float(np.log((blocks @ self._ones).sum(dtype=np.float64))) + peak + self._shift

    def expectation(self, theta: Float32) -> Float64:
        """Return E[x]."""
        blocks, _ = self._weigh(self._products(theta), None)
        weights = blocks.ravel()[: len(self.features)]
        weights[weights < 1e-30] = 0  # subnormal products would slow BLAS many times over
        return np.asarray(weights @ self.features / (blocks @ self._ones).sum(dtype=np.float64), np.float64)

    def _products(self, theta: Float32) -> Float32:
        padded: Float32 = self._buffer[0]
        np.matmul(self.features, theta, out=padded[: len(self.features)])
        return padded

    def _batch_products(self, thetas: Float32) -> Iterator[Float32]:
        """Yield one query's products at a time, so that its later passes find them in the cache."""
        step = max(1, min(len(thetas), LOGITS_AT_ONCE // self._buffer.shape[1]))
        if len(self._buffer) < step:
            self._buffer = np.zeros((step, self._buffer.shape[1]), np.float32)
        for start in range(0, len(thetas), step):
            some = thetas[start : start + step]
            np.matmul(some, self.features.T, out=self._buffer[: len(some), : len(self.features)])
            yield from self._buffer[: len(some)]

    def _slots(self, theta: Float32, padded: Float32, size: int, exclude: Array | None) -> tuple[Int64, Float64]:
        blocks, _ = self._weigh(padded, exclude)
        masses = (blocks @ self._ones).astype(np.float64)
        drawn = np.empty(size, np.int64)
        log_probs = np.empty(size)
        for slot, (outer, inner) in enumerate(self._random.random((size, 2)).tolist()):
            running = masses.cumsum()
            if running[-1] < 1e-20:  # what is left has underflowed beside the rows drawn
                barred = drawn[:slot] if exclude is None else np.concatenate([exclude, drawn[:slot]])
                blocks, _ = self._weigh(self._products(theta), barred)
                masses = (blocks @ self._ones).astype(np.float64)
                running = masses.cumsum()
            block = running.searchsorted(outer * running[-1], "right")
            weights = blocks[block]
            inside = weights.cumsum(dtype=np.float64)
            place = inside.searchsorted(inner * inside[-1], "right")
            drawn[slot] = block * _BLOCK + place
            log_probs[slot] = math.log(weights[place] / running[-1])
            weights[place] = 0
            masses[block] = weights.dot(self._ones)
        return drawn, log_probs

    def _weigh(self, padded: Float32, exclude: Array | None) -> tuple[Float32, float]:
        """Turn products into weights in place. Return them in blocks, and the logit of weight 1."""
        logits = padded[: len(self.features)]
        if self.bias is not None:
            logits += self.bias
        if exclude is not None:
            logits[exclude] = -np.inf
        peak = logits.max()
        logits -= peak
        np.exp(logits, out=logits)
        return padded.reshape(-1, _BLOCK), float(peak)

    def _draw(self, blocks: Float32, masses: Float32, count: int) -> Int64:
        running = masses.cumsum(dtype=np.float64)
        chosen = running.searchsorted(self._random.random(count) * running[-1], "right")
        inside = blocks[chosen].cumsum(axis=1, dtype=np.float64)
        places = (inside <= self._random.random((count, 1)) * inside[:, -1:]).sum(axis=1)
        return np.asarray(chosen * _BLOCK + places, np.int64)
