"""Choose the routes for some alike tasks, from what `costs.py` expects of each. Only shapes count, never the data."""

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


class Execution(NamedTuple):
    """How one call may spend its effort."""

    threads: int
    independent: bool = False  # no result may depend on the other tasks or on the threads
    forced_route: ForcedRoute | None = None  # see `only_route`


class Work(NamedTuple):
    """What a task asks for, as far as that decides its route."""

    demand: float  # see `Need`
    n_slots: int = 0  # the number of draws
    suits_pass: bool = False  # whether a pass can do it all: some draws, an estimate of Z, or one after the other
    dense_passes: int = 1  # how many times the dense route reads the features
    has_loose_codes: bool = False  # whether a pass has declined it, since its bounds from the codes would be loose


class Plan(NamedTuple):
    """The routes to try, in order. The dense product and then float64 finish whatever is left."""

    index_allowance: float  # what a task may cost on the index; 0 if it is not to try it
    takes_pass: bool
    reads_codes: bool  # whether the pass reads the rows' codes, and not their features
    pass_budget: float  # see `Goal.budget`
    codes_allowance: float  # what a task may cost in rounds on the codes' bounds; 0 if it is not to try them
    skips_dense: bool  # whether the allowed rows are so few that float64 is quicker
    threads: int  # for the pass

    @property
    def pass_route(self) -> Route:
        return "pass" if self.reads_codes else "dense"


@functools.lru_cache(maxsize=256)
def plan_routes(
    shape: Shape, work: Work, n_allowed: int | None, n_alike: int, n_tasks: int, execution: Execution
) -> Plan:
    """Plan for `n_alike` tasks that share their allowed rows, if they have a filter, among a call's `n_tasks`."""
    is_filtered = n_allowed is not None
    n_rows = shape.n_rows if n_allowed is None else n_allowed
    n_sharing = 1 if execution.independent else n_alike

    product = costs.dense_cost(shape, 1 if execution.independent else n_tasks) * work.dense_passes
    dense = product + costs.ROUNDS_COST
    float64 = n_rows * costs.row_cost(shape.width) + costs.ROUNDS_COST / 2 if is_filtered else math.inf
    over_floats = math.inf
    if work.suits_pass and shape.can_be_listed:
        over_floats = costs.listed_floats_cost(n_rows, shape.width, n_sharing) if is_filtered else product
        over_floats += work.n_slots * costs.pick_cost(shape.width, False)

    over_codes = math.inf
    on_codes = math.inf
    if shape.code_width:
        on_codes = costs.pass_cost(shape, n_allowed, 1) + costs.rounds_on_codes_cost(shape, n_rows, work.demand)
        if work.suits_pass and not work.has_loose_codes:
            over_codes = costs.pass_cost(shape, n_allowed, n_sharing)
            if execution.independent and not is_filtered:
                over_codes = math.sqrt(over_codes * costs.pass_cost(shape, None, _USUAL_BATCH))
            over_codes += (_PICKS_PER_DRAW * work.n_slots + _USUAL_SAMPLES) * costs.pick_cost(shape.width, True)
    least = min(over_codes, over_floats, on_codes, dense, float64)
    without_codes = min(dense, float64)

    index_allowance = 0.0
    if shape.fill_cost < math.inf and execution.forced_route != "pass":
        # An index that is quicker to scan than the dense product is always worth a try before it.
        listed = min(over_floats, float64) if is_filtered else math.inf
        rival = min(over_codes, on_codes, listed if listed < dense else math.inf)
        # Loose bounds mean a long query. Either few rows hold its mass, or the index will decline it at once.
        demand = 0.0 if work.has_loose_codes else work.demand
        if execution.forced_route == "index":
            index_allowance = math.inf
        elif shape.fill_cost < product and costs.index_cost(shape, demand, is_filtered) <= rival:
            index_allowance = least

    is_forced = execution.forced_route == "pass" and shape.code_width > 0
    reads_codes = work.suits_pass and not work.has_loose_codes if is_forced else least == over_codes
    n_affordable = n_rows * 4 * shape.width / costs.pick_cost(shape.width, reads_codes)
    return Plan(
        index_allowance=index_allowance,
        takes_pass=reads_codes or (least == over_floats and not is_forced),
        reads_codes=reads_codes,
        pass_budget=_MOST_PICKS_PER_DRAW * work.n_slots + float(max(n_affordable, _LEAST_PICKS)),
        codes_allowance=math.inf if is_forced else without_codes if on_codes < without_codes else 0.0,
        skips_dense=float64 < dense,
        threads=execution.threads if least * n_alike > _WORTH_THREADS else 1,
    )
