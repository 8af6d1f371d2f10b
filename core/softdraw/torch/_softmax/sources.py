"""What the functions take: a layer or fixed rows, and a tensor of queries for it."""

from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._catalogue.row_set import RowSet
from softdraw._loglinear.filterable import View
from softdraw._loglinear.model import LogLinear
from softdraw._loglinear.view import LocalView
from softdraw.torch._softmax.layer import IndexedLinear
from softdraw.torch._softmax.parameters import Parameters, parameters_of
from softdraw.torch._softmax.wrapped import refuse_unused_in_ddp

Source: TypeAlias = IndexedLinear | LogLinear | View
_CPU = torch.device("cpu")


class Trained(NamedTuple):
    """A layer, and its parameters as one call reads them."""

    layer: IndexedLinear
    parameters: Parameters


def checked_source(source: Any, queries: Any, name: str, *, any_device: bool) -> tuple[Trained | RowSet, Tensor]:
    """Return the argument `name` as it is now, which later changes do not reach, and the queries in shape (B, d)."""
    if not isinstance(source, (IndexedLinear, LogLinear, LocalView)):
        hint = "; see IndexedLinear.from_linear" if isinstance(source, torch.nn.Linear) else ""
        raise InputError(
            f"{name} must be an IndexedLinear or a LogLinear, or a view of one, not a {type(source).__name__}{hint}"
        )
    if not isinstance(queries, Tensor) or not queries.is_floating_point():
        found = queries.dtype if isinstance(queries, Tensor) else f"a {type(queries).__name__}"
        raise InputError(f"queries must be a floating-point tensor, not {found}")

    held: Trained | RowSet
    if isinstance(source, IndexedLinear):
        held = Trained(source, parameters_of(source, sparse=source.sparse))
        refuse_unused_in_ddp(source, queries)
        width = source.in_features
        device = held.parameters.weight.device
    else:
        held = source._current()
        width = held.catalogue.width
        device = _CPU
    if not any_device and device != _CPU:
        raise InputError(
            f"the layer must be on the CPU to use its index, not on {device}; "
            "cross_entropy(..., n_candidates=2048) runs on any device"
        )
    if queries.device != device or queries.layout != torch.strided:
        due = "CPU tensor" if device.type == "cpu" else f"tensor on {device}, like the layer"
        raise InputError(f"queries must be a dense {due}, not {queries.layout} on {queries.device}")
    if queries.shape[-1:] != (width,):
        raise InputError(f"queries must have shape (..., {width}), not {tuple(queries.shape)}")
    return held, queries if queries.ndim == 2 else queries.reshape(-1, width)
