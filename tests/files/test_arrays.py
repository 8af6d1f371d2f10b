import gzip
import io
import os
import sys
import threading
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from softdraw import SoftdrawError, read_vectors
from softdraw._base import validate
from softdraw._files.read import read_queries

MATRIX = np.arange(15, dtype=np.float32).reshape(5, 3) / 4
WORDS = np.array(["a", "b", "007", "é", "e"])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(validate, "_CHUNK_VALUES", 6)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


def claiming(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(60)


def fbin(matrix):
    return np.uint32(matrix.shape).tobytes() + matrix.tobytes()


def vecs(matrix):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in matrix)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", ">f8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [npy, lambda array: gzip.compress(npy(array)), lambda array: npz(x=array)])
def test_every_numpy_layout_gives_c_ordered_float32_or_a_map_of_half_precision(write, dtype, order, save):
    vectors = read_vectors(write(save(MATRIX.astype(dtype, order=order)), "misnamed.csv"))
    is_mapped_half = (save, order, dtype) == (npy, "C", "<f2")
    assert vectors.features.dtype == (np.float16 if is_mapped_half else np.float32)
    assert vectors.features.flags.c_contiguous
    assert np.array_equal(vectors.features, MATRIX)
    assert vectors.ids.tolist() == [0, 1, 2, 3, 4]


def test_float32_is_mapped_read_only(write, tmp_path):
    save_file({"x": MATRIX}, tmp_path / "tensors")
    with h5py.File(tmp_path / "data.h5", "w", userblock_size=512) as file:
        file["x"] = MATRIX
    for path in (write(npy(MATRIX)), tmp_path / "tensors", tmp_path / "data.h5", write(fbin(MATRIX), "x.fbin")):
        features = read_vectors(path).features
        assert isinstance(features, np.memmap)
        assert not features.flags.writeable
        assert np.array_equal(features, MATRIX)


def test_other_arrays_give_ids_and_bias(write):
    path = write(npz(items=MATRIX, users=MATRIX[:2], vocab=WORDS, codes=np.arange(5) + 2**62, prior=np.arange(5) / 10))
    vectors = read_vectors(path, "items", bias_column="prior")
    assert vectors.ids.tolist() == WORDS.tolist()
    assert vectors.bias.tolist() == [0, 0.1, 0.2, 0.3, 0.4]
    with pytest.warns(UserWarning, match="did not use 'prior'"):
        assert read_vectors(path, "items", id_column="codes").ids[-1] == 2**62 + 4
    assert read_vectors(path, "users").ids.tolist() == [0, 1]


def test_columns_of_a_matrix_give_ids_and_bias(write):
    vectors = read_vectors(write(npy(np.column_stack([np.arange(5) * 10, MATRIX]))), id_column=0, bias_column="-1")
    assert vectors.ids.tolist() == [0, 10, 20, 30, 40]
    assert np.array_equal(vectors.features, MATRIX[:, :2])
    assert np.array_equal(vectors.bias, MATRIX[:, 2])


def test_structured_arrays(write):
    records = np.array(list(zip(WORDS, MATRIX, strict=True)), [("word", "U3"), ("vector", "f4", 3)])
    vectors = read_vectors(write(npy(records)))
    assert vectors.ids.tolist() == WORDS.tolist()
    assert np.array_equal(vectors.features, MATRIX)


def test_a_field_that_is_left_out_is_named(write):
    records = np.array([(9.5, row) for row in MATRIX], [("price", "f8"), ("vector", "f4", 3)])
    with pytest.warns(UserWarning, match="left out of the vector: 'price'"):
        assert np.array_equal(read_vectors(write(npy(records))).features, MATRIX)


def test_nothing_is_unpickled(write, refusal, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    objects = np.array([Marker()] * 5)
    assert "never unpickled" in refusal(write(npy(objects.reshape(5, 1))))
    path = write(npz(x=MATRIX, ids=objects))
    assert "key 'ids': holds Python objects" in refusal(path)
    assert np.array_equal(read_vectors(path, id_column=False).features, MATRIX)
    assert not (tmp_path / "unpickled").exists()


REFUSED = [
    (npy(MATRIX)[:-1], {}, "more than the file can hold"),
    (gzip.compress(npy(MATRIX)[:-1]), {}, "ends before the 5 rows"),
    (npy(MATRIX) * 2, {}, "several arrays were saved"),
    (claiming((10**12, 300)), {}, "more than the file can hold"),
    (claiming((-5, -3)), {}, "impossible shape"),
    (zipped("x.npy", claiming((10**12, 300))), {}, "key 'x': the header promises"),
    (npy(MATRIX[0]), {}, "is 1-D"),
    (npy(MATRIX[None]), {}, "is 3-D"),
    (npy(MATRIX[:0]), {}, "holds no vectors"),
    (npy(np.zeros((1, 70_000), np.int8)), {}, "past the limit"),
    (npy(MATRIX * 1j), {}, "not real numbers"),
    (npy(np.where(MATRIX == 2.5, np.nan, MATRIX)), {}, "row 3: value 2 of 3 is NaN"),
    (npy(MATRIX), {"key": "x"}, "key does not apply"),
    (npy(MATRIX), {"id_column": 1}, "row 0: the id 0.25 is not a whole number"),
    (npy(MATRIX + 2**25), {"id_column": 0}, "that float32 keeps exactly"),
    (npz(a=MATRIX[:2], b=MATRIX), {}, "choose with key: 'b' (5 x 3), 'a' (2 x 3)"),
    (npz(a=MATRIX), {"key": "b"}, "has no array 'b'; it holds 'a' (5 x 3)"),
    (npz(a=MATRIX[0], b=MATRIX[1]), {}, "holds no matrix"),
    (npz(a=MATRIX, ids=WORDS[:4]), {}, "key 'ids': has shape (4,)"),
    (npz(a=MATRIX, ids=[1, 2, 3, 2, 5]), {}, "row 3: repeats the id 2 of key 'ids', row 1"),
    (npz(a=MATRIX)[:-30], {}, "damaged or cut short"),
    (npz(data=[1.0], indptr=[0, 1], format="csr"), {}, "sparse matrix"),
    (zipped("model/data.pkl", b""), {}, "cannot be read as a PyTorch file"),
    (zipped("glove.txt", b"a 1"), {}, "unzip it and read 'glove.txt'"),
    (npz(a=MATRIX, vectors=np.array([[1], [1, 2]], object)), {}, "holds 2 matrices"),
    (fbin(MATRIX)[:-1], {"format": "fbin"}, "more than the file can hold"),
    (fbin(MATRIX) + bytes(4), {"format": "fbin"}, "4 more bytes follow"),
    (b"\xff" * 16, {"format": "fbin"}, "more than the file can hold"),
    (b"\x01\0", {"format": "fbin"}, "cannot be read as an .fbin file"),
    (fbin(np.zeros((1, 70_000), np.float32)), {"format": "fbin"}, "past the limit"),
    (vecs(MATRIX)[:-2], {}, "record 5: the file ends after 14"),
    (vecs([*MATRIX, np.zeros(7, np.float32)]), {}, "record 6: has width 7"),
    (b"\xff\xff\xff\x7f" + bytes(12), {"format": "fvecs"}, "past the limit"),
    ((10**9).to_bytes(8, "little") + b"{}", {}, "cannot be read as safetensors"),
    (b"\x89HDF\r\n\x1a\n" + bytes(40), {}, "cannot be read as HDF5"),
    (gzip.compress(b"\x89HDF\r\n\x1a\n"), {}, "decompress it first"),
]


@pytest.mark.parametrize(("content", "options", "cause"), REFUSED, ids=[cause for *_, cause in REFUSED])
def test_damage_is_named(write, refusal, content, options, cause):
    assert cause in refusal(write(content, "arrays"), **options)


@pytest.mark.parametrize(("name", "dtype"), [("x", "<f4"), ("x.fvecs", "<f4"), ("x.ivecs", "<i4"), ("x.bvecs", "u1")])
def test_fvecs_and_its_siblings(write, name, dtype):
    content = vecs((MATRIX * 4).astype(dtype))
    assert np.array_equal(read_vectors(write(content, name)).features, MATRIX * 4)
    assert np.array_equal(read_vectors(write(gzip.compress(content), name + ".gz")).features, MATRIX * 4)


@pytest.mark.parametrize(
    ("name", "dtype"), [("x.fbin", "<f4"), ("x.f16bin", "<f2"), ("x.u8bin", "u1"), ("x.i8bin", "i1")]
)
def test_fbin_and_its_siblings(write, name, dtype):
    content = fbin((MATRIX * 4).astype(dtype))
    assert np.array_equal(read_vectors(write(content, name)).features, MATRIX * 4)
    assert np.array_equal(read_vectors(write(gzip.compress(content), name + ".gz")).features, MATRIX * 4)


def test_safetensors_with_many_tensors_and_bfloat16(tmp_path, refusal):
    tensors = {f"layer.{at}": np.zeros((2, 2), np.float16) for at in range(40)}
    tensors |= {"wte": MATRIX.astype(ml_dtypes.bfloat16), "head.bias": MATRIX[:, 0].astype(ml_dtypes.bfloat16)}
    save_file(tensors, path := tmp_path / "model.safetensors", {"format": "pt"})
    assert "holds 41 matrices; choose with key: 'wte' (5 x 3), " in refusal(path)
    vectors = read_vectors(path, "wte", bias_column="head.bias")
    assert np.array_equal(vectors.features, MATRIX)
    assert np.array_equal(vectors.bias, MATRIX[:, 0])


def test_ann_benchmarks_layout(tmp_path):
    with h5py.File(path := tmp_path / "data.hdf5", "w") as file:
        file.create_dataset("train", data=MATRIX.astype(">f8"), compression="gzip")
        file["test"], file["neighbors"] = MATRIX[:2], np.zeros((2, 4), int)
        file["more/x"], file["more/ids"] = MATRIX, WORDS.astype(object)
    assert np.array_equal(read_vectors(path).features, MATRIX)
    assert np.array_equal(read_queries(path).features, MATRIX[:2])
    assert read_vectors(path, "/more/x").ids.tolist() == WORDS.tolist()
    with h5py.File(path, "a") as file:
        file.attrs["distance"] = "angular"
    with pytest.warns(UserWarning, match="not of unit length"):
        assert np.array_equal(read_vectors(path).features, MATRIX)


def test_hdf5_data_that_is_not_in_the_file_is_refused(tmp_path, write, refusal):
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file.create_dataset("plain", (10**9, 300), "f4")
        file.create_dataset("half", (4, 3), "f4", chunks=(2, 3))[:2] = 1
        file.create_dataset("begun", (4, 3), "f4")[:2] = 1
        file.create_dataset("outside", (5, 3), "f4", external=[(str(write(MATRIX.tobytes())), 0, 60)])
    assert "key 'plain': claims shape" in refusal(path, key="plain")
    assert "never written" in refusal(path, key="half")
    with pytest.warns(UserWarning, match="key 'begun': ends in zeros"):
        read_vectors(path, "begun")
    assert "other files" in refusal(path, key="outside")


def test_a_missing_extra_is_named_and_not_needed_elsewhere(write, monkeypatch):
    for module in ("h5py", "safetensors", "ml_dtypes", "pyarrow"):
        monkeypatch.setitem(sys.modules, module, None)
    assert np.array_equal(read_vectors(write(npz(x=MATRIX))).features, MATRIX)
    for name in ("x.h5", "x.safetensors", "x.parquet", "x.arrow"):
        with pytest.raises(SoftdrawError, match=rf"{name} needs .*softdraw\[formats\]"):
            read_vectors(write(b"data", name))


def test_paths(tmp_path, refusal):
    assert "No such file" in refusal(tmp_path / "missing.npy")
    assert "folder with no Parquet files" in refusal(tmp_path)
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[npy(MATRIX)], daemon=True)
    writer.start()
    assert np.array_equal(read_vectors(pipe).features, MATRIX)
    writer.join()
