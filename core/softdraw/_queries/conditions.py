"""The keyword arguments that shape a distribution. Each is documented here, once, and `queries.py` checks them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, TypeVar

from numpy.typing import ArrayLike

from softdraw._base.types import AttributeMatch, Boost, Filter, Ids, Rule

F = TypeVar("F", bound=Callable[..., Any])

SLATE_METHODS = ("sample", "top", "log_prob", "inverse_propensity", "position_prob")
"""The methods that take `SlateConditions` and a `Mixture`."""


class Conditions(TypedDict, total=False):
    """The keyword arguments that shape the distribution. They mean the same in every method of every model.

    Attributes
    ----------
    temperature
        Divides the logits: a float, or one for each query. The default is 1. At 0, draws are the best items and
        have propensities, but other estimates are refused.
    exclude, allow
        The distribution is the softmax over the items allowed and not excluded. Each is a collection of ids or a
        boolean mask for all queries; or one for each query, as a ragged list, a Series, a (B, k) array or a SciPy
        sparse matrix. A boolean Series goes by its labels if they are ids, and a Series of collections by those of
        `theta`.
    match
        Allows only the items whose attributes all pass: one mapping, or one for each query. In
        `{"brand": ["a", "b"], "price": slice(10, 25), "ad": False}`, a list gives the values that pass, and a slice
        includes both of its ends, either of which may be None. A missing value matches nothing.
    unknown
        "ignore" passes over ids in filters and boosts that the model lacks, and gives such an id the probability 0. The
        default is "error".
    columns
        The id of each column of a sparse or boolean filter. The default is the whole model's `ids`, in a view too.
    boost
        Maps ids to amounts that are added to their biases for this call: one mapping, or one for each query.
    top_k, top_p, min_p
        Keep only the k likeliest items; then the fewest likeliest whose probability reaches `top_p`; then those at
        least `min_p` times as likely as the best. They apply after temperature, filters and boosts, once for a slate.
    short
        "pad" gives a query with too few possible items a shorter slate, and one with none a log Z of −inf. The default
        is "error".
    """

    temperature: ArrayLike
    exclude: Filter | None
    allow: Filter | None
    match: AttributeMatch | Iterable[AttributeMatch | None] | None
    unknown: Literal["error", "ignore"]
    columns: Ids | None
    boost: Boost | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    short: Literal["error", "pad"]


class SlateConditions(Conditions, total=False):
    """What `sample`, `top`, `log_prob`, `inverse_propensity` and `position_prob` take besides `Conditions`.

    Each slot follows the softmax over the items that all of these allow after the slots before it, with the model's
    guarantee. A slot that allows nothing ends the slate, as `short` says. A sharded model refuses them.

    Attributes
    ----------
    at_most
        For some attributes, the most items of a slate that may have one value, as in `{"brand": 2}`. An item with no
        value is under no cap.
    slots
        For some slots, counted from 0, a `match` that holds there alone, as in `{0: {"ad": True}}`.
    rule
        A function of (ids so far, candidate ids) that returns a boolean for each candidate: whether it may come next.
        It may be called any number of times with any candidates, so its answer for one must not depend on the others.
    epsilon
        The chance that a slot is uniform over the items that it allows: a float, or one for each query. `top_k`,
        `top_p` and `min_p` do not narrow this floor.
    """

    at_most: Mapping[str, int] | None
    slots: Mapping[int, AttributeMatch] | None
    rule: Rule | None
    epsilon: ArrayLike | None


SLATE_DEFAULTS: SlateConditions = {"at_most": None, "slots": None, "rule": None, "epsilon": 0.0}
DEFAULTS: Conditions = {
    "temperature": 1.0,
    "exclude": None,
    "allow": None,
    "match": None,
    "unknown": "error",
    "columns": None,
    "boost": None,
    "top_k": None,
    "top_p": None,
    "min_p": None,
    "short": "error",
}


def lists_conditions(method: F) -> F:
    """Spell out a method's `**conditions` in its signature, for `help` and for editors."""
    signature = inspect.signature(method)
    keyword = inspect.Parameter.KEYWORD_ONLY
    own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
    defaults = {**DEFAULTS, **SLATE_DEFAULTS} if method.__name__ in SLATE_METHODS else dict(DEFAULTS)
    shared = [
        inspect.Parameter(name, keyword, default=default, annotation=SlateConditions.__annotations__[name])
        for name, default in defaults.items()
        if not (name == "temperature" and method.__name__ == "temperature_for")
    ]
    method.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    return method
