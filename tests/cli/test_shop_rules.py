"""Attributes, rules, columns for each query and shards, from `softdraw build` to the rows of `softdraw sample`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import softdraw
from cli.running import FEATURES, QUERIES, WORDS, column, records, refusal, run
from softdraw._cli import query_options, sample_job
from support.models import logits_of

ROWS = np.arange(len(FEATURES))
ITEMS = pd.DataFrame(
    {
        "sku": WORDS,
        "brand": np.array(["a", "b", "NA", "Smith, Jones", "007", None])[ROWS % 6],
        "price": np.where(ROWS % 11, ROWS % 40 + 0.5, np.nan),
        "ad": ROWS % 7 == 0,
    }
)
USERS = pd.DataFrame(
    {
        "user_id": [f"u{row}" for row in range(8)],
        "heat": [1, 0.5, 2, 1.5, 1, 0.25, 3, 1],
        "likes": ["a", "NA", "007", "Smith, Jones", "b", "a", "a", "b"],
        "ad": [False, True] * 4,
    }
)
OWN = "--temperature-column heat --match-column brand=likes --match-column ad"
RULES = "--match price=..30 --at-most brand=2 --slot 1:ad=true --slot 1:price=5.. --epsilon 0.25"
EVERY_COLUMN = "--propensities --inverse-propensity --position-prob"


def with_vectors(table, vectors):
    return table.join(pd.DataFrame(vectors).add_prefix("d"))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with_vectors(ITEMS, FEATURES).to_csv(folder / "items.csv", index=False)
    run(
        "build", folder / "items.csv", "--attributes", "brand,price,ad", "--backend", "quantized", "-o", folder / "shop"
    )
    return folder


@pytest.fixture(autouse=True)
def job_folder(in_user_folder, user_files, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(query_options, "_QUERIES_A_BATCH", 5)
    for path in (*shop.iterdir(), user_files / "gumbel", user_files / "index", user_files / "queries.npy"):
        Path(path.name).symlink_to(path)
    with_vectors(USERS, QUERIES).to_csv("users.csv", index=False)


def slates(line):
    """Return the rows of a job, with each item's attributes."""
    return pd.DataFrame(records(line)).join(ITEMS.assign(row=ROWS).set_index("sku"), on="id")


def test_attributes_are_listed_and_outlast_a_new_index():
    kinds = {"brand": "text", "price": "number", "ad": "boolean"}
    assert records("info items.csv --attributes brand,price,ad")[0]["attributes"] == kinds
    assert records("build shop --backend naive -o again")[0]["attributes"] == kinds
    again = softdraw.load("again")
    assert (again.width, again.fingerprint) == (16, softdraw.load("shop").fingerprint)
    assert again.attributes["brand"][:6].tolist() == ["a", "b", "NA", "Smith, Jones", "007", None]
    assert records("info index")[0]["attributes"] == {}


@pytest.mark.parametrize(
    ("flags", "passes"),
    [
        ("--match brand=007", ITEMS.brand == "007"),
        ("""--match 'brand=NA, "Smith, Jones"'""", ITEMS.brand.isin(["NA", "Smith, Jones"])),
        ("--match price=10.5..25.5 --match ad=TRUE", ITEMS.price.between(10.5, 25.5) & ITEMS.ad),
        ("--match price=-1..3", ITEMS.price <= 3),
        ("--match price=38..", ITEMS.price >= 38),
        ("--match price=1.5,2.5", ITEMS.price.isin([1.5, 2.5])),
    ],
)
def test_match_applies_to_draws_and_to_the_partition(flags, passes):
    question = f"items.csv --attributes brand,price,ad --queries queries.npy {flags}"
    found = slates(f"sample {question} --slate -n {passes.sum()}")
    assert found.groupby("query")["row"].agg(set).tolist() == [set(ROWS[passes])] * 8
    due = special.logsumexp(logits_of(FEATURES[passes], QUERIES), axis=1)
    assert column(records(f"partition {question} --rtol 0"), "log_partition") == pytest.approx(due, abs=1e-4)


def test_a_value_that_no_item_has_gets_a_warning():
    assert "--match: no item has 'B' as its 'brand'" in run("sample shop --like w1 --match brand=a,B").stderr


@pytest.mark.parametrize("queries", ["users.csv", "semicolons.csv", "users.parquet", "users.jsonl"])
def test_each_user_has_their_own_temperature_and_match_beside_the_shared_one(queries):
    users = with_vectors(USERS, QUERIES)
    users.to_csv("semicolons.csv", sep=";", decimal=",", index=False)
    users.to_parquet("users.parquet")
    users.to_json("users.jsonl", orient="records", lines=True)
    shared = "--match price=..30 --match ad=true,false"
    found = slates(f"sample shop --queries {queries} {OWN} {shared} -n 3 --propensities --rtol 0")
    for (_, drawn), user, theta in zip(found.groupby("query"), USERS.itertuples(), QUERIES, strict=True):
        logits = logits_of(FEATURES, theta, None, user.heat)
        logits[~((ITEMS.brand == user.likes) & (ITEMS.ad == user.ad) & (ITEMS.price <= 30))] = -np.inf
        assert drawn["log_prob"].tolist() == pytest.approx(special.log_softmax(logits)[drawn["row"]], abs=1e-3)


def test_a_cell_may_hold_a_range_or_a_typed_list():
    users = pd.DataFrame({"id": [1, 2], "brand": [["a", "b"], ["NA"]], "price": ["..3", "5.5"]})
    with_vectors(users, QUERIES[:2]).to_parquet("users.parquet")
    line = "sample shop --queries users.parquet --match-column brand --match-column price --slate -n 600 --short pad"
    found = slates(line)
    due = ROWS[ITEMS.brand.isin(["a", "b"]) & (ITEMS.price <= 3)], ROWS[(ITEMS.brand == "NA") & (ITEMS.price == 5.5)]
    assert [set(found["row"][found["query"] == user]) for user in (1, 2)] == list(map(set, due))


def test_an_empty_cell_is_an_error_until_a_flag_says_what_it_means():
    users = USERS[:2].assign(heat=[1, "NA"], likes=["a", None])
    with_vectors(users, QUERIES[:2]).to_csv("users.csv", index=False)
    line = f"sample shop --queries users.csv {OWN} --slate -n 20"
    assert "column 'heat', query 'u1': the cell is empty; --temperature" in refusal(line)
    assert "column 'likes', query 'u1': the cell is empty; with --empty-match any" in refusal(line, "--temperature", 0)
    found = slates(f"{line} --temperature 0 --empty-match any")
    best = np.argsort(-np.where(ITEMS.ad, logits_of(FEATURES, QUERIES[1]), -np.inf))[:20]
    assert (set(found["brand"][:20]), found["row"][20:].tolist()) == ({"a"}, best.tolist())


@pytest.mark.parametrize(
    ("cell", "message"), [("tea", "for query 'ann', with brand='tea'"), ("cafe\u0301", "in another Unicode form")]
)
def test_a_cell_that_matches_no_item_is_named(cell, message):
    Path("cafes.csv").write_text("id,brand,x\na,caf\xe9,0.5\n", encoding="utf-8")
    Path("users.csv").write_text(f"id,brand,x\nann,{cell},0.5\n", encoding="utf-8")
    assert message in refusal("sample cafes.csv --attributes brand --queries users.csv --match-column brand")


def test_a_user_at_temperature_zero_gets_the_best_items_for_certain():
    with_vectors(USERS.assign(heat=[0, 1] * 4), QUERIES).to_csv("users.csv", index=False)
    found = slates(f"sample shop --queries users.csv {OWN} --slate -n 3 {EVERY_COLUMN}")
    logits = np.where((ITEMS.brand == "a") & ~ITEMS.ad, logits_of(FEATURES, QUERIES[0]), -np.inf)
    assert found["row"][:3].tolist() == np.argsort(-logits)[:3].tolist()
    assert found[["probability", "inverse_propensity", "position_prob"]][:3].to_numpy() == pytest.approx(1)
    assert (found["probability"][3:6] < 1).all()


def test_every_column_follows_the_rules_of_the_draws():
    found = slates(f"sample shop --queries queries.npy --slate -n 5 {RULES} {EVERY_COLUMN} --rtol 0.01 --seed 0")
    for (_, slate), theta in zip(found.groupby("query"), QUERIES, strict=True):
        due = []
        for slot, row in enumerate(slate["row"]):
            counts = slate["brand"][:slot].value_counts()
            allowed = (ITEMS.price <= 30) & ~ITEMS.brand.isin(counts.index[counts >= 2])
            allowed &= ~np.isin(ROWS, slate["row"][:slot]) & ((slot != 1) | (ITEMS.ad & (ITEMS.price >= 5)))
            assert allowed[row]
            chances = special.softmax(np.where(allowed, logits_of(FEATURES, theta), -np.inf))
            due.append(0.75 * chances[row] + 0.25 / allowed.sum())
        assert slate["probability"].tolist() == pytest.approx(due, rel=0.07)
        assert slate["inverse_propensity"].tolist() == pytest.approx(1 / np.cumprod(due), rel=0.35)
    rules = {"at_most": {"brand": 2}, "slots": {1: {"ad": True, "price": slice(5, None)}}, "epsilon": 0.25}
    ids = found["id"].to_numpy().reshape(8, 5)
    due = softdraw.load("shop").position_prob(QUERIES, ids, match={"price": slice(30)}, rtol=0.01, seed=1, **rules)
    error = np.hypot(found["position_prob_stderr"], due.stderr.ravel())
    assert (abs(found["position_prob"] - due.value.ravel()) <= 7 * error + 1e-4 * due.value.ravel()).all()


def test_a_dead_end_is_a_short_slate():
    line = "sample shop --like w1 --slate -n 3 --match brand=a,b --at-most brand=1"
    assert "only 2 distinct items are possible for query 'w1' under the slate's rules" in refusal(line)
    assert sorted(slates(f"{line} --short pad")["brand"]) == ["a", "b"]


@pytest.mark.parametrize("source", ["shop", "items.csv --attributes brand,price,ad"])
@pytest.mark.parametrize("flags", ["", RULES, "--temperature-column heat --match-column brand=likes"])
def test_shards_together_give_the_rows_of_one_run(source, flags, monkeypatch):
    random = np.random.default_rng(0)
    users = USERS.sample(23, replace=True, random_state=0).assign(user_id=range(23)).reset_index(drop=True)
    with_vectors(users, random.normal(size=(23, 16))).to_parquet("users.parquet")
    pairs = [(user, WORDS[row]) for user in range(23) for row in random.choice(600, user % 4 * 40)]
    pd.DataFrame(pairs, columns=["user_id", "item_id"]).to_parquet("seen.parquet")
    line = f"sample {source} --queries users.parquet --queries-vector-columns d* --exclude-pairs seen.parquet {flags}"
    line += f" --slate -n 3 {EVERY_COLUMN} --rtol 0.1 --seed 3"
    monkeypatch.setattr(sample_job, "_QUERIES_A_RUN", 4)
    monkeypatch.setattr(sample_job, "_ITEMS_A_BATCH", 100)  # so that long histories split some runs
    whole = records(line, "--threads", 1)
    assert len(whole) == 3 * 23
    for total in (2, 7):
        for number in range(total):
            own = [row for row in whole if row["query"] // 4 % total == number]
            assert records(line, "--shard", f"{number}/{total}", "--threads", 2) == own
    assert "warning" not in run(line, "--shard", "1/2").stderr


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["naive", "quantized"])
def test_threads_and_shards_change_no_row_where_batches_take_their_quickest_route(backend):
    random = np.random.default_rng(0)
    np.save("rows.npy", random.normal(size=(30_000, 64)).astype("f4") / 8)
    np.save("users.npy", random.normal(size=(600, 64)))
    line = f"sample rows.npy --backend {backend} --queries users.npy --slate -n 3 --propensities --seed 0"
    shards = [records(line, "--shard", f"{number}/2", "--threads", 2 + number) for number in (0, 1)]
    assert [len(rows) for rows in shards] == [3 * (256 + 88), 3 * 256]
    assert sorted(shards[0] + shards[1], key=lambda row: row["query"]) == records(line, "--threads", 1)


@pytest.mark.parametrize("flags", [f"shop --queries users.csv {OWN} --slate {EVERY_COLUMN} --epsilon 0.1", "gumbel"])
def test_an_empty_shard_writes_the_columns_of_the_others(flags):
    line = f"sample {flags} -n 2 --seed 0" + ("" if "--queries" in flags else " --queries queries.npy")
    for name in ("0.parquet", "9.parquet", "0.csv", "9.csv", "9.jsonl"):
        run(line, "--shard", f"{name[0]}/10", "-o", name)
    pd.testing.assert_frame_equal(pd.read_parquet("9.parquet"), pd.read_parquet("0.parquet")[:0])
    assert Path("9.csv").read_text().splitlines() == Path("0.csv").read_text().splitlines()[:1]
    assert Path("9.jsonl").read_text() == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("shop --like w1 --match colour=red", "'colour', which is not an attribute: the model has 'brand' (text)"),
        ("index --like w1 --match brand=a", "have no attributes; --attributes"),
        ("shop --like w1 --attributes brand", "--attributes is for a vector file"),
        ("shop --like w1 --match brand", "--match takes NAME=VALUE"),
        ("shop --like w1 --match brand=a --match brand=b", "gives 'brand' twice"),
        ("shop --like w1 --match 'brand=Smith, Jones'", "may be one value or several"),
        ("shop --like w1 --match brand=1..5", "a range needs numbers"),
        ("shop --like w1 --match price=cheap", "'cheap' is not a number"),
        ("shop --like w1 --match price=1,000..2,000", "is not a range"),
        ("shop --like w1 --match price=1...5", "is not a range"),
        ("shop --like w1 --match price=25..10", "runs backwards"),
        ("shop --like w1 --match ad=1", "'1' is not true or false"),
        ("shop --like w1 --at-most brand=2", "--at-most needs --slate"),
        ("shop --like w1 --slate --at-most brand=0", "at least 1"),
        ("shop --like w1 --slate --at-most colour=1", "--at-most names 'colour'"),
        ("shop --like w1 --slate --slot ad=true", "--slot takes S:NAME=VALUE"),
        ("shop --like w1 --slate -n 3 --slot 3:ad=true", "slots count from 0"),
        ("shop --like w1 --epsilon nan", "--epsilon must be from 0 to 1"),
        ("shop --like w1 --position-prob", "needs --slate"),
        ("shop --like w1 --match-column brand", "--match-column needs --queries"),
        ("shop --like w1 --shard 0/2", "--shard needs --queries"),
        ("shop --queries queries.npy --shard 4/4", "the last is 3/4"),
        ("shop --queries queries.npy --shard 0/0", "--shard takes I/N"),
        ("shop --queries queries.npy --temperature-column 0", "--temperature-column needs a table"),
        ("shop --queries users.csv --temperature-column t", "no column 't' for --temperature-column; its columns"),
        ("shop --queries users.csv --temperature-column likes", "query 'u0': a temperature must be"),
        ("shop --queries users.csv --match-column price=likes", "column 'likes', query 'u0': 'a' is not a number"),
        ("shop --queries users.csv --match-column likes", "'likes', which is not an attribute"),
        ("gumbel --queries queries.npy --match brand=a", "GumbelMIPS, which has no attributes"),
        ("gumbel --queries queries.npy --epsilon 0.1", "GumbelMIPS does not take --epsilon"),
        ("gumbel --queries users.csv --temperature-column heat", "GumbelMIPS does not take --temperature-column"),
    ],
)
def test_bad_input_is_named(line, message):
    assert message in run(f"sample {line}", code=2).stderr.splitlines()[-1]


def test_a_gumbel_model_is_not_built_with_attributes():
    assert "keeps no attributes" in refusal("build items.csv --attributes brand,price,ad --gumbel -o paper")
