"""The frozen records that models return."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from softdraw._base.types import Array, Float64, Int64

Guarantee: TypeAlias = Literal["exact", "certified", "approximate"]
Route: TypeAlias = Literal["index", "pass", "dense", "float64"]
_FIRST_TRIED_FIRST: tuple[Route, ...] = ("index", "pass", "dense", "float64")


def weakest(*guarantees: Guarantee) -> Guarantee:
    """Return the guarantee of a result that is made of parts with these guarantees."""
    if "approximate" in guarantees:
        return "approximate"
    return "certified" if "certified" in guarantees else "exact"


def last_route(routes: Iterable[Route]) -> Route:
    """Return the route of a result whose parts took these routes."""
    return max(routes, key=_FIRST_TRIED_FIRST.index)


class Diagnostics(NamedTuple):
    """How each query was served: a `str` and an `int` for one query, and arrays of shape (B,) for a batch.

    Attributes
    ----------
    route
        "index": from the index's bounds. "pass": from one pass over the allowed rows' 4-bit codes. "dense": from the
        float32 product with every row, or every allowed one. "float64": from every allowed row's float64 logit. A query
        that took several, in turn or in different shards, gives the last of these four that it took. The route changes
        the time, and never weakens the guarantee.
    rows_scored
        The number of logits computed from the rows' features, on all routes. A row counts each time that it is scored,
        and the dense product counts every row. What an index reads to make its bounds is not counted.
    """

    route: Route | Array
    rows_scored: int | Int64


@dataclass(frozen=True, eq=False)
class Estimate:
    """A quantity and its standard error, both floats or both arrays of one shape.

    Attributes
    ----------
    guarantee
        "exact": computed in full. "certified": made from unbiased samples under proved bounds, with a standard error
        whose coverage is tested. "approximate": from a search that can miss items, or from a simulation.
    version, fingerprint
        Those of the catalogue that it describes, as in `Draws`.
    served
        An estimate always describes the softmax. This says whether the model's draws follow that distribution too, as
        exact and certified ones do. If it is false, a probability must not be logged as the propensity of a draw.
    diagnostics
        The route that served each query, and the rows that it scored. None unless it comes from a method of a
        `LogLinear`, a view or a `ShardedLogLinear`.
    """

    value: float | Float64
    stderr: float | Float64
    guarantee: Guarantee
    version: int = 0
    served: bool = False
    fingerprint: str | None = None
    diagnostics: Diagnostics | None = None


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
        "exact": the softmax distribution up to float rounding. "certified": each draw within total variation 1e-6 of
        it, on average over the index's seed. "approximate": as good as the index's recall.
    version
        The version of the catalogue that was drawn from: 0 when built, and one more after each change.
    log_prob
        If `propensities` was asked for, each slot's log-probability given the slots before it; 0 in empty slots.
    lengths
        The number of filled slots, which come first: an int for one query, shape (B,) for a batch.
    fingerprint
        A hash of the catalogue's content. It is equal for equal rows, biases and ids, however they were indexed.
    diagnostics
        The route that served each query, and the rows that it scored. None unless it comes from a method of a
        `LogLinear`, a view or a `ShardedLogLinear`.
    """

    ids: Array
    logits: Float64
    guarantee: Guarantee
    version: int = 0
    log_prob: Estimate | None = None
    lengths: int | Int64 | None = None
    fingerprint: str | None = None
    diagnostics: Diagnostics | None = None
