"""The arguments that every question to a model takes. Each is defined, checked and documented here, once."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.labels import Labels, in_dimension_order, in_query_order, labels_of
from softdraw._base.only_route import ForcedRoute, forced_route
from softdraw._base.seeds import is_per_query, stream_keys
from softdraw._base.types import AttributeMatch, Boost, Filter, Float64, Ids, Seed
from softdraw._base.validate import as_count, as_non_negative, as_queries, as_real
from softdraw._queries.boosts import ItemBoost, as_boosts
from softdraw._queries.filters import NO_SELECTION, FilterReader, ItemSpace, Selection, not_for_shards
from softdraw._queries.matches import Match, as_matches

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_MAX_LOGIT = 1e300


class Conditions(TypedDict, total=False):
    """The keyword arguments that shape the distribution. They mean the same in every method of every model.

    Attributes
    ----------
    temperature
        Divides the logits: a float, or one for each query. The default is 1. At 0, draws are the best items and
        estimates are refused.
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


_DEFAULTS: Conditions = {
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


class Truncation(NamedTuple):
    """`top_p` of 1 and `min_p` of 0 keep everything."""

    top_k: int | None
    top_p: float
    min_p: float

    @property
    def is_by_search(self) -> bool:
        """Whether a search for the best rows finds all that are kept. A nucleus alone needs the whole of Z."""
        return self.top_k is not None or self.top_p == 1


class Model(Protocol):
    """What `check_queries` needs to know of the rows that will answer."""

    @property
    def catalogue(self) -> ItemSpace:
        """The whole model's items, to which filters refer."""

    @property
    def largest_score(self) -> float:
        """A bound on |θ·x + b| for any query."""


@dataclass(eq=False, slots=True)
class Queries:
    """One call's B checked queries, for a local model, a view and a sharded model alike. One query is a batch of one.

    Attributes
    ----------
    thetas
        Shape (B, d).
    is_single
        Whether the user gave one query, and so gets results with no batch axis.
    labels
        The pandas index of the queries, by which other arguments with an entry for each are matched to them.
    temperatures, scales, is_greedy
        For each query: its temperature; 1 / temperature; and whether the temperature is at most `least_temperature`,
        below which logits could overflow. Such a query is served as at temperature 0, and has the scale 1.
    keys
        The random key of each query. If `is_seeded`, the rows go on to tie it to the query's distribution.
    is_seeded
        Whether the user could ask again with the same keys.
    is_independent
        Whether each query has a seed of its own, and so must not depend on its batch or on the threads.
    forced_route
        That of any `only_route` around the call.
    exclude, allow, matches, boosts
        Each has an entry for every query, or one entry that all of them share.
    """

    thetas: Float64
    is_single: bool
    labels: Labels
    is_seeded: bool
    is_independent: bool
    forced_route: ForcedRoute | None
    least_temperature: float = field(init=False)
    temperatures: list[float] = field(init=False)
    scales: Float64 = field(init=False)
    is_greedy: list[bool] = field(init=False)
    keys: list[int] = field(init=False)
    exclude: Selection = NO_SELECTION
    allow: Selection = NO_SELECTION
    matches: Sequence[Match] = ()
    boosts: Sequence[ItemBoost] = ()
    ignore_unknown: bool = False
    truncation: Truncation | None = None
    pad: bool = False

    def __len__(self) -> int:
        return len(self.thetas)

    def set_temperatures(self, temperatures: list[float]) -> None:
        self.temperatures = temperatures
        self.is_greedy = []
        scales = []
        for temperature in temperatures:
            is_greedy = temperature <= self.least_temperature
            self.is_greedy.append(is_greedy)
            scales.append(1.0 if is_greedy else 1 / temperature)
        self.scales = np.array(scales)

    def in_query_order(self, values: Any, name: str) -> Any:
        """Return an argument that has an entry for each query, in the queries' order if it has labels."""
        return in_query_order(values, name, len(self), self.labels)

    def per_query(self, values: Any, name: str) -> list[float]:
        """Check one number of at least 0, or one for each query. Return one for each."""
        if type(values) is float or isinstance(values, str) or not np.iterable(values):
            return [as_non_negative(values, name)] * len(self.thetas)
        numbers = as_real(self.in_query_order(values, name), name)
        due = (len(self),)
        if numbers.shape != due:
            raise InputError(f"{name} must be one number, or one for each query in shape {due}, not {numbers.shape}")
        return [as_non_negative(one, name) for one in numbers.tolist()]

    def retried(self, positions: list[int], temperatures: list[float], keys: list[int]) -> "Queries":
        """Return some of the queries, with new temperatures and keys."""

        def picked(entries: Sequence[T]) -> Sequence[T]:
            return entries if len(entries) <= 1 else [entries[at] for at in positions]

        some = copy.copy(self)
        some.thetas = self.thetas[positions]
        some.keys = keys
        some.exclude = picked(self.exclude)
        some.allow = picked(self.allow)
        some.matches = picked(self.matches)
        some.boosts = picked(self.boosts)
        some.set_temperatures(temperatures)
        return some

    def require_positive_temperature(self) -> None:
        if any(self.is_greedy):
            raise InputError("temperature must be above 0, and not so small that logits overflow, for an estimate")

    def too_few(self, position: int, found: int, asked: int, name: str) -> InputError:
        """Return the error for a query that has `found` possible items, where the argument `name` asked for more."""
        where = "" if self.is_single else f" for query {position}"
        if found == 0:
            return InputError(
                f"no item is possible{where} ({name} is {asked}, but exclude, allow and the bias leave 0)"
            )
        return InputError(
            f'{name} is {asked}, but only {found} distinct items are possible{where}; short="pad" gives a shorter slate'
        )


def check_queries(theta: ArrayLike, conditions: Conditions, seed: Seed, purpose: str, model: Model) -> Queries:
    """Check a call to the method named `purpose`, which also names its random streams."""
    if not conditions.keys() <= _DEFAULTS.keys():
        unknown = next(name for name in conditions if name not in _DEFAULTS)
        raise TypeError(f"{purpose}() got an unexpected keyword argument {unknown!r}")
    catalogue = model.catalogue
    if type(theta) is not np.ndarray:
        theta = in_dimension_order(theta, "theta", catalogue.source.dimension_names)
    thetas, is_single = as_queries(theta, catalogue.width)
    labels = None if is_single else labels_of(theta)
    is_seeded = seed is not None
    queries = Queries(thetas, is_single, labels, is_seeded, is_seeded and is_per_query(seed), forced_route())

    temperatures = [1.0] * len(thetas)
    if "temperature" in conditions:
        temperatures = queries.per_query(conditions["temperature"], "temperature")
    largest_score = model.largest_score
    if conditions:
        _take_conditions(queries, conditions, catalogue)
    if queries.boosts:
        largest_score += max(float(boost.amounts.max(initial=0.0)) for boost in queries.boosts)
    queries.least_temperature = max(largest_score, 1.0) / _MAX_LOGIT
    queries.set_temperatures(temperatures)

    # The keys come last, so that a refused call leaves a Generator alone.
    if queries.is_independent:
        seed = queries.in_query_order(seed, "seed")
    queries.keys = stream_keys(seed, len(thetas), purpose)
    return queries


def _take_conditions(queries: Queries, given: Conditions, catalogue: ItemSpace) -> None:
    """Check every condition but the temperature, and set it on the queries."""
    n_queries = len(queries.thetas)
    filters = FilterReader(catalogue, n_queries, queries.labels, given.get("columns"))
    if (exclude := given.get("exclude")) is not None:
        queries.exclude = filters.selection(exclude, "exclude")
    if (allow := given.get("allow")) is not None:
        queries.allow = filters.selection(allow, "allow")
    if (match := given.get("match")) is not None:
        if catalogue.attributes is None:
            raise not_for_shards("match")
        queries.matches = as_matches(match, n_queries, queries.labels, catalogue.attributes)
    if (boost := given.get("boost")) is not None:
        queries.boosts = as_boosts(boost, n_queries, queries.labels, catalogue)
    if "unknown" in given:
        queries.ignore_unknown = is_chosen(given["unknown"], "unknown", "ignore")
    if "top_k" in given or "top_p" in given or "min_p" in given:
        queries.truncation = _truncation(given.get("top_k"), given.get("top_p"), given.get("min_p"))
    if "short" in given:
        queries.pad = is_chosen(given["short"], "short", "pad")


def is_chosen(value: Any, name: str, choice: str) -> bool:
    """Check an argument that is "error" or one other word, and say whether it is the other."""
    if not isinstance(value, str) or value not in ("error", choice):
        raise InputError(f'{name} must be "error" or "{choice}", not {value!r}')
    return value == choice


def _truncation(top_k: Any, top_p: Any, min_p: Any) -> Truncation | None:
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
    signature = inspect.signature(method)
    keyword = inspect.Parameter.KEYWORD_ONLY
    own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
    shared = [
        inspect.Parameter(name, keyword, default=default, annotation=Conditions.__annotations__[name])
        for name, default in _DEFAULTS.items()
        if not (name == "temperature" and method.__name__ == "temperature_for")
    ]
    method.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    return method
