"""The random streams of the losses: from a call's `seed`, or else from PyTorch's generator."""

import zlib
from typing import Any

import torch
from torch import Tensor

from softdraw._base.seeds import derive_seed, generator
from softdraw._base.types import Array
from softdraw.torch._tensors import as_numpy, resolve_seed


def root_seed(seed: Any) -> int:
    """Return the one number from which a call derives all its streams."""
    return int(generator(resolve_seed(seed), "torch softmax").integers(2**63))


def stream_seed(root: int, *inputs: Tensor | Array) -> int:
    """Return a seed that depends on the call's inputs too.

    A loop that passed the same `seed` at every step would otherwise sample the same classes each time, and never
    train the others.
    """
    arrays = [as_numpy(values) if isinstance(values, Tensor) else values for values in inputs]
    return derive_seed(root, *(zlib.crc32(array.tobytes()) for array in arrays))


def candidate_generator(seed: Any, queries: Tensor, masses: Tensor) -> torch.Generator | None:
    """Return the generator of a call's candidates; None stands for PyTorch's own."""
    if seed is None:
        return None
    root = root_seed(seed)
    if queries.is_meta:  # which has neither values nor a generator
        return torch.Generator("cpu").manual_seed(root)
    return torch.Generator(queries.device).manual_seed(stream_seed(root, queries, masses))
