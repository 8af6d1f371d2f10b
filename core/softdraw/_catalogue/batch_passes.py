"""Answer a whole batch by one pass, from its arrays. Only a query that the pass leaves unfinished becomes a task.

Parts and tasks would give the same answers, but making them takes longer than a pass over a small view does.
"""

import math
from collections.abc import Callable

import numpy as np

from softdraw._base.results import Guarantee, Route
from softdraw._catalogue.row_queries import RowQueries
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.masses import Masses
from softdraw._race.draw import Draw, draw_work
from softdraw._race.estimate import Sum, sum_work
from softdraw._race.kernels.arrivals import Drawn
from softdraw._race.passes.batches import run_pass
from softdraw._race.passes.state import FINISHED, NO_DRAWS, NO_ESTIMATE, Races
from softdraw._race.planning import Plan, Work, plan_routes
from softdraw._race.routes import run
from softdraw._race.task import Task


def draw_by_pass(
    queries: RowQueries, count: int, distinct: bool, rtol: float | None, guarantee: Guarantee
) -> Arrivals | None:
    """Do as `draw_parts`; or return None, having done nothing, if the batch is not to start with a pass."""
    given = queries.given
    plan = _plan(queries, draw_work(count, rtol, given.is_seeded))
    if plan is None:
        return None
    shape = (len(queries.keys), count)
    drawn = Drawn(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape))

    def task_for(at: int) -> Task:
        return Draw(queries.query(at), queries.row_filter(at), 0, distinct, rtol, given.is_seeded, drawn, at)

    races, routes = _solve(queries, plan, drawn, distinct, NO_ESTIMATE if rtol is None else rtol, task_for)
    lengths = races.n_drawn.tolist()
    rows_scored = races.n_scored.tolist()
    biases = np.zeros(shape)
    if shift := queries.bounded.table.shift:
        biases += shift
    if min(lengths) < count:
        biases[np.arange(count) >= races.n_drawn[:, None]] = -math.inf
    rest = None if rtol is None else _masses(queries, races, guarantee, routes, rows_scored)
    return Arrivals(
        drawn.rows, drawn.logits, biases, drawn.log_times + drawn.logits, lengths, routes, rows_scored, rest
    )


def sum_by_pass(queries: RowQueries, rtol: float, guarantee: Guarantee) -> Masses | None:
    """Estimate each query's Z; or return None, having done nothing, if the batch is not to start with a pass."""
    plan = _plan(queries, sum_work(rtol)) if rtol * rtol > 0 else None
    if plan is None:
        return None

    def task_for(at: int) -> Task:
        return Sum(queries.query(at), queries.row_filter(at), 0, rtol)

    races, routes = _solve(queries, plan, NO_DRAWS, False, rtol, task_for)
    return _masses(queries, races, guarantee, routes, races.n_scored.tolist())


def _plan(queries: RowQueries, work: Work) -> Plan | None:
    """Return the plan for the batch, if all of its queries have one and it starts with a pass."""
    common = queries.common_filter
    n_queries = len(queries.keys)
    if common is None or len(common.excluded) or not queries.is_plain or any(queries.given.is_greedy) or not n_queries:
        return None
    n_allowed = None if common.allowed is None else common.n_allowed()
    plan = plan_routes(queries.bounded.shape, work, n_allowed, n_queries, n_queries, queries.execution)
    return plan if plan.takes_pass and not plan.index_allowance else None


def _solve(
    queries: RowQueries, plan: Plan, drawn: Drawn, distinct: bool, rtol: float, task_for: Callable[[int], Task]
) -> tuple[Races, list[Route]]:
    """Return the finished races, and each one's route."""
    given = queries.given
    rows = queries.bounded
    assert queries.common_filter is not None
    races = Races.start(given.thetas, given.scales, queries.excluded.rows, queries.excluded.starts, queries.keys)
    run_pass(races, drawn, distinct, min(rtol, 1.0), rows, queries.common_filter.allowed, plan, queries.execution)
    outcomes = races.outcomes.tolist()
    routes = [plan.pass_route] * len(outcomes)
    if outcomes.count(FINISHED) < len(outcomes):
        tasks = {at: task_for(at) for at, outcome in enumerate(outcomes) if outcome != FINISHED}
        for at, task in tasks.items():
            task.route = plan.pass_route
            task.resume(races.state(at))
        run(list(tasks.values()), rows, queries.execution)
        for at, task in tasks.items():
            races.set_state(at, task.state())
            routes[at] = task.route
    return races, routes


def _masses(
    queries: RowQueries, races: Races, guarantee: Guarantee, routes: list[Route], rows_scored: list[int]
) -> Masses:
    shifts = np.array([queries.bounded.table.shift] * len(routes))
    return Masses(races.log_z, races.log_error, shifts, [guarantee] * len(routes), routes, rows_scored)
