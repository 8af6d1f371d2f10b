"""Choose the fastest search settings that keep the sampler's error within limits."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.lazy import cached
from softdraw._base.progress import progress
from softdraw._base.types import Float64
from softdraw._base.validate import as_queries
from softdraw._catalogue.row_set import RowSet
from softdraw._evaluation.audit import queries_for, seconds_per_call
from softdraw._evaluation.sketches import Sketches
from softdraw._evaluation.tuning_limits import Limits
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Bounds, Query

_MIN_QUERIES = 8
# Timing is noisy, so a setting must be this much faster to beat one with less error.
_WORTHWHILE_GAIN = 1.02
_FINALISTS = 8
_HEATS = 7
# Settings are tried in order of what they read, until this many such costs in a row are this much slower than the best.
_PATIENCE = 2
_MUCH_SLOWER = 1.25
# An error at the limit is measured to a tenth of itself on each query, unless that takes over 100,000 rows for each.
_RESOLUTION_SHARE = 0.01
_FINEST_RESOLUTION = 1e-5

Settings = dict[str, Any] | None
"""One of `Bounds.settings`, or None for the untuned bounds."""


def best_settings(
    rows: RowSet,
    sampler_for: Callable[[Settings], Callable[..., object]],
    queries: ArrayLike,
    limits: Limits,
    temperature: float,
) -> Settings:
    """Return the fastest settings that keep to the limits. `sampler_for` gives the `sample` method to time."""
    base = rows.catalogue.base
    thetas = as_queries(queries, rows.catalogue.width, "queries")[0]
    if len(thetas) < _MIN_QUERIES:
        raise InputError(f"queries has {len(thetas)} rows, but tuning needs at least {_MIN_QUERIES}")
    candidates = [None, *base.bounds.settings()]
    bounds = [base.bounds.with_settings(one) if one else base.bounds for one in candidates]
    if len(thetas) < limits.queries_needed and any(one.guarantee == "approximate" for one in bounds):
        shortage = (
            f"{len(thetas)} queries are too few to be sure of {limits} on others: give at least "
            f"{limits.queries_needed:,}, or allow more"
        )
        if base.bounds.guarantee == "approximate":
            raise InputError(shortage)
        warnings.warn(f"kept the {base.bounds.guarantee} settings, since {shortage}", stacklevel=3)
        return None
    untuned = RowSet(rows.catalogue, None, rows.threads)
    judge = _Judge(untuned, queries_for(untuned, thetas, temperature), limits)
    draws = [functools.partial(sampler_for(candidate), temperature=temperature) for candidate in candidates]
    errors = dict[int, float]()
    seconds = dict[int, float]()
    n_slower = 0
    for group in progress(_by_cost(bounds), "trying settings"):
        if n_slower >= _PATIENCE and 0 not in group:  # the untuned model is always a candidate
            continue
        sound = {at: error for at in group if (error := judge.mean_error(bounds[at])) is not None}
        if sound:
            timed = seconds_per_call([draws[at] for at in sound], thetas)
            n_slower = n_slower + 1 if min(timed) > _MUCH_SLOWER * min(seconds.values(), default=math.inf) else 0
            errors = errors | sound
            seconds = seconds | dict(zip(sound, timed, strict=True))
    if not errors:
        raise InputError(
            f"no settings of backend {base.backend!r} keep the total variation within {limits} on these queries; "
            'allow more, give more queries, or use backend="auto"'
        )
    finalists = sorted(sorted(seconds, key=seconds.__getitem__)[:_FINALISTS], key=lambda at: (errors[at], at))
    return candidates[finalists[_fastest([draws[at] for at in finalists], thetas)]]


def _by_cost(bounds: Sequence[Bounds]) -> list[list[int]]:
    """Group the candidates by the cost of their bounds, the cheapest first."""
    costs = [one.fill_cost for one in bounds]
    order = sorted(range(len(costs)), key=costs.__getitem__)
    return [list(group) for _, group in itertools.groupby(order, costs.__getitem__)]


class _Judge:
    """Measures settings on some queries, the hardest so far first, so that most fail after a few."""

    def __init__(self, rows: RowSet, queries: list[Query], limits: Limits) -> None:
        self._rows = rows
        self._queries = queries
        self._limits = limits
        self._hardness = np.zeros(len(queries))

    @cached
    def _sketches(self) -> Sketches:
        lowest = min(self._limits.mean_tv, 0.1 if self._limits.quantile_tv is None else self._limits.quantile_tv, 0.1)
        return Sketches(self._rows, self._queries, max(_RESOLUTION_SHARE * lowest, _FINEST_RESOLUTION))

    def mean_error(self, bounds: Bounds) -> float | None:
        """Return the mean total variation, or None if the bounds do not keep to the limits."""
        if bounds.guarantee != "approximate":
            return 0.0
        base = self._rows.catalogue.base
        # Not the catalogue's own `BoundedRows`, which would keep an envelope for every setting that was tried.
        errors = np.zeros(len(self._hardness))
        bounded = BoundedRows(base.table, bounds, base.max_norm)
        for position in np.argsort(-self._hardness, kind="stable"):
            errors[position] = self._hardness[position] = self._sketches.total_variation(position, bounded)
            if self._limits.are_broken(errors):
                return None
        return float(errors.mean()) if self._limits.are_kept(errors) else None


def _fastest(draws: Sequence[Callable[[Float64], object]], thetas: Float64) -> int:
    """Return the place of the first function that is about as fast as any."""
    if len(draws) == 1:
        return 0
    seconds = np.array([seconds_per_call(draws, some) for some in np.array_split(thetas, _HEATS)])
    # The machine's speed drifts, so compare within each heat.
    shares = np.median(seconds / seconds.mean(axis=1, keepdims=True), axis=0)
    return int(np.argmax(shares <= _WORTHWHILE_GAIN * shares.min()))
