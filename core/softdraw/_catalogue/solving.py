"""Answer a list of parts: make a task of each, run the tasks, and gather their results into arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from softdraw._base.results import Guarantee, Route
from softdraw._base.types import Float64
from softdraw._catalogue.parts import Part
from softdraw._catalogue.row_queries import RowQueries
from softdraw._queries.arrivals import Arrivals, merge_arrivals
from softdraw._queries.masses import Masses
from softdraw._race.columns import ColumnScales
from softdraw._race.draw import Draw
from softdraw._race.estimate import ONLY_Z, Statistics, Sum, WeightedSum
from softdraw._race.kernels.arrivals import Drawn
from softdraw._race.routes import run
from softdraw._race.task import Task
from softdraw._race.top import Top


def draw_parts(
    queries: RowQueries, parts: list[Part], count: int, distinct: bool, rtol: float | None, guarantee: Guarantee
) -> Arrivals:
    """Return each part's first `count` arrivals. With `rtol`, also its other rows' mass, which has `guarantee`."""
    shape = (len(parts), count)
    drawn = Drawn(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape))
    given = queries.given
    tasks: list[Task] = []
    for at, part in enumerate(parts):
        if given.is_greedy[part.owner]:
            tasks.append(Top(part.query, part.row_filter, count if distinct else 1))
        else:
            tasks.append(Draw(part.query, part.row_filter, part.key, distinct, rtol, given.is_seeded, drawn, at))
    routes, rows_scored = run_parts(queries, parts, tasks)

    lengths = []
    for at, task in enumerate(tasks):
        if type(task) is Draw:
            lengths.append(task.n_drawn)
        elif type(task) is Top:
            best_rows, best_logits, tie_breakers = task.draws(parts[at].key, count, distinct)
            length = len(best_rows)
            lengths.append(length)
            drawn.rows[at, :length] = best_rows
            drawn.logits[at, :length] = best_logits
            drawn.noise[at, :length] = tie_breakers
    rest = None if rtol is None else _masses(parts, tasks, guarantee, routes, rows_scored)
    biases = _biases(parts, lengths, count)
    return Arrivals(drawn.rows, drawn.logits, biases, drawn.noise, lengths, routes, rows_scored, rest)


def best_of_parts(queries: RowQueries, parts: list[Part], k: int, margin: float) -> Arrivals:
    """Return the k best rows of each query that has parts here, leaving out those `margin` below their part's best."""
    tasks = [Top(part.query, part.row_filter, k, margin) for part in parts]
    routes, rows_scored = run_parts(queries, parts, tasks)

    lengths = [min(len(task.rows), k) for task in tasks]
    n_slots = max(lengths, default=0)
    rows = np.zeros((len(parts), n_slots), np.int64)
    logits = np.zeros((len(parts), n_slots))
    for at, (task, length) in enumerate(zip(tasks, lengths, strict=True)):
        rows[at, :length] = task.rows[:length]
        logits[at, :length] = task.logits[:length]
    tie_breakers = rows.astype(np.float64)  # among equal logits, the first row comes first
    biases = _biases(parts, lengths, n_slots)
    best = Arrivals(rows, logits, biases, tie_breakers, lengths, routes, rows_scored)
    if queries.is_plain:
        return best
    by_logit = [True] * len(queries.keys)
    return merge_arrivals(best, [part.owner for part in parts], k, queries.given.scales, by_logit)


def estimate_parts(
    queries: RowQueries,
    parts: list[Part],
    rtol: float,
    known: Sequence[float],
    wanted: Statistics,
    columns: ColumnScales | None,
    guarantee: Guarantee,
) -> Masses:
    """Return each part's mass, and what else is `wanted`. `known` has an entry for each part, as `Sum` takes it."""
    if wanted == ONLY_Z:
        sums = [Sum(part.query, part.row_filter, part.key, rtol, own) for part, own in zip(parts, known, strict=True)]
        routes, rows_scored = run_parts(queries, parts, sums)
        return _masses(parts, sums, guarantee, routes, rows_scored)

    table = queries.bounded.table
    tasks = [
        WeightedSum(part.query, part.row_filter, part.key, rtol, own, wanted, table, columns)
        for part, own in zip(parts, known, strict=True)
    ]
    routes, rows_scored = run_parts(queries, parts, tasks)
    statistics: dict[str, Any] = {}
    if wanted.mean:
        shape = (len(tasks), queries.bounded.width)
        statistics["mean"] = np.reshape([task.mean for task in tasks], shape)
        statistics["variance"] = np.reshape([task.variance for task in tasks], shape)
    if wanted.repeats > 1:
        statistics["replicates"] = np.empty((len(tasks), wanted.repeats))
        for at, task in enumerate(tasks):
            statistics["replicates"][at] = task.replicates
    if wanted.entropy:
        statistics["entropy"] = np.array([task.entropy.value for task in tasks])
        statistics["entropy_spread"] = np.array([task.entropy.spread for task in tasks])
        statistics["entropy_error"] = np.array([task.entropy.error for task in tasks])
    if wanted.light_share is not None:
        statistics["shares"] = [task.shares for task in tasks]
    return _masses(parts, tasks, guarantee, routes, rows_scored)._replace(**statistics)


def run_parts(queries: RowQueries, parts: Sequence[Part], tasks: Sequence[Task]) -> tuple[list[Route], list[int]]:
    """Finish each part's task, and return the routes and the rows scored. Rows that are scored need no route."""
    unscored = []
    for at, part in enumerate(parts):
        task = tasks[at]
        if part.scored is None:
            unscored.append(task)
            if queries.held is not None and part.row_filter.allowed is queries.held.allowed:
                task.held = queries.held
        else:
            task.on_logits(part.scored.rows, part.scored.logits(part.shift, part.query.scale))
            task.route = part.route
            task.n_scored = part.n_scored
    run(unscored, queries.bounded, queries.execution)
    routes = []
    rows_scored = []
    for task in tasks:
        routes.append(task.route)
        rows_scored.append(task.n_scored)
    return routes, rows_scored


def _biases(parts: Sequence[Part], lengths: Sequence[int], n_slots: int) -> Float64:
    """Return `Arrivals.biases`. A task's logits hold all of each bias but its part's shift."""
    biases = np.zeros((len(parts), n_slots))
    for at, part in enumerate(parts):
        if part.shift:
            biases[at] = part.shift
        if lengths[at] < n_slots:
            biases[at, lengths[at] :] = -math.inf
    return biases


def _masses(
    parts: Sequence[Part], sums: Sequence[Task], guarantee: Guarantee, routes: list[Route], rows_scored: list[int]
) -> Masses:
    log_z = np.empty(len(parts))
    log_error = np.empty(len(parts))
    shift = np.empty(len(parts))
    for at, part in enumerate(parts):
        log_z[at] = sums[at].log_z
        log_error[at] = sums[at].log_error
        shift[at] = part.shift
    return Masses(log_z, log_error, shift, [guarantee] * len(parts), routes, rows_scored)
