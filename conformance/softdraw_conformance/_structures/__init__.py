"""The checks that every structure passes."""

import functools
from collections.abc import Callable, Iterator

from softdraw import StructurePlugin
from softdraw_conformance._check import Check, describe
from softdraw_conformance._structures import distributions, draws
from softdraw_conformance._structures.subject import StructureUnderTest

_CHECKS: tuple[Callable[[StructureUnderTest], str | None], ...] = (
    draws.draws_are_valid,
    draws.masks_are_respected,
    draws.padding_changes_nothing,
    draws.large_scores_change_nothing,
    draws.winners_have_the_best_noise,
    draws.argmax_has_the_highest_total,
    distributions.traces_follow_their_probabilities,
    distributions.score_is_the_gradient,
    distributions.estimators_are_unbiased,
    distributions.conditional_noise_gives_its_trace,
    distributions.conditional_noise_is_gumbel,
)


def structure_checks(plugin: StructurePlugin) -> Iterator[Check]:
    """Yield every check once for each of the plugin's `check_options`."""
    for options in plugin.check_options:
        variant = f"[{describe(options).replace(' ', '')}]" if options else ""
        group = f"with {describe(options)}" if options else "with the default options"
        # The checks of one seed share a subject, which enumerates its traces once.
        subject = functools.cache(functools.partial(StructureUnderTest, plugin.name, options))
        for check in _CHECKS:
            yield Check(check.__name__ + variant, functools.partial(_run, check, subject), group=group)


def _run(
    check: Callable[[StructureUnderTest], str | None], subject: Callable[[int], StructureUnderTest], seed: int
) -> str | None:
    return check(subject(seed))
