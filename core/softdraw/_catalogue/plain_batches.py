"""Answer a whole batch by one pass, from its arrays. Only a query that the pass leaves unfinished becomes a task.

Parts and tasks would give the same answers, but making them takes longer than a pass over a small view does.
"""

import math
from collections.abc import Callable

import numpy as np

from softdraw._base.results import Guarantee, Route
from softdraw._base.types import Int64
from softdraw._catalogue.named import least_named_masses, score_named
from softdraw._catalogue.row_queries import RowQueries
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.masses import Masses, NamedItems
from softdraw._race.draw import Draw, draw_work
from softdraw._race.estimate import ONLY_Z, ROUGH_MEAN, Statistics, Sum, WeightedSum, rough_mean_work, sum_work
from softdraw._race.kernels.arrivals import Drawn
from softdraw._race.pass_batches import run_pass
from softdraw._race.passes.state import FINISHED, NO_DRAWS, NO_ESTIMATE, Races
from softdraw._race.planning import PASSES, Plan, Work, pass_route, plan_step
from softdraw._race.routes import run
from softdraw._race.task import Task

_MOST_COPIED_ROWS = 256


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

    races = Races.start(given.thetas, given.scales, queries.excluded.rows, queries.excluded.starts, queries.keys)
    routes = _solve(queries, races, plan, drawn, distinct, NO_ESTIMATE if rtol is None else rtol, task_for)
    lengths = races.n_drawn.tolist()
    rows_scored = races.n_scored.tolist()
    biases = np.zeros(shape)
    if shift := queries.bounded.table.shift:
        biases += shift
    if min(lengths) < count:
        biases[np.arange(count) >= races.n_drawn[:, None]] = -math.inf
    rest = None if rtol is None else _masses(queries, races, guarantee, routes, rows_scored)
    return Arrivals(drawn.rows, drawn.logits, biases, drawn.noise, lengths, routes, rows_scored, rest)


def sum_by_pass(
    queries: RowQueries, rtol: float, wanted: Statistics, guarantee: Guarantee, named_rows: Int64 | None, replace: bool
) -> Masses | None:
    """Do as `Rows.estimate`; or return None, having done nothing, if the batch is not to start with a pass."""
    if wanted not in (ONLY_Z, ROUGH_MEAN) or rtol * rtol == 0:
        return None
    plan = _plan(queries, rough_mean_work(rtol) if wanted.mean else sum_work(rtol))
    # One long list of exclusions would be copied for every query that names rows.
    is_shared_list = queries.excluded.n_entries < len(queries.keys)
    if plan is None or (named_rows is not None and is_shared_list and len(queries.excluded.rows) > _MOST_COPIED_ROWS):
        return None
    given = queries.given
    masked = queries.excluded if named_rows is None else queries.excluded.extended(named_rows)
    races = Races.start(given.thetas, given.scales, masked.rows, masked.starts, queries.keys)
    if wanted.mean:
        races = races._replace(means=np.zeros(given.thetas.shape))
    named = None
    if named_rows is not None:
        named = score_named(queries, dict.fromkeys(range(len(named_rows))), named_rows, with_features=wanted.mean)
        races.known[:] = least_named_masses(named, named_rows, queries.bounded.table.shift, given.scales, replace)
        races.n_scored[:] = (named.biases > -math.inf).sum(axis=1)

    def task_for(at: int) -> Task:
        row_filter = queries.row_filter(at)
        if named_rows is not None:
            row_filter = row_filter.without(named_rows[at][named_rows[at] >= 0])
        known = races.known.item(at)
        if wanted.mean:
            table = queries.bounded.table
            return WeightedSum(queries.query(at), row_filter, 0, rtol, known, wanted, table, queries.columns)
        return Sum(queries.query(at), row_filter, 0, rtol, known)

    routes = _solve(queries, races, plan, NO_DRAWS, False, rtol, task_for)
    return _masses(queries, races, guarantee, routes, races.n_scored.tolist(), named)


def _plan(queries: RowQueries, work: Work) -> Plan | None:
    """Return a plan for the whole batch, if its queries are plain, share their allowed rows, and a pass is cheapest."""
    common = queries.common_filter
    n_queries = len(queries.keys)
    if common is None or len(common.excluded) or not queries.is_plain or any(queries.given.is_greedy) or not n_queries:
        return None
    n_allowed = None if common.allowed is None else common.n_allowed()
    plan = plan_step(queries.bounded.shape, work, n_allowed, n_queries, n_queries, queries.execution)
    return plan if plan.step in PASSES else None


def _solve(
    queries: RowQueries,
    races: Races,
    plan: Plan,
    drawn: Drawn,
    distinct: bool,
    rtol: float,
    task_for: Callable[[int], Task],
) -> list[Route]:
    """Finish the races, and return each one's route."""
    rows = queries.bounded
    assert queries.common_filter is not None
    run_pass(races, drawn, distinct, min(rtol, 1.0), rows, queries.common_filter.allowed, plan, queries.execution)
    outcomes = races.outcomes.tolist()
    routes = [pass_route(plan.step)] * len(outcomes)
    if outcomes.count(FINISHED) < len(outcomes):
        tasks = {at: task_for(at) for at, outcome in enumerate(outcomes) if outcome != FINISHED}
        states = races.states()
        for at, task in tasks.items():
            task.resume(states[at], plan.step)
            task.give_up(plan.step)
        run(list(tasks.values()), rows, queries.execution)
        for at, task in tasks.items():
            races.set_state(at, task.state())
            routes[at] = task.route
            if isinstance(task, WeightedSum):
                races.means[at] = task.mean
    return routes


def _masses(
    queries: RowQueries,
    races: Races,
    guarantee: Guarantee,
    routes: list[Route],
    rows_scored: list[int],
    named: NamedItems | None = None,
) -> Masses:
    shifts = np.array([queries.bounded.table.shift] * len(routes))
    means = races.means if len(races.means) else None
    return Masses(races.log_z, races.log_error, shifts, [guarantee] * len(routes), routes, rows_scored, named, means)
