import os

import numpy as np
import pytest
import torch

from softdraw import read_vectors

MATRIX = torch.arange(15.0).reshape(5, 3) / 4


@pytest.fixture
def save(tmp_path):
    def save(content, **options):
        torch.save(content, path := tmp_path / "model.bin", **options)
        return path

    return save


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("tensor", [MATRIX, MATRIX.bfloat16(), MATRIX.T.contiguous().T, torch.nn.Parameter(MATRIX)])
def test_a_tensor(save, tensor, is_zip):
    vectors = read_vectors(save(tensor, _use_new_zipfile_serialization=is_zip))
    assert np.array_equal(vectors.features, MATRIX.numpy())
    assert vectors.features.flags.c_contiguous


def test_a_checkpoint_with_ids_and_a_bias(save, refusal):
    layer = torch.nn.Linear(3, 5)
    path = save({"epoch": 3, "model": layer.state_dict(), "other": MATRIX[:2], "vocab": list("abcde")})
    assert "choose with key: 'model/weight' (5 x 3), 'other' (2 x 3)" in refusal(path)
    vectors = read_vectors(path, "model/weight", id_column="vocab", bias_column="model/bias")
    assert vectors.ids.tolist() == list("abcde")
    assert vectors.features.tolist() == layer.weight.tolist()
    assert vectors.bias.tolist() == layer.bias.tolist()


@pytest.mark.parametrize("is_zip", [True, False])
def test_no_code_is_run(save, refusal, tmp_path, is_zip):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    assert "never unpickled" in refusal(save({"x": MATRIX, "y": Marker()}, _use_new_zipfile_serialization=is_zip))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("version", ["2.5.1", "2.6.0", "2.9.1+cpu"])
def test_a_pytorch_whose_loader_is_unsafe_is_refused(save, refusal, monkeypatch, version):
    path = save(MATRIX)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("the file was loaded"))
    assert "needs PyTorch 2.10 or later" in refusal(path)


def test_the_first_safe_pytorch_reads_whatever_the_default_device(save, monkeypatch):
    path = save(MATRIX)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.10.0+cpu"))
    with torch.device("meta"):
        features = read_vectors(path).features
    assert np.array_equal(features, MATRIX.numpy())


def test_damage_is_named(save, write, refusal):
    whole, values = save(MATRIX).read_bytes(), MATRIX.numpy().tobytes()
    assert "damaged or cut short" in refusal(write(whole[:-40]))
    assert "fails its checksum" in refusal(write(whole.replace(values, values[::-1])))
    assert "row 0: value 1 of 3 is NaN" in refusal(save(MATRIX / 0))
    assert "is 3-D" in refusal(save(MATRIX[None]))
    assert "sparse, quantized or empty" in refusal(save(torch.empty(5, 3, device="meta")))
    assert "past the limit" in refusal(save(torch.zeros(1).expand(2, 70_000)))
    assert "more than the free memory" in refusal(save(torch.zeros(1).expand(2**31, 60_000)))
