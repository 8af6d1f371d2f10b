"""Every kind of shard, their ids, and saving."""

import json
import pickle
import subprocess
import sys

import dask.array
import numpy as np
import pytest

import softdraw
from softdraw import SoftdrawError
from softdraw.distributed import ShardedLogLinear, _repeats
from softdraw.distributed._shard import Shard

ROWS = np.arange(12, dtype=np.float32).reshape(6, 2) / 4


def ranking(model, **options):
    """Every id and its logit under θ = (1, 0), which ranks ROWS in reverse."""
    count = options.pop("count", len(model))
    draws = model.sample([1, 0], count, temperature=0, replace=False, **options)
    return draws.ids.tolist(), draws.logits.tolist()


def test_arrays_files_and_indexes_are_numbered_in_order(client, tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", ROWS[1:3])
    softdraw.LogLinear(ROWS[3:5], bias=[0, 10]).save(tmp_path / "index")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Shard, "open", lambda self: pytest.fail("the client opened a shard"))
    model = ShardedLogLinear([ROWS[:1].astype(float), "rows.npy", tmp_path / "index", ROWS[5:]], client=client)
    assert ranking(model) == ([4, 5, 3, 2, 1, 0], [12, 2.5, 1.5, 1, 0.5, 0])


def test_a_dask_array_gives_a_shard_for_each_chunk_of_rows(client):
    bias, ids = dask.array.from_array(np.array([9.0, 0, 0, 0, 0, 0]), chunks=5), np.array(list("abcdef"))
    model = ShardedLogLinear(dask.array.from_array(ROWS, chunks=((4, 0, 2), 1)), client=client, bias=bias, ids=ids)
    assert "in 2 shards" in repr(model)
    assert ranking(model) == (list("afedcb"), [9, 2.5, 2, 1.5, 1, 0.5])


def test_ids_and_bias_come_from_files(client, tmp_path):
    (tmp_path / "a.csv").write_text("id,x,y,boost\nant,1,0,0\nbee,2,0,5\n")
    (tmp_path / "b.csv").write_text("id,x,y,boost\ncat,3,0,0\n")
    (tmp_path / "ids.txt").write_text("dog\nelk\n")
    shards, ids = [tmp_path / "a.csv", tmp_path / "b.csv", ROWS[:2]], [None, None, tmp_path / "ids.txt"]
    model = ShardedLogLinear(shards, client=client, ids=ids, read_options={"bias_column": "boost"})
    assert ranking(model) == (["bee", "cat", "ant", "elk", "dog"], [7, 3, 1, 0.5, 0])
    assert ranking(model, count=2, allow={"dog", "cat", "bee"}, exclude=["bee"])[0] == ["cat", "dog"]
    with pytest.raises(SoftdrawError, match="exclude holds 'fox', which is not an id"):
        model.sample([1, 0], exclude=["cat", "fox"])


def test_a_saved_index_keeps_its_changes(client, tmp_path):
    changed = softdraw.LogLinear(ROWS[:3], ids=[10, 11, 12])
    changed.remove([10])
    changed.add([2**63], [[7, 0]])
    changed.save(tmp_path / "index")
    model = ShardedLogLinear([tmp_path / "index", ROWS[3:]], client=client, ids=[None, [10, 1, 2]])
    assert ranking(model)[0] == [2**63, 2, 1, 10, 12, 11]
    assert ranking(model, count=2, allow=np.array([1, 0, 0, 1, 0, 0], bool))[0] == [10, 11]


@pytest.mark.parametrize("name", [int, str])
def test_an_id_in_two_shards_is_found(client, monkeypatch, name):
    monkeypatch.setattr(_repeats, "_HASHES_IN_A_BUCKET", 100)
    ids = [[name(one) for one in range(start, 300, 3)] for start in range(3)]
    assert len(ShardedLogLinear([np.ones((100, 1))] * 3, client=client, ids=ids)) == 300
    ids[2][70] = name(42)
    with pytest.raises(SoftdrawError, match=f"the id {name(42)!r} is in both shard 0 and shard 2"):
        ShardedLogLinear([np.ones((100, 1))] * 3, client=client, ids=ids)


@pytest.mark.parametrize(
    ("shards", "arguments", "message"),
    [
        ([], {}, "shards is empty"),
        (ROWS, {}, "must be a list"),
        ("folder", {}, "ShardedLogLinear.load"),
        ([ROWS[:0]], {}, "every shard is empty"),
        ([ROWS, ROWS[0]], {}, "shard 1 must have shape"),
        ([ROWS, ROWS[:, :1]], {}, "shard 1 has width 1, but shard 0 has 2"),
        ([ROWS, ROWS * np.nan], {}, "shard 1: features row 0 holds NaN"),
        ([ROWS, "missing.npy"], {}, r"shard 1 \(.*missing.npy\)"),
        ([ROWS, ROWS], {"bias": np.full(12, -np.inf)}, "-inf in every row of every shard"),
        ([ROWS, ROWS], {"bias": np.zeros(6)}, r"bias must have shape \(12,\)"),
        ([ROWS, ROWS], {"bias": [np.zeros(6)]}, "1 entries for 2 shards"),
        ([ROWS, "rows.npy"], {"bias": np.zeros(12)}, "an array for each shard"),
        ([ROWS, ROWS], {"ids": [range(1, 7), None]}, "shard 1 has no ids, but shard 0 has"),
        ([ROWS, ROWS], {"ids": [range(6), range(6)]}, "is in both"),
        ([ROWS, ROWS], {"ids": [range(6), list("abcdef")]}, "all strings or all integers"),
        ([ROWS[:1], ROWS[:1]], {"ids": [[-1], [2**63]]}, "64-bit"),
        ([ROWS], {"backend": "unheard-of"}, "unheard-of"),
        ([ROWS], {"read_options": {"colour": 1}}, "read_options has 'colour'"),
        ([ROWS], {"client": "a name"}, "client must be a distributed.Client"),
        ([ROWS], {"client": None}, "there is no Dask client"),
    ],
)
def test_bad_shards_name_their_cause(client, shards, arguments, message):
    with pytest.raises(SoftdrawError, match=message):
        ShardedLogLinear(shards, **{"client": client, **arguments})


@pytest.mark.parametrize("ids", [None, np.arange(1200)[::-1]])
def test_a_loaded_model_repeats_the_saved_one(client, uneven, tmp_path, ids):
    saved = uneven.model(client, backend="quantized", ids=ids)
    saved.save(tmp_path)
    loaded = ShardedLogLinear.load(tmp_path, client=client, verify=True)
    assert repr(loaded) == repr(saved)
    assert np.array_equal(*(one.sample(uneven.queries, 30, seed=3).ids for one in (saved, loaded)))
    assert loaded.log_prob(uneven.theta, 745 if ids is None else ids[745]).value == -np.inf


def test_saving_replaces_a_model_whole_or_not_at_all(client, tmp_path):
    old, new = (ShardedLogLinear(shards, client=client) for shards in ([ROWS, ROWS], [ROWS[:2], ROWS[2:]]))
    old.save(tmp_path)
    new.save(tmp_path)
    old.close()
    with pytest.raises(SoftdrawError, match="closed"):
        old.save(tmp_path)
    assert ranking(ShardedLogLinear.load(tmp_path, client=client)) == ranking(new)
    assert len(list(tmp_path.glob("data-*"))) == 1


def test_wrong_and_damaged_folders_are_refused(client, tmp_path):
    ShardedLogLinear([ROWS, ROWS], client=client).save(tmp_path / "sharded")
    softdraw.LogLinear(ROWS).save(tmp_path / "plain")
    with pytest.raises(SoftdrawError, match=r"ShardedLogLinear\.load"):
        softdraw.load(tmp_path / "sharded")
    with pytest.raises(SoftdrawError, match="is not a sharded model"):
        ShardedLogLinear.load(tmp_path / "plain", client=client)
    (listing,) = tmp_path.glob("sharded/*/shards.json")
    assert [shard["items"] for shard in json.loads(listing.read_text())["shards"]] == [6, 6]
    next(tmp_path.glob("sharded/*/shard-00001/*/features.npy")).unlink()
    with pytest.raises(SoftdrawError, match=r"shard-00001.*features.npy is missing"):
        ShardedLogLinear.load(tmp_path / "sharded", client=client)


def test_a_model_cannot_be_pickled(exact):
    with pytest.raises(TypeError, match="save it"):
        pickle.dumps(exact)


def test_the_missing_extra_is_named():
    script = "import sys; sys.modules['distributed'] = None; import softdraw.distributed"
    assert "softdraw[dask]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
