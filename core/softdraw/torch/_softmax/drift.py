"""How far a layer's rows have moved since they were indexed."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.types import Float32, Float64, Int64
from softdraw._base.validate import as_array, read_only
from softdraw._jit import lanes
from softdraw._jit.decorators import kernel
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw._race.kernels.scoring import RowTable

_MAX_SLACK_NATS = 0.25
# Once over this share of the rows have moved, the dense product is cheaper than gathering them and searching the rest.
_MAX_MOVED_SHARE = 0.5


class Drift(NamedTuple):
    """An index, the rows as they are now, and how far their logits can have changed for one batch.

    Attributes
    ----------
    moved
        The rows that the index can no longer stand for, in order.
    slack
        The most that any other row's logit can have changed, either way.
    """

    model: LogLinear
    now: RowTable
    moved: Int64
    slack: float

    @classmethod
    def since(cls, model: LogLinear, weight: Tensor, bias: Float64 | None, queries: Float64, rtol: float) -> "Drift":
        """Compare every row with its copy, and bound the changes by Cauchy-Schwarz."""
        then = current_rows(model).catalogue
        features = read_only(np.ascontiguousarray(as_array(weight, "the layer's weight"), np.float32))
        if then.features.shape != features.shape:
            shapes = f"{then.features.shape} to {features.shape}"
            raise InputError(f"the layer's weight has changed shape from {shapes}; call refresh()")
        distances = np.sqrt(_squared_distances(read_only(np.asarray(then.features, np.float32)), features))
        if not np.isfinite(distances.max()):
            row = np.argmin(np.isfinite(distances))
            raise InputError(f"the layer's weight row {row} holds NaN or an infinite value")
        changes = distances * np.linalg.norm(queries, axis=1).max() + _bias_changes(then.bias, bias)

        # The index takes at least 10 / rtol samples, so changes within √rtol add about rtol² / 10 to Ẑ's variance.
        is_moved = changes > min(math.sqrt(rtol), _MAX_SLACK_NATS)
        if is_moved.mean() > _MAX_MOVED_SHARE:
            is_moved[:] = True
        slack = float(changes[~is_moved].max(initial=0.0))
        return cls(model, RowTable.of(features, bias), np.flatnonzero(is_moved), slack)


def _bias_changes(then: Float64 | None, now: Float64 | None) -> Float64:
    """Return |now − then|, which is 0 for a class that was and is impossible."""
    old = 0.0 if then is None else then
    new = 0.0 if now is None else now
    with np.errstate(invalid="ignore"):
        return np.where(new == old, 0.0, np.abs(new - old))


@kernel
def _squared_distances(first: Float32, second: Float32) -> Float64:
    n_rows, width = first.shape
    result = np.empty(n_rows)
    for row in range(n_rows):
        wide = lanes.splat(0.0, 16)
        column = 0
        start = row * width
        while column + 16 <= width:
            gap = lanes.load(first, start + column, 16) - lanes.load(second, start + column, 16)
            gaps = lanes.convert(gap, np.float64)
            wide = lanes.multiply_add(gaps, gaps, wide)
            column += 16
        total = lanes.total(wide)
        for rest in range(column, width):
            total += np.float64(first[row, rest] - second[row, rest]) ** 2
        result[row] = total
    return result
