"""How far a layer's rows have moved since they were indexed."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.jit import kernel
from softdraw._base.types import Float32, Float64
from softdraw._base.validate import as_array, read_only
from softdraw._kernels import lanes
from softdraw._kernels.scoring import RowTable
from softdraw._loglinear.model import LogLinear, snapshot_of


class Rows(NamedTuple):
    """A layer's parameters at one time."""

    features: Float32
    bias: Float64 | None

    def table(self) -> RowTable:
        return RowTable.of(self.features, self.bias)


class Drift(NamedTuple):
    """An index, the rows as it holds them and as they are, and bounds on the logits' changes for one batch.

    Attributes
    ----------
    rises
        For each row, the most that its logit can have risen for any query of the batch.
    largest
        The most that any logit can have changed, either way.
    """

    model: LogLinear
    then: Rows
    now: Rows
    rises: Float64
    largest: float

    @classmethod
    def since(cls, model: LogLinear, weight: Tensor, bias: Float64 | None, queries: Float64) -> "Drift":
        """Compare every row with its copy, and bound the changes by Cauchy-Schwarz."""
        catalogue = snapshot_of(model).catalogue
        then = Rows(catalogue.features, catalogue.bias)
        now = Rows(read_only(np.ascontiguousarray(as_array(weight, "the layer's weight"), np.float32)), bias)
        if then.features.shape != now.features.shape:
            shapes = f"{then.features.shape} to {now.features.shape}"
            raise InputError(f"the layer's weight has changed shape from {shapes}; call refresh()")
        moves = np.sqrt(_squared_distances(read_only(then.features), now.features))
        if not np.isfinite(moves.max()):
            raise InputError(f"the layer's weight row {np.argmin(np.isfinite(moves))} holds NaN or an infinite value")
        moves *= float(np.linalg.norm(queries, axis=1).max() * 1.001)
        old, new = (np.zeros(1) if rows.bias is None else rows.bias for rows in (then, now))
        with np.errstate(invalid="ignore"):
            changes = np.where(new == old, 0.0, new - old)
        rises = np.where(new == -np.inf, -np.inf, moves + changes)
        return cls(model, then, now, rises, float((moves + np.abs(changes)).max()))


@kernel
def _squared_distances(first: Float32, second: Float32) -> Float64:
    n_rows, width = first.shape
    result = np.empty(n_rows)
    for row in range(n_rows):
        wide, column, start = lanes.splat(0.0, 16), 0, row * width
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
