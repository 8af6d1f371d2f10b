"""Explain the one way of calling a loss that `DistributedDataParallel` fails on with no clear message."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from softdraw._base.errors import InputError


def refuse_unused_in_ddp(layer: nn.Module, queries: Tensor) -> None:
    """Raise if the queries come from a wrapper that has already marked the layer's parameters as unused.

    With `find_unused_parameters`, it marks those that its outputs do not depend on, and then cannot take a gradient.
    """
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return
    trained = {id(parameter) for parameter in layer.parameters() if parameter.requires_grad}
    for node in _graph_below(queries.grad_fn):
        # Such a wrapper passes all its outputs through one node, which refers back to it.
        wrapper = node.ddp_weakref() if hasattr(node, "ddp_weakref") else None
        if wrapper is None or wrapper.static_graph or not wrapper.require_backward_grad_sync:
            continue
        used = {id(leaf.variable) for leaf in _graph_below(node) if hasattr(leaf, "variable")}
        if (trained - used) & {id(parameter) for parameter in wrapper.parameters()}:
            raise InputError(
                "DistributedDataParallel(find_unused_parameters=True) has marked this layer as unused: call softdraw's "
                "loss inside the wrapped module's forward, and return it from there"
            )


def _graph_below(start: Any) -> Iterator[Any]:
    """Yield each node of the autograd graph that leads to `start`, once."""
    seen = set()
    waiting = [start]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node
