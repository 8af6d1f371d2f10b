"""The draws and slates of `LogLinear` over the backend."""

from typing import Any

import numpy as np
from scipy import special

import softdraw
from softdraw import IndexPlugin
from softdraw.plugin import Float64, derive_seed, generator
from softdraw.plugin.provisional.envelopes import only_route
from softdraw_conformance._check import Check, require
from softdraw_conformance._indexes.answers import N_ROWS, gaussian, named_checks
from softdraw_conformance._indexes.events import event_counts
from softdraw_conformance._indexes.trials import LARGEST_ERROR, LARGEST_MISS_RATE, Band, catalogue, draw_queries
from softdraw_conformance._marginals import (
    drawn_rows,
    require_distinct,
    require_draw_marginals,
    require_slate_marginals,
)
from softdraw_conformance._statistics import require_within

_TEMPERATURE = 0.8
# Low-bit codes fall back on bounds that always hold when rows are narrow, so these are wider than the catalogue's.
_EXTRA_WIDTH = 48
_WIDEST_BAND = Band(LARGEST_ERROR, LARGEST_MISS_RATE)


def marginal_checks(plugin: IndexPlugin) -> list[Check]:
    return named_checks(plugin, draw_marginals, slate_marginals)


class _Indexed:
    """A `LogLinear` over the backend, with the float64 logits to judge it by."""

    def __init__(self, plugin: IndexPlugin, seed: int) -> None:
        self._random = generator(seed, "marginals")
        self.features = np.hstack([catalogue(seed), gaussian(self._random, N_ROWS, _EXTRA_WIDTH)])
        self.bias = np.where(np.arange(N_ROWS) % 50 == 0, -np.inf, 0.5 * self._random.standard_normal(N_ROWS))
        options = dict(plugin.capabilities.check_options)
        self.model: Any = softdraw.LogLinear(
            self.features, bias=self.bias, backend=plugin.name, options=options, threads=1, seed=seed
        )
        self.guarantee = self.model.sample(self.queries(1), seed=seed).guarantee
        declared = plugin.capabilities
        if declared.exact or not declared.bounds:
            due = "exact" if declared.exact else "approximate"
            require(self.guarantee == due, "draws state the wrong guarantee", seen=self.guarantee, due=due)

    def queries(self, count: int) -> Float64:
        extra = 0.1 * self._random.standard_normal((count, _EXTRA_WIDTH))
        return _TEMPERATURE * np.hstack([draw_queries(self._random, count), extra])

    def logits(self, queries: Float64) -> Float64:
        return (queries @ self.features.T + self.bias) / _TEMPERATURE

    def sample(self, queries: Float64, n_samples: int, **options: Any) -> Any:
        draws = self.model.sample(queries, n_samples, temperature=_TEMPERATURE, **options)
        return drawn_rows(self.model, draws, self.logits(queries), (len(queries), n_samples))


@only_route("index")
def draw_marginals(plugin: IndexPlugin, seed: int) -> str:
    """Test a peaked query and a flat one, whose mass lies mostly beyond any top k."""
    subject = _Indexed(plugin, seed)
    for scale in (1.0, 0.2):
        if subject.guarantee == "approximate":
            queries = scale * subject.queries(100)
            rows = subject.sample(queries, 100, seed=derive_seed(seed, scale))
            _require_widest_band(special.softmax(subject.logits(queries), axis=1), rows, "draws")
        else:
            theta = scale * subject.queries(1)[0]
            logits = subject.logits(theta)
            require_draw_marginals(
                subject.model, theta, logits, seed=derive_seed(seed, scale), temperature=_TEMPERATURE
            )
    return _verdict(subject.guarantee)


@only_route("index")
def slate_marginals(plugin: IndexPlugin, seed: int) -> str:
    subject = _Indexed(plugin, seed)
    if subject.guarantee != "approximate":
        theta = subject.queries(1)[0]
        require_slate_marginals(subject.model, theta, subject.logits(theta), seed=seed, temperature=_TEMPERATURE)
        return _verdict(subject.guarantee)
    queries = subject.queries(500)
    slates = subject.sample(queries, 3, replace=False, seed=seed)
    left = subject.logits(queries)
    require_distinct(slates)
    for slot, rows in enumerate(slates.T):
        _require_widest_band(special.softmax(left, axis=1), rows[:, None], f"slot {slot} of slates")
        left[np.arange(len(rows)), rows] = -np.inf
    return _verdict(subject.guarantee)


def _require_widest_band(distributions: Float64, rows: Any, what: str) -> None:
    counts, probabilities = event_counts(distributions, rows)
    low, high = _WIDEST_BAND.around(probabilities)
    require_within(
        counts, rows.size, low, high, f"in {what}, the probability of a set of items", **_WIDEST_BAND.numbers()
    )


def _verdict(guarantee: str) -> str:
    if guarantee == "approximate":
        return f"approximate; within the band c={LARGEST_ERROR:g}, delta={LARGEST_MISS_RATE:g}"
    return f"{guarantee}; fits the softmax"
