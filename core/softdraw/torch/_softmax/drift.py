"""How far a layer's rows have moved since they were copied."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.types import Float32, Float64, Int64
from softdraw._base.validate import as_array, read_only
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw.torch._softmax.distances import NO_HASHES, RowHashes, squared_distances
from softdraw.torch._softmax.parameters import Parameters

_MAX_SLACK_NATS = 0.25
_PROBED_ROWS = 64


class Tolerance(NamedTuple):
    """A row has *moved* if a query this long, at this 1 / temperature, can see its logit change by more than `nats`."""

    query_length: float
    scale: float
    nats: float

    @classmethod
    def for_estimates(cls, thetas: Float64, scale: float, rtol: float) -> "Tolerance":
        # The index takes at least 10 / rtol samples, so changes within √rtol add about rtol² / 10 to Ẑ's variance.
        nats = min(math.sqrt(rtol), _MAX_SLACK_NATS)
        return cls(float(np.linalg.norm(thetas, axis=1).max()), scale, nats)


NO_TOLERANCE = Tolerance(1.0, 1.0, 0.0)


class LayerRows(NamedTuple):
    """A layer's rows, or some of them, in the types that an index holds."""

    features: Float32
    bias: Float64 | None

    @classmethod
    def of(cls, parameters: Parameters, classes: slice | Tensor = slice(None)) -> "LayerRows":
        """The features may share the weight's memory."""
        weight = as_array(parameters.weight.detach()[classes], "the layer's weight")
        features = read_only(np.ascontiguousarray(weight, np.float32))
        if parameters.bias is None:
            return cls(features, None)
        return cls(features, as_array(parameters.bias.detach()[classes], "the layer's bias").astype(np.float64))

    @classmethod
    def probe(cls, parameters: Parameters) -> "LayerRows":
        """Copy a few evenly spaced rows, to guess later how many of all have moved. That decides only the speed."""
        step = math.ceil(len(parameters.weight) / _PROBED_ROWS) | 1  # odd, so as not to follow a pattern in the classes
        features, bias = cls.of(parameters, slice(None, None, step))
        return cls(read_only(features.copy()), bias)

    def changes_since(
        self, then: "LayerRows", tolerance: Tolerance, hashes: RowHashes = NO_HASHES
    ) -> tuple[Float64, bool]:
        """Bound the change in each row's logit, by Cauchy-Schwarz. Also say whether any value has changed at all.

        Any `hashes` are those of `then.features`.
        """
        distances = np.sqrt(squared_distances(then.features, self.features, hashes))
        old = 0.0 if then.bias is None else then.bias
        new = 0.0 if self.bias is None else self.bias
        with np.errstate(invalid="ignore"):  # for a class that was and is impossible
            bias_changes = np.where(new == old, 0.0, np.abs(new - old))
            changes = (distances * tolerance.query_length + bias_changes) * tolerance.scale
        return changes, bool(distances.any() or bias_changes.any())

    def moved_share(self, then: "LayerRows", tolerance: Tolerance) -> float:
        if then.features.shape != self.features.shape:
            return 1.0
        changes, _ = self.changes_since(then, tolerance)
        return 1 - float(np.mean(changes <= tolerance.nats))


class Drift(NamedTuple):
    """An index, and how far a layer's logits can have changed since it was built, for one batch.

    Attributes
    ----------
    model
        The index. None if it is not to be used, and then every row counts as moved.
    moved
        The rows that the index can no longer stand for, in order.
    slack
        The most that any other row's logit can have changed, either way.
    has_changed
        Whether any parameter differs from the index's copy.
    """

    model: LogLinear | None
    moved: Int64
    slack: float = 0.0
    has_changed: bool = True

    @classmethod
    def without_index(cls, n_rows: int) -> "Drift":
        return cls(None, np.arange(n_rows))

    @classmethod
    def since(cls, model: LogLinear, hashes: RowHashes, parameters: Parameters, tolerance: Tolerance) -> "Drift":
        """Compare every row with its copy. A tensor's version counter would not do: it misses writes to `.data`."""
        catalogue = current_rows(model).catalogue
        then = LayerRows(read_only(np.asarray(catalogue.features, np.float32)), catalogue.bias)
        now = LayerRows.of(parameters)
        if then.features.shape != now.features.shape:
            shapes = f"{then.features.shape} to {now.features.shape}"
            raise InputError(f"the layer's weight has changed shape from {shapes}; call refresh()")
        changes, has_changed = now.changes_since(then, tolerance, hashes)
        is_still = changes <= tolerance.nats  # never true of NaN
        return cls(model, np.flatnonzero(~is_still), float(changes[is_still].max(initial=0.0)), has_changed)

    def with_moved(self, rows: Int64) -> "Drift":
        return self._replace(moved=np.union1d(self.moved, rows)) if len(rows) else self
