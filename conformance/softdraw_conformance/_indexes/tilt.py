"""Look for a lean in an approximate search. A c measured on the same search would absorb one of any direction."""

import numpy as np
from scipy import special

from softdraw.plugin import Float64
from softdraw_conformance._check import describe, require
from softdraw_conformance._indexes.trials import BackendUnderTest, Trials, catalogue
from softdraw_conformance._statistics import FALSE_ALARM, evidence

# In standard deviations under the softmax. A search that misses 3% of the maxima, all one way, stays within it.
LARGEST_TILT = 0.1
# Each search's shift is clipped to this many standard deviations, since the test needs a bounded variable.
_LARGEST_SHIFT = 4.0


def no_systematic_tilt(subject: BackendUnderTest, seed: int) -> str:
    """Compare each row found with the true winner of the same noise, which cancels the noise of drawing.

    A backend that declares its c has promised no more than that, so its tilts are only reported.
    """
    measured = subject.capabilities.additive_error is None
    roles = ("tested", "held out") if measured else ("tested",)
    trials = Trials(*map(np.concatenate, zip(*(subject.trials(seed, role) for role in roles), strict=True)))
    lengths = np.linalg.norm(catalogue(seed), axis=1)
    distributions = special.softmax(trials.logits, axis=1)
    traits = {"logit": trials.logits, "length": lengths, "row_number": np.arange(len(lengths))}
    shifts = {
        name: _shifts(trials, distributions, np.broadcast_to(values, distributions.shape))
        for name, values in traits.items()
    }
    for name, shift in shifts.items() if measured else ():
        for sign, way in ((1, "higher"), (-1, "lower")):
            # These have a mean of at most 1 unless the tilt that way is over the limit.
            ratios = (_LARGEST_SHIFT + sign * shift) / (_LARGEST_SHIFT + LARGEST_TILT)
            require(
                evidence(ratios) < 2 * len(shifts) / FALSE_ALARM,
                f"the search leans to rows of {way} {name.replace('_', ' ')} than the true winners",
                tilt=shift.mean(),
                largest=LARGEST_TILT,
                misses=np.count_nonzero(trials.shortfalls),
                searches=len(shift),
            )
    tilts = describe({name: round(shift.mean(), 3) for name, shift in shifts.items()})
    return f"{tilts}, in standard deviations"


def _shifts(trials: Trials, distributions: Float64, values: Float64) -> Float64:
    """Return each found row's value less its true winner's, in the mean standard deviation under the softmax."""
    means = (distributions * values).sum(axis=1, keepdims=True)
    each = np.arange(len(distributions))
    deviation = np.sqrt((distributions * np.square(values - means)).sum(axis=1).mean())
    shifts = (values[each, trials.rows] - values[each, trials.true_rows]) / deviation
    return np.asarray(np.clip(shifts, -_LARGEST_SHIFT, _LARGEST_SHIFT))
