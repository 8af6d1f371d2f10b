"""The values that a structure can take, as a constraint of `torch.distributions`."""

import contextlib
from typing import Any

import numpy as np
from torch import Tensor
from torch.distributions import constraints

from softdraw._base.room import require_room
from softdraw._base.types import Array, Int64
from softdraw._base.validate import as_real
from softdraw._structures.sampler import StructuredSampler
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.hooks import StructureHooks, renumbered
from softdraw.torch._structures.rows import SampleShape, broadcast_rows
from softdraw.torch._tensors import on_cpu

_NO_INDEX = -2


class Support(constraints.Constraint):
    """The valid structures over each input's allowed keys, padded with −1."""

    is_discrete = True

    def __init__(self, sampler: StructuredSampler, batch: Batch, scores: Tensor) -> None:
        self._sampler = sampler
        self._batch = batch
        self._scores = scores
        self.event_dim = len(sampler.value_shape(batch.n))

    def check(self, value: Tensor) -> Tensor:
        """Say whether each value is in the support, broadcasting its leading axes with the batch axes."""
        layout, rows = value_rows(self._sampler, self._batch, self._scores, value)
        return layout.tensor(valid_rows(self._sampler, layout.batch, rows))

    def __repr__(self) -> str:
        return f"Support({type(self._sampler).__name__})"


def value_rows(sampler: StructuredSampler, batch: Batch, scores: Tensor, value: Any) -> tuple[SampleShape, Int64]:
    """Return values as int64 rows. A whole float counts as an integer, and any other is outside every support."""
    array = as_real(on_cpu(value), "value")
    require_room(array.size, array.size, "entries of value")
    if array.dtype.kind == "f":
        array = np.where((array == np.floor(array)) & (np.abs(array) < np.float64(2**62)), array, _NO_INDEX)
    return broadcast_rows(batch, scores, array.astype(np.int64), "value", sampler.value_shape(batch.n))


def valid_rows(sampler: StructuredSampler, batch: Batch, rows: Int64) -> Array:
    """Ask the structure about each row, without its padding."""
    if type(sampler).is_valid is StructureHooks.is_valid:  # which accepts any indices in range
        raise NotImplementedError(f"{type(sampler).__name__} cannot check a value, because it does not define is_valid")
    valid = np.zeros(len(rows), np.bool_)
    for row, value in enumerate(rows.reshape(len(rows), *sampler.value_shape(batch.n))):
        allowed = batch.allowed(batch.owner(row, len(rows)))
        own = value[tuple(map(slice, sampler.value_shape(len(allowed))))]
        if np.count_nonzero(value != -1) == np.count_nonzero(own != -1):
            # A plugin's `is_valid` may index with the value, since it was written to judge draws.
            with contextlib.suppress(IndexError):
                valid[row] = sampler.is_valid(renumbered(sampler, own, batch.n, len(allowed)), allowed)
    return valid
