"""Theorems 3.1 to 3.4 of Mussmann and Ermon (2016), on `GumbelMIPS` over the backend.

Stored noise makes repeated draws dependent, so every test here counts noise columns or whole builds, never draws.
"""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from softdraw import GumbelMIPS, IndexPlugin
from softdraw.plugin import derive_seed, generator
from softdraw_conformance._check import Check, describe, require, unless
from softdraw_conformance._indexes.answers import gaussian, named_checks
from softdraw_conformance._indexes.events import event_counts
from softdraw_conformance._indexes.tilt import no_systematic_tilt
from softdraw_conformance._indexes.trials import N_SAMPLES, ROUNDING, BackendUnderTest, catalogue, draw_queries
from softdraw_conformance._statistics import FALSE_ALARM, require_fit, require_uniform, require_within

_FRESH_BUILDS = 200
# A miss this rare cannot show in the few thousand searches of a check.
_NEGLIGIBLE_MISS_RATE = 1e-5


def theorem_checks(plugin: IndexPlugin) -> list[Check]:
    declared = plugin.capabilities
    finds_maximum = declared.exact or (declared.additive_error == 0 and declared.miss_rate <= _NEGLIGIBLE_MISS_RATE)
    may_miss = "" if finds_maximum else "it holds only for a search that always finds the maximum"
    exact = "an exact search has nothing to measure" if declared.exact else ""
    subject = BackendUnderTest(plugin)
    return [
        *named_checks(subject, error_band, theorem_3_1_exponential_maxima, theorem_3_2_searches_a_call),
        *unless(may_miss, named_checks(subject, theorem_3_2_variance, stored_noise_marginals)),
        *named_checks(subject, theorem_3_3_estimate_band, theorem_3_4_probability_band),
        *unless(exact, named_checks(subject, no_systematic_tilt, error_at_default_settings)),
    ]


def error_band(subject: BackendUnderTest, seed: int) -> str:
    band = subject.band(seed)
    if not band.held_out:
        return f"{describe(band.numbers())}, as declared"
    return f"{describe(band.numbers())}, from held-out queries, where {subject.trials(seed, 'held out').summary()}"


def theorem_3_1_exponential_maxima(subject: BackendUnderTest, seed: int) -> None:
    """Z·exp(−H) is a unit exponential. A search that errs by c can raise it by a factor e^c, and never lower it."""
    band = subject.band(seed)
    trials = subject.trials(seed, "tested")
    times = np.exp(trials.log_partitions - trials.maxima)
    levels = np.linspace(0.02, 0.98, 25)
    limits = stats.expon.ppf(levels)
    lowest = stats.expon.cdf(limits / math.exp(band.error)) - band.miss_rate
    counts = (times[:, None] <= limits).sum(axis=0)
    require_within(counts, len(times), lowest, levels, "the distribution function of Z·exp(-H)", **band.numbers())


def theorem_3_2_searches_a_call(subject: BackendUnderTest, seed: int) -> None:
    """A call makes t searches, with t different columns, and another seed chooses others."""
    features = catalogue(seed)
    theta = draw_queries(generator(seed, "searches"), 1)[0]
    model, recorder = subject.recorded_model(features, seed)
    for method in (model.sample, model.inverse_partition):
        used = []
        for call in range(2):
            recorder.queries.clear()
            method(theta, seed=derive_seed(seed, call))
            used.append({int(query[len(theta) :].argmax()) for query in recorder.queries})
            counts = {"searches": len(recorder.queries), "columns": len(used[-1]), "t": N_SAMPLES}
            require(set(counts.values()) == {N_SAMPLES}, f"{method.__name__} must search t different columns", **counts)
        require(used[0] != used[1], f"{method.__name__} uses the same columns for two seeds", columns=sorted(used[0]))


def theorem_3_2_variance(subject: BackendUnderTest, seed: int) -> str:
    """Over fresh builds, t·Z times the estimate is Gamma(t): the estimate has mean 1/Z and variance Z⁻²/t."""
    random = generator(seed, "variance")
    t = 16
    features = gaussian(random, 40)
    theta = draw_queries(random, 1)[0]
    settings: dict[str, Any] = {"backend": subject.name, "options": subject.capabilities.check_options, "threads": 1}
    models = (
        GumbelMIPS(features, n_samples=t, pool_factor=2, seed=derive_seed(seed, "variance", build), **settings)
        for build in range(_FRESH_BUILDS)
    )
    ratios = np.exp(features @ theta).sum() * np.array([model.inverse_partition(theta, seed).value for model in models])
    numbers = {"mean_times_Z": ratios.mean(), "variance_times_tZ2": t * ratios.var(ddof=1), "builds": len(ratios)}
    # Normal scores have exact tails for their mean and their spread, which the skewed estimates do not.
    scores = special.ndtri(np.clip(stats.gamma.cdf(t * ratios, t), 1e-15, 1 - 1e-15))
    spread = stats.chi2(len(scores) - 1, scale=1 / (len(scores) - 1))
    spread_tail = min(spread.cdf(scores.var(ddof=1)), spread.sf(scores.var(ddof=1)))
    require(2 * spread_tail >= FALSE_ALARM, "the estimate of 1/Z does not have variance Z^-2/t", **numbers)
    mean_tail = stats.norm.sf(abs(scores.mean()) * math.sqrt(len(scores)))
    require(2 * mean_tail >= FALSE_ALARM, "the estimate of 1/Z is biased", **numbers)
    return f"mean {ratios.mean():.2f} / Z, variance {t * ratios.var(ddof=1):.2f} / (t Z^2), over {len(ratios)} builds"


def stored_noise_marginals(subject: BackendUnderTest, seed: int) -> None:
    """The winners follow the softmax: item by item, and by their place in each query's own distribution."""
    trials = subject.trials(seed, "tested")
    distributions = special.softmax(trials.logits, axis=1)
    require_fit(
        np.bincount(trials.rows, minlength=distributions.shape[1]), distributions.mean(axis=0), "the columns' winners"
    )
    own = np.take_along_axis(distributions, trials.rows[:, None], axis=1)
    places = (distributions * (distributions > own)).sum(axis=1) + generator(seed, "places").random(len(own)) * own[
        :, 0
    ]
    require_uniform(places, "the ranks of the columns' winners")


def theorem_3_3_estimate_band(subject: BackendUnderTest, seed: int) -> str:
    """Ẑ⁻¹ ≤ Z̃⁻¹ ≤ e^c·Ẑ⁻¹: for each column's own term but a share δ, and for each estimate made of such terms."""
    band = subject.band(seed)
    trials = subject.trials(seed, "tested")
    gaps = trials.shortfalls
    require(gaps.min() >= 0, "a column's H exceeds the true maximum", excess=-gaps.min())
    misses = int(np.sum(gaps > band.error + ROUNDING))
    require(
        band.chance_of_misses(misses, len(gaps)) >= FALSE_ALARM,
        "too many columns inflate exp(-H) by more than e^c",
        misses=misses,
        columns=len(gaps),
        worst_shortfall=gaps.max(),
        **band.numbers(),
    )
    features = catalogue(seed)
    queries = draw_queries(generator(seed, "estimates"), 16)
    model, searches = subject.recorded_model(features, seed)
    estimates = model.inverse_partition(queries, seed=seed).value
    true_maxima, found_maxima = (maxima.reshape(len(queries), -1) for maxima in searches.maxima())
    log_ratios = np.log(estimates / np.exp(-true_maxima).mean(axis=1))
    require(log_ratios.min() >= -ROUNDING, "an estimate is below the exact search's", log_ratio=log_ratios.min())
    largest = log_ratios[(true_maxima - found_maxima).max(axis=1) <= band.error + ROUNDING].max(initial=0.0)
    problem = "an estimate exceeds e^c times the exact search's"
    require(largest <= band.error + ROUNDING, problem, log_ratio=largest, **band.numbers())
    return trials.summary()


def theorem_3_4_probability_band(subject: BackendUnderTest, seed: int) -> None:
    """e^−c·P − δ ≤ P̃ ≤ e^c·P + δ, for every item and for sets of items, where a small bias adds up."""
    band = subject.band(seed)
    trials = subject.trials(seed, "tested")
    counts, probabilities = event_counts(special.softmax(trials.logits, axis=1), trials.rows[:, None])
    low, high = band.around(probabilities)
    require_within(counts, len(trials.rows), low, high, "the probability of a set of items", **band.numbers())


def error_at_default_settings(subject: BackendUnderTest, seed: int) -> str:
    """A report, with no pass mark."""
    trials = subject.trials(seed, "defaults")
    return f"c={trials.additive_error():.3g}, for information: {trials.summary()}"
