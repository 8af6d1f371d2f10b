"""An index's seed is private by default, and one request's seed says nothing about another request's noise.

Each statistical test has a false-alarm rate of 1e-9.
"""

import copy
import itertools
import json
import secrets

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import softdraw
from softdraw_plugins.quantized.codes import LINE, record_size
from support.models import ROUTES, build, catalogue, logits_of, require_law

FAVOURITES = [11, 1500, 2900]
FEATURES = catalogue("flat", 3000, 16)[0]
BIAS = np.where(np.isin(np.arange(3000), FAVOURITES), 30.0, 0.0)


def without_by_removal(model, item):
    changed = copy.copy(model)
    changed.remove([item])
    return changed, {}


SECOND_PAGES = {
    "exclude": lambda model, item: (model, {"exclude": [item]}),
    "allow": lambda model, item: (model, {"allow": np.arange(3000) != item}),
    "boost": lambda model, item: (model, {"boost": {item: -np.inf}}),
    "view": lambda model, item: (model.where(exclude=[item]), {}),
    "remove": without_by_removal,
}


def require_even_pairs(model, second_page):
    """Draw one favourite, and then another with the same seed: all six ordered pairs are equally likely."""
    pages = {item: second_page(model, item) for item in FAVOURITES}
    pairs, found = list(itertools.permutations(FAVOURITES, 2)), []
    for seed in range(900):
        first = model.sample(np.zeros(16), seed=seed).ids.item()
        source, conditions = pages[first]
        found.append(pairs.index((first, source.sample(np.zeros(16), seed=seed, **conditions).ids.item())))
    require_law(found, np.zeros(6))


@pytest.mark.parametrize("backend", ROUTES)
@pytest.mark.parametrize("way", SECOND_PAGES)
def test_a_second_page_with_the_same_seed_is_not_skewed(way, backend):
    require_even_pairs(build(FEATURES, backend, bias=BIAS), SECOND_PAGES[way])


def test_keys_that_ignore_the_request_are_rejected(monkeypatch):
    monkeypatch.setattr("softdraw._queries.request_keys.query_key", lambda key, *_: key)
    with pytest.raises(AssertionError, match="do not follow their distribution"):
        require_even_pairs(build(FEATURES, "naive", bias=BIAS), SECOND_PAGES["exclude"])


@pytest.mark.parametrize("backend", ROUTES)
@pytest.mark.parametrize("varied", ["theta", "temperature"])
def test_similar_users_with_one_seed_get_independent_draws(varied, backend):
    model = build(FEATURES[:40], backend)
    nudges = 1 + 1e-6 * np.arange(1000)
    requests = [{"theta": FEATURES[0], varied: one * (FEATURES[0] if varied == "theta" else 1)} for one in nudges]
    require_law([model.sample(**one, seed=7).ids for one in requests], logits_of(FEATURES[:40], FEATURES[0]))


def test_similar_users_with_one_seed_get_different_stored_noise():
    model = softdraw.GumbelMIPS(FEATURES, n_samples=1, pool_factor=200, seed=0)
    drawn = {model.sample(FEATURES[0] + 1e-6 * user, seed=7).ids.item() for user in range(200)}
    assert len(drawn) > 60  # about 124 are due, give or take 5


@given(st.sets(st.integers(0, 199), min_size=1, max_size=150), st.sampled_from(["exclude", "allow"]))
def test_one_filter_in_any_form_gives_the_same_seeded_draws(items, name):
    model = softdraw.LogLinear(FEATURES[:200], ids=[f"item {row}" for row in range(200)])
    mask = np.isin(np.arange(200), list(items))
    ids = model.ids[mask].tolist()
    forms = [ids, ids[::-1] + ids[:1], set(ids), [*ids, "delisted"], sparse.csr_array(mask[None]), mask]
    found = [model.log_partition(FEATURES[0], seed=3, unknown="ignore", **{name: form}).value for form in forms]
    assert np.allclose(found, found[0])
    drawn = [model.sample(FEATURES[0], 9, seed=3, unknown="ignore", **{name: form}).ids.tolist() for form in forms[:5]]
    assert drawn == [drawn[0]] * 5


@pytest.fixture
def entropy(monkeypatch):
    """Stand in for the system's entropy, so that the tests of the default seed repeat."""
    rng = np.random.default_rng(0)
    monkeypatch.setattr(secrets, "randbits", lambda n_bits: int(rng.integers(2**63)))


def saved_file(model, folder, name):
    model.save(folder)
    (path,) = folder.glob(f"data-*/{name}")
    return path


@pytest.mark.parametrize("kind", [softdraw.LogLinear, softdraw.GumbelMIPS])
def test_a_default_seed_is_fresh_and_is_saved(kind, entropy, tmp_path):
    models = [kind(FEATURES[:300], backend="quantized") for _ in range(2)]
    seeds = [json.loads(saved_file(one, tmp_path, "model.json").read_text())["seed"] for one in models]
    assert seeds[0] != seeds[1]
    again = kind(FEATURES[:300], backend="quantized", seed=seeds[1])
    assert np.array_equal(*(one.sample(FEATURES[:50], seed=1).ids for one in (again, models[1])))


def test_a_query_aimed_at_one_builds_codes_misses_only_that_build(entropy, tmp_path):
    features = np.random.default_rng(1).standard_normal((400, 128), dtype=np.float32)
    revealed = softdraw.LogLinear(features, backend="quantized")

    def saved(name):
        return np.load(saved_file(revealed, tmp_path, f"index/{name}.npy"))

    # Aim along the part of one row's rotated residual that its 4-bit code misses.
    query_map = saved("query_map").astype(float)
    row = saved("slot_rows")[0]
    centre = (
        saved("centre_origin")
        + saved("centre_column_scales") * saved("centre_row_scales")[0] * saved("centre_values")[0]
    )
    residual = np.linalg.solve(query_map.T, features[row] - centre)
    packed = saved("records")[:-LINE].reshape(-1, record_size(128))[0, :64].astype(int)
    code = 2 * np.stack([packed & 15, packed >> 4], axis=1).ravel() - 15
    missed = residual - code * (residual @ residual) / (code @ residual)
    theta = np.linalg.solve(query_map, 0.5 * missed / (missed @ missed))
    assert revealed.audit([theta]).envelope_excess > 0.1
    assert softdraw.LogLinear(features, backend="quantized").audit([theta]).envelope_excess == 0
