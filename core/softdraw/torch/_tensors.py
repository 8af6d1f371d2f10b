"""What both the softmax and the structures need: tensors as arrays, seeds, and room for parameters."""

from typing import Any

import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.room import require_room
from softdraw._base.seeds import OneCallSeed
from softdraw._base.types import Array, Seed


def as_numpy(tensor: Tensor) -> Array:
    """Return a tensor's values on the CPU, copying only if that is needed."""
    if tensor.layout != torch.strided:
        raise InputError(f"softdraw's structures take dense tensors, not {tensor.layout}")
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def on_cpu(values: Any) -> Any:
    """Bring a tensor to the CPU, where the kernels run, even from inside lists and dicts. Leave all else as it is."""
    if isinstance(values, Tensor):
        return values.cpu()
    if isinstance(values, dict):
        return {key: on_cpu(value) for key, value in values.items()}
    if type(values) in (list, tuple) and not set(map(type, values)) <= {int, float, str}:
        return type(values)(map(on_cpu, values))
    return values


def resolve_seed(seed: Seed) -> Seed:
    """Take a missing seed from PyTorch's generator, so that `torch.manual_seed` repeats a run."""
    return OneCallSeed(torch.randint(2**62, (), device="cpu")) if seed is None else on_cpu(seed)


def require_room_for_parameters(
    count: int, device: torch.device | str | int | None = None, dtype: torch.dtype | None = None
) -> None:
    """Refuse a module that cannot fit in the CPU's memory. Other devices report that themselves."""
    empty = torch.empty(0, device=device, dtype=dtype)
    if empty.is_cpu:
        require_room(count * empty.element_size() // 8, count, "parameters")
