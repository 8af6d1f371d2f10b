"""`softdraw build`, `softdraw info` and `softdraw audit`."""

import shutil

import numpy as np
import pytest

import softdraw
from cli.running import BIAS, FEATURES, QUERIES, WORDS, records, refusal, run
from softdraw._storage import verification


def assert_facts(found, **due):
    (facts,) = found
    assert {name: facts.get(name) for name in due} == due


def test_build_saves_what_the_library_would(tmp_path):
    found = records("build words.txt --backend quantized --index-seed 3 --typical-queries queries.npy -o", tmp_path)
    assert_facts(found, n_items=600, width=16, ids="text", guarantee="certified", seed=3, n_typical_queries=8, format=3)
    assert found == records("info", tmp_path)
    assert found[0]["bytes"] == sum(path.stat().st_size for path in tmp_path.glob("data-*/**/*.*"))
    model = softdraw.LogLinear(FEATURES, ids=WORDS, backend="quantized", typical_queries=QUERIES, seed=3)
    assert np.array_equal(softdraw.load(tmp_path).sample(QUERIES, 9, seed=0).ids, model.sample(QUERIES, 9, seed=0).ids)


def test_build_takes_the_reading_flags(tmp_path):
    assert_facts(records("build logits.csv --bias-column b -o", tmp_path), backend="naive", requested_backend="auto")
    assert softdraw.load(tmp_path).bias.tolist() == [0, -0.5, 0, -2]


def test_building_from_an_index_compacts_it(tmp_path):
    model = softdraw.load("index")
    model.remove(WORDS[:10])
    model.save(tmp_path)
    assert_facts(records("info", tmp_path), n_items=590, n_rows=600, n_added=0, version=1)
    assert_facts(records("build", tmp_path, "-o", tmp_path), n_items=590, n_rows=590, n_added=None, version=2)
    assert np.array_equal(softdraw.load(tmp_path).bias, BIAS[10:])


def test_a_new_index_keeps_what_the_flags_do_not_change(tmp_path):
    run("build index --backend lsh --option bits=64 --typical-queries queries.npy -o", tmp_path)
    assert_facts(records("info", tmp_path), backend="lsh", has_bias=True)
    assert records("info", tmp_path)[0]["seed"] != 4
    again = records("build", tmp_path, "--index-seed", 0, "-o", tmp_path)
    assert_facts(again, backend="lsh", options={"bits": 64}, seed=0, n_typical_queries=8)
    assert_facts(records("build", tmp_path, "--backend", "auto", "-o", tmp_path), backend="naive", options={})


def test_build_makes_a_gumbel_mips(tmp_path):
    found = records("build index --gumbel --n-samples 3 -o", tmp_path)
    assert_facts(found, model="GumbelMIPS", backend="naive", guarantee="approximate", n_samples=3, pool_factor=5)
    assert_facts(records("build", tmp_path, "--gumbel", "--pool-factor", 2, "-o", tmp_path), n_samples=3, pool_factor=2)
    assert softdraw.load(tmp_path).sample(QUERIES[0]).ids.shape == (3,)


def test_info_describes_files_and_prints_a_table():
    assert_facts(records("info words.txt"), n_items=600, width=16, ids="text", first_ids=WORDS[:5], has_bias=False)
    assert_facts(records("info rows.npy"), ids="rows")
    assert ["checked", "checksums"] in [line.split() for line in run("info index --verify").stdout.splitlines()]
    assert len(run("info gumbel --csv").stdout.splitlines()) == 2


def test_damage_is_found_and_never_saved_again(tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "_LARGEST_ALWAYS_CHECKED", 0)
    folder = shutil.copytree("index", tmp_path / "index")
    (path,) = folder.glob("data-*/features.npy")
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    assert_facts(records("info", folder), checked="sizes")
    new = tmp_path / "new"
    assert len(records("sample --like=w1 -n 2 --no-verify", folder)) == 2
    readers = (["info --verify"], ["sample --like=w1"], ["sample --like=w1 --verify"])
    for arguments in (*readers, ["build --no-verify -o", new], ["audit --no-verify -o", new]):
        assert "features.npy is damaged" in refusal(*arguments, folder)
    assert not new.exists()


def test_audit_reports_the_librarys_errors():
    options = "--option bits=2 --option effort=0.1"
    found = records(f"audit words.txt --backend lsh {options} --index-seed 0 --queries queries.npy --temperature 0.5")
    model = softdraw.LogLinear(FEATURES, backend="lsh", options={"bits": 2, "effort": 0.1}, seed=0)
    due = model.audit(QUERIES, temperature=0.5).mean_tv
    assert due > 0.01
    assert_facts(found, backend="lsh", guarantee="approximate", n_queries=8, mean_tv=pytest.approx(due, abs=1e-6))
    assert_facts(records("audit index"), guarantee="certified", n_queries=64, max_tv=0, additive_error=0, recall=1)


def test_audit_tunes_and_saves(tmp_path):
    (found,) = records("audit index --queries queries.npy --max-tv 1e-9 -o", tmp_path)
    assert found["mean_tv"] <= 1e-9
    assert_facts(records("info", tmp_path), guarantee=found["guarantee"], settings=found["settings"] or None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build words.txt", "--output"),
        ("build words.txt -o .", "is not a saved index and is not empty"),
        ("build words.txt -o rows.npy", "is not a folder"),
        ("build words.txt -o rows.npy/inside", "Not a directory"),
        ("build nan.npy -o new", "NaN"),
        ("build words.txt -o new --n-samples 3", "need --gumbel"),
        ("build words.txt -o new --gumbel --typical-queries queries.npy", "does not apply"),
        ("build words.txt -o new --gumbel --n-samples 1000000000000", "of memory"),
        ("build words.txt -o new --typical-queries one.npy", "width 1"),
        ("build gumbel -o new --backend lsh", "say --gumbel"),
        ("info missing", "missing"),
        ("audit index --max-quantile-tv 0.1", "--max-quantile-tv needs --max-tv"),
        ("audit index --queries queries.npy --max-tv 0.1 --max-quantile-tv 0.1 --quantile 2", "quantile must be"),
        ("info words.txt --verify", "--verify is for a saved index"),
        ("audit gumbel", "has no audit"),
        ("audit index --max-tv 0.1", "--max-tv needs --queries"),
        ("audit index --temperature 0", "--temperature must be"),
        ("audit index -o .", "is not a saved index and is not empty"),
        ("audit logits.csv --bias-column b --queries one.npy --max-tv 0.1", "needs at least 8"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(line, message, user_files):
    before = sorted(user_files.rglob("*"))
    assert message in refusal(line)
    assert sorted(user_files.rglob("*")) == before
