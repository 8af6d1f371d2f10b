"""Take each task along its routes. They come in this order, and `planning.py` says which of them are worth trying.

1. The index's bounds.
2. A pass over the allowed rows, which makes draws and estimates Z by itself.
3. Rounds on the bounds that a pass over the codes gives, for any task.
4. Rounds on the dense float32 product.
5. Every allowed row's logit in float64.

A route may give up part of the way, and the next goes on from there.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from softdraw._base.threads import map_threads
from softdraw._base.types import Float32, Float64
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Need
from softdraw._race.costs import WORTH_A_THREAD, scan_cost
from softdraw._race.kernels.scoring import products
from softdraw._race.passes.batches import run_pass
from softdraw._race.passes.state import FINISHED, Races
from softdraw._race.planning import Execution, Plan, Work, plan_routes
from softdraw._race.products import PRODUCTS_AT_ONCE, blas_products, suits_blas
from softdraw._race.rounds import Rounds
from softdraw._race.task import Task

# If the index does not pay on a batch's first few queries, the others do not try it.
_TRIAL_QUERIES = 4

_Group = tuple[list[Task], Plan]


def run(tasks: Sequence[Task], rows: BoundedRows, execution: Execution) -> None:
    """Finish every task."""
    left: list[Task] = []
    for_float64: list[Task] = []
    for task in tasks:
        (left if not task.needs_float64 and rows.fits_float32(task.query) else for_float64).append(task)
    groups = _planned(left, rows, execution)
    for _, plan in groups:
        if plan.index_allowance:
            groups = _try_index(groups, rows, execution)
            break
    if len(groups) < 2:
        left = _try_pass(rows, execution, groups[0]) if groups else []
    else:
        try_alone = functools.partial(_try_pass, rows, execution._replace(threads=1))
        left = list(itertools.chain(*map_threads(try_alone, groups, _threads_for_many(rows, execution))))
    if left or for_float64:
        _finish(left, for_float64, rows, execution)


def _planned(tasks: list[Task], rows: BoundedRows, execution: Execution) -> list[_Group]:
    """Group the tasks that ask the same of the very same rows, and plan each group's routes."""
    alike: dict[tuple[Work, int, bool], list[Task]] = {}
    for task in tasks:
        alike.setdefault((task.work, id(task.row_filter.allowed), task.has_useless_codes), []).append(task)
    groups = []
    for (work, _, has_useless_codes), own in alike.items():
        shape = rows.shape._replace(code_width=0) if has_useless_codes else rows.shape
        row_filter = own[0].row_filter
        n_allowed = None if row_filter.allowed is None else row_filter.n_allowed()
        groups.append((own, plan_routes(shape, work, n_allowed, len(own), len(tasks), execution)))
    return groups


def _threads_for_many(rows: BoundedRows, execution: Execution) -> int:
    return execution.threads if 4 * rows.n_rows * rows.width > WORTH_A_THREAD else 1


def _try_index(groups: list[_Group], rows: BoundedRows, execution: Execution) -> list[_Group]:
    """Try the index for the groups that plan to. Return those that are left, with the tasks that it did not finish."""
    others = []
    chosen = []
    for group in groups:
        tasks, plan = group
        if not plan.index_allowance:
            others.append(group)
            continue
        for task in tasks:
            task.allowance = plan.index_allowance
        chosen += tasks
    is_worth_threads = min(rows.bounds.fill_cost or math.inf, chosen[0].allowance) > WORTH_A_THREAD
    unfinished = _on_index(chosen, rows, execution.threads if is_worth_threads else 1, execution.independent)
    return others + _planned(unfinished, rows, execution) if unfinished else others


def _on_index(tasks: list[Task], rows: BoundedRows, threads: int, independent: bool) -> list[Task]:
    """Play the tasks' rounds on the index, and return those that it left unfinished."""
    if len(tasks) == 1:  # it has the threads to itself, for its scan
        return _play_group(rows, threads, tasks)[0]
    play = functools.partial(_play_group, rows, 1)
    most_together = 1 if independent and rows.bounds.depends_on_batch else rows.bounds.together
    n_trial = len(tasks) if independent else _TRIAL_QUERIES
    left: list[Task] = []
    paid = 0.0
    for stage in (tasks[:n_trial], tasks[n_trial:]):
        if paid > sum(task.allowance for task in tasks[:n_trial]):
            return left + stage
        size = max(1, min(most_together, len(stage) // threads))
        groups = [stage[start : start + size] for start in range(0, len(stage), size)]
        for unfinished, cost in map_threads(play, groups, threads):
            left += unfinished
            paid += cost
    return left


def _play_group(rows: BoundedRows, threads: int, tasks: list[Task]) -> tuple[list[Task], float]:
    """Play each task's rounds on the index. Return those that are unfinished, and what all will have cost."""
    prepared = rows.bounds.prepare([task.query for task in tasks]) if len(tasks) > 1 else [None]
    unfinished = []
    cost = 0.0
    for task, own_prepared in zip(tasks, prepared, strict=True):
        demand = task.demand
        if task.row_filter.allowed is not None:
            # The index guesses Z for all rows, so the rounds will go that much lower than it expects.
            demand *= rows.n_base / max(task.row_filter.n_allowed(), 1)
        rounds = Rounds(rows, task.query, task.row_filter, task.masked, dense=False)
        is_filled = rounds.fill_from_index(Need(task.leeway, demand, threads, own_prepared), task.allowance)
        if not (is_filled and task.on_index(rounds)):
            task.has_useless_codes = not is_filled
            unfinished.append(task)
            cost += task.allowance  # it still has another route to pay for
        rounds.give_back(task.masked)
        task.n_scored += rounds.n_scored
        cost += scan_cost(rows.shape, demand) + rounds.cost
    return unfinished, cost


def _try_pass(rows: BoundedRows, execution: Execution, group: _Group) -> list[Task]:
    """Try a pass, and then rounds on the codes' bounds, as the group plans to. Return the tasks that are left."""
    tasks, plan = group
    if plan.takes_pass:
        tasks = _on_pass(tasks, rows, plan, execution)
    if tasks and plan.codes_allowance:
        play = functools.partial(_on_codes, rows, plan.codes_allowance)
        is_finished = map_threads(play, tasks, min(plan.threads, execution.threads))
        tasks = [task for task, finished in zip(tasks, is_finished, strict=True) if not finished]
    for task in tasks:
        task.needs_float64 |= plan.skips_dense
    return tasks


def _on_pass(tasks: list[Task], rows: BoundedRows, plan: Plan, execution: Execution) -> list[Task]:
    masked = [task.masked for task in tasks]
    masked_starts = np.array([0, *itertools.accumulate(map(len, masked))])
    races = Races.resumed(*_stacked(tasks), np.concatenate(masked), masked_starts, [task.state() for task in tasks])
    first = tasks[0]
    run_pass(races, first.drawn, first.distinct, first.rtol, rows, first.row_filter.allowed, plan, execution)
    unfinished = []
    for task, state in zip(tasks, races.states(), strict=True):
        task.resume(state, plan)
        if state.outcome != FINISHED:
            unfinished.append(task)
    return unfinished


def _stacked(tasks: list[Task]) -> tuple[Float64, Float64]:
    """Return the tasks' θ, and their scales."""
    return np.array([task.query.theta for task in tasks]), np.array([task.query.scale for task in tasks])


def _on_codes(rows: BoundedRows, allowance: float, task: Task) -> bool:
    """Play a task's rounds on the bounds from its rows' codes, and say whether that finished it."""
    if task.needs_float64:
        return False
    task.route = "pass"
    rounds = Rounds(rows, task.query, task.row_filter, task.masked, dense=True)
    rounds.fill_from_codes(allowance)
    is_finished = task.on_index(rounds)
    rounds.give_back(task.masked)
    task.n_scored += rounds.n_scored
    return is_finished


def _finish(tasks: list[Task], for_float64: list[Task], rows: BoundedRows, execution: Execution) -> None:
    """Finish tasks from the dense product, or in float64 if they need that."""
    on_products: list[Task] = []
    for task in tasks:
        (on_products if task.suits_products() and not task.needs_float64 else for_float64).append(task)
    if for_float64:
        map_threads(functools.partial(_in_float64, rows), for_float64, _threads_for_many(rows, execution))
    if on_products:
        _on_products(on_products, rows, execution)


def _on_products(tasks: list[Task], rows: BoundedRows, execution: Execution) -> None:
    """Finish tasks from the dense product: by BLAS where that is quicker, and otherwise by our own loop."""
    threads = execution.threads
    # BLAS rounds differently in different batches and on different numbers of threads.
    if execution.independent or not suits_blas(rows.n_base, rows.width, len(tasks), threads):
        map_threads(functools.partial(_on_own_products, rows, execution.independent), tasks, threads)
        return
    step = max(1, PRODUCTS_AT_ONCE // rows.n_base)
    for start in range(0, len(tasks), step):
        _on_blas_products(tasks[start : start + step], rows, threads)


def _on_own_products(rows: BoundedRows, independent: bool, task: Task) -> None:
    would_use_blas = task.work.dense_passes > 1  # in its second pass, for E[x]
    if rows.shape.is_scattered or (independent and would_use_blas):
        _in_float64(rows, task)
    else:
        _from_products(rows, task, products(rows.table.features, task.query.theta, task.query.scale))


def _on_blas_products(tasks: list[Task], rows: BoundedRows, threads: int) -> None:
    found = np.empty((len(tasks), rows.n_base), np.float32)
    blas_products(*_stacked(tasks), rows.table, None, threads, found)
    own_threads = threads if rows.n_base * 16 > WORTH_A_THREAD else 1
    map_threads(lambda at: _from_products(rows, tasks[at], found[at]), range(len(tasks)), own_threads)


def _from_products(rows: BoundedRows, task: Task, own_products: Float32) -> None:
    task.route = "dense"
    task.n_scored += rows.n_base
    if not task.on_products(rows, own_products):
        _in_float64(rows, task)


def _in_float64(rows: BoundedRows, task: Task) -> None:
    allowed, logits = rows.float64_logits(task.query, task.row_filter)
    task.route = "float64"
    task.n_scored += len(logits)
    task.on_logits(allowed, logits)
