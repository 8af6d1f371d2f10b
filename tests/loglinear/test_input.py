"""Every kind of array works, and bad input is named."""

import ml_dtypes
import numpy as np
import pytest
import torch
from scipy import sparse

import softdraw
from support.models import PATHS, catalogue

FEATURES = np.round(catalogue("flat", 300, 20)[0] * 64) / 64  # exact in every float type
THETA = np.linspace(-3, 3, 20).round()


def spoiled(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


def frozen(array):
    array.flags.writeable = False
    return array


FORMS = {
    "list": lambda array, _: array.tolist(),
    "float16": lambda array, _: array.astype(np.float16),
    "float64": lambda array, _: array.astype(np.float64),
    "bfloat16": lambda array, _: array.astype(ml_dtypes.bfloat16),
    "big-endian": lambda array, _: array.astype(">f4"),
    "fortran": lambda array, _: np.asfortranarray(array),
    "strided": lambda array, _: np.repeat(array, 2, axis=-1)[..., ::2],
    "read-only": lambda array, _: frozen(array.copy()),
    "mapped": lambda array, path: (np.save(path, array), np.load(path, mmap_mode="r"))[1],
    "tensor": lambda array, _: torch.tensor(array, requires_grad=True),
    "bfloat16 tensor": lambda array, _: torch.tensor(array).bfloat16(),
}


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_array_gives_the_same_draws(backend, form, tmp_path):
    bias = np.arange(300.0) % 3
    due = softdraw.LogLinear(FEATURES, bias=bias, backend=backend, seed=0).sample(THETA, 30, seed=0)
    features, bias, theta = (FORMS[form](one, tmp_path / f"{one.size}.npy") for one in (FEATURES, bias, THETA))
    assert (
        softdraw.LogLinear(features, bias=bias, backend=backend, seed=0).sample(theta, 30, seed=0).ids == due.ids
    ).all()


@pytest.mark.parametrize("backend", PATHS)
def test_no_input_is_modified_even_if_it_is_borrowed(backend):
    given = [FEATURES.copy(), np.arange(300.0), np.arange(300)[::-1].copy(), np.tile(THETA, (5, 1))]
    before = [array.copy() for array in given]
    features, bias, ids, queries = given
    model = softdraw.LogLinear(
        features, bias=bias, ids=ids, typical_queries=queries, backend=backend, copy=False, seed=0
    )
    model.sample(queries, 3, temperature=0.5, exclude=ids[:9], replace=False)
    model.log_prob(queries, ids[:3], allow=ids)
    assert all((now == then).all() and now.flags.writeable for now, then in zip(given, before, strict=True))
    assert np.shares_memory(model.features, features)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": spoiled(FEATURES, ([7, 9], 2), np.nan)}, "features row 7 holds NaN"),
        ({"features": spoiled(FEATURES, (299, 0), -np.inf)}, "features row 299 holds an infinite"),
        ({"features": spoiled(FEATURES, (4, 0), 1e60)}, "features row 4 is too large"),
        ({"features": np.empty((0, 4))}, "features is empty"),
        ({"features": np.empty((4, 0))}, "features is empty"),
        ({"features": [1.0, 2.0]}, r"features must have shape \(rows, width\)"),
        ({"features": [[1.0], [1.0, 2.0]]}, "features is not a rectangular"),
        ({"features": [["1"]]}, "features must hold real numbers"),
        ({"features": FEATURES * 1j}, "features must hold real numbers"),
        ({"features": sparse.eye(3)}, "features must hold real numbers"),
        ({"bias": spoiled(np.zeros(300), 5, np.nan)}, "bias row 5 is NaN"),
        ({"bias": spoiled(np.zeros(300), 6, np.inf)}, r"bias row 6 is \+inf"),
        ({"bias": np.full(300, -np.inf)}, "bias is -inf in every row"),
        ({"bias": [0.0]}, r"bias must have shape \(300,\)"),
        ({"ids": [*range(299), 12]}, "ids row 299 repeats 12, the id of row 12"),
        ({"ids": ["a", "b", "a"] * 100}, "ids row 2 repeats 'a', the id of row 0"),
        ({"ids": [*range(299), "x"]}, "all strings or all integers, but row 299"),
        ({"ids": np.arange(300.0)}, "ids must hold strings or integers"),
        ({"ids": set(range(300))}, "ids must be in row order"),
        ({"ids": [1]}, r"ids must have shape \(300,\)"),
        ({"typical_queries": np.ones((2, 3))}, "typical_queries has width 3, but the model has width 20"),
        ({"typical_queries": spoiled(np.ones((2, 20)), 1, np.nan)}, "typical_queries row 1 holds NaN"),
        ({"threads": 0}, "threads must be"),
        ({"seed": -1}, "seed must be"),
        ({"options": {"bits": 2}}, "options belong to one backend"),
        ({"options": {"bits": 2}, "backend": "quantized"}, "unknown key 'bits'"),
    ],
)
def test_a_bad_model_is_named(arguments, message):
    with pytest.raises(softdraw.SoftdrawError, match=message) as caught:
        softdraw.LogLinear(**{"features": FEATURES} | arguments)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"theta": THETA[:5]}, "theta has width 5, but the model has width 20"),
        ({"theta": spoiled(THETA, 3, np.nan)}, "theta holds NaN"),
        ({"theta": spoiled([THETA] * 3, 2, np.inf)}, "theta row 2 holds an infinite"),
        ({"theta": np.zeros((1, 1, 20))}, "theta must have shape"),
        ({"temperature": -1}, "temperature must be a finite number of at least 0, not -1"),
        ({"temperature": np.nan}, "temperature must be"),
        ({"temperature": "hot"}, "temperature must be"),
        ({"n_samples": 0}, "n_samples must be"),
        ({"n_samples": 2.5}, "n_samples must be"),
        ({"seed": [1, 2]}, "seed has 2 values for 1 queries"),
        ({"seed": 1.5}, "seed must be"),
        ({"exclude": [3, 300]}, "exclude holds 300, which is not an id"),
        ({"allow": [-1]}, "allow holds -1, which is not an id"),
        ({"allow": ["3"]}, "allow holds '3', which is not an id"),
        ({"exclude": [[1, 2], [3]]}, "one collection of ids for each query"),
        ({"exclude": [[[1, 2]]]}, "must be a flat collection"),
        ({"exclude": sparse.eye(2, 300)}, r"exclude must have shape \(1, 300\)"),
        ({"exclude": np.ones(5, bool)}, "boolean mask of shape"),
    ],
)
def test_a_bad_call_is_named(arguments, message):
    with pytest.raises(softdraw.SoftdrawError, match=message) as caught:
        softdraw.LogLinear(FEATURES).sample(**{"theta": THETA} | arguments)
    assert isinstance(caught.value, ValueError)


def test_bad_estimates_are_named():
    model = softdraw.LogLinear(FEATURES)
    with pytest.raises(ValueError, match="ids holds 999"):
        model.log_prob(THETA, [1, 999])
    with pytest.raises(ValueError, match=r"ids must have shape \(k,\) or \(2, k\)"):
        model.log_prob([THETA] * 2, [[1]] * 3)
    with pytest.raises(ValueError, match="rtol must be"):
        model.log_partition(THETA, rtol=-0.1)
    with pytest.raises(ValueError, match="temperature must be above 0"):
        model.log_partition(THETA, temperature=0)


@pytest.mark.parametrize("ids", [[2**63 - 1, -5, 0], [2**64 - 1, 2**63, 0], ["007", "", "a\0"]])
def test_ids_come_back_as_they_were_given(ids):
    model = softdraw.LogLinear(np.eye(3) * 99, ids=ids)
    assert model.sample(np.eye(3)).ids.ravel().tolist() == ids
    assert model.sample([1, 0.5, 0], exclude=ids[:1]).ids.tolist() == ids[1:2]
