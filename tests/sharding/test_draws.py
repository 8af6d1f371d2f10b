"""The law of merged draws. Each statistical check has a false-alarm rate of 1e-9."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from softdraw import SoftdrawError
from softdraw._queries.arrivals import Arrivals, merge_arrivals
from softdraw.distributed import ShardedLogLinear
from softdraw_conformance._check import Violation
from softdraw_conformance._marginals import require_draw_marginals, require_slate_marginals
from support.models import logits_of, require_law

# The first shard holds 3% of the mass, so a fault in its share needs this many draws to show.
N_DRAWS = 200_000


def without(logits, rows):
    logits = logits.copy()
    logits[rows] = -np.inf
    return logits


def test_draws_and_slates_follow_the_unsharded_law(model, uneven):
    logits = logits_of(uneven.features, uneven.theta, uneven.bias)
    require_draw_marginals(model, uneven.theta, logits, seed=0, n_draws=N_DRAWS)
    require_slate_marginals(model, uneven.theta, logits, seed=0, n_slates=600)


def test_the_law_holds_when_a_filter_empties_the_heavy_shard(model, uneven):
    logits = without(logits_of(uneven.features, uneven.theta, uneven.bias, 0.7), slice(701, 741))
    options = {"exclude": range(701, 741), "temperature": 0.7}
    require_draw_marginals(model, uneven.theta, logits, seed=1, **options)
    require_slate_marginals(model, uneven.theta, logits, seed=1, n_slates=600, **options)


def test_a_merge_that_misreads_one_clock_is_rejected(exact, uneven, monkeypatch):
    def faulty(parts, owners, count, scales, by_logit):
        parts.noise[: len(scales)] -= 0.3  # the first shard's
        return merge_arrivals(parts, owners, count, scales, by_logit)

    monkeypatch.setattr("softdraw.distributed._rows.merge_arrivals", faulty)
    with pytest.raises(Violation):
        require_draw_marginals(
            exact, uneven.theta, logits_of(uneven.features, uneven.theta, uneven.bias), seed=0, n_draws=N_DRAWS
        )


def test_identical_shards_do_not_share_noise(client, uneven):
    rows = uneven.features[:20]
    model = ShardedLogLinear([rows, rows], client=client)
    require_draw_marginals(model, uneven.theta, np.tile(logits_of(rows, uneven.theta), 2), seed=2, n_draws=8000)


def test_a_huge_common_bias_costs_no_precision(client, uneven):
    offsets = np.arange(60.0) % 3 + (np.arange(60) >= 50)
    model = ShardedLogLinear([uneven.features[:50], uneven.features[50:60]], client=client, bias=offsets + 2.0**52)
    require_law(model.sample(uneven.theta, 20_000, seed=0).ids, logits_of(uneven.features[:60], uneven.theta, offsets))


@pytest.mark.parametrize("temperature", [0, 1e-10, 1e-40, 1e-290])
def test_ties_across_shards_are_fair_however_cold(client, temperature):
    # Rows 0, 2, 3 and 4 tie, though the two shards have different greatest biases.
    shards, bias = [[[1.0], [-9.0]], [[1.0], [1.0], [1.0], [0.5]]], [[0.1, 0.7], [0.1, 0.1, 0.1, 0.1]]
    model, tied = ShardedLogLinear(shards, client=client, bias=bias), np.array([0, -np.inf, 0, 0, 0, -np.inf])
    require_law(model.sample([0.3], 4000, temperature=temperature, seed=0).ids, tied)
    slates = model.sample(np.full((600, 1), 0.3), 6, replace=False, temperature=temperature, seed=0).ids
    assert (slates[:, 4:] == [5, 1]).all()
    for slot in range(4):
        require_law(slates[:, slot], tied)


def test_retimed_arrivals_keep_the_law_of_unequal_items(client):
    bias = np.log([1.0, 5.0, 2.0, 0.5, 3.0])
    model = ShardedLogLinear([np.ones((2, 1)), np.ones((3, 1))], client=client, bias=bias)
    require_draw_marginals(model, np.array([1e9]), bias + 1e9, seed=0, n_draws=8000)
    require_slate_marginals(model, np.array([1e9]), bias + 1e9, seed=0, n_slates=1500)


@pytest.mark.parametrize("container", [sparse.csr_array, np.asarray])
def test_each_query_has_its_own_filters(model, uneven, container):
    allow, exclude = np.zeros((2, 3, 1200), bool)
    allow[0, [0, 699, 700, 1199]] = allow[1, [701, 740, 745, 750]] = allow[2, [5, 6, 7, 900]] = True
    exclude[0, 699] = exclude[2, 900] = True
    draws = model.sample(uneven.queries[:3], 3, replace=False, allow=container(allow), exclude=container(exclude))
    assert np.sort(draws.ids).tolist() == [[0, 700, 1199], [701, 740, 750], [5, 6, 7]]
    due = np.take_along_axis(logits_of(uneven.features, uneven.queries[:3], uneven.bias), draws.ids, axis=1)
    np.testing.assert_allclose(draws.logits, due, atol=1e-12)


def test_a_query_with_its_own_seed_does_not_depend_on_its_batch(model, uneven):
    together = model.sample(uneven.queries[:4], 20, seed=[5, 6, 7, 8]).ids
    assert np.array_equal(model.sample(uneven.queries[2], 20, seed=[7]).ids, together[2])
    assert not np.array_equal(model.sample(uneven.queries[2], 20, seed=[8]).ids, together[2])


def test_shapes_and_guarantees(exact, indexed, uneven):
    assert (len(exact), exact.width, exact.guarantee, indexed.guarantee) == (1200, 32, "exact", "certified")
    assert exact.sample(uneven.theta).ids.shape == (1,)
    assert exact.sample(np.empty((0, 32)), 3).ids.shape == (0, 3)
    assert indexed.sample(uneven.theta).guarantee == "certified"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"allow": [741, 745]}, "no item is possible"),
        ({"allow": []}, "no item is possible"),
        ({"allow": [0, 700, 745], "n_samples": 3, "replace": False}, "only 2 distinct items"),
        ({"exclude": [3, 1200]}, "exclude holds 1200, which is not an id"),
        ({"allow": [-1]}, "allow holds -1"),
        ({"allow": ["a"]}, "allow holds 'a'"),
        ({"allow": np.ones(7, bool)}, "there are 1200 items"),
        ({"seed": [1, 2]}, "seed has 2 values"),
    ],
)
def test_bad_calls_name_their_cause(exact, uneven, arguments, message):
    with pytest.raises(SoftdrawError, match=message):
        exact.sample(uneven.theta, **arguments)


@given(st.lists(st.tuples(st.sampled_from([-1e30, -2.5, 0.0, 1e17, 1e30]), st.floats(-40, 40)), min_size=2, max_size=9))
def test_arrivals_are_ordered_by_their_exact_times(arrivals):
    n_parts = len(arrivals)
    logits, noise = np.array(arrivals).T[:, :, None]
    ones = [1] * n_parts
    parts = Arrivals(np.arange(n_parts)[:, None], logits, 0 * logits, noise, ones, ["index"] * n_parts, ones)
    order = merge_arrivals(parts, [0] * n_parts, n_parts, np.ones(1), [False]).items[0]
    times = [Fraction(noise) - Fraction(logit) for logit, noise in arrivals]
    assert [times[at] for at in order] == sorted(times)


def test_diagnostics_add_up_over_the_shards(client, uneven):
    model = ShardedLogLinear(np.split(uneven.features, [700]), client=client, backend="naive")
    found = model.log_partition(
        np.tile(uneven.theta, (2, 1)), allow=[None, [1, 2, 900]], temperature=[1, 1e30]
    ).diagnostics
    assert found.route.tolist() == ["dense", "float64"]
    assert found.rows_scored.tolist() == [len(uneven.features), 3]
