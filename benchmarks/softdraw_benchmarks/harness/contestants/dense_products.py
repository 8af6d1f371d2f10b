"""Baselines that score every row. Their distribution is the softmax up to float32 rounding."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from softdraw._base.types import Float32
from softdraw_benchmarks.dense import DenseSoftmax
from softdraw_benchmarks.harness.contestants.contestant import Contestant, Errors, Variant
from softdraw_benchmarks.harness.reference import Reference
from softdraw_benchmarks.workload import Workload

_LOG_Z_QUERIES = 16
_LOGITS_AT_ONCE = 1 << 26


class _Dense(Contestant):
    indexed = False

    def __init__(self, workload: Workload, threads: int, seed: int) -> None:
        self._dense = DenseSoftmax(workload.features, workload.bias, seed)
        self._step = max(1, _LOGITS_AT_ONCE // len(workload.features))

    @abstractmethod
    def draw(self, theta: Float32) -> Any: ...

    def log_partition(self, theta: Float32) -> float:
        return self._dense.log_partition(theta)

    def default(self) -> Variant:
        return Variant({}, "exact", self.draw)

    def errors(self, variants: Sequence[Variant], reference: Reference) -> list[Errors]:
        log_z = np.array([self.log_partition(theta) for theta in reference.queries[:_LOG_Z_QUERIES]])
        return [Errors(np.zeros(len(log_z)), np.zeros(len(log_z)), log_z - reference.log_z[: len(log_z)])]


class NumPySoftmax(_Dense):
    description = "NumPy: float32 product, exp in place, inverse CDF by blocks"

    def draw(self, theta: Float32) -> Any:
        return self._dense.sample(theta)


class GumbelMax(_Dense):
    description = "NumPy: float32 product, fresh Gumbel noise, argmax"

    def __init__(self, workload: Workload, threads: int, seed: int) -> None:
        super().__init__(workload, threads, seed)
        self._random = np.random.Generator(np.random.SFC64(seed))
        # A float32 exponential is 0 once in 2^23, and that row would win whatever its logit.
        self._times = np.empty(len(workload.features), np.float64)

    def draw(self, theta: Float32) -> Any:
        features = self._dense.features
        if theta.ndim == 1:
            return self._race(features @ theta)
        parts = (theta[start : start + self._step] for start in range(0, len(theta), self._step))
        return np.array([self._race(logits) for part in parts for logits in part @ features.T])

    def _race(self, logits: Float32) -> int:
        """Return argmax(logits + G) as argmax(exp(logits) / E): one float32 exp a row, in place of two logs."""
        if self._dense.bias is not None:
            logits += self._dense.bias
        logits -= logits.max()
        self._random.standard_exponential(out=self._times)
        return int(np.divide(np.exp(logits, out=logits), self._times, out=self._times).argmax())


class TorchSoftmax(_Dense):
    description = "PyTorch: linear, softmax, multinomial"

    def __init__(self, workload: Workload, threads: int, seed: int) -> None:
        import torch

        super().__init__(workload, threads, seed)
        torch.set_num_threads(threads)
        self._torch = torch
        self._random = torch.Generator().manual_seed(seed)
        self._weight = torch.from_numpy(workload.features)
        self._bias = None if self._dense.bias is None else torch.from_numpy(self._dense.bias)
        self._shift = 0.0 if workload.bias is None else float(workload.bias.max())

    def draw(self, theta: Float32) -> Any:
        torch = self._torch
        thetas = np.atleast_2d(theta)
        with torch.inference_mode():
            parts = (self._logits(thetas[start : start + self._step]) for start in range(0, len(thetas), self._step))
            return torch.cat([torch.multinomial(part.softmax(-1), 1, generator=self._random) for part in parts]).numpy()

    def log_partition(self, theta: Float32) -> float:
        return float(self._logits(theta[None]).logsumexp(-1)) + self._shift

    def _logits(self, thetas: Float32) -> Any:
        return self._torch.nn.functional.linear(self._torch.from_numpy(thetas), self._weight, self._bias)
