"""Take a user's features into `StoredFeatures`, and give them back, keeping half precision where it loses nothing."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.memory import require_memory
from softdraw._base.ownership import BorrowedFile, must_copy, sealed
from softdraw._base.types import Array, Float32
from softdraw._base.validate import as_array, as_real, checked_features, longest_row, row_chunks
from softdraw._race.kernels.stored_features import FeatureType, StoredFeatures
from softdraw._storage.arrays import ArrayInChunks

# The exponent's bits. If all are set, the value is infinite or NaN.
_EXPONENTS = {"float16": 0x7C00, "bfloat16": 0x7F80}
# How each is saved. NumPy has no bfloat16, so its bits are.
FILE_TYPES: dict[FeatureType, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(np.uint16),
}

Chunks = Callable[[slice], Float32]
"""Gives a run of rows."""


def checked_stored_features(values: Any, copy: bool | None) -> tuple[StoredFeatures, float]:
    """Do as `checked_features`, but leave float16 and bfloat16 as they are."""
    bits, kind = _half_bits(values)
    if bits is None:
        matrix, max_norm = checked_features(values, "features", copy=copy)
        return StoredFeatures.of(matrix), max_norm
    BorrowedFile.watch(bits)
    if must_copy(bits, copy) or not (bits.flags.c_contiguous and bits.flags.aligned):
        advice = "save them in C order, and map the file with np.load(path, mmap_mode='r')"
        require_memory(bits.nbytes, f"a copy of {len(bits):,} rows of features", advice)
        bits = sealed(np.array(bits, order="C"))
    features = StoredFeatures.of(bits, kind)

    def chunk(rows: slice) -> Float32:
        is_finite = bits[rows] & _EXPONENTS[kind] != _EXPONENTS[kind]
        return features[rows] if is_finite.all() else _widened_by_numpy(bits[rows], kind)

    return features, longest_row(ArrayInChunks(features.shape, np.dtype(np.float32), chunk), "features")


def exact_type(chunks: Chunks, shape: tuple[int, int], wanted: FeatureType) -> FeatureType:
    """Return the `wanted` type if it holds all of these rows exactly, and otherwise float32."""
    if wanted != "float32":
        for rows in map(chunks, row_chunks(*shape)):
            if not np.array_equal(_widened_by_numpy(narrowed(rows, wanted), wanted), rows):
                return "float32"
    return wanted


def packed(chunks: Chunks, shape: tuple[int, int], wanted: FeatureType) -> StoredFeatures:
    """Copy rows into one new matrix, of their `exact_type`."""
    kind = exact_type(chunks, shape, wanted)
    require_memory(FILE_TYPES[kind].itemsize * shape[0] * shape[1], f"a copy of the {shape[0]:,} current rows")
    matrix = np.empty(shape, FILE_TYPES[kind])
    for rows in row_chunks(*shape):
        matrix[rows] = narrowed(chunks(rows), kind)
    return StoredFeatures.of(sealed(matrix), kind)


def narrowed(rows: Float32, kind: FeatureType) -> Array:
    """Return rows in the file type of `kind`."""
    if kind == "bfloat16":
        return np.asarray(rows.view(np.uint32) >> 16, np.uint16)
    with np.errstate(over="ignore"):
        return rows.astype(FILE_TYPES[kind], copy=False)


def as_user_matrix(features: StoredFeatures) -> Array:
    """Return features that lie in order as a NumPy array of their own type. bfloat16 needs ml_dtypes for that."""
    if features.kind != "bfloat16":
        return features.matrix.view(FILE_TYPES[features.kind])
    if importlib.util.find_spec("ml_dtypes") is None:
        return sealed(features[:])
    return np.asarray(features.matrix.view(importlib.import_module("ml_dtypes").bfloat16))


def as_real_keeping_type(values: Any, name: str) -> Array:
    """Do as `as_real`, but keep bfloat16 if NumPy can hold it."""
    bits, kind = _half_bits(values)
    if bits is None or kind == "float16":
        return as_real(values, name)
    return as_user_matrix(StoredFeatures.of(np.ascontiguousarray(bits), kind))


def _type_name(values: Any) -> str:
    return str(getattr(values, "dtype", "")).removeprefix("torch.")


def _half_bits(values: Any) -> tuple[Array | None, FeatureType]:
    """Return the bits of a matrix of half precision, without a copy, and its type; or None for any other input."""
    name = _type_name(values)
    if name == "|V2":
        raise InputError("features has the type |V2, which is how NumPy saves bfloat16: use .view(ml_dtypes.bfloat16)")
    if name not in _EXPONENTS or len(values.shape) != 2 or 0 in values.shape:
        return None, "float32"
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor) and values.layout == torch.strided:
        values = values.detach().view(torch.int16)
    return as_array(values, "features").view(np.uint16), "float16" if name == "float16" else "bfloat16"


def _widened_by_numpy(bits: Array, kind: FeatureType) -> Float32:
    """Unlike the kernels, this keeps NaN and the infinities."""
    if kind == "float16":
        return bits.view(np.float16).astype(np.float32)
    return np.asarray((bits.astype(np.uint32) << 16).view(np.float32))
