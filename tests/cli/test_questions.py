"""`softdraw sample` and `softdraw partition`, against the dense float64 softmax."""

import csv

import numpy as np
import pytest
from scipy import special

import softdraw
from cli.running import BIAS, FEATURES, QUERIES, column, records, refusal, run
from softdraw._base.ownership import can_change
from support.models import logits_of, require_law


def rows_of(found):
    return [int(str(one).removeprefix("w")) for one in column(found, "id")]


def like(*rows):
    mean = FEATURES[list(rows)].mean(axis=0, dtype=float)
    return 4 * mean / (mean @ mean)


@pytest.mark.parametrize(
    ("source", "bias", "guarantee"),
    [
        ("words.txt --like w1 w2", None, "exact"),
        ("rows.npy --backend quantized --like 1 --like 2", None, "certified"),
        ("index --like w1 w2", BIAS, "certified"),
    ],
)
def test_draws_like_some_items_follow_the_softmax_over_the_others(source, bias, guarantee):
    found = records(f"sample {source} -n 5000 --temperature 1.5 --seed 0")
    logits = logits_of(FEATURES, like(1, 2), bias, 1.5)
    logits[[1, 2]] = -np.inf
    assert set(column(found, "guarantee")) == {guarantee}
    assert column(found, "logit") == pytest.approx(logits[rows_of(found)], abs=1e-4)
    require_law(rows_of(found), logits)  # false-alarm rate 1e-9
    with pytest.raises(AssertionError, match="do not follow their distribution"):
        require_law(rows_of(found), 1.5 * logits)


def test_a_saved_index_gives_the_librarys_seeded_draws():
    found = records("sample index --queries queries.npy -n 3 --seed 7 --verify")
    assert column(found, "id") == softdraw.load("index").sample(QUERIES.astype("f4"), 3, seed=7).ids.ravel().tolist()
    assert [(row["query"], row["draw"], row["version"]) for row in found] == [(*at, 0) for at in np.ndindex(8, 3)]


def test_table_csv_and_json_agree():
    line = "sample words.txt --like w1 -n 4 --seed 1"
    header, *table = (row.split() for row in run(line).stdout.splitlines())
    assert header == ["query", "draw", "id", "logit", "guarantee"]
    from_csv = column(csv.DictReader(run(line, "--csv").stdout.splitlines()), "id")
    assert [row[2] for row in table] == from_csv == column(records(line), "id")


def test_temperature_zero_gives_the_best_items():
    found = records("sample words.txt --like w5 --keep-liked -n 30 --slate --temperature 0")
    assert rows_of(found) == np.argsort(-logits_of(FEATURES, like(5)))[:30].tolist()
    assert 5 in rows_of(found)


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ("--allow w1 w2 w3", [1, 2, 3]),
        ("--allow-file ids.txt --allow w9 --exclude w2", [1, 3, 9]),
        ("--allow w1 w4 w5 --exclude-file ids.txt --exclude w5", [4]),
    ],
)
def test_filters_apply_to_draws_and_to_the_partition(flags, left):
    question = f"words.txt --queries queries.npy {flags}"
    slates = np.reshape(rows_of(records(f"sample {question} --slate -n {len(left)}")), (8, -1))
    assert np.sort(slates).tolist() == [left] * 8
    due = special.logsumexp(logits_of(FEATURES[left], QUERIES), axis=1)
    assert column(records(f"partition {question}"), "log_partition") == pytest.approx(due, abs=1e-5)


def test_propensities_follow_the_temperature_the_bias_and_the_filters():
    question = "logits.csv --bias-column b --queries one.npy --temperature 0.5 --exclude a"
    found = records(f"sample {question} -n 500 --seed 0 --propensities --inverse-propensity")
    assert {row["id"]: round(row["probability"], 3) for row in found} == {"b": 0.867, "c": 0.117, "d": 0.016}
    assert all(row["served"] and row["inverse_propensity"] * row["probability"] == pytest.approx(1) for row in found)


def test_a_slates_propensities_are_plackett_luce():
    found = records("sample index --like w1 -n 5 --slate --propensities --inverse-propensity --rtol 0 --seed 2")
    logits, due = logits_of(FEATURES, like(1), BIAS), []
    logits[1] = -np.inf
    for row in rows_of(found):
        due.append(logits[row] - special.logsumexp(logits))
        logits[row] = -np.inf
    assert column(found, "slot") == [0, 1, 2, 3, 4]
    assert column(found, "log_prob") == pytest.approx(due, abs=1e-4)
    assert column(found, "prefix_log_prob") == pytest.approx(np.cumsum(due), abs=1e-4)
    assert column(found, "inverse_propensity") == pytest.approx(np.exp(-np.cumsum(due)), rel=1e-4)


def test_approximate_draws_have_no_propensities(tmp_path):
    line = "sample words.txt --backend hskm --option leaf_size=16 --like w1"
    assert set(column(records(line), "guarantee")) == {"approximate"}
    assert "--propensities needs exact or certified draws" in refusal(
        line, "--propensities", "-o", tmp_path / "out.csv"
    )
    assert not list(tmp_path.iterdir())


@pytest.fixture
def builds(monkeypatch):
    """The arguments of every LogLinear that is built."""
    calls, build = [], softdraw.LogLinear.__init__

    def noted(self, features, **given):
        calls.append(given | {"features": features})
        build(self, features, **given)

    monkeypatch.setattr(softdraw.LogLinear, "__init__", noted)
    return calls


@pytest.mark.parametrize("line", ["sample {} --like w1 -n 9", "partition {} --like w1", "fit {} --observed w1 w2"])
def test_a_seed_repeats_the_whole_run_and_seeds_only_a_new_index(line, builds):
    new = line.format("words.txt --backend quantized")
    assert records(new, "--seed", 1) == records(new, "--seed", 1)
    for flags in ("--seed 2", "--seed 2 --index-seed 7", ""):
        run(f"{new} {flags}")
    run(line.format("index --seed 1"))
    first, again, other, chosen, fresh = builds
    assert first["seed"] == again["seed"] != other["seed"]
    assert chosen["seed"] == 7
    assert "seed" not in fresh
    assert not any(can_change(build["features"]) for build in builds), "the model would copy them"


def test_a_partition_that_a_gumbel_mips_cannot_hold_is_refused():
    failed = run("partition gumbel --like w1 --keep-liked --temperature 1e-4", code=2)
    assert (failed.stdout, "beyond float64" in failed.stderr) == ("", True)


def test_partition_is_exact_or_within_its_error():
    due = special.logsumexp(logits_of(FEATURES, QUERIES, BIAS, 2.0), axis=1)
    exact = records("partition index --queries queries.npy --temperature 2 --rtol 0")
    assert column(exact, "log_partition") == pytest.approx(due, abs=1e-5)
    assert set(column(exact, "guarantee")) == {"exact"}
    for row, value in zip(records("partition index --queries queries.npy --temperature 2 --seed 0"), due, strict=True):
        assert abs(row["log_partition"] - value) <= 6.5 * row["stderr"] + 1e-5
        assert row["stderr"] < 0.05


def test_a_gumbel_mips_folder_answers_both_commands():
    model, question = softdraw.load("gumbel"), "gumbel --queries queries.npy --seed 3"
    assert column(records(f"sample {question} -n 2"), "id") == model.sample(QUERIES, 3).ids[:, :2].ravel().tolist()
    due = -np.log(model.inverse_partition(QUERIES, 3).value)
    assert column(records(f"partition {question}"), "log_partition") == pytest.approx(due, abs=1e-4)
    assert "cannot leave out the items of --like; add --keep-liked" in refusal("sample gumbel --like w1")
    assert run("sample gumbel --like w1 --keep-liked").stderr == ""


def test_ids_that_look_like_flags_or_numbers_can_be_named(tmp_path):
    (tmp_path / "odd.csv").write_text("id,x,y\n-x,1,0\n007,1,1\n-5,0,1\n7,2,2\n")
    found = records("sample", tmp_path / "odd.csv", "--like=-x", "--exclude", "-5", "7", "-n", 20)
    assert set(column(found, "id")) == {"007"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sample", "Missing argument 'FILE'"),
        ("sample --like w1 words.txt", "Put it first"),
        ("sample missing.txt --like w1", "missing.txt"),
        ("sample . --like w1", "is a folder"),
        ("sample nan.npy --like 0", "NaN"),
        ("sample words.txt", "either --like ID... or --queries"),
        ("sample words.txt --like w1 --queries queries.npy", "either --like ID... or --queries"),
        ("sample words.txt --like -n 3", "--like needs at least one id"),
        ("sample words.txt --like nobody", "--like holds 'nobody'"),
        ("sample words.txt --like 'a\x1b[2J\nb'", r"a\x1b[2J\nb"),
        ("sample rows.npy --like w1", "ids are whole numbers"),
        ("sample rows.npy --like 99999999999999999999", "64 bits"),
        ("sample logits.csv --bias-column b --like a c", "average to zero"),
        ("sample words.txt --like w1 -n 0", "--n-samples"),
        ("sample words.txt --like w1 -n 1000000000000000", "of memory"),
        ("sample words.txt --like w1 -n 1000000000000000 --slate", "599"),
        ("sample words.txt --like w1 --slate -n 3 --allow w2 w3", "only 2 distinct items"),
        ("sample words.txt --like w1 --allow w1", "possible"),
        ("sample words.txt --like w1 --temperature -1", "--temperature must be"),
        ("sample words.txt --like w1 --temperature nan", "--temperature must be"),
        ("sample words.txt --like w1 --rtol 0.1", "--rtol needs --propensities"),
        ("sample words.txt --like w1 --json --csv", "not both"),
        ("sample words.txt --like w1 --colour", "--colour"),
        ("sample words.txt --like w1 --exclude-file missing.txt", "missing.txt"),
        ("sample words.txt --queries one.npy", "width 1, but the model has width 16"),
        ("sample words.txt --queries nan.npy", "NaN"),
        ("sample words.txt --queries queries.npy --keep-liked", "--keep-liked needs --like"),
        ("sample words.txt --like w1 --backend nothing", "nothing"),
        ("sample words.txt --like w1 --option bits=8", "name it with --backend"),
        ("sample words.txt --like w1 --backend lsh --option bits", "KEY=VALUE"),
        ("sample words.txt --like w1 --backend lsh --option bits=many", "bits"),
        ("sample words.txt --like w1 --backend lsh --option colour=1", "unknown key 'colour'"),
        ("sample index --like w1 --key rows", "--key is for a vector file"),
        ("sample gumbel --queries queries.npy --slate", "neither slates nor propensities"),
        ("sample gumbel --queries queries.npy -n 21", "built for 20 draws"),
        ("sample gumbel --queries queries.npy --exclude w1", "cannot exclude or allow"),
        ("sample gumbel --queries queries.npy --backend lsh", "only `softdraw build`"),
        ("partition index --like w1 --temperature 0", "temperature"),
        ("partition index --like w1 --rtol nan", "rtol"),
        ("partition gumbel --queries queries.npy --rtol 0", "--rtol does not apply"),
    ],
)
def test_bad_input_is_one_line(line, message):
    assert message in refusal(line)
