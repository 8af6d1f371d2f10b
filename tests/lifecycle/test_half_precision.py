"""float16 and bfloat16 features stay in their type, and results are exact for the values given."""

import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from scipy import special

import softdraw
from softdraw._race.kernels.stored_features import StoredFeatures
from support.models import ROUTES, build, catalogue, logits_of, require_law

TYPES = [np.float16, ml_dtypes.bfloat16]
FEATURES, BIAS, THETAS = catalogue("biased", width=53)  # a width that no vector divides


@pytest.mark.parametrize("dtype", TYPES)
def test_every_finite_value_is_widened_exactly(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    values = values[np.isfinite(values.astype(np.float32))]
    for width in (1, 16):
        matrix = values.reshape(-1, width)
        widened = StoredFeatures.of(matrix, np.dtype(dtype).name)[:]
        np.testing.assert_array_equal(widened.view(np.uint32), matrix.astype(np.float32).view(np.uint32))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("route", ROUTES)
def test_results_are_those_of_the_values_given(route, dtype):
    """The draws' false-alarm rate is 1e-9, and so is that of each estimate."""
    half = FEATURES.astype(dtype)
    model = build(half, route, bias=BIAS)
    widened = half.astype(np.float32)
    logits = logits_of(widened, THETAS[0], BIAS)
    draws = model.sample(THETAS[0], 20_000, seed=0)
    require_law(draws.ids, logits)
    with pytest.raises(AssertionError):
        require_law(draws.ids, 1.2 * logits)
    np.testing.assert_allclose(draws.logits, logits[draws.ids], atol=1e-12)
    assert model.log_partition(THETAS[0], rtol=0).value == pytest.approx(special.logsumexp(logits), abs=1e-12)
    np.testing.assert_allclose(
        model.expectation(THETAS[0], rtol=0).value, special.softmax(logits) @ widened, atol=1e-12
    )

    all_logits = logits_of(widened, THETAS, BIAS)
    log_z = model.log_partition(THETAS, seed=0)
    assert (np.abs(log_z.value - special.logsumexp(all_logits, axis=1)) <= 6.5 * log_z.stderr + 1e-9).all()
    mean = model.expectation(THETAS, seed=0)
    assert (np.abs(mean.value - special.softmax(all_logits, axis=1) @ widened) <= 7 * mean.stderr + 1e-6).all()
    np.testing.assert_array_equal(
        model.where(np.arange(2000)).top(THETAS, 5).ids, np.argsort(-all_logits[:, :2000])[:, :5]
    )
    assert model.fingerprint == softdraw.LogLinear(widened, bias=BIAS).fingerprint
    assert model.audit(THETAS[:2]).max_tv < 1e-6


@pytest.mark.parametrize("backend", [one.name for one in softdraw.plugins() if one.kind == "backend"])
@pytest.mark.parametrize("dtype", TYPES)
def test_the_type_lasts_through_saves_and_compact_on_every_backend(backend, dtype, tmp_path):
    half = FEATURES[:600].astype(dtype)
    model = softdraw.LogLinear(half[:500], backend=backend, seed=0)
    model.add(np.arange(500, 600), half[500:])
    model.remove([0])
    model.save(tmp_path)
    assert np.load(next(tmp_path.rglob("features.npy"))).itemsize == 2
    for other in (model, softdraw.load(tmp_path), pickle.loads(pickle.dumps(model))):
        other.compact()
        assert other.features.dtype == dtype
        assert other.features.tobytes() == half[1:].tobytes()
        assert other.top(half[550], 1).ids.shape == (1,)


@pytest.mark.parametrize("dtype", TYPES)
def test_an_added_row_that_needs_float32_is_not_rounded(dtype, tmp_path):
    model = build(FEATURES.astype(dtype))
    model.update(np.arange(2000), FEATURES[:2000])  # enough for the index to take them in
    due = np.concatenate([FEATURES[:2000], FEATURES[2000:].astype(dtype).astype(np.float32)])
    model.save(tmp_path)
    model.compact()
    for other in (model, softdraw.load(tmp_path)):
        np.testing.assert_array_equal(other.features, due, strict=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_tensor_keeps_its_type_and_is_copied(dtype):
    weights = torch.nn.Parameter(torch.tensor(FEATURES).to(dtype))
    model = softdraw.LogLinear(weights)
    due = weights.detach().float().numpy()
    weights.data.zero_()
    assert model.features.itemsize == 2
    np.testing.assert_array_equal(model.features.astype(np.float32), due)


def test_a_mapped_file_builds_with_no_copy(tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).standard_normal((300_000, 128), np.float32).astype("f2"))
    features = softdraw.read_vectors(tmp_path / "rows.npy").features
    softdraw.LogLinear(features[:100], backend="naive")
    tracemalloc.start()
    model = softdraw.LogLinear(features, backend="naive")
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < features.nbytes / 10
    assert np.shares_memory(model.features, features)
    assert np.shares_memory(softdraw.LogLinear(features[:20_000], backend="quantized").features, features)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("value", "message"), [(np.nan, "row 7 .*NaN"), (-np.inf, "row 7 .*inf")])
def test_a_value_that_is_not_finite_is_refused(dtype, value, message):
    half = FEATURES.astype(dtype)
    half[7, 3] = value
    with pytest.raises(softdraw.SoftdrawError, match=message):
        softdraw.LogLinear(half)


def test_bfloat16_that_numpy_saved_without_its_type_is_named(tmp_path):
    np.save(tmp_path / "rows.npy", FEATURES.astype(ml_dtypes.bfloat16))
    with pytest.raises(softdraw.SoftdrawError, match=r"use .view\(ml_dtypes.bfloat16\)"):
        softdraw.LogLinear(np.load(tmp_path / "rows.npy"))
