"""The frozen records that models return."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from softdraw._base.types import Array, Float64, Int64

Guarantee: TypeAlias = Literal["exact", "certified", "approximate"]
_STRONGEST_FIRST: tuple[Guarantee, ...] = ("exact", "certified", "approximate")


def weakest(*guarantees: Guarantee) -> Guarantee:
    """Return the guarantee of a result that is made of parts with these guarantees."""
    return max(guarantees, key=_STRONGEST_FIRST.index, default="exact")


@dataclass(frozen=True, eq=False)
class Estimate:
    """A quantity and its standard error, both floats or both arrays of one shape.

    Attributes
    ----------
    guarantee
        "exact": computed in full. "certified": made from unbiased samples, with a standard error whose
        coverage is tested. "approximate": the same, with no promise of coverage.
    version, fingerprint
        Those of the catalogue that it describes, as in `Draws`.
    served
        An estimate always describes the softmax. This says whether the model's draws follow that law too, as exact
        and certified ones do. If it is false, a probability must not be logged as the propensity of a draw.
    """

    value: float | Float64
    stderr: float | Float64
    guarantee: Guarantee
    version: int = 0
    served: bool = False
    fingerprint: str | None = None


@dataclass(frozen=True, eq=False)
class Draws:
    """Items drawn from a model.

    Attributes
    ----------
    ids
        Shape (n_samples,) for one query, (B, n_samples) for a batch. With `short="pad"`, empty slots hold None if ids
        are strings, and otherwise the least int64 (the greatest uint64 for ids of that type).
    logits
        (θ·x + b) / temperature for each drawn item, in the same shape; −inf in empty slots. At temperature 0, θ·x + b.
    guarantee
        "exact": the softmax law up to float rounding. "certified": each draw within total variation 1e-6 of
        it, on average over the index's seed. "approximate": as good as the index's recall.
    version
        The version of the catalogue that was drawn from: 0 when built, and one more after each change.
    log_prob
        If `propensities` was asked for, each slot's log-probability given the slots before it; 0 in empty slots.
    lengths
        The number of filled slots, which come first: an int for one query, shape (B,) for a batch.
    fingerprint
        A hash of the catalogue's content. It is equal for equal rows, biases and ids, however they were indexed.
    """

    ids: Array
    logits: Float64
    guarantee: Guarantee
    version: int = 0
    log_prob: Estimate | None = None
    lengths: int | Int64 | None = None
    fingerprint: str | None = None
