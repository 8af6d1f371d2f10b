"""Answer a call from a catalogue in this process, by making a job of each query."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Float64, Int64
from softdraw._engine.draws import ColdDrawJob, DrawJob, TopJob
from softdraw._engine.envelope import NO_ROWS
from softdraw._engine.estimates import EstimateJob, WeightedSample
from softdraw._engine.job import Job, RowFilter
from softdraw._engine.solver import Execution, Solver
from softdraw._kernels.scoring import score_parts
from softdraw._loglinear.arguments import Arguments
from softdraw._loglinear.catalogue import Catalogue
from softdraw._loglinear.filters import Selection
from softdraw._loglinear.masses import Mass, MassSpec, Scored
from softdraw._loglinear.probabilities import first_places
from softdraw._loglinear.request import Drawn, Request, scale_for

T = TypeVar("T")


class LocalRequest(Request):
    """Speaks in rows to the engine and in ids to the caller. The engine's logits leave out `offset`."""

    def __init__(self, catalogue: Catalogue, solver: Solver, execution: Execution, arguments: Arguments) -> None:
        self.catalogue, self.solver, self.execution, self.arguments = catalogue, solver, execution, arguments
        self.guarantee, self.version = solver.bounds.guarantee, catalogue.version
        scale, self.cold = scale_for(arguments.temperature, solver.largest_score)
        self.offset = solver.table.shift * scale
        self.queries = [solver.query(theta, scale) for theta in arguments.thetas]
        self.row_filters = self._row_filters()

    def find(self, ids: Array, name: str) -> Int64:
        """Return the row of each id in the argument `name`. A subclass may give −1 for an item held elsewhere."""
        return self.catalogue.rows_of(ids, name)

    def ids_of(self, rows: Int64) -> Array:
        return self.catalogue.ids_of(rows)

    def solve(self, jobs: Sequence[Job]) -> None:
        self.solver.solve(jobs, self.execution, self.arguments.independent)

    def draw(self, count: int, distinct: bool) -> Drawn:
        return self._drawn([(job.rows[: job.taken], job.logits[: job.taken]) for job in self.race(count, distinct)])

    def race(self, count: int, distinct: bool) -> list[DrawJob | ColdDrawJob]:
        """Return a finished job for each query. One with fewer possible rows than it needs has a short `taken`."""
        kind = ColdDrawJob if self.cold else DrawJob
        count = min(count, self.catalogue.n_rows) if distinct else count
        given = zip(self.queries, self.row_filters, self.arguments.keys, strict=True)
        jobs = [kind(*one, count, distinct) for one in given]
        self.solve(jobs)
        return jobs

    def top(self, k: int) -> Drawn:
        return self._drawn([(job.rows[:k], job.logits[:k]) for job in self.rank(k)])

    def rank(self, k: int) -> list[TopJob]:
        jobs = [TopJob(*one, min(k, self.catalogue.n_rows)) for one in zip(self.queries, self.row_filters, strict=True)]
        self.solve(jobs)
        return jobs

    def masses(self, spec: MassSpec) -> list[Mass]:
        self.require_warm()
        table, guarantee = self.solver.table, self._estimate_guarantee(spec.rtol)
        centre = self.catalogue.base.mean_row if spec.for_mean else None
        all_rows = None if spec.ids is None else self.find(spec.ids, "ids")

        def summarise(sample: WeightedSample) -> tuple[Any, ...]:
            return sample.partition(), sample.expectation(table) if spec.with_mean else (None, None)

        jobs, all_scored = [], []
        for at, (query, row_filter) in enumerate(zip(self.queries, self.row_filters, strict=True)):
            scored, known = None, -math.inf
            if all_rows is not None:
                rows = all_rows[at]
                scored = self.scored(at, rows, with_features=spec.with_mean)
                known = _least_known_mass(scored, rows, table.shift, query.scale, spec.replace)
                row_filter = row_filter._replace(excluded=np.concatenate([row_filter.excluded, rows[rows >= 0]]))
            key, options = self.arguments.keys[at], {"known": known, "centre": centre, "repeats": spec.repeats}
            jobs.append(EstimateJob(query, row_filter, key, spec.rtol, summarise, **options))  # type: ignore[arg-type]
            all_scored.append(scored)
        self.solve(jobs)
        found = []
        for job, scored in zip(jobs, all_scored, strict=True):
            log_z, log_error = np.array([partition for partition, _ in job.results]).T.copy()
            found.append(Mass(guarantee, log_z, log_error, table.shift, job.query.scale, scored, *job.results[0][1]))
        return found

    def weighted_samples(self, rtol: float, summarise: Callable[[WeightedSample], T]) -> list[T]:
        """Return what `summarise` makes of each query's weighted rows, which are good to `rtol` for Z."""
        self.require_warm()
        given = zip(self.queries, self.row_filters, self.arguments.keys, strict=True)
        jobs = [EstimateJob(*one, rtol, summarise) for one in given]
        self.solve(jobs)
        return [job.results[0] for job in jobs]

    def scored(self, position: int, rows: Int64, *, with_features: bool = False) -> Scored:
        """Score rows under one query, with the bias −inf for row −1 and for those that its filters bar."""
        (theta, scale, _), (excluded, allowed) = self.queries[position], self.row_filters[position]
        products, biases = score_parts(self.solver.table, np.array(rows), theta, scale)
        if len(excluded):
            biases[np.isin(rows, excluded, kind="sort")] = -np.inf
        if allowed is not None:
            biases[allowed.searchsorted(rows) == allowed.searchsorted(rows, side="right")] = -np.inf
        features = self.catalogue.features_of(rows) * (rows >= 0)[:, None] if with_features else None
        return Scored(products, biases, features)

    def _drawn(self, found: list[tuple[Int64, Float64]]) -> Drawn:
        lengths = np.array([len(rows) for rows, _ in found], np.int64)
        shape = (len(found), int(lengths.max(initial=0)))
        all_rows, all_logits = np.zeros(shape, np.int64), np.full(shape, -np.inf)
        for at, (rows, logits) in enumerate(found):
            all_rows[at, : len(rows)], all_logits[at, : len(rows)] = rows, logits + self.offset
        return Drawn(self.ids_of(all_rows), all_logits, lengths)

    def _estimate_guarantee(self, rtol: float) -> Guarantee:
        if rtol == 0 or self.solver.bounds.fill_cost == math.inf:
            return "exact"
        return "approximate" if self.guarantee == "approximate" else "certified"

    def _row_filters(self) -> list[RowFilter]:
        exclude, allow, n_queries = self.arguments.exclude, self.arguments.allow, len(self.queries)
        excluded = [NO_ROWS] if exclude is None else self._rows(exclude, "exclude")
        allowed = [None] if allow is None else [_distinct(rows) for rows in self._rows(allow, "allow")]
        return [RowFilter(excluded[at % len(excluded)], allowed[at % len(allowed)]) for at in range(n_queries)]

    def _rows(self, selection: Selection, name: str) -> list[Int64]:
        if selection.by_position:
            return selection.split(self.catalogue.rows_at(selection.items))
        return [rows[rows >= 0] for rows in selection.split(self.find(selection.items, name))]


def _distinct(rows: Int64) -> Int64:
    ordered = np.sort(rows)
    return ordered[np.diff(ordered, prepend=-1) > 0]


def _least_known_mass(scored: Scored, rows: Int64, shift: float, scale: float, replace: bool) -> float:
    """Return the log of the least mass that the scored items add to any slot's Z, which makes the rest matter less."""
    logits = scored.products + (scored.biases - shift) * scale
    if replace:
        return float(np.logaddexp.reduce(logits[first_places(rows)], initial=-np.inf))
    # The last slot has the least. If its item is held elsewhere, nothing here adds to it.
    competing = logits[(logits > -np.inf) | (rows < 0)]
    return float(competing[-1]) if len(competing) else -math.inf
