"""softdraw for PyTorch. It needs the extra `torch`."""

from softdraw.plugin._registry import import_extra

import_extra("torch", "torch", "softdraw.torch")

from softdraw.torch._critic import RelaxCritic  # noqa: E402
from softdraw.torch._estimators import surrogate_loss  # noqa: E402
from softdraw.torch._layer import IndexedLinear  # noqa: E402
from softdraw.torch._softmax import cross_entropy, log_partition  # noqa: E402
from softdraw.torch._structures import (  # noqa: E402
    Arborescence,
    BinaryTree,
    Matching,
    Permutation,
    SpanningTree,
    Structure,
    TensorDraws,
    TopK,
)

__all__ = [
    "Arborescence",
    "BinaryTree",
    "IndexedLinear",
    "Matching",
    "Permutation",
    "RelaxCritic",
    "SpanningTree",
    "Structure",
    "TensorDraws",
    "TopK",
    "cross_entropy",
    "log_partition",
    "surrogate_loss",
]
