"""Choose the fastest search settings that keep the sampler's error within a limit."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.progress import progress
from softdraw._base.types import Float64, Int64
from softdraw._base.validate import as_non_negative, as_queries
from softdraw._loglinear.audit import ExactLogits, requests_for, seconds_per_call
from softdraw._loglinear.local_request import LocalRequest
from softdraw._loglinear.snapshot import Snapshot

_MIN_QUERIES = 8
# Timing is noisy, so a setting must be this much faster to beat one with less error.
_WORTHWHILE_GAIN = 1.02
_FINALISTS, _HEATS = 8, 7


def best_settings(snapshot: Snapshot, queries: ArrayLike, max_tv: float, temperature: float) -> dict[str, Any] | None:
    base = snapshot.catalogue.base
    max_tv = as_non_negative(max_tv, "max_tv")
    thetas = as_queries(queries, snapshot.catalogue.width, "queries")[0]
    if len(thetas) < _MIN_QUERIES:
        raise InputError(f"queries has {len(thetas)} rows, but tuning needs at least {_MIN_QUERIES}: it holds half out")
    settings = [None, *base.bounds.settings()]
    candidates = [snapshot.with_settings(one) for one in settings]
    requests = requests_for(candidates, thetas, temperature)
    chosen_on, held_out = np.array_split(np.random.default_rng(0).permutation(len(thetas)), 2)

    seen = _total_variations(requests, chosen_on, max_tv, "trying settings")
    # The error varies widely between queries, so the mean must pass by two of its standard errors.
    passed = [at for at, tv in seen.items() if tv.mean() + 2 * tv.std(ddof=1) / math.sqrt(len(tv)) <= max_tv]
    checked = _total_variations([requests[at] for at in passed], held_out, max_tv, "checking settings")
    sound = sorted((passed[at] for at in checked), key=lambda at: seen[at].mean())
    if not sound:
        raise InputError(
            f"no settings of backend {base.backend!r} keep the mean total variation within max_tv={max_tv:g} on these "
            'queries; allow more, give more queries, or use backend="auto"'
        )
    draws = [functools.partial(candidates[at].sample, temperature=temperature) for at in sound]
    return settings[sound[_fastest(draws, thetas[chosen_on])]]


def _fastest(draws: Sequence[Callable[[Float64], object]], thetas: Float64) -> int:
    """Return the place of the first function that is about as fast as any. A few finalists are timed at length."""
    finalists = np.sort(np.argsort(seconds_per_call(draws, thetas))[:_FINALISTS])
    heats = np.array_split(thetas, min(_HEATS, len(thetas)))
    seconds = np.array([seconds_per_call([draws[at] for at in finalists], some) for some in heats])
    # The machine's speed drifts, so compare within each heat.
    shares = np.median(seconds / seconds.mean(axis=1, keepdims=True), axis=0)
    return int(finalists[np.argmax(shares <= _WORTHWHILE_GAIN * shares.min())])


def _total_variations(requests: list[LocalRequest], positions: Int64, max_tv: float, label: str) -> dict[int, Float64]:
    """Return the error on each query for the requests whose mean is within `max_tv`, dropping the others early."""
    running = {at: np.zeros(len(positions)) for at in range(len(requests))}
    for number, position in enumerate(progress(positions, label)):
        if not running:
            break
        truth = ExactLogits(requests[0].solver, requests[0].query(position))
        for at, errors in running.items():
            errors[number] = truth.law_error(requests[at].solver)[0]
        running = {at: errors for at, errors in running.items() if errors.mean() <= max_tv}
    return running
