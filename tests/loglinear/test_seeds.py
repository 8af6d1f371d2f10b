"""What a seed fixes, and what threads may not change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from softdraw._base.seeds import stream_keys
from support.models import ROUTES, build, catalogue

pytestmark = [pytest.mark.usefixtures("index_only"), pytest.mark.parametrize("backend", ROUTES)]


def test_a_seeded_query_does_not_depend_on_its_batch_or_the_threads(backend):
    features, rng = catalogue("flat", 100_000, 16)[0], np.random.default_rng(0)
    queries, seeds = rng.standard_normal((2000, 16)) * 0.1, rng.integers(2**62, size=2000)
    lone, shared = build(features, backend, threads=1), build(features, backend, threads=3)
    alone = np.array([lone.sample(theta, 2, seed=[seed]).ids for theta, seed in zip(queries, seeds, strict=True)])
    for batch in np.split(rng.permutation(2000), [1, 8, 700]):
        assert (shared.sample(queries[batch], 2, seed=seeds[batch]).ids == alone[batch]).all()
    estimates = [lone.log_partition(queries[at], seed=[seeds[at]]).value for at in range(20)]
    assert shared.log_partition(queries[:20], seed=seeds[:20]).value.tolist() == estimates


def test_each_kind_of_seed(backend):
    features, _, queries = catalogue("flat")
    model = build(features, backend)

    def draw(seed):
        return model.sample(queries[0], 8, seed=seed).ids.tolist()

    assert draw(5) == draw(np.int32(5)) != draw(6)
    assert draw(None) != draw(None)
    rng = np.random.default_rng(1)
    assert draw(np.random.default_rng(1)) == draw(rng) != draw(rng)
    first, second = model.sample(queries[[0, 0]], 8, seed=5).ids.tolist()
    assert first != second
    assert stream_keys(5, 1, "sample") != stream_keys(5, 1, "inverse_propensity")


def test_many_threads_share_one_model(backend):
    features, bias, queries = catalogue("biased", 20_000)
    model = build(features, backend, bias=bias)

    def work(seed):
        theta = queries[seed % 8]
        slate = model.sample(theta, 5, replace=False, exclude=range(seed, seed + 500), seed=[seed])
        return slate.ids.tolist(), model.log_partition(theta, seed=[seed]).value

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == [work(seed) for seed in range(200)]
