"""Bundles of arrays and numbers that a kernel receives as one pointer.

Numba passes a named tuple field by field, and checks each field's type on every call. For a tuple of a dozen arrays
that is much of a kernel's compiling, and most of the time of calling it.
"""

import ctypes
import dataclasses
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import imputils
from numba.core.typing import templates

from softdraw._base.lazy import cached
from softdraw._base.types import Int64
from softdraw._jit.records import Record

_WORD = ir.IntType(64)


class Bundle:
    """The base of such a bundle, which must be a frozen dataclass. Kernels read its fields, but cannot make one.

    A field is a C-ordered array, an int, a float, a `Record`, another bundle, or a named tuple of these. A kernel must
    not return a field's array or a view of it.
    """

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the addresses, which would be wrong in a copy."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    @cached
    def _numba_type_(self) -> "_BundleType":
        return _BundleType(type(self).__name__, {name: _type_of(one) for name, one in self.__getstate__().items()})

    @cached
    def _words(self) -> Int64:
        return np.array([word for value in self.__getstate__().values() for word in _words_of(value)], np.int64)

    @cached
    def _address(self) -> int:
        return int(self._words.ctypes.data)


def _type_of(value: Any) -> Any:
    return numba.from_dtype(np.dtype(type(value))) if isinstance(value, Record) else numba.typeof(value)


def _words_of(value: Any) -> list[int]:
    if isinstance(value, Bundle):
        return [value._address]
    if isinstance(value, Record):
        return [ctypes.addressof(value)]
    if isinstance(value, tuple):
        return [word for member in value for word in _words_of(member)]
    if not isinstance(value, np.ndarray):
        return [int(np.float64(value).view(np.int64)) if isinstance(value, float) else int(value)]
    if not value.flags.c_contiguous:
        raise TypeError("a bundle must hold C-ordered arrays")
    return [value.ctypes.data, *value.shape]


class _BundleType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(f"{name}({', '.join(f'{field}: {kind}' for field, kind in fields.items())})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.name, ()


@extending.register_model(_BundleType)
class _BundleModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _BundleType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@extending.infer_getattr
class _Fields(templates.AttributeTemplate):  # type: ignore[misc]
    key = _BundleType

    def generic_resolve(self, kind: _BundleType, name: str) -> Any:
        return kind.fields.get(name)


def _n_words(kind: Any) -> int:
    if isinstance(kind, types.BaseTuple):
        return sum(map(_n_words, kind))
    return int(1 + kind.ndim if isinstance(kind, types.Array) else 1)


def _read(context: Any, builder: Any, words: Any, at: int, kind: Any) -> Any:
    def word(place: int) -> Any:
        value = builder.load(builder.gep(words, [_WORD(at + place)]))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, types.BaseTuple):
        starts = np.cumsum([at, *map(_n_words, kind)]).tolist()
        members = [_read(context, builder, words, *pair) for pair in zip(starts, kind, strict=False)]
        return context.make_tuple(builder, kind, members)
    if isinstance(kind, _BundleType | types.Record):
        return builder.inttoptr(word(0), context.get_value_type(kind))
    if not isinstance(kind, types.Array):
        is_real = isinstance(kind, types.Float)
        value = builder.bitcast(word(0), ir.DoubleType()) if is_real else word(0)
        return context.cast(builder, value, types.float64 if is_real else types.int64, kind)
    # Numba's array: an owner, a parent, the number of items, their size, the data, the shape and the strides.
    array = ir.Constant(context.get_value_type(kind), None)
    item_size = _WORD(kind.dtype.bitwidth // 8)
    n_items = _WORD(1)
    for axis in reversed(range(kind.ndim)):
        size = word(1 + axis)
        array = builder.insert_value(array, size, [5, axis])
        array = builder.insert_value(array, builder.mul(n_items, item_size), [6, axis])
        n_items = builder.mul(n_items, size)
    array = builder.insert_value(builder.insert_value(array, n_items, 2), item_size, 3)
    return builder.insert_value(array, builder.inttoptr(word(0), array.type.elements[4]), 4)


@imputils.lower_getattr_generic(_BundleType)  # type: ignore[untyped-decorator]
def _field(context: Any, builder: Any, kind: _BundleType, words: Any, name: str) -> Any:
    before = list(kind.fields.values())[: list(kind.fields).index(name)]
    return _read(context, builder, words, sum(map(_n_words, before)), kind.fields[name])


@extending.unbox(_BundleType)  # type: ignore[untyped-decorator]
def _unbox(kind: _BundleType, bundle: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(bundle, "_address")
    failed = context.builder.icmp_unsigned("==", address, address.type(None))
    words = context.builder.bitcast(context.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    context.pyapi.decref(address)
    return extending.NativeValue(words, is_error=failed)
