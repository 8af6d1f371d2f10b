"""Which route the cost model chooses for common shapes."""

import math

import pytest

from softdraw._race.costs import Shape
from softdraw._race.draw import draw_work
from softdraw._race.planning import Execution, Work, plan_routes

INDEXED = Shape(1_000_000, 1_000_000, 128, False, 13e6, 128, 1e5)
DENSE = Shape(10_000, 10_000, 64, False, math.inf, 0, 0.0)
DRAW = draw_work(1, None, False)
REQUEST = draw_work(10, 0.02, False)


def first_route(shape, work, n_allowed=None, n_queries=1, independent=False):
    plan = plan_routes(shape, work, n_allowed, n_queries, n_queries, Execution(1, independent))
    if plan.index_allowance:
        return "index"
    if plan.takes_pass:
        return "pass over codes" if plan.reads_codes else "pass over floats"
    return "rounds on codes" if plan.codes_allowance else "float64" if plan.skips_dense else "dense"


@pytest.mark.parametrize(
    ("shape", "work", "n_allowed", "due"),
    [
        (INDEXED, DRAW, None, "index"),
        (INDEXED, REQUEST, None, "index"),
        (INDEXED, REQUEST, 30_000, "pass over codes"),
        (INDEXED, REQUEST, 20, "pass over floats"),
        (INDEXED, Work(math.inf), 20, "float64"),
        (INDEXED, Work(math.inf), 50_000, "rounds on codes"),
        (DENSE, REQUEST, None, "pass over floats"),
        (DENSE, draw_work(100_000, None, False), None, "dense"),
    ],
)
def test_one_query_takes_the_route_that_reads_least(shape, work, n_allowed, due):
    assert first_route(shape, work, n_allowed) == due


def test_a_batch_shares_a_pass():
    assert first_route(INDEXED, REQUEST, 500_000, 1) == "index"
    assert first_route(INDEXED, REQUEST, 500_000, 64) == "pass over codes"


@pytest.mark.parametrize("n_allowed", [None, 20, 30_000, 500_000])
def test_the_route_of_a_query_with_its_own_seed_does_not_depend_on_its_batch(n_allowed):
    assert len({first_route(INDEXED, REQUEST, n_allowed, size, independent=True) for size in (1, 5, 64, 5000)}) == 1


def test_the_route_of_a_seeded_draw_does_not_depend_on_its_estimate():
    assert draw_work(10, None, True) == draw_work(10, 0.001, True)
