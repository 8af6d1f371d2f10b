"""A damaged folder is a clear error, and a save never replaces what is not an index."""

import shutil

import numpy as np
import pytest

import softdraw
from softdraw._storage import verification
from softdraw_plugins.hskm import HskmIndex
from storage.saving import FEATURES, WORDS, answers, contents, data_folder, edit_json, reloaded, reseal, small_model
from storage.write_fixtures import FIXTURES


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A folder with every kind of file that a LogLinear saves."""
    model, folder = small_model(ids=WORDS, typical_queries=FEATURES[:8]), tmp_path_factory.mktemp("original")
    model.add(["new"], FEATURES[:1], [0.0])
    model.save(folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "index")


def refusal(folder, **arguments):
    with pytest.raises(softdraw.SoftdrawError) as caught:
        softdraw.load(folder, **arguments)
    assert isinstance(caught.value, ValueError)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def flipped(content):
    return content[:-2] + bytes([content[-2] ^ 1]) + content[-1:]


@pytest.mark.parametrize("damage", [None, lambda content: content[:-1], lambda content: content + b"\0", flipped])
def test_damage_to_any_file_is_refused_by_name(folder, damage):
    data = data_folder(folder)
    files = contents(data)
    assert len(files) > 15
    for name, content in files.items():
        (data / name).unlink()
        if damage is not None:
            (data / name).write_bytes(damage(content))
        assert str(name) in refusal(folder)
        (data / name).write_bytes(content)
    assert softdraw.load(folder).version == 1


def test_large_files_are_checked_by_size_alone_only_on_request(folder, monkeypatch):
    monkeypatch.setattr(verification, "_LARGEST_ALWAYS_CHECKED", 0)
    path = data_folder(folder) / "features.npy"
    path.write_bytes(flipped(path.read_bytes()))
    assert len(softdraw.load(folder, verify=False)) == len(WORDS) + 1
    assert "features.npy is damaged: its checksum" in refusal(folder, verify=True)
    path.write_bytes(path.read_bytes()[:-4])
    assert "bytes, but was saved with" in refusal(folder, verify=False)


@pytest.mark.parametrize("backend", ["naive", "quantized"])
def test_rows_zeroed_in_a_large_file_are_refused_by_default(backend, tmp_path):
    features = np.random.default_rng(0).standard_normal((9000, 128), dtype=np.float32)
    softdraw.LogLinear(features, backend=backend, seed=0).save(tmp_path)
    path = data_folder(tmp_path) / "features.npy"
    assert path.stat().st_size > verification._LARGEST_ALWAYS_CHECKED
    rows = np.load(path, mmap_mode="r+")
    rows[4000:4008] = 0
    rows.flush()
    assert f"{path} is damaged" in refusal(tmp_path)


def test_a_search_library_never_gets_an_unverified_file(tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "_LARGEST_ALWAYS_CHECKED", 0)
    monkeypatch.setattr(HskmIndex, "load", lambda *_: pytest.fail("the backend was given the folder"))
    small_model("hskm").save(tmp_path)
    index = data_folder(tmp_path) / "index"
    (index / "stray.bin").write_text("not listed")
    assert "stray.bin is not listed" in refusal(tmp_path)
    (index / "stray.bin").unlink()
    (index / "tree.npz").write_bytes(flipped((index / "tree.npz").read_bytes()))
    assert "tree.npz is damaged: its checksum" in refusal(tmp_path, verify=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"softdraw_format": 4, "data": None}, "has format 4, but this softdraw reads up to 3"),
        ({"softdraw_format": "1"}, "gives no format number"),
        ({"data": ".."}, "does not name a data folder"),
        ({"data": "data-" + "0" * 16}, "is missing"),
        ({"files": {}}, "does not list model.json"),
        ({"files": {"model.json": 3}}, "list of files"),
        ({"files": {"../softdraw.json": {"bytes": 1, "sha256": ""}}}, "list of files"),
    ],
)
def test_a_bad_manifest_is_refused(folder, changes, message):
    edit_json(folder / "softdraw.json", **changes)
    assert message in refusal(folder)


@pytest.mark.parametrize("content", [b"", b'{"softdraw_format": 1, "da', b"[]", b"\xff\xfe\0"])
def test_a_broken_manifest_is_refused_and_can_be_saved_over(folder, content):
    (folder / "softdraw.json").write_bytes(content)
    assert "softdraw.json is damaged" in refusal(folder)
    model = small_model("naive")
    assert answers(reloaded(model, folder)) == answers(model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "Future"}, "unknown kind 'Future'"),
        ({"width": 17}, "features.npy is damaged"),
        ({"n_rows": -1}, "'n_rows' is missing or has a wrong value"),
        ({"ids": "floats"}, "'ids' is missing or has a wrong value"),
        ({"n_added": None}, "'n_added' is missing or has a wrong value"),
        ({"settings": {"effort": 2}}, "settings that 'quantized' does not take"),
    ],
)
def test_a_wrong_record_is_refused_despite_its_checksum(folder, changes, message):
    edit_json(data_folder(folder) / "model.json", **changes)
    reseal(folder)
    assert message in refusal(folder)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("features", lambda array: array.astype(np.float64)),
        ("features", np.asfortranarray),
        ("features", lambda array: array.astype(object)),
        ("bias", lambda array: array * np.nan),
        ("added_bias", lambda array: array + np.inf),
        ("order", lambda array: array + 1),
        ("order", lambda array: array // 2),
        ("ids_offsets", lambda array: array * 2),
        ("index/slot_rows", lambda array: array + 1),
        ("index/signs", lambda array: array[1:]),
        ("index/records", lambda array: array[1:]),
        ("index/lengths", lambda array: array + 16),
        ("index/slacks", lambda array: array[1:]),
    ],
)
def test_a_wrong_array_is_refused_despite_its_checksum(folder, name, change):
    path = data_folder(folder) / f"{name}.npy"
    np.save(path, change(np.load(path)))
    reseal(folder)
    assert f"{path} is damaged" in refusal(folder)


@pytest.mark.parametrize("name", ["planes", "factors"])
def test_a_wrong_array_of_format_1_is_refused(name, tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1" / "quantized", tmp_path / "index")
    path = data_folder(folder) / "index" / f"{name}.npy"
    np.save(path, np.load(path)[:, 1:])
    reseal(folder)
    assert f"{path} is damaged" in refusal(folder)


def test_unknown_keys_are_ignored_and_an_unknown_backend_is_named(folder):
    expected = answers(softdraw.load(folder))
    edit_json(data_folder(folder) / "model.json", note="from a later release")
    reseal(folder)
    edit_json(folder / "softdraw.json", note="from a later release")
    assert answers(softdraw.load(folder)) == expected
    edit_json(data_folder(folder) / "model.json", backend="elsewhere")
    reseal(folder)
    with pytest.raises(softdraw.SoftdrawError, match="elsewhere"):
        softdraw.load(folder)


def test_what_is_not_an_index_does_not_load(tmp_path):
    (tmp_path / "file").touch()
    assert "does not exist" in refusal(tmp_path / "missing")
    assert "is a file" in refusal(tmp_path / "file")
    assert "has no softdraw.json" in refusal(tmp_path)
    for bad in (None, 3, "", "a\0b"):
        assert "folder must be a path" in refusal(bad)


@pytest.mark.parametrize(
    "names",
    [["thesis.tex"], ["softdraw.json"], ["data-0123456789abcdef/mine"], ["softdraw.lock", "notes.txt"], [".git/HEAD"]],
)
def test_a_save_leaves_other_folders_alone(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(softdraw.SoftdrawError, match="is not a saved index and is not empty"):
        small_model("naive").save(tmp_path)
    with pytest.raises(softdraw.SoftdrawError, match="is not a folder"):
        small_model("naive").save(tmp_path / names[0])
    assert contents(tmp_path) == before


def test_a_save_leaves_a_newer_format_alone(folder):
    edit_json(folder / "softdraw.json", softdraw_format=4)
    before = contents(folder)
    with pytest.raises(softdraw.SoftdrawError, match="has format 4"):
        small_model("naive").save(folder)
    assert contents(folder) == before


def test_a_save_keeps_what_the_user_put_beside_an_index(folder):
    (folder / "notes.txt").write_text("mine")
    assert reloaded(small_model("naive"), folder).backend == "naive"
    assert (folder / "notes.txt").read_text() == "mine"
