"""The arguments that every question to a model takes. Each is defined, checked and documented here, once."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.labels import Labels, in_dimension_order, in_query_order, labels_of
from softdraw._base.seeds import is_per_query, stream_keys
from softdraw._base.types import Boost, Filter, Float64, Ids, Seed
from softdraw._base.validate import as_count, as_non_negative, as_queries, as_real
from softdraw._queries.boosts import ItemBoost, as_boosts
from softdraw._queries.filters import NO_SELECTION, FilterReader, ItemSpace, Selection

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Conditions(TypedDict, total=False):
    """The keyword arguments that shape the law. They mean the same in every method of every model.

    Attributes
    ----------
    temperature
        Divides the logits: a float, or one for each query. The default is 1. At 0, draws are the best items and
        estimates are refused.
    exclude, allow
        The law is the softmax over the items allowed and not excluded. Each is a collection of ids or a boolean mask
        for all queries; or one for each query, as a ragged list, a Series, a (B, k) array or a SciPy sparse matrix.
        A boolean Series goes by its labels if they are ids, and a Series of collections by those of `theta`.
    unknown
        "ignore" passes over ids in filters and boosts that the model lacks. The default is "error".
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
    unknown: Literal["error", "ignore"]
    columns: Ids | None
    boost: Boost | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    short: Literal["error", "pad"]


_DEFAULTS: Conditions = {
    "temperature": 1.0,
    "exclude": None,
    "allow": None,
    "unknown": "error",
    "columns": None,
    "boost": None,
    "top_k": None,
    "top_p": None,
    "min_p": None,
    "short": "error",
}


class Truncation(NamedTuple):
    """`top_p` of 1 and `min_p` of 0 keep everything."""

    top_k: int | None
    top_p: float
    min_p: float


@dataclass(eq=False, slots=True)
class Arguments:
    """One call's checked arguments, for a local model, a view and a sharded model alike.

    Each list has an entry for every query, or one entry for all of them.

    Attributes
    ----------
    thetas
        Shape (B, d).
    single
        Whether the user gave one query, and so gets results with no batch axis.
    labels
        The pandas index of the queries, by which other arguments with an entry for each are matched to them.
    keys
        The random key of each query. If `seeded`, the request goes on to tie it to the query's distribution.
    seeded
        Whether the user could ask again with the same keys.
    independent
        Whether each query has a seed of its own, and so must not depend on its batch or on the threads.
    """

    thetas: Float64
    single: bool
    labels: Labels
    keys: list[int]
    seeded: bool
    independent: bool
    temperatures: Sequence[float] = (1.0,)
    exclude: Selection = NO_SELECTION
    allow: Selection = NO_SELECTION
    boosts: Sequence[ItemBoost] = ()
    ignore_unknown: bool = False
    truncation: Truncation | None = None
    pad: bool = False

    @classmethod
    def checked(
        cls, theta: ArrayLike, conditions: Conditions, seed: Seed, purpose: str, space: ItemSpace
    ) -> "Arguments":
        """Check a call to the method named `purpose`, which also names its random streams."""
        if not conditions.keys() <= _DEFAULTS.keys():
            unknown = next(name for name in conditions if name not in _DEFAULTS)
            raise TypeError(f"{purpose}() got an unexpected keyword argument {unknown!r}")
        if type(theta) is not np.ndarray:
            theta = in_dimension_order(theta, "theta", space.source.dimension_names)
        thetas, single = as_queries(theta, space.width)
        labels = None if single else labels_of(theta)
        seeded = seed is not None
        checked = cls(thetas, single, labels, [], seeded, seeded and is_per_query(seed))
        if conditions:
            checked._take(conditions, space)
        if checked.independent:
            seed = checked.in_query_order(seed, "seed")
        checked.keys = stream_keys(seed, len(thetas), purpose)  # last, so that a refused call leaves a Generator alone
        return checked

    def _take(self, given: Conditions, space: ItemSpace) -> None:
        n_queries = len(self.thetas)
        filters = FilterReader(space, n_queries, self.labels, given.get("columns"))
        if "temperature" in given:
            self.temperatures = self.per_query(given["temperature"], "temperature")
        if (exclude := given.get("exclude")) is not None:
            self.exclude = filters.selection(exclude, "exclude")
        if (allow := given.get("allow")) is not None:
            self.allow = filters.selection(allow, "allow")
        if (boost := given.get("boost")) is not None:
            self.boosts = as_boosts(boost, n_queries, self.labels, space)
        if "unknown" in given:
            self.ignore_unknown = is_chosen(given["unknown"], "unknown", "ignore")
        self.truncation = _truncation(given.get("top_k"), given.get("top_p"), given.get("min_p"))
        if "short" in given:
            self.pad = is_chosen(given["short"], "short", "pad")

    def in_query_order(self, values: Any, name: str) -> Any:
        """Return an argument that has an entry for each query, in the queries' order if it has labels."""
        return in_query_order(values, name, len(self.thetas), self.labels)

    def per_query(self, values: Any, name: str) -> list[float]:
        """Check one number of at least 0, or one for each query."""
        if type(values) is float or isinstance(values, str) or not np.iterable(values):
            return [as_non_negative(values, name)]
        numbers = as_real(self.in_query_order(values, name), name)
        due = (len(self.thetas),)
        if numbers.shape != due:
            raise InputError(f"{name} must be one number, or one for each query in shape {due}, not {numbers.shape}")
        return [as_non_negative(one, name) for one in numbers.tolist()]

    def only(self, positions: Sequence[int], **changes: Any) -> "Arguments":
        """Return the arguments of some of the queries."""

        def picked(entries: Sequence[T]) -> Sequence[T]:
            return entries if len(entries) <= 1 else [entries[at] for at in positions]

        lists: dict[str, Any] = {
            name: picked(getattr(self, name)) for name in ("temperatures", "exclude", "allow", "boosts", "keys")
        }
        return dataclasses.replace(self, thetas=self.thetas[list(positions)], **(lists | changes))

    def largest_boost(self) -> float:
        return max((float(amounts.max(initial=0.0)) for _, amounts in self.boosts), default=0.0)

    def shaped(self, batch: Any) -> Any:
        """Drop the batch axis if the user gave none."""
        return batch[0] if self.single else batch


def is_chosen(value: Any, name: str, choice: str) -> bool:
    """Check an argument that is "error" or one other word, and say whether it is the other."""
    if not isinstance(value, str) or value not in ("error", choice):
        raise InputError(f'{name} must be "error" or "{choice}", not {value!r}')
    return value == choice


def _truncation(top_k: Any, top_p: Any, min_p: Any) -> Truncation | None:
    if top_k is None and top_p is None and min_p is None:
        return None
    checked = Truncation(
        None if top_k is None else as_count(top_k, "top_k"),
        1.0 if top_p is None else as_non_negative(top_p, "top_p"),
        0.0 if min_p is None else as_non_negative(min_p, "min_p"),
    )
    if not 0 < checked.top_p <= 1:
        raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
    if checked.min_p > 1:
        raise InputError(f"min_p must be from 0 to 1, not {min_p!r}")
    return None if checked == (None, 1.0, 0.0) else checked


def lists_conditions(method: F) -> F:
    """Spell out a method's `**conditions` in its signature, for `help` and for editors."""
    signature, keyword = inspect.signature(method), inspect.Parameter.KEYWORD_ONLY
    own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
    shared = [
        inspect.Parameter(name, keyword, default=default, annotation=Conditions.__annotations__[name])
        for name, default in _DEFAULTS.items()
        if not (name == "temperature" and method.__name__ == "temperature_for")
    ]
    method.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    return method
