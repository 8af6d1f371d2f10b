"""Read an index's bounds in each way that a model uses them, and compare them with the true logits in float64."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from softdraw import MIPSIndex
from softdraw.plugin import Array, Float64, Int64
from softdraw.plugin.provisional import longest_row, read_only
from softdraw.plugin.provisional.envelopes import Bounds, Envelope, Need, Query, Scratch, bounds_by_depth, screen
from softdraw_conformance._check import require
from softdraw_conformance._indexes.catalogues import Catalogue

# Five of these and four spreads of logits, so that the pairs differ from query to query.
_TEMPERATURES = (1.0, 0.02, 0.3, 4.0, 50.0)
# The sampler overlooks this much rounding too, as a share of 1 + |logit|.
_ROUNDING = 1e-6
_BATCH = 3
_PROMISES = ("exact", "certified")


class Reading(NamedTuple):
    """What one build's bounds showed.

    Attributes
    ----------
    guarantee
        The strongest that any of its bounds claimed.
    missed
        Shape (questions, N): whether any bound that the question could give the row was too low.
    worst
        The numbers of the bound that was lowest beside its logit; empty if none was too low.
    """

    guarantee: str
    missed: Array
    worst: dict[str, Any]
    n_answered: int


class Questions:
    """Queries at several temperatures under several biases. They are fixed before any build's seed is chosen."""

    def __init__(self, catalogue: Catalogue, random: np.random.Generator, *, few: bool = False) -> None:
        self.catalogue = catalogue
        n_rows = len(catalogue.features)
        thetas = catalogue.queries(random)
        longest = longest_row(catalogue.features, "features")
        self._products = thetas @ catalogue.features.T
        # Each θ is multiplied by its temperature, so that the logits keep the spread that `catalogue` gave them.
        self._queries = [
            Query(read_only(theta * temperature), 1 / temperature, float(np.linalg.norm(theta) * longest))
            for theta, temperature in zip(thetas, np.resize(_TEMPERATURES, len(thetas)).tolist(), strict=True)
        ]
        normal = random.standard_normal(n_rows)
        masked = np.choose(np.arange(n_rows) % 7, [normal, -np.inf, normal, -1e30, normal, normal - 1e4, normal])
        shifted = {name: read_only(bias - bias.max()) for name, bias in (("normal", 3 * normal), ("masked", masked))}
        self._biases: dict[str, Float64 | None] = {"none": None, **({} if few else shifted)}

    def read(self, index: MIPSIndex) -> Reading:
        """Compare every bound that promises anything. An "exact" one that is too low fails at once."""
        missed = np.zeros((len(self._biases), *self._products.shape), bool)
        worst: dict[str, Any] = {}
        claims = set()
        answered = set()
        for turn, (name, bias) in enumerate(self._biases.items()):
            for settings, bounds in _promising_modes(index.bounds(bias)):
                claims.add(bounds.guarantee)
                for number, query in enumerate(self._queries):
                    route = _AsServed(bounds, self._queries, number // 2) if (turn + number) % 2 else bounds
                    if not (depths := bounds_by_depth(route, query)):
                        continue
                    answered.add((name, number))
                    logits = self._products[number] + (0.0 if bias is None else bias * query.scale)
                    rows, numbers = _too_low(np.array(depths), logits)
                    missed[turn, number, rows] = True
                    if numbers:
                        numbers |= {"query": number, "temperature": 1 / query.scale, "bias": name, **settings}
                        require(bounds.guarantee != "exact", 'a bound declared "exact" is too low', **numbers)
                        worst = max(worst, numbers, key=lambda one: one.get("shortfall", -np.inf))
        guarantee = next((claim for claim in _PROMISES if claim in claims), "approximate")
        return Reading(guarantee, missed.reshape(-1, missed.shape[-1]), worst, len(answered))


class _AsServed(Bounds):
    """Reads bounds by the calls that a model makes, in case `bounds_by_depth` alone would not show the same ones.

    A query is filled for a draw: after `prepare`, at one place in a batch of others; or alone, on two threads. The
    inherited `depths` calls `tighten`.
    """

    def __init__(self, bounds: Bounds, others: list[Query], place: int) -> None:
        self.layout = bounds.layout
        self._bounds = bounds
        self._others = others
        self._place = place % (min(bounds.together, _BATCH) + 1)

    def workspace(self) -> Any:
        return self._bounds.workspace()

    def fill(self, scratch: Scratch, query: Query, need: Need) -> Int64 | None:
        queries = [self._others[place % len(self._others)] for place in range(min(self._bounds.together, _BATCH))]
        leeway = need.leeway
        need = Need(leeway, demand=2.0, threads=2)
        if self._place < len(queries):
            queries[self._place] = query
            need = Need(leeway, demand=100.0, prepared=self._bounds.prepare(queries)[self._place])
        return self._bounds.fill(scratch, query, need)

    def screen(self, workspace: Any) -> screen.Screen:
        return self._bounds.screen(workspace)

    def tighten(self, envelope: Envelope, workspace: Any, level: float, row_cost: float, allowance: float) -> float:
        return self._bounds.tighten(envelope, workspace, level, row_cost, allowance)


def _promising_modes(bounds: Bounds) -> Iterator[tuple[dict[str, Any], Bounds]]:
    """Give the bounds, and each of their tuned modes, unless it calls itself approximate."""
    tuned = [({"settings": settings}, bounds.with_settings(settings)) for settings in bounds.settings()]
    return ((settings, mode) for settings, mode in [({}, bounds), *tuned] if mode.guarantee in _PROMISES)


def _too_low(depths: Float64, logits: Float64) -> tuple[Int64, dict[str, Any]]:
    """Return the rows with a bound, shape (depths, N), that is NaN or under their logit, and the worst's numbers."""
    lowest = depths.min(axis=0)
    rows = np.flatnonzero(~(lowest >= logits - _ROUNDING * (1 + np.abs(logits))) & (logits > -np.inf))
    if not rows.size:
        return rows, {}
    row = rows[np.argmax(logits[rows] - lowest[rows])]
    numbers = {"row": row, "bound": lowest[row], "logit": logits[row], "shortfall": logits[row] - lowest[row]}
    return rows, numbers | {"depth": depths[:, row].argmin()}
