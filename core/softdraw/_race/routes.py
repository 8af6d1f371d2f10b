"""Take each task through the steps that `planning.py` chooses for it, until one finishes it."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.results import last_route
from softdraw._base.threads import map_threads
from softdraw._base.types import Float32, Float64
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Need
from softdraw._race.costs import WORTH_A_THREAD, scan_cost
from softdraw._race.estimate import WeightedSum
from softdraw._race.kernels.scoring import products
from softdraw._race.pass_batches import run_pass, run_passes_of_one_query
from softdraw._race.passes.state import FINISHED, Races
from softdraw._race.planning import Execution, Plan, Step, Work, plan_step
from softdraw._race.products import PRODUCTS_AT_ONCE, blas_products, suits_blas
from softdraw._race.rounds import Rounds
from softdraw._race.task import Task

# If the index does not pay on a batch's first few queries, the others do not try it.
_TRIAL_QUERIES = 4
_ONLY_FLOAT64 = Work(math.inf, closed=frozenset(Step) - {Step.FLOAT64})


class _Group(NamedTuple):
    """Tasks that ask the same of the very same rows."""

    tasks: list[Task]
    plan: Plan


def run(tasks: Sequence[Task], rows: BoundedRows, execution: Execution) -> None:
    """Finish every task."""
    waiting: dict[Step, list[_Group]] = {}
    _plan(tasks, rows, execution, waiting)
    while waiting:
        # Early steps go first, so that the tasks that they give up on can share a later one with the others.
        step = min(waiting)
        unfinished = _STEPS[step](waiting.pop(step), rows, execution)
        if unfinished:
            for task in unfinished:
                task.give_up(step)
            _plan(unfinished, rows, execution, waiting)


def _plan(tasks: Sequence[Task], rows: BoundedRows, execution: Execution, waiting: dict[Step, list[_Group]]) -> None:
    """Group the tasks, and put each group in `waiting` under its next step."""
    alike: dict[tuple[Work, int], list[Task]] = {}
    for task in tasks:
        work = _ONLY_FLOAT64 if task.needs_float64 or not rows.fits_float32(task.query) else task.work
        alike.setdefault((work, id(task.row_filter.allowed)), []).append(task)
    for (work, _), own in alike.items():
        row_filter = own[0].row_filter
        n_allowed = None if row_filter.allowed is None else row_filter.n_allowed()
        plan = plan_step(rows.shape, work, n_allowed, len(own), len(tasks), execution)
        for task in own:
            task.allowance = plan.allowance
        waiting.setdefault(plan.step, []).append(_Group(own, plan))


def _tasks_of(groups: list[_Group]) -> list[Task]:
    return groups[0].tasks if len(groups) == 1 else [task for group in groups for task in group.tasks]


def _threads_for(rows: BoundedRows, execution: Execution) -> int:
    """Return the threads that are worth using for tasks that are each served alone."""
    return execution.threads if 4 * rows.n_rows * rows.width > WORTH_A_THREAD else 1


def _on_index(groups: list[_Group], rows: BoundedRows, execution: Execution) -> list[Task]:
    tasks = _tasks_of(groups)
    is_worth_threads = min(rows.bounds.fill_cost or math.inf, tasks[0].allowance) > WORTH_A_THREAD
    threads = execution.threads if is_worth_threads else 1
    if len(tasks) == 1:  # it has the threads to itself, for its scan
        is_finished, _ = _play(rows, tasks[0], threads, None)
        return [] if is_finished else tasks
    play = functools.partial(_play_together, rows)
    most_together = 1 if execution.independent and rows.bounds.depends_on_batch else rows.bounds.together
    n_trial = len(tasks) if execution.independent else _TRIAL_QUERIES
    left: list[Task] = []
    paid = 0.0
    for stage in (tasks[:n_trial], tasks[n_trial:]):
        if paid > sum(task.allowance for task in tasks[:n_trial]):
            return left + stage
        size = max(1, min(most_together, len(stage) // threads))
        chunks = [stage[start : start + size] for start in range(0, len(stage), size)]
        for unfinished, cost in map_threads(play, chunks, threads):
            left += unfinished
            paid += cost
    return left


def _play_together(rows: BoundedRows, tasks: list[Task]) -> tuple[list[Task], float]:
    """Play each task's rounds on the index. Return those that are unfinished, and what all will have cost."""
    prepared = rows.bounds.prepare([task.query for task in tasks]) if len(tasks) > 1 else [None]
    unfinished = []
    cost = 0.0
    for task, own_prepared in zip(tasks, prepared, strict=True):
        is_finished, rounds_cost = _play(rows, task, 1, own_prepared)
        if not is_finished:
            unfinished.append(task)
            cost += task.allowance  # it still has another step to pay for
        cost += scan_cost(rows.shape, _demand_on_index(rows, task)) + rounds_cost
    return unfinished, cost


def _play(rows: BoundedRows, task: Task, threads: int, prepared: Any) -> tuple[bool, float]:
    """Scan the index for a task, and play its rounds. Return whether they finished it, and what they cost."""
    rounds = None if task.held is None else task.held.resumed(task.masked, task.leeway, task.allowance)
    is_filled = True
    if rounds is None:
        rounds = Rounds(rows, task.query, task.row_filter, task.masked, dense=False)
        need = Need(task.leeway, _demand_on_index(rows, task), threads, prepared)
        is_filled = rounds.fill_from_index(need, task.allowance)
    if not is_filled:  # even the bounds from its codes would be useless
        task.work = task.work.closing(Step.PASS_OVER_CODES, Step.ROUNDS_ON_CODES)
    is_finished = is_filled and task.on_index(rounds)
    if is_finished and task.held is not None and not task.leeway:
        task.held.keep(rounds, task.masked)
    else:
        rounds.give_back(task.masked)
    task.n_scored += rounds.n_scored
    return is_finished, rounds.cost


def _demand_on_index(rows: BoundedRows, task: Task) -> float:
    demand = task.demand + (0.0 if task.held is None or task.leeway else task.held.later_demand)
    if task.row_filter.allowed is not None:
        # The index guesses Z for all rows, so the rounds will go that much lower than it expects.
        demand *= rows.n_base / max(task.row_filter.n_allowed(), 1)
    return demand


def _on_passes(groups: list[_Group], rows: BoundedRows, execution: Execution) -> list[Task]:
    if len(groups) == 1:
        return _on_pass(rows, execution, groups[0])
    if execution.is_one_query and groups[0].plan.step == Step.PASS_OVER_CODES:
        tasks = _tasks_of(groups)
        plan = max((group.plan for group in groups), key=lambda one: one.budget)
        races = _races_of(tasks)
        run_passes_of_one_query(races, tasks[0].rtol, rows, [task.row_filter.allowed for task in tasks], plan)
        return _resumed(tasks, races, plan.step)
    one_each = functools.partial(_on_pass, rows, execution._replace(threads=1))
    return list(itertools.chain(*map_threads(one_each, groups, _threads_for(rows, execution))))


def _on_pass(rows: BoundedRows, execution: Execution, group: _Group) -> list[Task]:
    tasks, plan = group
    races = _races_of(tasks)
    first = tasks[0]
    run_pass(races, first.drawn, first.distinct, first.rtol, rows, first.row_filter.allowed, plan, execution)
    return _resumed(tasks, races, plan.step)


def _races_of(tasks: list[Task]) -> Races:
    masked = [task.masked for task in tasks]
    masked_starts = np.array([0, *itertools.accumulate(map(len, masked))])
    return Races.resumed(*_stacked(tasks), np.concatenate(masked), masked_starts, [task.state() for task in tasks])


def _resumed(tasks: list[Task], races: Races, step: Step) -> list[Task]:
    """Give the tasks the progress that a pass made, and return those that are unfinished."""
    unfinished = []
    for task, state in zip(tasks, races.states(), strict=True):
        task.resume(state, step)
        if state.outcome != FINISHED:
            unfinished.append(task)
    return unfinished


def _stacked(tasks: list[Task]) -> tuple[Float64, Float64]:
    """Return the tasks' θ, and their scales."""
    return np.array([task.query.theta for task in tasks]), np.array([task.query.scale for task in tasks])


def _on_codes(groups: list[_Group], rows: BoundedRows, execution: Execution) -> list[Task]:
    def play(task: Task) -> bool:
        task.route = last_route([task.route, "pass"])
        rounds = Rounds(rows, task.query, task.row_filter, task.masked, dense=True)
        rounds.fill_from_codes(task.allowance)
        is_finished = task.on_index(rounds)
        rounds.give_back(task.masked)
        task.n_scored += rounds.n_scored
        return is_finished

    tasks = _tasks_of(groups)
    return _unfinished(tasks, map_threads(play, tasks, _threads_for(rows, execution)))


def _on_products(groups: list[_Group], rows: BoundedRows, execution: Execution) -> list[Task]:
    """Go on from the dense product: by BLAS where that is quicker, and otherwise by our own loop."""
    tasks: list[Task] = []
    left: list[Task] = []
    for task in _tasks_of(groups):
        (tasks if task.suits_products() else left).append(task)
    threads = execution.threads
    # BLAS rounds differently in different batches and on different numbers of threads.
    if execution.independent or not suits_blas(rows.n_base, rows.width, len(tasks), threads):
        by_own_loop = functools.partial(_on_own_products, rows, execution.independent)
        return left + _unfinished(tasks, map_threads(by_own_loop, tasks, threads))
    size = max(1, PRODUCTS_AT_ONCE // rows.n_base)
    for start in range(0, len(tasks), size):
        left += _on_blas_products(tasks[start : start + size], rows, threads)
    return left


def _on_own_products(rows: BoundedRows, independent: bool, task: Task) -> bool:
    would_use_blas = task.work.dense_passes > 1  # in its second pass, for E[x]
    if rows.shape.is_scattered or (independent and would_use_blas):
        return False
    found = [products(features, task.query.theta, task.query.scale) for _, features in rows.table.base_chunks()]
    return _from_products(rows, task, found[0] if len(found) == 1 else np.concatenate(found))


def _on_blas_products(tasks: list[Task], rows: BoundedRows, threads: int) -> list[Task]:
    found = np.empty((len(tasks), rows.n_base), np.float32)
    blas_products(*_stacked(tasks), rows.table, None, threads, found)
    own_threads = threads if rows.n_base * 16 > WORTH_A_THREAD else 1
    with WeightedSum.sharing_a_product(tasks, rows.table, threads):
        finished = map_threads(lambda at: _from_products(rows, tasks[at], found[at]), range(len(tasks)), own_threads)
    return _unfinished(tasks, finished)


def _from_products(rows: BoundedRows, task: Task, own_products: Float32) -> bool:
    task.route = "dense"
    task.n_scored += rows.n_base
    return task.on_products(rows, own_products)


def _in_float64(groups: list[_Group], rows: BoundedRows, execution: Execution) -> list[Task]:
    def finish(task: Task) -> None:
        allowed, logits = rows.float64_logits(task.query, task.row_filter)
        task.route = "float64"
        task.n_scored += len(logits)
        task.on_logits(allowed, logits)

    map_threads(finish, _tasks_of(groups), _threads_for(rows, execution))
    return []


def _unfinished(tasks: list[Task], finished: list[bool]) -> list[Task]:
    return [] if all(finished) else [task for task, is_finished in zip(tasks, finished, strict=True) if not is_finished]


# Each works on some groups' tasks, and returns those that it left unfinished.
_STEPS: dict[Step, Callable[[list[_Group], BoundedRows, Execution], list[Task]]] = {
    Step.INDEX: _on_index,
    Step.PASS_OVER_CODES: _on_passes,
    Step.PASS_OVER_FLOATS: _on_passes,
    Step.ROUNDS_ON_CODES: _on_codes,
    Step.DENSE: _on_products,
    Step.FLOAT64: _in_float64,
}
