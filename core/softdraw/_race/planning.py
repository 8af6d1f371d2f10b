"""Choose the next step for some alike tasks, from what `costs.py` expects of each. Only sizes count, never the data."""

import enum
import functools
import math
from typing import NamedTuple

from softdraw._base.only_route import ForcedRoute
from softdraw._base.results import Route
from softdraw._race import costs
from softdraw._race.costs import Shape

# The route of a query with its own seed may not depend on its batch. Its pass is priced at the geometric mean of one
# alone and one in a batch of this size, which loses least in the worse case.
_USUAL_BATCH = 32
# A pass proposes about this many rows for each draw, and samples about this many for an estimate.
_PICKS_PER_DRAW = 2
_USUAL_SAMPLES = 40
# A query on a pass may score this many rows for each draw, and this many more, however few the rows are.
_MOST_PICKS_PER_DRAW = 32
_LEAST_PICKS = 256
# Starting a thread and waiting for it take a good part of this cost.
_WORTH_THREADS = 3 * costs.WORTH_A_THREAD


class Step(enum.IntEnum):
    """The ways to work on a task. Each but the last may give up part of the way, and another then goes on.

    Each comment starts with the step's route in `Diagnostics`, which tells only what was read.
    """

    INDEX = 0  # "index": rounds on the index's bounds
    PASS_OVER_CODES = 1  # "pass": a pass that makes the draws and estimates Z by itself
    PASS_OVER_FLOATS = 2  # "dense": the same, over the allowed rows' float32 products
    ROUNDS_ON_CODES = 3  # "pass": rounds on the bounds from every allowed row's code, for any task
    DENSE = 4  # "dense": rounds on every row's float32 product, or its sum in full
    FLOAT64 = 5  # "float64": every allowed row's logit


PASSES = frozenset({Step.PASS_OVER_CODES, Step.PASS_OVER_FLOATS})
"""The steps that use the sampler of `passes/`. It cannot do `top`, nor estimate more than Z and a rough E[x]."""


def pass_route(step: Step) -> Route:
    """Return what `Diagnostics` calls one of the `PASSES`."""
    return "pass" if step == Step.PASS_OVER_CODES else "dense"


_FORCED_STEPS: dict[ForcedRoute | None, list[Step]] = {
    None: [],
    "index": [Step.INDEX],
    "pass": [Step.PASS_OVER_CODES, Step.ROUNDS_ON_CODES],
}


class Execution(NamedTuple):
    """How one call may spend its effort."""

    threads: int
    independent: bool = False  # no result may depend on the other tasks or on the threads
    forced_route: ForcedRoute | None = None  # see `only_route`
    is_one_query: bool = False  # several tasks are then estimates for the same θ, each under its own filter


class Work(NamedTuple):
    """What a task asks for, as far as that decides its route."""

    demand: float  # see `Need`
    n_slots: int = 0  # the number of draws
    dense_passes: int = 1  # how many times the dense route reads the features
    closed: frozenset[Step] = frozenset()  # the steps that cannot do it, or that have given up
    n_averaged: float = 0.0  # the rows that a sample for E[x] will read

    def closing(self, *steps: Step) -> "Work":
        return self._replace(closed=self.closed.union(steps))


class Plan(NamedTuple):
    """A step to take."""

    step: Step
    allowance: float  # what it may cost a task before it gives up
    budget: float  # the same for a pass: see `Goal`
    threads: int  # those that it is worth


@functools.lru_cache(maxsize=4096)
def plan_step(
    shape: Shape, work: Work, n_allowed: int | None, n_alike: int, n_tasks: int, execution: Execution
) -> Plan:
    """Plan for `n_alike` tasks among a call's `n_tasks`. They share `n_allowed` rows; None if they have no filter."""
    if execution.independent or execution.is_one_query:
        prices = _prices(shape, work, n_allowed, 1, 1, execution.independent)
    else:
        prices = _prices(shape, work, n_allowed, n_alike, n_tasks, is_independent=False)
    prices = {step: price for step, price in prices.items() if step not in work.closed}
    forced = [step for step in _FORCED_STEPS[execution.forced_route] if step in prices]
    step = forced[0] if forced else _cheapest(shape, prices, n_allowed is not None)

    allowance = math.inf if forced else min((prices[other] for other in prices if other > step), default=math.inf)
    n_rows = shape.n_rows if n_allowed is None else n_allowed
    n_affordable = n_rows * 4 * shape.width / costs.pick_cost(shape.width, step == Step.PASS_OVER_CODES)
    budget = _MOST_PICKS_PER_DRAW * work.n_slots + float(max(n_affordable, _LEAST_PICKS))
    return Plan(step, allowance, budget, execution.threads if prices[step] * n_alike > _WORTH_THREADS else 1)


def _prices(
    shape: Shape, work: Work, n_allowed: int | None, n_alike: int, n_tasks: int, is_independent: bool
) -> dict[Step, float]:
    """Return what each step that these rows have would cost one task."""
    n_rows = shape.n_rows if n_allowed is None else n_allowed
    product = costs.dense_cost(shape, n_tasks) * work.dense_passes
    prices = {Step.DENSE: product + costs.ROUNDS_COST, Step.FLOAT64: costs.float64_cost(shape, n_allowed)}
    averaging = min(work.n_averaged, n_rows) * costs.row_cost(shape.width)
    if shape.fill_cost < math.inf:
        # If a pass has given up, θ is probably long and few rows hold the mass, so the index will need few samples.
        has_pass_given_up = work.closed & PASSES == {Step.PASS_OVER_CODES}
        demand = 0.0 if has_pass_given_up else work.demand
        prices[Step.INDEX] = costs.index_cost(shape, demand, n_allowed is not None) + averaging
    if not shape.can_be_listed:
        return prices

    floats = product if n_allowed is None else costs.listed_floats_cost(n_rows, shape.width, n_alike)
    prices[Step.PASS_OVER_FLOATS] = floats + work.n_slots * costs.pick_cost(shape.width, False)
    if shape.code_width:
        alone = costs.pass_cost(shape, n_allowed, 1)
        shared = costs.pass_cost(shape, n_allowed, n_alike)
        if is_independent and n_allowed is None:
            shared = math.sqrt(alone * costs.pass_cost(shape, None, _USUAL_BATCH))
        n_picks = _PICKS_PER_DRAW * work.n_slots + _USUAL_SAMPLES
        prices[Step.PASS_OVER_CODES] = shared + n_picks * costs.pick_cost(shape.width, True)
        prices[Step.PASS_OVER_CODES] += work.n_averaged * costs.averaged_pick_cost(shape.width, n_alike)
        prices[Step.ROUNDS_ON_CODES] = alone + costs.rounds_on_codes_cost(shape, n_rows, work.demand) + averaging
    return prices


def _cheapest(shape: Shape, prices: dict[Step, float], is_filtered: bool) -> Step:
    """Return the step with the least price, with one exception.

    The index is preferred to reading every row's features if its scan alone is cheaper, and no step on codes beats it.
    Its price assumes usual bounds, and under tight ones its rounds cost far less.
    """
    step = min(sorted(prices), key=prices.__getitem__)
    if Step.INDEX not in prices or Step.DENSE not in prices:
        return step
    reads_every_row = step == Step.DENSE or (step == Step.PASS_OVER_FLOATS and not is_filtered)
    is_quick_to_scan = shape.fill_cost < prices[Step.DENSE] - costs.ROUNDS_COST
    rivals = [prices.get(other, math.inf) for other in (Step.PASS_OVER_CODES, Step.ROUNDS_ON_CODES)]
    return Step.INDEX if reads_every_row and is_quick_to_scan and prices[Step.INDEX] <= min(rivals) else step
