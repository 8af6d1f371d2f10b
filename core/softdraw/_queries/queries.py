"""Check the arguments that every question to a model takes, into `Queries`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.labels import Labels, in_dimension_order, in_query_order, labels_of
from softdraw._base.only_route import ForcedRoute, forced_route
from softdraw._base.seeds import is_per_query, stream_keys
from softdraw._base.types import Float64, Seed
from softdraw._base.validate import as_count, as_non_negative, as_queries, as_real
from softdraw._queries.boosts import ItemBoost, as_boosts
from softdraw._queries.conditions import DEFAULTS, SLATE_DEFAULTS, SLATE_METHODS, Conditions, SlateConditions
from softdraw._queries.filters import NO_SELECTION, FilterReader, ItemSpace, Selection, not_for_shards
from softdraw._queries.matches import Match, as_matches
from softdraw._queries.mixtures import ONE_FOR_A_BATCH, Mixture
from softdraw._queries.rules import NO_RULES, Rules, as_rules

T = TypeVar("T")

_MAX_LOGIT = 1e300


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
        Shape (B, d). For a `Mixture`, the weighted mean of its members.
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
    epsilons
        Empty if all are 0.
    member_thetas, member_weights
        Those of a `Mixture`, in shapes (B, m, d) and (B, m).
    has_rules
        Whether there are `rules`, `epsilons` or a `Mixture`, which only `RuledBatch` answers.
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
    rules: Rules = NO_RULES
    epsilons: Sequence[float] = ()
    member_thetas: Float64 | None = None
    member_weights: Float64 | None = None
    has_rules: bool = False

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

    def interests(self, at: int) -> list[tuple[float, Float64]]:
        """Return the weight and the θ of each member of a query's mixture. A plain query has one."""
        if self.member_thetas is None or self.member_weights is None:
            return [(1.0, self.thetas[at])]
        members = zip(self.member_weights[at].tolist(), self.member_thetas[at], strict=True)
        return [(weight, theta) for weight, theta in members if weight > 0]

    def picked(self, positions: list[int]) -> "Queries":
        """Return some of the queries, without any rules, `epsilon` or mixture."""

        def own(entries: Sequence[T]) -> Sequence[T]:
            return entries if len(entries) <= 1 else [entries[at] for at in positions]

        some = Queries(
            self.thetas[positions], self.is_single, None, self.is_seeded, self.is_independent, self.forced_route
        )
        some.least_temperature = self.least_temperature
        some.set_temperatures([self.temperatures[at] for at in positions])
        some.keys = [self.keys[at] for at in positions]
        some.exclude = own(self.exclude)
        some.allow = own(self.allow)
        some.matches = own(self.matches)
        some.boosts = own(self.boosts)
        some.ignore_unknown = self.ignore_unknown
        some.truncation = self.truncation
        some.pad = self.pad
        return some

    def retried(self, positions: list[int], temperatures: list[float], keys: list[int]) -> "Queries":
        """Return some of the queries, with new temperatures and keys."""
        some = self.picked(positions)
        some.keys = keys
        some.set_temperatures(temperatures)
        return some

    def require_positive_temperature(self) -> None:
        if any(self.is_greedy):
            raise InputError("temperature must be above 0, and not so small that logits overflow, for an estimate")

    def too_few(self, position: int, found: int, asked: int, name: str) -> InputError:
        """Return the error for a query that has `found` possible items, where the argument `name` asked for more."""
        where = "" if self.is_single else f" for query {position}"
        if not self.rules.is_empty:
            given = {
                "at_most": self.rules.caps,
                "slots": self.rules.slots,
                "rule": self.rules.function,
                "match": self.matches,
                "top_k, top_p or min_p": self.truncation,
            }
            causes = ", ".join(argument for argument, value in given.items() if value)
            return InputError(
                f"{name} is {asked}, but the filters and the rules ({causes}) allow no item in slot {found}{where}; "
                'short="pad" gives a shorter slate'
            )
        if found == 0:
            filters = "match, exclude, allow" if self.matches else "exclude, allow"
            return InputError(f"no item is possible{where} ({name} is {asked}, but {filters} and the bias leave 0)")
        return InputError(
            f'{name} is {asked}, but only {found} distinct items are possible{where}; short="pad" gives a shorter slate'
        )


def check_queries(
    theta: ArrayLike | Mixture, conditions: Conditions, seed: Seed, purpose: str, model: Model
) -> Queries:
    """Check a call to the method named `purpose`, which also names its random streams."""
    catalogue = model.catalogue
    mixture = None
    if type(theta) is not np.ndarray:
        if isinstance(theta, Mixture):
            mixture = theta._in_dimension_order(catalogue.source.dimension_names)
            theta = np.einsum("...m,...md->...d", mixture.weights, mixture.thetas)
        elif isinstance(theta, list | tuple) and theta and isinstance(theta[0], Mixture):
            raise InputError(f"theta is a list of mixtures: {ONE_FOR_A_BATCH}")
        theta = in_dimension_order(theta, "theta", catalogue.source.dimension_names)
    thetas, is_single = as_queries(theta, catalogue.width)
    labels = None if is_single else labels_of(theta) if mixture is None else mixture._query_labels
    is_seeded = seed is not None
    queries = Queries(thetas, is_single, labels, is_seeded, is_seeded and is_per_query(seed), forced_route())
    if mixture is not None or (conditions and not conditions.keys() <= DEFAULTS.keys()):
        _take_rules(queries, cast(SlateConditions, conditions), mixture, purpose, catalogue)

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


def _take_rules(
    queries: Queries, given: SlateConditions, mixture: Mixture | None, purpose: str, catalogue: ItemSpace
) -> None:
    """Check the conditions that only some methods take, and set them on the queries."""
    for name in given:
        if name not in DEFAULTS and name not in SLATE_DEFAULTS:
            raise TypeError(f"{purpose}() got an unexpected keyword argument {name!r}")
    if (epsilon := given.get("epsilon")) is not None and any(epsilons := queries.per_query(epsilon, "epsilon")):
        if max(epsilons) > 1:
            raise InputError(f"epsilon is a chance, and must be from 0 to 1, not {max(epsilons):g}")
        queries.epsilons = epsilons
    in_use = [name for name in ("at_most", "slots", "rule") if given.get(name) is not None]
    in_use += ["epsilon"] * bool(queries.epsilons) + ["a Mixture"] * (mixture is not None)
    if not in_use:
        return
    if purpose not in SLATE_METHODS:
        raise InputError(
            f"{purpose} is about one softmax, and does not take {in_use[0]}: {', '.join(SLATE_METHODS)} do"
        )
    if catalogue.attributes is None:
        raise not_for_shards(in_use[0])
    queries.rules = as_rules(given.get("at_most"), given.get("slots"), given.get("rule"), catalogue.attributes)
    if mixture is not None:
        n_members, width = mixture.thetas.shape[-2:]
        queries.member_thetas = mixture.thetas.reshape(-1, n_members, width)
        queries.member_weights = mixture.weights.reshape(-1, n_members)
    queries.has_rules = not queries.rules.is_empty or bool(queries.epsilons) or mixture is not None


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
