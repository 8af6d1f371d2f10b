"""Choose each task's route: the index if that pays, then the dense float32 product, then every logit in float64.

Costs are times, in the bytes that could be read from memory meanwhile.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softdraw._base.threads import blas_threads, map_threads
from softdraw._base.types import Float32
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Need
from softdraw._race.kernels.scoring import products
from softdraw._race.rounds import Rounds, row_cost
from softdraw._race.task import Task

_PRODUCTS_AT_ONCE = 1 << 26
# If the index does not pay on a batch's first few queries, the others do not try it.
_TRIAL_QUERIES = 4
# Below about this cost, a query is mostly Python, and a second thread would only wait for the GIL.
_WORTH_A_THREAD = 1 << 21
# BLAS is slow on rows narrower than this.
_NARROW = 24


class Execution(NamedTuple):
    """How one call may spend its effort."""

    threads: int
    independent: bool = False  # no result may depend on the other tasks or on the threads
    index_only: bool = False  # stay on the index, even where the dense product would be quicker


def run(tasks: Sequence[Task], rows: BoundedRows, execution: Execution) -> None:
    """Finish every task."""
    if not tasks:
        return
    # What a task may spend on the index is what it would cost on the dense route.
    n_sharing = 1 if execution.independent else len(tasks)
    allowance = math.inf if execution.index_only else dense_cost(rows, n_sharing) * tasks[0].dense_passes
    fill_cost = rows.bounds.fill_cost
    threads = execution.threads if min(fill_cost or math.inf, allowance) > _WORTH_A_THREAD else 1

    left: list[Task] = []
    for_float64: list[Task] = []
    for task in tasks:
        (for_float64 if _suits_float64(task, rows) else left).append(task)
    if for_float64:
        map_threads(functools.partial(_in_float64, rows), for_float64, threads)
    if left and fill_cost < allowance:
        left = _on_index(left, rows, allowance, threads, execution.independent)
    if left:
        _on_products(left, rows, execution)


def dense_cost(rows: BoundedRows, n_sharing: int) -> float:
    """Return one query's share of a dense product. Alone it is bound by reading, and in a batch by arithmetic."""
    width = rows.width
    per_row = min(4.0 * width, 6.0 * width / n_sharing + 0.45 * width)
    gathering = 4.0 * width / n_sharing if len(rows.table.stored) else 0.0
    return rows.n_base * (per_row + gathering + 12)


def _suits_float64(task: Task, rows: BoundedRows) -> bool:
    """Say whether to score every row that the task may return: because it must, or because they are few."""
    if task.needs_float64 or not rows.fits_float32(task.query):
        return True
    if task.row_filter.allowed is None:
        return False
    index_cost = 2 * (rows.bounds.fill_cost or math.inf) + 4 * rows.n_base
    return task.row_filter.n_allowed() * row_cost(rows.width) < min(index_cost, dense_cost(rows, 1))


def _on_index(tasks: list[Task], rows: BoundedRows, allowance: float, threads: int, independent: bool) -> list[Task]:
    """Try the index, and return the tasks that it left unfinished."""
    if len(tasks) == 1:  # it has the threads to itself, for its scan
        return _play_group(rows, allowance, threads, tasks)[0]
    play = functools.partial(_play_group, rows, allowance, 1)
    most_together = 1 if independent and rows.bounds.depends_on_batch else rows.bounds.together
    n_trial = len(tasks) if independent else _TRIAL_QUERIES
    left: list[Task] = []
    paid = 0.0
    for stage in (tasks[:n_trial], tasks[n_trial:]):
        if paid > n_trial * allowance:
            return left + stage
        size = max(1, min(most_together, len(stage) // threads))
        groups = [stage[start : start + size] for start in range(0, len(stage), size)]
        for unfinished, cost in map_threads(play, groups, threads):
            left += unfinished
            paid += cost
    return left


def _play_group(rows: BoundedRows, allowance: float, threads: int, tasks: list[Task]) -> tuple[list[Task], float]:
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
        is_filled = rounds.fill_from_index(Need(task.leeway, demand, threads, own_prepared), allowance)
        if not (is_filled and task.on_index(rounds)):
            unfinished.append(task)
            cost += allowance  # it still has its share of the dense product to pay
        rounds.give_back(task.masked)
        task.n_scored += rounds.n_scored
        cost += rows.bounds.fill_cost + rounds.cost
    return unfinished, cost


def _on_products(tasks: list[Task], rows: BoundedRows, execution: Execution) -> None:
    """Finish tasks from the dense product: by BLAS where that is quicker, and otherwise by our own loop."""
    threads = execution.threads
    is_small = rows.width < _NARROW or 4 * rows.n_base * rows.width < _WORTH_A_THREAD
    if len(tasks) == 1 and (threads == 1 or is_small):
        _on_own_products(rows, execution.independent, tasks[0])
        return
    # BLAS rounds differently in different batches and on different numbers of threads.
    if execution.independent or all(task.needs_float64 for task in tasks):
        map_threads(functools.partial(_on_own_products, rows, execution.independent), tasks, threads)
        return
    step = max(1, _PRODUCTS_AT_ONCE // rows.n_base)
    for start in range(0, len(tasks), step):
        _on_blas_products(tasks[start : start + step], rows, threads)


def _on_own_products(rows: BoundedRows, independent: bool, task: Task) -> None:
    is_scattered = len(rows.table.stored) > 0
    would_use_blas = task.dense_passes > 1  # in its second pass, for E[x]
    if is_scattered or task.needs_float64 or (independent and would_use_blas):
        _in_float64(rows, task)
    else:
        _finish(rows, task, products(rows.table.features, task.query.theta, task.query.scale))


def _on_blas_products(tasks: list[Task], rows: BoundedRows, threads: int) -> None:
    thetas = np.array([task.query.theta * task.query.scale for task in tasks], np.float32)
    found = np.empty((len(tasks), rows.n_base), np.float32)
    with blas_threads(threads):
        for chunk, features in rows.table.base_chunks(rows.n_base):
            np.matmul(thetas, features.T, out=found[:, chunk])
    is_worth_threads = rows.n_base * 16 > _WORTH_A_THREAD
    map_threads(lambda at: _finish(rows, tasks[at], found[at]), range(len(tasks)), threads if is_worth_threads else 1)


def _finish(rows: BoundedRows, task: Task, own_products: Float32) -> None:
    task.route = "dense"
    task.n_scored += rows.n_base
    if not task.on_products(rows, own_products):
        _in_float64(rows, task)


def _in_float64(rows: BoundedRows, task: Task) -> None:
    allowed, logits = rows.float64_logits(task.query, task.row_filter)
    task.route = "float64"
    task.n_scored += len(logits)
    task.on_logits(allowed, logits)
