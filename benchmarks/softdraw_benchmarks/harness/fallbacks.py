"""Count the queries that a model finishes without its index, by scoring every row that they may return."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

from softdraw._race.job import Job
from softdraw._race.solver import Solver


class Fallbacks:
    """A query counts once in each call, however many jobs it makes."""

    def __init__(self) -> None:
        self._calls: list[Any] = []
        self._dense: set[tuple[int, bytes]] = set()

    def watching(self, call: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wrap a call whose argument is a query or a batch, or a tuple that starts with one."""

        def watched(argument: Any) -> Any:
            self._calls.append(argument)
            return call(argument)

        return watched

    def note(self, jobs: Sequence[Job]) -> None:
        self._dense.update([(len(self._calls), job.query.theta.tobytes()) for job in jobs])

    def share(self) -> float:
        batches = (np.atleast_2d(one[0] if isinstance(one, tuple) else one) for one in self._calls)
        return len(self._dense) / sum(len({theta.tobytes() for theta in batch}) for batch in batches)


@contextlib.contextmanager
def counting_fallbacks() -> Iterator[Fallbacks]:
    fallbacks, densely, in_float64 = Fallbacks(), Solver._solve_densely, Solver._finish_in_float64

    def solve_densely(solver: Solver, jobs: list[Job], *arguments: Any, **keywords: Any) -> None:
        fallbacks.note(jobs)
        densely(solver, jobs, *arguments, **keywords)

    def finish_in_float64(solver: Solver, job: Job) -> None:
        fallbacks.note([job])
        in_float64(solver, job)

    with mock.patch.multiple(Solver, _solve_densely=solve_densely, _finish_in_float64=finish_in_float64):
        yield fallbacks
