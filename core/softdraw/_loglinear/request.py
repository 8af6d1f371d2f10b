"""One call's checked arguments, tied to the version of the catalogue that will answer it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from softdraw._base.errors import InputError
from softdraw._base.results import Guarantee
from softdraw._engine.draws import ColdDrawJob, DrawJob, TopJob
from softdraw._engine.envelope import Query
from softdraw._engine.job import Job, RowFilter
from softdraw._engine.solver import Execution, Solver
from softdraw._loglinear.catalogue import Catalogue

_MAX_LOGIT = 1e300


@dataclass(eq=False, slots=True)
class Request:
    """A batch of queries, each with its filters and its random key.

    Attributes
    ----------
    single
        Whether the user gave one query, and so gets results with no batch axis.
    cold
        Whether the temperature is 0, or so near that logits overflow. The queries then have scale 1.
    offset
        Add this to the engine's logits and log masses to get the user's.
    """

    catalogue: Catalogue
    solver: Solver
    execution: Execution
    queries: list[Query]
    row_filters: list[RowFilter]
    keys: list[int]
    independent: bool
    single: bool
    cold: bool
    offset: float

    def solve(self, jobs: Sequence[Job]) -> None:
        self.solver.solve(jobs, self.execution, self.independent)

    def only(self, position: int) -> "Request":
        """Return the request for one of the queries."""
        one = slice(position, position + 1)
        return replace(self, queries=self.queries[one], row_filters=self.row_filters[one], keys=self.keys[one])

    def draw(self, count: int, distinct: bool) -> list[DrawJob | ColdDrawJob]:
        """Return a finished job for each query. One with fewer possible rows than it needs has a short `taken`."""
        kind = ColdDrawJob if self.cold else DrawJob
        count = min(count, self.catalogue.n_rows) if distinct else count
        jobs = [kind(*given, count, distinct) for given in zip(self.queries, self.row_filters, self.keys, strict=True)]
        self.solve(jobs)
        return jobs

    def top(self, k: int) -> list[TopJob]:
        k = min(k, self.catalogue.n_rows)
        jobs = [TopJob(*given, k) for given in zip(self.queries, self.row_filters, strict=True)]
        self.solve(jobs)
        return jobs

    def estimate_guarantee(self, rtol: float) -> Guarantee:
        if rtol == 0 or self.solver.bounds.fill_cost == math.inf:
            return "exact"
        return "approximate" if self.solver.bounds.guarantee == "approximate" else "certified"

    def require_warm(self) -> None:
        if self.cold:
            raise InputError("temperature must be above 0, and not so small that logits overflow, for an estimate")

    def require_support(self, position: int, found: int, asked: int, name: str = "n_samples") -> None:
        if found < asked:
            raise short_of_items(found, asked, name, None if self.single else position)

    def shaped(self, batch: Any) -> Any:
        """Drop the batch axis if the user gave none."""
        return batch[0] if self.single else batch


def short_of_items(found: int, asked: int, name: str, position: int | None) -> InputError:
    where = "" if position is None else f" for query {position}"
    if found == 0:
        return InputError(f"no item is possible{where} ({name} is {asked}, but exclude, allow and the bias leave 0)")
    return InputError(f"{name} is {asked}, but only {found} distinct items are possible{where}")


def scale_for(temperature: float, largest_score: float) -> tuple[float, bool]:
    """Return 1 / temperature, and whether it must be treated as 0."""
    cold = temperature * _MAX_LOGIT <= max(largest_score, 1.0)
    return (1.0 if cold else 1 / temperature), cold
