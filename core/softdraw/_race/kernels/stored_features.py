"""A model's indexed features, in the type that they were given in. All that reads them goes through here."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from softdraw._base.types import Array, Float32, Int64
from softdraw._base.validate import read_only
from softdraw._jit import lanes
from softdraw._jit.bundles import Bundle
from softdraw._jit.decorators import bare, bare_inline, kernel

FeatureType: TypeAlias = Literal["float32", "float16", "bfloat16"]
IN_ORDER = read_only(np.empty(0, np.int64))


@dataclass(frozen=True, eq=False)
class StoredFeatures(Bundle):
    """Acts as a read-only float32 matrix that can be indexed by rows, without holding one.

    Rows are kept at *places*: first those of `floats` or of `halves`, of which one is empty, and then those of `extra`.
    """

    floats: Float32
    halves: Array  # uint16: the bits of float16 or bfloat16 values
    is_bfloat: int
    extra: Float32  # rows that the index took in after it was built
    places: Int64  # that of each row; empty if row i is at place i

    @classmethod
    def of(cls, matrix: "Array | StoredFeatures", kind: FeatureType = "float32") -> "StoredFeatures":
        """Wrap a C-ordered matrix. One of half precision may have any type of two bytes."""
        if isinstance(matrix, StoredFeatures):
            return matrix
        no_floats = read_only(np.empty((0, matrix.shape[1]), np.float32))
        if kind == "float32":
            return cls(read_only(matrix), read_only(no_floats.astype(np.uint16)), 0, no_floats, IN_ORDER)
        return cls(no_floats, read_only(matrix.view(np.uint16)), int(kind == "bfloat16"), no_floats, IN_ORDER)

    def __len__(self) -> int:
        return len(self.places) or self.n_places

    def __getitem__(self, rows: slice | Array) -> Float32:
        """Return some rows as float32: a view of them if that is how they are kept, and otherwise a copy."""
        if self.is_plain:
            return self.floats[rows]
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        places = self.places[wanted] if len(self.places) else np.where(wanted < 0, wanted + len(self), wanted)
        found = np.empty((places.size, self.shape[1]), np.float32)
        _copy_places(self, places.astype(np.int64).ravel(), found)
        return found.reshape(*places.shape, self.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.floats.shape[1]

    @property
    def kind(self) -> FeatureType:
        """That of `matrix`."""
        return "float32" if not len(self.halves) else "bfloat16" if self.is_bfloat else "float16"

    @property
    def matrix(self) -> Array:
        return self.halves if len(self.halves) else self.floats

    @property
    def n_places(self) -> int:
        return len(self.matrix) + len(self.extra)

    @property
    def is_plain(self) -> bool:
        """Whether `floats` is the whole matrix."""
        return not len(self.places) and not len(self.halves)

    def only(self, rows: Int64) -> "StoredFeatures":
        """Return some of the rows, at least one, without copying them."""
        return replace(self, places=read_only(self.places[rows] if len(self.places) else rows))


@bare_inline
def n_stored(features: StoredFeatures) -> int:
    return len(features.places) if len(features.places) else len(features.floats) + len(features.halves)


@bare_inline
def n_in_order(features: StoredFeatures) -> int:
    """Return how many rows can be read straight from `floats`: all or none."""
    return 0 if len(features.places) else len(features.floats)


@bare_inline
def load_halves(features: StoredFeatures, at: int) -> Any:
    """Return 16 values of `halves`, from a flat index on, as float32."""
    return _widened(lanes.load(features.halves, at, 16), features.is_bfloat)


@bare_inline
def half_at(features: StoredFeatures, place: int, column: int) -> np.float32:
    return np.float32(lanes.lane(_widened(lanes.splat(features.halves[place, column], 4), features.is_bfloat), 0))


@bare_inline
def _widened(halves: Any, is_bfloat: int) -> Any:
    """Convert finite values by integer steps, which any CPU has."""
    bits = lanes.convert(halves, np.int32)
    # A bfloat16 is the top half of its float32. A float16 moves up 13 bits, and its exponent's bias grows by 112.
    shift = 16 if is_bfloat else 13
    size = lanes.reinterpret(((bits & 0x7FFF) << shift) + (0 if is_bfloat else 112 << 23), np.float32)
    # That gave a float16 under 2^−14 a leading 1 which it does not have. Only there is 2 · size − 2^−14 the lesser.
    size = lanes.minimum(lanes.multiply_add(size, 2.0, 0.0 if is_bfloat else -(2.0**-14)), size)
    return lanes.reinterpret(lanes.reinterpret(size, np.int32) + ((bits & 0x8000) << 16), np.float32)


@bare
def widen_place(features: StoredFeatures, place: int, found: Float32) -> None:
    """Write the row at a place of `halves` to `found`."""
    width = len(found)
    for column in range(0, width - 15, 16):
        lanes.store(found, column, load_halves(features, place * width + column))
    for column in range(width // 16 * 16, width):
        found[column] = half_at(features, place, column)


@kernel
def _copy_places(features: StoredFeatures, places: Int64, found: Float32) -> None:
    n_first = len(features.floats) + len(features.halves)
    for at in range(len(places)):
        place = places[at]
        if place < len(features.halves):
            widen_place(features, place, found[at])
            continue
        values = features.floats[place] if place < n_first else features.extra[place - n_first]
        for column in range(len(values)):
            found[at, column] = values[column]
