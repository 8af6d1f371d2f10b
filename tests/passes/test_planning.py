"""Which route the cost model chooses for common shapes."""

import math

import pytest

from softdraw._race.costs import Shape
from softdraw._race.draw import draw_work
from softdraw._race.planning import PASSES, Execution, Step, Work, plan_step

INDEXED = Shape(1_000_000, 1_000_000, 128, False, False, 13e6, 128, 1e5)
WIDE = Shape(50_000, 50_000, 768, False, False, 4.7e6, 768, 8e5)  # as the output layer of GPT-2
DENSE = Shape(10_000, 10_000, 64, False, False, math.inf, 0, 0.0)
DRAW = draw_work(1, None, False)
TOP = Work(math.inf, closed=PASSES)
REQUEST = draw_work(10, 0.02, False)


def first_step(shape, work, n_allowed=None, n_queries=1, independent=False):
    return plan_step(shape, work, n_allowed, n_queries, n_queries, Execution(1, independent)).step


@pytest.mark.parametrize(
    ("shape", "work", "n_allowed", "due"),
    [
        (INDEXED, DRAW, None, Step.INDEX),
        (INDEXED, REQUEST, None, Step.INDEX),
        (WIDE, REQUEST, None, Step.INDEX),
        (INDEXED, REQUEST, 30_000, Step.PASS_OVER_CODES),
        (INDEXED, REQUEST, 20, Step.PASS_OVER_FLOATS),
        (INDEXED, TOP, 20, Step.FLOAT64),
        (INDEXED, TOP, 50_000, Step.ROUNDS_ON_CODES),
        (DENSE, REQUEST, None, Step.PASS_OVER_FLOATS),
        (DENSE, draw_work(100_000, None, False), None, Step.DENSE),
    ],
)
def test_one_query_takes_the_route_that_reads_least(shape, work, n_allowed, due):
    assert first_step(shape, work, n_allowed) == due


def test_a_batch_shares_a_pass():
    assert first_step(INDEXED, REQUEST, 500_000, 1) == Step.INDEX
    assert first_step(INDEXED, REQUEST, 500_000, 64) == Step.PASS_OVER_CODES


@pytest.mark.parametrize("n_allowed", [None, 20, 30_000, 500_000])
def test_the_route_of_a_query_with_its_own_seed_does_not_depend_on_its_batch(n_allowed):
    assert len({first_step(INDEXED, REQUEST, n_allowed, size, independent=True) for size in (1, 5, 64, 5000)}) == 1


def test_the_route_of_a_seeded_draw_does_not_depend_on_its_estimate():
    assert draw_work(10, None, True) == draw_work(10, 0.001, True)


@pytest.mark.parametrize("n_allowed", [None, 20, 30_000])
@pytest.mark.parametrize("shape", [INDEXED, DENSE])
def test_closing_each_step_in_turn_ends_in_float64(shape, n_allowed):
    work = REQUEST
    for _ in Step:
        step = first_step(shape, work, n_allowed)
        if step == Step.FLOAT64:
            return
        assert step not in work.closed
        work = work.closing(step)
    pytest.fail("float64 was never reached")
