"""Any sequence of changes, views and saves agrees with a dense reference."""

import copy
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import softdraw
from softdraw._catalogue import bias_changes, rebuilding
from support.models import ROUTES, build, kept_to

WIDTH = 20
KINDS = ["add", "remove", "features", "bias", "both", "flag", "view", "compact", "reopen", "copy"]
STEPS = st.lists(st.tuples(st.sampled_from(KINDS), st.sampled_from([1, 3, 40, 1000])), min_size=1, max_size=10)


class Reference:
    """A model beside a plain dict of its items, and each of its views beside the test that it applies."""

    def __init__(self, route, dtype, as_id, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = dtype
        self.as_id = as_id
        self.n_ids = 0
        self.items = {}
        ids, features, bias, flags = self.new_items(300)
        self.model = build(features, route, ids=ids, bias=bias, attributes={"flag": flags})
        self.views = []

    def values(self, count):
        features = (self.rng.standard_normal((count, WIDTH)) / 3).astype(self.dtype)
        return features, self.rng.standard_normal(count), self.rng.random(count) < 0.5

    def new_items(self, count):
        ids = [self.as_id(self.n_ids + one) for one in range(count)]
        self.n_ids += count
        values = self.values(count)
        self.items |= {one: list(own) for one, *own in zip(ids, *values, strict=True)}
        return ids, *values

    def step(self, kind, count):
        order = list(self.items)
        some = [order[at] for at in self.rng.permutation(len(order))[:count]]
        if kind == "add":
            ids, features, bias, flags = self.new_items(min(count, 200))
            self.model.add(ids, features, bias, attributes={"flag": flags})
        elif kind == "remove":
            some = some[: len(order) // 2]
            self.model.remove(some)
            self.items = {one: own for one, own in self.items.items() if one not in some}
        elif kind == "view":
            self.views.append((self.model.where(some), lambda one: one in some))
            matching = self.model.where(exclude=some[:3], match={"flag": True})
            self.views.append((matching, lambda one: one not in some[:3] and self.items[one][2]))
        elif kind == "compact":
            self.model.compact()
        elif kind == "reopen":
            self.reopen()
        elif kind == "copy":  # a copy's changes must not reach the model
            other = copy.copy(self.model)
            other.add([self.as_id(-1 - one) for one in range(50)], *self.values(50)[:2])
            other.update(other.ids, bias=np.zeros(len(other)))
        else:
            self.update(some, {"features": [0], "bias": [1], "both": [0, 1], "flag": [2]}[kind])

    def update(self, ids, fields):
        values = [column if field in fields else None for field, column in enumerate(self.values(len(ids)))]
        self.model.update(ids, *values[:2], attributes=None if values[2] is None else {"flag": values[2]})
        for field in fields:
            for one, value in zip(ids, values[field], strict=True):
                self.items[one][field] = value

    def reopen(self):
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(folder)
            self.model = kept_to(self.model.kept_route, softdraw.load(folder))
        self.views = []

    def check(self):
        ids = list(self.items)
        features, bias, flags = map(np.array, zip(*self.items.values(), strict=True))
        assert self.model.ids.tolist() == ids
        np.testing.assert_array_equal(self.model.features, features, strict=True)
        np.testing.assert_array_equal(self.model.bias, bias)
        fresh = softdraw.LogLinear(features, ids=ids, bias=bias, attributes={"flag": flags})
        assert self.model.fingerprint == fresh.fingerprint

        theta = 3 * self.rng.standard_normal(WIDTH)
        logits = features.astype(float) @ theta + bias
        for served, passes in [(self.model, lambda one: True), *self.views]:
            if self.rng.random() < 0.3:  # leave some views idle
                continue
            kept = [at for at in np.argsort(-logits) if passes(ids[at])]
            best = served.top(theta, 5, short="pad")
            assert best.ids[: best.lengths].tolist() == [ids[at] for at in kept[:5]]
            if kept:
                log_z = served.log_partition(theta, seed=0)
                # Seven standard errors, for a false-alarm rate near 1e-9 over all of these checks.
                assert abs(log_z.value - special.logsumexp(logits[kept])) <= 7 * log_z.stderr + 1e-9


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=25)
@given(
    steps=STEPS,
    dtype=st.sampled_from([np.float32, np.float16]),
    as_id=st.sampled_from([int, "é{}".format]),
    seed=st.integers(0, 99),
)
def test_a_model_and_its_views_follow_any_history(route, steps, dtype, as_id, seed):
    with pytest.MonkeyPatch.context() as patch:
        # So that a small catalogue meets every way to take a change.
        patch.setattr(rebuilding, "_LEAST_CHANGES", 30)
        patch.setattr(bias_changes, "_LEAST_SHARE", 0.008)
        reference = Reference(route, dtype, as_id, seed)
        reference.step("view", 100)
        for kind, count in steps:
            reference.step(kind, count)
            reference.check()
