"""Hold the bounds of an exact or a certified backend to its claim.

"Certified" allows each row a chance of 1e-6, over the build's seed, that any of its bounds is too low. The misses of
one build may all come together, so one build proves nothing. Evidence is gathered over builds with independent seeds.
"""

import functools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from softdraw import BuildContext, IndexPlugin, MIPSIndex
from softdraw.plugin import as_features, derive_seed, generator
from softdraw_conformance._check import Check, NotApplicableError, require, unless
from softdraw_conformance._indexes.answers import build, gaussian, named_checks, options_in_use
from softdraw_conformance._indexes.bound_readings import Questions
from softdraw_conformance._indexes.catalogues import CATALOGUES, Catalogue, clustered
from softdraw_conformance._indexes.worst_queries import worst_queries
from softdraw_conformance._statistics import FALSE_ALARM, evidence

CERTIFIED_MISS_RATE = 1e-6
_MOST_BUILDS = 60
# Builds go on only while the evidence is above this. A build with no miss leaves it under 1.
_SUSPICIOUS = 2.0
# An error term that was fitted to random queries falls further short the wider the rows are.
_CLIMBED_SHAPES = ((300, 48), (300, 512))


def bound_checks(plugin: IndexPlugin) -> list[Check]:
    declared = plugin.capabilities
    no_bounds = "" if declared.bounds else "the backend has no bounds of its own"
    dense = "the dense product needs no bounds" if declared.dense else ""
    held = [Check(f"bounds_hold[{kind}]", functools.partial(bounds_hold, plugin, kind)) for kind in CATALOGUES]
    return [
        *unless(no_bounds or dense, named_checks(plugin, bounds_are_offered)),
        *unless(no_bounds, held),
        *unless(no_bounds or dense, named_checks(plugin, bounds_at_worst_queries)),
        *unless(no_bounds, named_checks(plugin, bounds_over_seeds, bounds_after_loading)),
    ]


def bounds_are_offered(plugin: IndexPlugin, seed: int) -> str:
    """Declining a query is sound, but bounds that decline all the suite's queries would pass without being seen."""
    for kind in CATALOGUES:
        questions = _questions(kind, seed)
        reading = questions.read(_built(plugin, questions.catalogue, plugin.capabilities.check_options, seed))
        if reading.guarantee == "approximate" or reading.n_answered:
            break
    problem = "the bounds decline every query, so their claim is untested; set check_options at which they answer"
    require(reading.guarantee == "approximate" or reading.n_answered, problem, guarantee=reading.guarantee)
    return reading.guarantee


def bounds_hold(plugin: IndexPlugin, kind: str, seed: int) -> str:
    questions = _questions(kind, seed)
    builders = [functools.partial(_built, plugin, questions.catalogue, options) for options in options_in_use(plugin)]
    return "; ".join(_require_claim(questions, builder, derive_seed(seed, kind)) for builder in builders)


def bounds_at_worst_queries(plugin: IndexPlugin, seed: int) -> str:
    """A certificate covers only queries that do not depend on the build's seed, so those come from another build."""
    random = generator(seed, "worst queries")
    tested_seed = derive_seed(seed, "worst queries")
    reports = []
    for shape in _CLIMBED_SHAPES:
        features = gaussian(random, *shape)
        for options in options_in_use(plugin):
            builder = functools.partial(_built, plugin, Catalogue(features, features), options)
            bounds = builder(derive_seed(tested_seed, "build", 0)).bounds(None)
            if bounds.guarantee == "certified":
                bounds = builder(derive_seed(tested_seed, "climbed")).bounds(None)
            if bounds.guarantee != "approximate" and (directions := worst_queries(bounds, features)) is not None:
                questions = Questions(Catalogue(features, directions), random, few=True)
                reports.append(f"at width {shape[1]}, {_require_claim(questions, builder, tested_seed)}")
    if not reports:
        raise NotApplicableError("the bounds are approximate, or leave these queries to the dense product")
    return "; ".join(reports)


def bounds_over_seeds(plugin: IndexPlugin, seed: int) -> str:
    """Many small builds, for bounds that hold under most seeds and fail under the others."""
    random = generator(seed, "bounds over seeds")
    catalogue = Catalogue(features := gaussian(random, 300, 32), features)
    builder = functools.partial(_built, plugin, catalogue, plugin.capabilities.check_options)
    return _require_claim(Questions(catalogue, random, few=True), builder, derive_seed(seed, "seeds"), _MOST_BUILDS)


def bounds_after_loading(plugin: IndexPlugin, seed: int) -> str:
    random = generator(seed, "bounds after loading")
    options = plugin.capabilities.check_options
    catalogue = Catalogue(*clustered(random)[:2])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:

        def reloaded(build_seed: int) -> MIPSIndex:
            index = _built(plugin, catalogue, options, build_seed)
            folder = Path(tempfile.mkdtemp(dir=temporary))
            index.save(folder)
            context = BuildContext(seed=build_seed, options=options)
            return type(index).load(folder, as_features(catalogue.features), context)

        return _require_claim(Questions(catalogue, random), reloaded, derive_seed(seed, "loaded"))


def _questions(kind: str, seed: int) -> Questions:
    random = generator(seed, kind)
    return Questions(CATALOGUES[kind](random), random)


def _built(plugin: IndexPlugin, catalogue: Catalogue, options: Mapping[str, Any], seed: int) -> MIPSIndex:
    context = BuildContext(seed=seed, options=options, typical_queries=catalogue.typical_queries)
    return build(plugin, catalogue.features, context)


def _require_claim(questions: Questions, builder: Callable[[int], MIPSIndex], seed: int, least_builds: int = 1) -> str:
    """Build under fresh seeds until the misses are either too many for the claim or no longer suspicious.

    If the claim is true, any set of (question, row) pairs that is chosen before a build has a mean share of misses of
    at most 1e-6 in it. Two sets are watched: all pairs, for a rate that is too high throughout, and the pairs that
    were missed before, for a rare row that is always missed.
    """
    ratios = list[float]()
    n_misses = 0
    suspects = np.zeros((), bool)
    worst: dict[str, Any] = {}
    for number in range(_MOST_BUILDS):
        reading = questions.read(builder(derive_seed(seed, "build", number)))
        if reading.guarantee == "approximate":
            return "approximate, so the bounds promise nothing"
        share = reading.missed.mean()
        share_again = reading.missed[suspects].mean() if suspects.any() else share
        ratios.append((share + share_again) / 2 / CERTIFIED_MISS_RATE)
        n_misses += int(reading.missed.sum())
        suspects = suspects | reading.missed
        worst = reading.worst or worst
        found = evidence(ratios)
        require(
            found < 1 / FALSE_ALARM,
            'bounds declared "certified" are too low too often',
            miss_rate=n_misses / (len(ratios) * reading.missed.size),
            allowed=CERTIFIED_MISS_RATE,
            misses=n_misses,
            builds=len(ratios),
            **worst,
        )
        if len(ratios) >= least_builds and found < _SUSPICIOUS:
            break
    if not reading.n_answered:
        return "the dense product serves these queries"
    builds = "1 build" if len(ratios) == 1 else f"{len(ratios)} builds"
    rate = ", at a rate within the certificate" if n_misses else ""
    return f"{reading.guarantee} bounds hold for {reading.n_answered} queries in {builds}{rate}"
