"""`softdraw sample` with --exclude-pairs and -o."""

import errno
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import softdraw
from cli.running import BIAS, FEATURES, QUERIES, WORDS, column, records, refusal, run
from softdraw._cli import histories, query_options, sample_job
from softdraw._loglinear.methods import SoftmaxModel
from support.models import logits_of, require_law

USERS = [f"u{row}" for row in range(len(QUERIES))]
# Each user but the last has seen their 20 likeliest items.
SEEN = np.argsort(-logits_of(FEATURES, QUERIES, BIAS), axis=1)[:-1, :20]
JOB = "sample index --queries users.parquet --exclude-pairs seen.parquet --slate -n 4"
READERS = {"parquet": pd.read_parquet, "csv": pd.read_csv, "jsonl": lambda path: pd.read_json(path, lines=True)}


@pytest.fixture(autouse=True)
def job_folder(in_user_folder, user_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(query_options, "_QUERIES_A_BATCH", 3)
    monkeypatch.setattr(sample_job, "_QUERIES_A_RUN", 3)
    for name in ("index", "gumbel", "rows.npy", "queries.npy"):
        Path(name).symlink_to(user_files / name)
    pd.DataFrame({"user_id": USERS, "vector": list(QUERIES)}).to_parquet("users.parquet")
    pairs = pd.DataFrame({"user_id": np.repeat(USERS[:-1], 20), "item_id": np.take(WORDS, SEEN.ravel())})
    pd.concat([pairs, pairs[:9]]).sample(frac=1, random_state=0).to_parquet("seen.parquet", index=False)


@pytest.mark.parametrize("suffix", READERS)
def test_each_user_gets_a_slate_without_their_history_and_with_its_propensities(suffix):
    result = run(f"{JOB} --exclude w0 w1 --propensities --rtol 0 --seed 0 -o slates.{suffix}")
    log, fingerprint = READERS[suffix](f"slates.{suffix}"), softdraw.load("index").fingerprint
    assert (log["query"].tolist(), log["slot"].tolist()) == (np.repeat(USERS, 4).tolist(), [0, 1, 2, 3] * 8)
    logits, due = logits_of(FEATURES, QUERIES, BIAS), []
    logits[:, :2] = logits[np.arange(7)[:, None], SEEN] = -np.inf
    for user, item in zip(map(USERS.index, log["query"]), map(WORDS.index, log["id"]), strict=True):
        due.append(logits[user, item] - special.logsumexp(logits[user]))
        logits[user, item] = -np.inf
    assert log["log_prob"].tolist() == pytest.approx(due, abs=1e-4)
    assert set(log["fingerprint"]) == {fingerprint}
    assert result.stdout == ""
    assert result.stderr.startswith("Wrote 32 rows for 8 queries")
    assert fingerprint in result.stderr


@pytest.mark.parametrize("pairs_at_once", [1, 1000])
def test_a_history_is_whole_however_its_pairs_are_split_among_records(pairs_at_once, monkeypatch):
    monkeypatch.setattr(histories, "_PAIRS_AT_ONCE", pairs_at_once)
    monkeypatch.setattr("softdraw._files.tables.arrow._BATCH_ROWS", 16)
    found = pd.DataFrame(records(f"{JOB} -n 600 --short pad")).groupby("query")["id"].agg(set)
    possible = set(np.compress(np.isfinite(BIAS), WORDS))
    assert [possible - slate for slate in found] == [*map(set, np.take(WORDS, SEEN).tolist()), set()]


def test_costly_columns_are_computed_only_under_their_own_flags(monkeypatch):
    for method in ("inverse_propensity", "position_prob"):
        monkeypatch.delattr(SoftmaxModel, method)
    free = ["probability", "log_prob", "stderr", "prefix_log_prob", "guarantee", "served", "version", "fingerprint"]
    assert list(records(f"{JOB} --propensities")[0]) == ["query", "slot", "id", "logit", *free]


def test_batches_do_not_share_their_noise():
    """The false-alarm rate is 1e-9. Batches that repeat the first one's draws are rejected."""
    np.save("same.npy", np.tile(QUERIES[0], (30, 1)))
    line = "sample index --queries same.npy -n 200 --seed 0"
    drawn = [WORDS.index(one) for one in column(records(line), "id")]
    require_law(drawn, logits := logits_of(FEATURES, QUERIES[0], BIAS))
    with pytest.raises(AssertionError, match="do not follow their distribution"):
        require_law(drawn[:600] * 10, logits)


def test_a_batch_is_bounded_by_its_histories_and_is_written_before_the_next_is_drawn(monkeypatch):
    sizes, sample = [], softdraw.LogLinear.sample

    def counted(self, thetas, *arguments, **given):
        sizes.append(len(thetas))
        return sample(self, thetas, *arguments, **given)

    monkeypatch.setattr(softdraw.LogLinear, "sample", counted)
    monkeypatch.setattr(sample_job, "_ITEMS_A_BATCH", 40)
    monkeypatch.setattr(
        "softdraw._cli.commands.sample.write_blocks", lambda blocks, _: [sizes.append("out") for _ in blocks]
    )
    run(JOB, "--threads", 1)
    assert sizes == [2, "out", 1, "out", 2, "out", 1, "out", 2, "out"]


def test_delisted_items_and_short_slates_need_not_fail_the_job():
    Path("seen.csv").write_text("user_id,item_id\nu4,w1\nu7,w1\nu4,gone\nu7,w2\nu7,w3\nnobody,w1\n")
    line = "sample index --queries users.parquet --exclude-pairs seen.csv --slate -n 3 --allow w1 w2 w3 -o out.parquet"
    assert "seen.csv holds 'gone', which is not an id in the model; --unknown ignore" in refusal(line)
    failed = run(line, "--unknown", "ignore", code=2)
    assert "only 2 distinct items are possible for query 'u4'; --short pad" in failed.stderr
    result = run(f"{line} --allow old --unknown ignore --short pad --propensities")
    slates = pd.read_parquet("out.parquet").groupby("query")["id"].agg(set).to_dict()
    assert slates == {user: {"w1", "w2", "w3"} for user in USERS[:-1]} | {"u4": {"w2", "w3"}}
    assert "seen.csv: ignored 1 of 6 item ids" in result.stderr
    assert "2 of 8 queries had too few possible items" in result.stderr


def test_a_job_with_nothing_to_serve_writes_typed_columns():
    run(f"{JOB} --allow w1 --exclude w1 --short pad --propensities -o out.parquet")
    log = pd.read_parquet("out.parquet")
    assert (len(log), log["slot"].dtype, log["probability"].dtype) == (0, np.int64, np.float64)


def test_text_and_integer_ids_match():
    Path("seen.csv").write_text("item_id,user_id\n1,007\n02,0\n")
    found = records("sample rows.npy --queries queries.npy --exclude-pairs seen.csv --allow 1 2 -n 30")
    assert [{row["id"] for row in found if row["query"] == query} for query in (0, 7)] == [{1}, {2}]
    Path("items.csv").write_text("id,x\n10,1\n11,1\n")
    Path("users.csv").write_text("id,x\n5,1\n")
    pd.DataFrame({"user_id": [5], "item_id": [10]}).to_parquet("seen.parquet")
    assert set(column(records("sample items.csv --queries users.csv --exclude-pairs seen.parquet -n 30"), "id")) == {
        "11"
    }


def test_pairs_that_match_no_query_are_reported():
    Path("seen.csv").write_text("user_id,item_id\nU0,w1\nu1,w1\nU0,w2\nu7.,w1\n")
    warning = run("sample index --queries users.parquet --exclude-pairs seen.csv").stderr
    assert "pairs of 2 of its query ids, which are not in --queries, such as 'U0'" in warning


def test_query_ids_past_int64_are_kept_wherever_they_come():
    ids = np.array([2**64 - 2, *range(7)], np.uint64)
    pd.DataFrame({"user_id": ids, "vector": list(QUERIES)}).to_parquet("users.parquet")
    run(line := "sample index --queries users.parquet -o out.parquet")
    assert pd.read_parquet("out.parquet")["query"].tolist() == ids.tolist()
    pd.DataFrame({"user_id": ids[::-1], "vector": list(QUERIES)}).to_parquet("users.parquet")
    run(line)
    assert pd.read_parquet("out.parquet")["query"].tolist() == ids[::-1].tolist()


@pytest.mark.parametrize("suffix", READERS)
def test_a_failed_job_leaves_the_old_output_and_nothing_else(suffix, monkeypatch):
    (output := Path(f"out.{suffix}")).write_text("yesterday")
    output.chmod(0o640)
    Path("late.csv").write_text("user_id,item_id\nu7,w1\n")
    before = set(Path().iterdir())
    assert "'u7'" in refusal("sample index --queries users.parquet --exclude-pairs late.csv --allow w1 -o", output)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        assert f"cannot write {output}: No space left on device" in refusal(JOB, "-o", output)
    assert (output.read_text(), set(Path().iterdir())) == ("yesterday", before)
    run(JOB, "-o", output)
    assert (len(READERS[suffix](output)), output.stat().st_mode & 0o777) == (32, 0o640)


def test_a_full_temporary_folder_is_named(monkeypatch, tmp_path):
    database = sqlite3.connect("")
    database.execute("PRAGMA max_page_count = 2")
    monkeypatch.setattr(histories.sqlite3, "connect", lambda _: database)
    monkeypatch.setenv("SQLITE_TMPDIR", str(tmp_path))
    assert f"pairs of seen.parquet in {tmp_path}: database or disk is full" in refusal(JOB)


def test_ids_are_inert_in_csv_and_unchanged_in_parquet():
    Path("items.csv").write_text("id,x,y\n=1+1,1,0\n")
    for suffix, due in {"csv": "'=1+1", "parquet": "=1+1"}.items():
        run(f"sample items.csv --like =1+1 --keep-liked -o out.{suffix}")
        assert READERS[suffix](f"out.{suffix}")[["query", "id"]].to_numpy().tolist() == [[due, due]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{JOB} -o out.xlsx", "must end in .parquet, .csv or .jsonl"),
        (f"{JOB} -o missing/out.csv", "does not exist"),
        (f"{JOB} -o out.csv --json", "give -o or --json"),
        (f"{JOB} -o seen.parquet", "the input seen.parquet"),
        (f"{JOB} -o ./users.parquet", "the input users.parquet"),
        (f"{JOB} -o index/out.csv", "the input index"),
        ("sample index --like w1 --exclude-pairs seen.parquet", "needs --queries"),
        ("sample index --queries users.parquet --exclude-pairs missing.csv", "missing.csv"),
        ("sample index --queries queries.npy --exclude-pairs seen.parquet", "ids of --queries are whole numbers"),
        ("sample rows.npy --queries users.parquet --exclude-pairs seen.parquet --unknown ignore", "whole numbers"),
        ("sample gumbel --queries users.parquet --exclude-pairs seen.parquet", "cannot exclude"),
    ],
)
def test_bad_input_is_one_line(line, message):
    assert message in refusal(line)
