"""Give the gradient of RELAX's variance to the critic alone. In the model's parameters it would be a bias."""

from collections.abc import Iterable

import torch
from torch import Tensor

from softdraw.torch._structures.derivatives import with_derivative


def own_parameters(prediction: Tensor, *others: Tensor) -> list[Tensor]:
    """Return the parameters that a critic's prediction depends on, but for those that `others` depend on too."""
    shared = _leaves(others)
    return [leaf for key, leaf in _leaves([prediction]).items() if key not in shared]


def zeros_that_train(objective: Tensor, parameters: list[Tensor]) -> Tensor:
    """Return zeros in the shape of `objective`, which have its gradient in `parameters` and none in anything else."""
    if not parameters:
        return torch.zeros_like(objective)
    flat = torch.cat([parameter.flatten().to(objective.device) for parameter in parameters])

    def pull(outer: Tensor) -> Tensor:
        found = torch.autograd.grad(objective, parameters, outer, retain_graph=True, materialize_grads=True)
        return torch.cat([gradient.to_dense().flatten().to(flat) for gradient in found])

    return with_derivative(flat, lambda: torch.zeros_like(objective), pull, None)


def _leaves(tensors: Iterable[Tensor]) -> dict[int, Tensor]:
    """Return, by id, the tensors whose `grad` a backward pass from these would fill."""
    pending = [torch.autograd.graph.get_gradient_edge(tensor).node for tensor in tensors if tensor.requires_grad]
    seen = set(pending)
    leaves = {}
    while pending:
        node = pending.pop()
        if hasattr(node, "variable"):
            leaves[id(node.variable)] = node.variable
        for source, _ in node.next_functions:
            if source is not None and source not in seen:
                seen.add(source)
                pending.append(source)
    return leaves
