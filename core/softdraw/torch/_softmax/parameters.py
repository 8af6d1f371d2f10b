"""A layer's weight and bias as its forward pass would see them, and the layout in which they take gradients."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from softdraw._base.errors import InputError
from softdraw._base.types import Float64


class Parameters(NamedTuple):
    """The tensors of one call, and whether each is to be given a sparse gradient."""

    weight: Tensor
    bias: Tensor | None
    sparse_weight: bool = False
    sparse_bias: bool = False

    def take(self, ids: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return these classes' rows and biases."""
        rows = functional.embedding(ids, self.weight, sparse=self.sparse_weight).to(dtype)
        if self.bias is None:
            return rows, rows.new_zeros(len(ids))
        return rows, self.bias.gather(0, ids, sparse_grad=self.sparse_bias).to(dtype)

    def take_all(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return every row and bias. A sparse layer gathers them, since its optimiser may refuse dense gradients."""
        if self.sparse_weight or self.sparse_bias:
            return self.take(torch.arange(len(self.weight), device=self.weight.device), dtype)
        rows = self.weight.to(dtype)
        return rows, rows.new_zeros(len(rows)) if self.bias is None else self.bias.to(dtype)


def parameters_of(layer: Any, *, sparse: bool = False) -> Parameters:
    """Read the layer's tensors once, recomputing those that are pruned or parametrised, and check their shapes."""
    if layer._forward_pre_hooks:
        _run_reparametrising_hooks(layer)
    weight = layer.weight
    bias = layer.bias
    shape = (layer.out_features, layer.in_features)
    if weight.shape != shape:
        raise InputError(f"the layer's weight must have shape {shape}, not {tuple(weight.shape)}")
    if bias is not None and bias.shape != shape[:1]:
        raise InputError(f"the layer's bias must have shape {shape[:1]}, not {tuple(bias.shape)}")
    if bias is not None and bias.device != weight.device:
        raise InputError(f"the layer's weight is on {weight.device}, but its bias is on {bias.device}")
    if not sparse:
        return Parameters(weight, bias)
    if nn.parallel.DistributedDataParallel._get_active_ddp_module() is not None:  # type: ignore[no-untyped-call]
        return Parameters(_sparse_once_averaged(weight), None if bias is None else _sparse_once_averaged(bias))
    return Parameters(weight, bias, _passes_sparse(weight, layer), bias is not None and _passes_sparse(bias, layer))


def _run_reparametrising_hooks(layer: Any) -> None:
    """Pruning and the older norms set the weight in a hook before `forward`, which the loss never calls."""
    recomputed = []
    others = 0
    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, (BasePruningMethod, SpectralNorm, WeightNorm)):  # torch.compile cannot trace a union
            hook(layer, ())
            recomputed.append(hook._tensor_name if isinstance(hook, BasePruningMethod) else hook.name)
        else:
            others += 1
    for name in ("weight", "bias") if others else ():
        if name not in recomputed and isinstance(vars(layer).get(name), Tensor):
            raise InputError(
                f"the layer's {name} is not a parameter, and may be set by a forward pre-hook, which the loss does not "
                "run; compute it with torch.nn.utils.parametrize instead"
            )


def _passes_sparse(values: Tensor, layer: nn.Module) -> bool:
    """Say whether a sparse gradient can reach the parameters behind `values`. Few operations pass one on."""
    if values.is_leaf:
        return True
    sources = [parameter for parameter in layer.parameters() if parameter.requires_grad and parameter is not values]
    if not sources or any(parameter is values for parameter in layer.parameters()):
        return True
    indices = values.new_zeros((1, 1), dtype=torch.int64)
    entries = values.new_zeros((1, *values.shape[1:]))
    probe = torch.sparse_coo_tensor(indices, entries, values.shape, device=values.device, check_invariants=False)
    try:
        torch.autograd.grad(values, sources, probe, retain_graph=True, allow_unused=True)
    except RuntimeError:
        return False
    return True


def _sparse_once_averaged(parameter: Tensor) -> Tensor:
    """DDP averages sparse gradients only for embeddings. Give it a dense one, and make that sparse when it is done."""
    if not (parameter.is_leaf and parameter.requires_grad and torch.is_grad_enabled()):
        return parameter
    after_backward = torch.autograd.Variable._execution_engine.queue_callback

    def make_sparse() -> None:
        if parameter.grad is not None and not parameter.grad.is_sparse:
            parameter.grad = parameter.grad.to_sparse(1)

    view = parameter.view_as(parameter)
    # DDP's own callback is queued later than this hook runs, so ours goes to the back of the queue once more.
    view.register_hook(lambda _: after_backward(lambda: after_backward(make_sparse)))  # type: ignore[no-untyped-call]
    return view


def rounding_in_float32(weight: Tensor, thetas: Float64) -> float:
    """Bound the change in a logit if these rows are rounded to float32, as an index's copy is."""
    if weight.dtype != torch.float64:
        return 0.0
    return float(weight.detach().norm(dim=1).max() * np.linalg.norm(thetas, axis=1).max(initial=0.0)) * 2.0**-24
