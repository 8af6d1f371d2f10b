"""What results say about the route that served each query, and the rows that it scored."""

import numpy as np
import pytest

import softdraw
from support.models import build, catalogue

N_ROWS = 30_000
METHODS = {
    "sample": (3,),
    "top": (3,),
    "log_partition": (),
    "expectation": (),
    "entropy": (),
    "log_prob": ([1, 2],),
    "inverse_propensity": ([1, 2],),
    "log_prob_grad": ([1, 2],),
    "position_prob": ([1, 2],),
}


@pytest.fixture(scope="module")
def data():
    features, _, queries = catalogue("peaked", N_ROWS, 128)
    return features, queries


@pytest.fixture(scope="module")
def indexed(data):
    return build(data[0])


@pytest.fixture(scope="module")
def dense(data):
    return softdraw.LogLinear(data[0], backend="naive")


@pytest.mark.parametrize("method", METHODS)
def test_one_query_gives_plain_values_and_a_batch_gives_arrays(method, indexed, data):
    seed = {} if method == "top" else {"seed": 0}
    one = getattr(indexed, method)(data[1][0], *METHODS[method], **seed).diagnostics
    assert (type(one.route), type(one.rows_scored)) == (str, int)
    assert one.route == "index"
    assert 0 < one.rows_scored < N_ROWS

    batch = getattr(indexed, method)(data[1], *METHODS[method], **seed).diagnostics
    assert batch.route.tolist() == ["index"] * 8
    assert (batch.rows_scored.shape, batch.rows_scored.dtype) == ((8,), np.int64)

    empty = getattr(indexed, method)(data[1][:0], *METHODS[method], **seed).diagnostics
    assert empty.route.shape == empty.rows_scored.shape == (0,)


@pytest.mark.parametrize("method", METHODS)
def test_the_dense_product_counts_every_row(method, dense, data):
    found = getattr(dense, method)(data[1], *METHODS[method]).diagnostics
    assert found.route.tolist() == ["dense"] * 8
    assert (found.rows_scored >= N_ROWS).all()


def test_each_query_of_a_batch_has_its_own_route(data):
    model = softdraw.LogLinear(data[0], seed=0)
    allow = [np.arange(5000), [4, 5, 6], None]
    # A pass would decline the first query at temperature 1, and chance would then decide which route finished it.
    found = model.sample(data[1][:3], allow=allow, temperature=[4, 1, 1e-30], seed=0).diagnostics
    assert found.route.tolist() == ["pass", "dense", "float64"]
    assert found.rows_scored[0] < 100
    assert 3 < found.rows_scored[1] < 10


def test_an_exact_estimate_scores_every_row_once(indexed, data):
    assert indexed.log_partition(data[1][0], rtol=0).diagnostics == ("float64", N_ROWS)


def test_a_draw_that_goes_on_by_another_route_counts_both(indexed, data):
    alone = indexed.sample(data[1][0], 5, seed=0)
    logged = indexed.sample(data[1][0], 5, propensities=True, rtol=0, seed=0)
    assert logged.diagnostics == ("float64", alone.diagnostics.rows_scored + N_ROWS)
    assert logged.log_prob.diagnostics == logged.diagnostics


def test_a_tighter_estimate_scores_more_rows(indexed, data):
    loose, tight = (indexed.log_partition(data[1], rtol=rtol, seed=0).diagnostics for rtol in (0.1, 0.005))
    assert (loose.rows_scored < tight.rows_scored).all()


@pytest.mark.parametrize(
    ("conditions", "route"),
    [({"boost": {3: 2.0}}, "index"), ({"top_k": 20}, "index"), ({"min_p": 0.1}, "index"), ({"top_p": 0.5}, "float64")],
)
def test_a_few_rows_that_are_scored_one_by_one_do_not_hide_the_route(conditions, route, indexed, data):
    found = indexed.sample(data[1][0], seed=0, **conditions).diagnostics
    assert found.route == route
    assert (found.rows_scored == N_ROWS) == (route == "float64")


def test_a_small_view_reads_only_its_own_rows(indexed, dense, data):
    assert dense.where(np.arange(2000)).log_partition(data[1][0]).diagnostics == ("dense", 2000)
    route, rows_scored = indexed.where(np.arange(4000)).log_partition(data[1][0]).diagnostics
    assert route == "pass"
    assert 0 < rows_scored < 1000


def test_padding_is_not_counted(dense, data):
    plain, padded = (dense.log_prob(data[1][0], ids) for ids in ([1, 2], [1, 2, np.iinfo(np.int64).min]))
    assert padded.diagnostics == plain.diagnostics == ("dense", N_ROWS + 2)


def test_a_nucleus_that_was_found_from_every_row_is_exact(indexed, data):
    assert indexed.log_partition(data[1][0], top_p=0.5).guarantee == "exact"
    assert indexed.log_partition(data[1][0], top_p=0.5, top_k=50).guarantee == "certified"
