"""Statistical tests. Each rejects a correct sampler with probability about `FALSE_ALARM`, or less."""

import math
from typing import Any

import numpy as np
from scipy import stats

from softdraw.plugin import Array, Float64
from softdraw_conformance._check import require

FALSE_ALARM = 1e-9
# So far out in the tail, the chi-square distribution fits the statistic only if every cell expects many draws.
_SMALLEST_CELL = 50
_STAKES = np.array([0.05, 0.5, 0.95])


def require_fit(counts: Any, probabilities: Any, what: str, /, **numbers: Any) -> float:
    """Require that `counts` of independent draws follow `probabilities`; return the p-value.

    This is the likelihood-ratio (G) test, with rare outcomes pooled in order of probability. One draw of an
    impossible outcome fails.
    """
    counts = np.ravel(counts).astype(np.float64)
    distribution = np.ravel(probabilities).astype(np.float64)
    require(
        abs(distribution.sum() - 1) < 1e-6,
        f"the probabilities of {what} do not sum to 1",
        total=distribution.sum(),
        **numbers,
    )
    impossible = np.flatnonzero((distribution <= 0) & (counts > 0))
    require(not impossible.size, f"{what} include an impossible outcome", outcomes=impossible[:5], **numbers)
    draws = int(counts.sum())
    cells = pooled(distribution * draws, _SMALLEST_CELL)
    seen = np.bincount(cells, counts)
    due = np.bincount(cells, distribution) * draws / distribution.sum()
    if len(due) < 2:
        return 1.0
    statistic = 2 * float(np.sum(seen * np.log(np.maximum(seen, 1) / due)))
    p_value = float(stats.chi2.sf(statistic, len(due) - 1))
    require(
        p_value >= FALSE_ALARM,
        f"{what} do not follow their distribution",
        p_value=p_value,
        statistic=statistic,
        cells=len(due),
        draws=draws,
        **numbers,
    )
    return p_value


def pooled(expected: Float64, smallest: float) -> Array:
    """Give each outcome a cell number, rarest first, so that every cell expects at least `smallest`."""
    order = np.argsort(expected, kind="stable")
    cells = np.empty(len(order), np.int64)
    cell = 0
    filled = 0.0
    for outcome, weight in zip(order.tolist(), expected[order].tolist(), strict=True):
        cells[outcome] = cell
        filled += weight
        if filled >= smallest:
            cell += 1
            filled = 0.0
    return np.minimum(cells, max(cell - 1, 0))


def require_within(counts: Any, draws: int, low: Any, high: Any, what: str, /, **numbers: Any) -> None:
    """Require that each event, seen `counts` times in independent `draws`, has a probability from `low` to `high`.

    Events may overlap. The binomial tails are exact, and the false-alarm rate is shared among them.
    """
    counts, low, high = np.broadcast_arrays(
        np.ravel(counts), np.clip(np.ravel(low), 0, 1), np.clip(np.ravel(high), 0, 1)
    )
    tails = np.minimum(stats.binom.cdf(counts, draws, low), stats.binom.sf(counts - 1, draws, high))
    worst = int(np.argmin(tails))
    require(
        tails[worst] >= FALSE_ALARM / (2 * len(counts)),
        f"{what} lies outside its band",
        seen=counts[worst] / draws,
        low=low[worst],
        high=high[worst],
        event=worst,
        draws=draws,
        tail=tails[worst],
        **numbers,
    )


def evidence(ratios: Any) -> float:
    """Return the evidence against a claim that each of `ratios`, none negative, has a mean of at most 1.

    It is the wealth from betting a fixed share of 1 on each in turn, averaged over a few shares. If the claim holds for
    each ratio given those before it, the wealth ever reaches 1 / α with probability at most α (Ville's inequality). So
    the ratios may have any distribution, and a caller may stop at any time.
    """
    logs = np.log1p(_STAKES[:, None] * (np.asarray(ratios, np.float64) - 1)).sum(axis=1)
    return float(np.exp(np.minimum(logs, 700)).mean())


def require_uniform(values: Any, what: str, /, **numbers: Any) -> float:
    """Require that independent `values` are uniform on [0, 1]; return the p-value of the Kolmogorov-Smirnov test.

    To test any continuous distribution, pass its distribution function at each draw.
    """
    ascending = np.sort(np.ravel(values))
    steps = np.arange(len(ascending) + 1) / len(ascending)
    distance = float(np.maximum(steps[1:] - ascending, ascending - steps[:-1]).max())
    # The Dvoretzky-Kiefer-Wolfowitz bound, which holds at any sample size.
    p_value = float(np.minimum(1.0, 2 * np.exp(-2 * len(ascending) * distance**2)))
    problem = f"{what} do not follow their distribution"
    require(p_value >= FALSE_ALARM, problem, p_value=p_value, distance=distance, draws=len(ascending), **numbers)
    return p_value


def require_mean(samples: Any, expected: Any, what: str, /, *, atol: float = 1e-9, **numbers: Any) -> None:
    """Require that independent `samples`, shape (n, ...), have the mean `expected`, shape (...), within `atol`.

    This is Student's test on each entry, so n must be large enough for their means to be nearly normal.
    """
    values = np.asarray(samples, np.float64)
    due = np.broadcast_to(expected, values.shape[1:]).ravel()
    values = values.reshape(len(values), -1)
    means = values.mean(axis=0)
    errors = values.std(axis=0, ddof=1) / math.sqrt(len(values))
    allowed = stats.t.isf(FALSE_ALARM / (2 * len(due)), len(values) - 1) * errors + atol
    worst = int(np.argmax(np.abs(means - due) - allowed))
    require(
        abs(means[worst] - due[worst]) <= allowed[worst],
        f"the mean of {what} is wrong",
        seen=means[worst],
        due=due[worst],
        stderr=errors[worst],
        entry=worst,
        draws=len(values),
        **numbers,
    )
