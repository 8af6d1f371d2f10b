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
from softdraw_conformance._check import Check, require
from softdraw_conformance._indexes.answers import build, gaussian, named_checks, options_in_use
from softdraw_conformance._indexes.bound_readings import Questions
from softdraw_conformance._indexes.catalogues import CATALOGUES, Catalogue, clustered
from softdraw_conformance._statistics import FALSE_ALARM, evidence

CERTIFIED_MISS_RATE = 1e-6
_MOST_BUILDS = 60
# Builds go on only while the evidence is above this. A build with no miss leaves it under 1.
_SUSPICIOUS = 2.0


def bound_checks(plugin: IndexPlugin) -> list[Check]:
    if not plugin.capabilities.bounds:
        return []
    held = [Check(f"bounds_hold[{kind}]", functools.partial(bounds_hold, plugin, kind)) for kind in CATALOGUES]
    offered = [] if plugin.capabilities.dense else [bounds_are_offered]
    return [*named_checks(plugin, *offered), *held, *named_checks(plugin, bounds_over_seeds, bounds_after_loading)]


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
    asked = f"{reading.n_answered} of {len(reading.missed)} queries bounded"
    return f"{reading.guarantee}, {asked} (depths={reading.n_depths}, builds={len(ratios)}, misses={n_misses})"
