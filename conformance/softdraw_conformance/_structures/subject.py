"""The sampler under test, with inputs that suit it and all the traces of a small one."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import softdraw
from softdraw.plugin import Float64, InputError, Int64, derive_seed
from softdraw_conformance._check import Violation, require

_MOST_TRACES = 150
_DRAWS_A_ROUND = 1000
_MOST_ROUNDS = 40


class Enumeration(NamedTuple):
    """A small input, and each of its traces with its value."""

    scores: Float64
    traces: Int64
    values: Int64


class StructureUnderTest:
    """A structure and a seed. Nothing here knows which structure it is."""

    def __init__(self, name: str, options: Mapping[str, Any], seed: int) -> None:
        self.sampler = softdraw.structure(name, **options)
        self._seed = seed

    def seed(self, purpose: str) -> int:
        return derive_seed(self._seed, purpose)

    def scores(self, n: int, purpose: str, *batch: int) -> Float64:
        """Return scores close enough that no trace of a small input is very rare."""
        return np.random.default_rng(self.seed(purpose)).uniform(-0.7, 0.7, (*batch, *(n,) * self.sampler.score_ndim))

    @functools.cached_property
    def sizes(self) -> list[int]:
        """The sizes up to 32 that the structure accepts."""
        accepted: list[int] = []
        refusal = ""
        for n in (*range(2, 13), 16, 32):
            if n > 12 and accepted:
                break
            try:
                self.sampler.sample(self.scores(n, "sizes"), seed=self.seed("sizes"))
            except InputError as error:
                refusal = str(error)
            else:
                accepted.append(n)
        require(accepted, "it refuses finite scores of every size", error=refusal)
        return accepted

    @functools.cached_property
    def enumeration(self) -> Enumeration:
        """Find the traces by drawing at equal scores until their probabilities sum to 1."""
        n = self._small_size()
        equal = np.zeros((n,) * self.sampler.score_ndim)
        found: dict[bytes, tuple[Int64, Int64]] = {}
        for attempt in range(_MOST_ROUNDS):
            drawn = self.sampler.sample(equal, _DRAWS_A_ROUND, self.seed(f"enumeration {attempt}"))
            for trace, value in zip(drawn.trace, drawn.value, strict=True):
                _, known = found.setdefault(trace.tobytes(), (trace, value))
                if known.tobytes() != value.tobytes():
                    raise Violation("one trace gave two values", trace=trace, first=known, second=value)
            traces, values = (np.array(column) for column in zip(*found.values(), strict=True))
            total = float(np.exp(self.sampler.trace_log_prob(equal, traces)).sum())
            if total > 1 - 1e-9:
                break
        require(abs(total - 1) < 1e-9, "the probabilities of the traces drawn do not sum to 1", total=total, n=n)
        return Enumeration(self.scores(n, "small"), traces, values)

    def _small_size(self) -> int:
        """Return the largest size whose traces are few enough, and each likely enough, to be all drawn."""
        chosen = self.sizes[0]
        for n in self.sizes[1:]:
            drawn = self.sampler.sample(np.zeros((n,) * self.sampler.score_ndim), 300, self.seed("size"))
            if len(np.unique(drawn.trace, axis=0)) > _MOST_TRACES or drawn.trace_log_prob.min() < np.log(1 / 500):
                break
            chosen = n
        return chosen
