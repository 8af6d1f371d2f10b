import sys
import types

import numpy as np
import pytest
import torch

from softdraw import SoftdrawError
from softdraw._cli.file_options import FileOptions, QueryOptions
from softdraw._files.options import ReadOptions
from softdraw_benchmarks import synthetic
from softdraw_benchmarks.harness import language_models
from softdraw_benchmarks.harness.sources import open_workload, short_name

ROWS = np.random.default_rng(0).standard_normal((300, 6), np.float32)


def opened(source, queries=None, temperature=1.0, seed=0):
    given = QueryOptions(queries and str(queries), ReadOptions(queries=True, flag_prefix="--queries-"))
    return open_workload(str(source), FileOptions(), given, temperature, seed)


@pytest.mark.parametrize("kind", ["clustered", "flat", "unboundable"])
def test_synthetic_workloads_have_the_size_asked_and_follow_the_seed(kind):
    first, again, other = (opened(f"{kind}:2kx5", seed=seed) for seed in (3, 3, 4))
    assert (first.features.shape, first.queries.shape) == ((2000, 5), (256, 5))
    np.testing.assert_array_equal(first.features, again.features)
    np.testing.assert_array_equal(first.queries, again.queries)
    assert not np.array_equal(first.features, other.features)


def test_unboundable_queries_are_huge_and_their_logits_are_not():
    workload = synthetic.unboundable(500, 16)
    assert np.linalg.norm(workload.queries, axis=1).min() > 2900
    assert (workload.queries @ workload.features.T).std() == pytest.approx(3, rel=0.1)


def test_a_folder_is_read_with_the_temperature_folded_in(tmp_path):
    for name, array in {"features": ROWS, "queries": ROWS[:3], "typical": ROWS[3:9], "bias": ROWS[:, 0]}.items():
        np.save(tmp_path / f"{name}.npy", array)
    workload = opened(tmp_path, temperature=0.5)
    np.testing.assert_array_equal(workload.features, ROWS)
    np.testing.assert_array_equal(np.r_[workload.queries, workload.typical], 2 * ROWS[:9])
    np.testing.assert_array_equal(workload.bias, 2 * ROWS[:, 0])


def test_a_users_queries_are_split_only_if_there_are_enough(tmp_path):
    for name, array in {"items": ROWS, "few": ROWS[:31], "many": ROWS[:40]}.items():
        np.save(tmp_path / f"{name}.npy", array)
    few, many = (opened(tmp_path / "items.npy", tmp_path / name) for name in ("few.npy", "many.npy"))
    assert (len(few.queries), few.typical) == (31, None)
    np.testing.assert_array_equal([many.queries, many.typical], [ROWS[:20], ROWS[20:40]])


def test_word_vectors_come_from_a_file_or_a_spacy_folder(tmp_path):
    (vocab := tmp_path / "package/model-1.0/vocab").mkdir(parents=True)
    with (vocab / "vectors").open("wb") as file:
        np.save(file, ROWS)
    lines = (f"word{at} {' '.join(map(str, row))}\n" for at, row in enumerate(ROWS))
    (tmp_path / "glove.txt").write_text("".join(lines))
    plain, cosine = opened(f"words:{tmp_path / 'glove.txt'}"), opened(f"words-cosine:{tmp_path / 'package'}")
    np.testing.assert_array_equal(plain.features, ROWS)
    np.testing.assert_allclose(cosine.features, ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(plain.queries, axis=1), 3, rtol=1e-5)
    np.testing.assert_allclose(cosine.queries, plain.queries * 20 / 3, rtol=1e-5)
    assert short_name(f"words:{tmp_path / 'glove.txt'}") == "words:glove.txt"


@pytest.mark.parametrize(
    ("source", "arrays", "message"),
    [
        ("clustered:many", {}, "a size is ROWS"),
        ("flat:0", {}, "at least 1 row"),
        ("flat:999999999m", {}, "is available"),
        ("words", {}, "words:PATH"),
        ("words:{}", {}, "one spaCy model"),
        ("{}/absent", {}, "no built-in workload"),
        ("{}/items.npy", {"items": ROWS}, "--queries"),
        ("{}", {"features": ROWS}, "no queries.npy"),
        ("{}", {"features": ROWS, "queries": ROWS[:, :2]}, "queries has width 2"),
        ("{}", {"features": ROWS * np.nan, "queries": ROWS}, "holds NaN"),
        ("{}", {"features": ROWS, "queries": ROWS, "bias": ROWS[0]}, "bias must have shape"),
        ("{}", {"features": ROWS.astype(object), "queries": ROWS}, "not a whole .npy file of numbers"),
    ],
)
def test_a_bad_workload_is_refused_with_its_cause(tmp_path, source, arrays, message):
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    with pytest.raises(SoftdrawError, match=message):
        opened(source.format(tmp_path))


class Tokenizer:
    mask_token_id = 0

    def __call__(self, text):
        return {"input_ids": [len(word) for word in text.split()]}


class LanguageModel(torch.nn.Module):
    """A position's hidden state is its token's embedding."""

    def __init__(self, has_bias):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(40, 4), torch.nn.Linear(4, 40, bias=has_bias)

    def get_output_embeddings(self):
        return self.head

    def forward(self, input_ids):
        return self.head(self.embedding(input_ids))


@pytest.mark.parametrize(("kind", "masked"), [("gpt2", False), ("xlmr", True)])
def test_a_language_model_gives_its_output_layer_and_hidden_states(monkeypatch, kind, masked):
    model, asked = LanguageModel(has_bias=masked), {}
    stand_in = types.SimpleNamespace(AutoTokenizer=types.SimpleNamespace(from_pretrained=lambda *_, **__: Tokenizer()))
    loader = types.SimpleNamespace(from_pretrained=lambda name, **options: asked.update(options, name=name) or model)
    setattr(stand_in, "AutoModelForMaskedLM" if masked else "AutoModelForCausalLM", loader)
    monkeypatch.setitem(sys.modules, "transformers", stand_in)
    workload = language_models.output_layer(kind, "a folder", seed=0, n_queries=10)
    assert asked == {"name": "a folder", "use_safetensors": True, "trust_remote_code": False}
    np.testing.assert_array_equal(workload.features, model.head.weight.detach())
    assert (workload.bias is not None) == masked
    matches = (workload.queries[:, None] == model.embedding.weight.detach().numpy()).all(axis=2)
    assert matches.sum(axis=1).tolist() == [1] * 10
    assert matches[:, Tokenizer.mask_token_id].tolist() == [masked] * 10


def test_a_language_model_without_transformers_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SoftdrawError, match=r"softdraw\[bench-models\]"):
        opened("gpt2")
