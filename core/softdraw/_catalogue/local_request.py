"""Answer a call from a catalogue in this process, by making jobs of its queries."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from softdraw._base.ids import require_kind, require_known
from softdraw._base.results import Guarantee
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array, Float64, Int64
from softdraw._catalogue.plans import (
    Apart,
    Plan,
    all_apart,
    boosted_parts,
    plan_for,
)
from softdraw._catalogue.row_filters import NO_FILTER, RowFilters
from softdraw._catalogue.scope import Scope
from softdraw._catalogue.truncation import kept_places
from softdraw._queries.arguments import Arguments
from softdraw._queries.arrivals import Arrivals, earliest
from softdraw._queries.masses import Entropy, Mass, MassSpec, Scored, Shares, merged
from softdraw._queries.probabilities import first_places
from softdraw._queries.request import Request
from softdraw._queries.request_keys import request_keys
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.draws import ColdDrawJob, DrawJob, TopJob
from softdraw._race.estimates import EstimateJob, WeightedSample
from softdraw._race.job import Job, RowFilter, finish_exactly, is_among
from softdraw._race.partition import PartitionJob
from softdraw._race.propensities import PropensityJob
from softdraw._race.solver import Execution

T = TypeVar("T")
J = TypeVar("J", bound=Job)
MakeJob = Callable[[int, Plan, RowFilter, int, float], J]
"""Makes a job from a query's position, its plan, a filter, a random key and the shift of the biases."""

# Queries are planned and solved this many at a time, so that memory does not grow with a batch.
_QUERIES_AT_ONCE, _TRUNCATED_AT_ONCE = 512, 64
_FILTER_BYTES_AT_ONCE = 1 << 25


class LocalRequest(Request):
    """Speaks in rows to the engine and in ids to the caller."""

    def __init__(self, scope: Scope, execution: Execution, arguments: Arguments, guarantee: Guarantee) -> None:
        self.scope, self.solver, self.execution, self.arguments = scope, scope.solver, execution, arguments
        self.guarantee, self.version, self.n_items = guarantee, scope.catalogue.version, scope.solver.n_rows
        self.fingerprint = scope.catalogue.fingerprint
        self._filters = RowFilters(scope, arguments, self.find)
        if arguments.seeded:
            keys = request_keys(arguments, scope.digest, self._filters.digests())
            self.arguments = dataclasses.replace(arguments, keys=keys)
        self.set_scales(self.solver.largest_score + (arguments.largest_boost() if arguments.boosts else 0.0))

    def with_arguments(self, arguments: Arguments) -> "LocalRequest":
        return LocalRequest(self.scope, self.execution, arguments, self.guarantee)

    def find(self, ids: Array, name: str, group: int = 0) -> Int64:
        """Return the catalogue's row for each id in one group of the argument `name`; −1 for one passed over."""
        catalogue = self.scope.catalogue
        rows = catalogue.find(ids)
        if self.arguments.ignore_unknown and name != "ids":
            require_kind(ids, catalogue.base.ids.is_text, name)
            return rows
        return require_known(rows, ids, name, padded=True)

    def ids_of(self, items: Array) -> Array:
        return self.scope.catalogue.ids_of(self.scope.catalogue_rows(items))

    def has_id(self, one: Array) -> bool:
        return bool(self.scope.catalogue.find(one)[0] >= 0)

    @property
    def id_type(self) -> np.dtype[Any]:
        return self.ids_of(NO_ROWS).dtype

    def query(self, at: int) -> Query:
        return self.solver.query(self.arguments.thetas[at], self.scales[at])

    def solve(self, jobs: Sequence[Job]) -> None:
        self.solver.solve(jobs, self.execution, self.arguments.independent)

    def draw(self, count: int, distinct: bool, rtol: float | None) -> list[Arrivals]:
        count = min(count, self.n_items) if distinct else count

        def make(at: int, plan: Plan, row_filter: RowFilter, key: int, shift: float) -> DrawJob | ColdDrawJob:
            if rtol is not None:
                job = PropensityJob(plan.query, row_filter, key, count, distinct, rtol)
                if not self.arguments.seeded:  # a seed gives the same draws with and without propensities
                    job.fill_for_both()
                return job
            return (ColdDrawJob if self.colds[at] else DrawJob)(plan.query, row_filter, key, count, distinct)

        found = []
        for at, parts in self._run(make, count if distinct else 1):
            arrivals, scale, cold = [], self.scales[at], self.colds[at]
            for job, shift in parts:
                rows, logits, log_times, rest = job.rows, job.logits, job.log_times, None
                if job.taken < len(rows):
                    rows, logits, log_times = rows[: job.taken], logits[: job.taken], log_times[: job.taken]
                if rtol is not None and isinstance(job, PropensityJob):
                    rest = Mass(self._estimate_guarantee(rtol), *job.rest(), shift, scale)
                noise = log_times if cold else log_times + logits
                arrivals.append(
                    Arrivals(rows, logits, np.full(len(rows), shift) if shift else np.zeros(len(rows)), noise, rest)
                )
            found.append(arrivals[0] if len(arrivals) == 1 else earliest(arrivals, count, scale, cold))
        return found

    def top(self, k: int) -> list[Arrivals]:
        return self._best(range(len(self.scales)), min(k, self.n_items), math.inf, truncate=True)

    def masses(self, spec: MassSpec) -> list[Mass]:
        self.require_warm()
        table, guarantee = self.solver.table, self._estimate_guarantee(spec.rtol)
        columns = self.scope.catalogue.columns if spec.with_mean else None
        named = None if spec.ids is None else self.scope.own_rows(self.find(spec.ids, "ids"))
        all_scored: dict[int, Scored] = {}

        def make(
            at: int, plan: Plan, row_filter: RowFilter, key: int, shift: float
        ) -> EstimateJob[Mass] | PartitionJob:
            def summarise(sample: WeightedSample) -> Mass:
                mass = Mass(guarantee, *sample.partition(), shift, plan.query.scale, replicates=sample.replicates())
                if columns is not None:
                    mass.mean, mass.variance = sample.expectation(table, columns)
                mass.entropy = Entropy.of(sample, self.n_items) if spec.with_entropy else None
                mass.shares = None if spec.light_share is None else Shares.of(sample, spec.light_share)
                return mass

            known = -math.inf
            if named is not None:
                if at not in all_scored:
                    all_scored[at] = self._scored(at, plan, named[at], spec.with_mean)
                if spec.light_share is None:
                    known = _least_known_mass(all_scored[at], named[at], shift, plan.query.scale, spec.replace)
            if spec.only_mass:
                return PartitionJob(plan.query, row_filter, key, spec.rtol, known)
            sizing = columns if spec.for_mean else None
            return EstimateJob(
                plan.query, row_filter, key, spec.rtol, summarise, known=known, columns=sizing, repeats=spec.repeats
            )

        found = []
        for at, parts in self._run(make, 1, left_out=named):
            own = [
                Mass(guarantee, *job.result, shift, job.query.scale)
                if isinstance(job, PartitionJob)
                else job.results[0]
                for job, shift in parts
            ]
            found.append(merged(own))
            found[-1].scored = all_scored.pop(at, None)
        return found

    def weighted_samples(self, rtol: float, summarise: Callable[[WeightedSample], T]) -> list[T]:
        """Return what `summarise` makes of each query's weighted rows, which are good to `rtol` for Z."""
        self.require_warm()
        jobs, for_engine = [], []
        for at, key in enumerate(self.arguments.keys):
            plan = self._plan(at, 1)
            jobs.append(EstimateJob(plan.query, plan.row_filter or NO_FILTER, key, rtol, summarise))
            if plan.apart is None:
                for_engine.append(jobs[-1])
            else:
                apart = self.all_apart(at)
                jobs[-1].finish(apart.rows, apart.logits(apart.biases.max(initial=-np.inf), plan.query.scale), 0.0)
        self.solve(for_engine)
        return [job.results[0] for job in jobs]

    def all_apart(self, at: int) -> Apart:
        return all_apart(self.solver, self.query(at), self._filters.row_filter(at), self._filters.boost(at))

    def parts_of(self, at: int, rows: Int64) -> tuple[Float64, Float64]:
        """Return the rows' logits in two parts, as in `Scored`."""
        return boosted_parts(self.solver, self.query(at), np.array(rows), self._filters.boost(at))

    def _run(
        self,
        make: MakeJob[J],
        needed: int,
        *,
        left_out: Int64 | None = None,
        positions: Sequence[int] | None = None,
        truncate: bool = True,
    ) -> Iterable[tuple[int, list[tuple[J, float]]]]:
        """Give each query's position and its finished jobs, at least one, each with the shift of its logits."""
        arguments, solver = self.arguments, self.solver
        truncate = truncate and arguments.truncation is not None
        if arguments.single and left_out is None and not (truncate or arguments.boosts) and solver.has_usual_biases:
            row_filter, shift = self._filters.row_filter(0), solver.table.shift
            plan = Plan(solver.query(arguments.thetas[0], self.scales[0]), row_filter, None)
            solver.solve(
                [job := make(0, plan, row_filter, arguments.keys[0], shift)], self.execution, arguments.independent
            )
            return [(0, [(job, shift)])]
        return self._run_in_chunks(
            make, needed, left_out, range(len(self.scales)) if positions is None else positions, truncate
        )

    def _run_in_chunks(
        self, make: MakeJob[J], needed: int, left_out: Int64 | None, positions: Sequence[int], truncate: bool
    ) -> Iterator[tuple[int, list[tuple[J, float]]]]:
        size, shift, start = _TRUNCATED_AT_ONCE if truncate else _QUERIES_AT_ONCE, self.solver.table.shift, 0
        while start < len(positions):
            chunk, for_engine, n_bytes = [], [], 0
            truncated = self._truncated(positions[start : start + size]) if truncate else None
            for at in positions[start : start + size]:
                out = NO_ROWS if left_out is None else left_out[at][left_out[at] >= 0]
                plan, parts = next(truncated) if truncated else self._plan(at, needed + len(out)), []
                if plan.row_filter is not None:
                    for_engine.append(make(at, plan, plan.row_filter.without(out), self.arguments.keys[at], shift))
                    parts.append((for_engine[-1], shift))
                    n_bytes += self._filters.own_bytes(for_engine[-1].row_filter) if len(positions) > 1 else 0
                if plan.apart is not None:
                    parts += self._run_apart(make, at, plan, needed, out)
                chunk.append((at, parts))
                if n_bytes > _FILTER_BYTES_AT_ONCE:
                    break
            self.solver.solve(for_engine, self.execution, self.arguments.independent)
            yield from chunk
            start += len(chunk)

    def _run_apart(self, make: MakeJob[J], at: int, plan: Plan, needed: int, out: Int64) -> list[tuple[J, float]]:
        """Finish jobs on the rows that are scored apart. If the engine has no job, there is one even for no rows."""
        assert plan.apart is not None
        apart, parts = plan.apart.picked(~is_among(plan.apart.rows, np.sort(out))) if len(out) else plan.apart, []
        groups = list(apart.groups(plan.query.scale, needed)) or ([] if plan.row_filter else [(apart, 0.0)])
        for number, (group, shift) in enumerate(groups):
            job = make(at, plan, NO_FILTER, derive_seed(self.arguments.keys[at], "apart", number), shift)
            finish_exactly(job, group.rows, group.logits(shift, plan.query.scale))
            parts.append((job, shift))
        return parts

    def _plan(self, at: int, needed: int) -> Plan:
        return plan_for(self.solver, self.query(at), self._filters.row_filter(at), self._filters.boost(at), needed)

    def _best(self, positions: Sequence[int], k: int, margin: float, *, truncate: bool) -> list[Arrivals]:
        def make(at: int, plan: Plan, row_filter: RowFilter, key: int, shift: float) -> TopJob:
            return TopJob(plan.query, row_filter, k, margin)

        found = []
        for at, parts in self._run(make, k if margin == math.inf else 1, positions=positions, truncate=truncate):
            # Among equal logits the first row comes first.
            best = [(job.rows[:k], job.logits[:k], shift) for job, shift in parts]
            arrivals = [
                Arrivals(rows, logits, np.full(len(rows), shift), np.float64(1) * rows) for rows, logits, shift in best
            ]
            found.append(earliest(arrivals, k, self.scales[at], by_logit=True))
        return found

    def _truncated(self, positions: Sequence[int]) -> Iterator[Plan]:
        """Plan queries whose law is over the few rows that a truncation keeps."""
        truncation = self.arguments.truncation
        assert truncation is not None
        best = None
        if truncation.top_k is not None:
            best = self._best(positions, min(truncation.top_k, self.n_items), math.inf, truncate=False)
        elif truncation.top_p == 1:
            best = self._best(positions, self.n_items, 1e-9 - math.log(truncation.min_p), truncate=False)
        for number, at in enumerate(positions):
            query = self.query(at)
            if best is None:  # the edge of a nucleus depends on Z, and only the whole sum is sure
                apart = self.all_apart(at)
            else:
                rows = np.sort(best[number].items)
                apart = Apart(rows, *self.parts_of(at, rows))
            shift = apart.biases[apart.logits(0.0, query.scale).argmax()] if len(apart.rows) else 0.0
            kept = kept_places(apart.logits(shift, query.scale), truncation, self.colds[at])
            yield Plan(query, None, apart.picked(kept))

    def _scored(self, at: int, plan: Plan, rows: Int64, with_features: bool) -> Scored:
        """Score rows under one query, with the bias −inf for row −1 and for those that it may not return."""
        products, biases = self.parts_of(at, rows)
        if plan.row_filter is None and plan.apart is not None:
            biases[~is_among(rows, plan.apart.rows)] = -np.inf
        else:
            biases[~self._filters.row_filter(at).admits(rows)] = -np.inf
        features = self.solver.table.features_of(rows) * (rows >= 0)[:, None] if with_features else None
        return Scored(products, biases, features)

    def _estimate_guarantee(self, rtol: float) -> Guarantee:
        if self.arguments.truncation is not None:  # the index chose the rows
            return self.guarantee
        if rtol == 0 or self.scope.is_dense:
            return "exact"
        return "approximate" if self.guarantee == "approximate" else "certified"


def _least_known_mass(scored: Scored, rows: Int64, shift: float, scale: float, replace: bool) -> float:
    """Return the log of the least mass that the scored items add to any slot's Z, which makes the rest matter less."""
    logits = scored.products + (scored.biases - shift) * scale
    if replace:
        return float(np.logaddexp.reduce(logits[first_places(rows)], initial=-np.inf))
    # The last slot has the least. If its item is held elsewhere, nothing here adds to it.
    competing = logits[(logits > -np.inf) | (rows < 0)]
    return float(competing[-1]) if len(competing) else -math.inf
