"""Batches of requests from a bfloat16 matrix product in PyTorch."""

from collections.abc import Iterator

import torch

from softdraw._base.types import Array, Float32
from softdraw_benchmarks.dense import LOGITS_AT_ONCE, DenseSoftmax


class Bfloat16Softmax(DenseSoftmax):
    """Approximate: the dense baseline, with a batch's products made in bfloat16 from a cached copy of the rows.

    On a CPU, PyTorch also rounds the products to bfloat16. The bias and the softmax stay in float32.
    """

    def __init__(self, features: Float32, bias: Array | None, threads: int, seed: int) -> None:
        super().__init__(features, bias, seed)
        torch.set_num_threads(threads)
        self._rows = torch.from_numpy(features).to(torch.bfloat16)
        self._rounded = torch.empty((0, len(features)), dtype=torch.bfloat16)

    def _products(self, theta: Float32) -> Float32:
        thetas = torch.tensor(theta[None], dtype=torch.bfloat16)
        return self._widened(torch.mm(thetas, self._rows.T)[0])

    def _batch_products(self, thetas: Float32) -> Iterator[Float32]:
        """Widen one query's products at a time, so that its later passes find them in the cache."""
        step = max(1, min(len(thetas), LOGITS_AT_ONCE // len(self._rows)))
        if len(self._rounded) < step:
            self._rounded = torch.empty((step, len(self._rows)), dtype=torch.bfloat16)
        for start in range(0, len(thetas), step):
            some = torch.tensor(thetas[start : start + step], dtype=torch.bfloat16)
            for products in torch.mm(some, self._rows.T, out=self._rounded[: len(some)]):
                yield self._widened(products)

    def _widened(self, products: torch.Tensor) -> Float32:
        padded: Float32 = self._buffer[0]
        torch.from_numpy(padded[: len(products)]).copy_(products)
        return padded
