"""softdraw for PyTorch. It needs the extra `torch`."""

from softdraw._registry.discovery import import_extra

import_extra("torch", "torch", "softdraw.torch")

from softdraw.torch._softmax.layer import IndexedLinear  # noqa: E402
from softdraw.torch._softmax.losses import cross_entropy, log_partition  # noqa: E402
from softdraw.torch._softmax.slates import log_prob  # noqa: E402
from softdraw.torch._structures.built_in import (  # noqa: E402
    Arborescence,
    BinaryTree,
    Matching,
    Permutation,
    SpanningTree,
    Structure,
    TensorDraws,
    TopK,
)
from softdraw.torch._structures.critic import RelaxCritic  # noqa: E402
from softdraw.torch._structures.estimators import surrogate_loss  # noqa: E402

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
    "log_prob",
    "surrogate_loss",
]
