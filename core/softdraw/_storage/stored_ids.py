"""Ids as arrays of numbers, with a lookup that processes can map and share.

Text is stored as UTF-8 with offsets, and decoded only when it is asked for.
"""

from typing import NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable, is_padding
from softdraw._base.lazy import cached
from softdraw._base.types import Array, Int64
from softdraw._base.validate import read_only
from softdraw._jit.decorators import kernel
from softdraw._storage.arrays import StoredArrays
from softdraw._storage.digests import text_hashes

# Python allows a lone surrogate in a string, and so in an id.
_ERRORS = "surrogatepass"
_IDS_AT_ONCE = 1 << 16


class Lookup(NamedTuple):
    """The `id_numbers` of some rows in increasing order, and the row of each."""

    keys: Array
    rows: Int64

    @classmethod
    def of(cls, ids: IdTable) -> "Lookup":
        numbers = id_numbers(ids)
        rows = np.argsort(numbers, kind="stable")
        return cls(read_only(numbers[rows]), read_only(rows))


class IntegerIds(IdTable):
    """Integer ids with a stored lookup."""

    values: Array
    lookup: Lookup

    def find(self, ids: Array) -> Int64:
        if ids.size == 0 or self.n_rows == 0 or ids.dtype.kind == "O":
            return np.full(ids.shape, -1)
        places = np.minimum(self.lookup.keys.searchsorted(ids.astype(np.uint64)), self.n_rows - 1)
        rows = self.lookup.rows[places].clip(0, self.n_rows - 1)  # a damaged file may name any
        found = self.values[rows]
        return np.where((found == ids.astype(found.dtype)) & ((found < 0) == (ids < 0)), rows, -1)


class TextIds(IdTable):
    """Text ids, of which number i is `text[offsets[i]:offsets[i + 1]]`."""

    lookup: Lookup

    def __init__(self, text: Array, offsets: Int64, source: str) -> None:
        self.n_rows = len(offsets) - 1
        self.is_text = True
        self.text = text
        self.offsets = offsets
        self._source = source

    @cached
    def values(self) -> Array:
        values = np.empty(self.n_rows, object)
        for start in range(0, self.n_rows, _IDS_AT_ONCE):
            rows = np.arange(start, min(start + _IDS_AT_ONCE, self.n_rows))
            values[rows] = self._decode(rows)
        return read_only(values)

    def take(self, rows: Int64) -> Array:
        if "values" in self.__dict__ or rows.size >= self.n_rows:
            return super().take(rows)
        return self._decode(rows.ravel()).reshape(rows.shape)

    def find(self, ids: Array) -> Int64:
        rows = np.full(ids.shape, -1)
        if ids.dtype.kind == "O":
            is_real = ~is_padding(ids)
            text, offsets = _encoded(ids[is_real])
            keys = text_hashes(text, offsets)
            places = self.lookup.keys.searchsorted(keys)
            rows[is_real] = _matching_rows(self.text, self.offsets, *self.lookup, text, offsets, keys, places)
        return rows

    def _decode(self, rows: Int64) -> Array:
        starts = self.offsets[rows].tolist()
        stops = self.offsets[rows + 1].tolist()
        text = self.text.data
        try:
            return np.array([str(text[a:b], "utf-8", _ERRORS) for a, b in zip(starts, stops, strict=True)], object)
        except UnicodeDecodeError:
            raise InputError(f"{self._source} is damaged: an id is not UTF-8") from None


@kernel
def _matching_rows(
    text: Array,
    offsets: Int64,
    keys: Array,
    key_rows: Int64,
    wanted_text: Array,
    wanted_offsets: Int64,
    wanted_keys: Array,
    places: Int64,
) -> Int64:
    """Return the row of each wanted text, or −1, given the first place in `keys` that may be its own."""
    rows = np.full(len(places), -1)
    for at in range(len(places)):
        wanted = wanted_text[wanted_offsets[at] : wanted_offsets[at + 1]]
        place = places[at]
        while rows[at] < 0 and place < len(keys) and keys[place] == wanted_keys[at]:  # two texts may share a hash
            row = min(max(key_rows[place], 0), len(keys) - 1)  # a damaged file may name any
            own = text[offsets[row] : offsets[row + 1]]
            is_equal = len(own) == len(wanted)
            for byte in range(len(own) if is_equal else 0):
                is_equal &= own[byte] == wanted[byte]
            rows[at] = row if is_equal else -1
            place += 1
    return rows


def _encoded(texts: Array) -> tuple[Array, Int64]:
    """Return some strings as UTF-8, with their offsets."""
    text = bytearray()
    offsets = np.zeros(len(texts) + 1, np.int64)
    for start in range(0, len(texts), _IDS_AT_ONCE):
        some = texts[start : start + _IDS_AT_ONCE].tolist()
        joined = "".join(some)
        lengths = list(map(len, some if joined.isascii() else [one.encode("utf-8", _ERRORS) for one in some]))
        offsets[start + 1 : start + 1 + len(some)] = len(text) + np.cumsum(lengths)
        text += joined.encode("utf-8", _ERRORS)
    return read_only(np.frombuffer(text, np.uint8)), read_only(offsets)


def id_numbers(ids: IdTable) -> Array:
    """Return a uint64 for each id: itself, or the hash of its text."""
    if not ids.is_text:
        return ids.take(np.arange(ids.n_rows)).astype(np.uint64)
    if isinstance(ids, TextIds):
        return text_hashes(ids.text, ids.offsets)
    if ids.text_hashes is None:
        ids.text_hashes = text_hashes(*_encoded(ids.take(np.arange(ids.n_rows))))
    return ids.text_hashes


def lookup_arrays(ids: IdTable, name: str) -> dict[str, Array]:
    """Return the arrays that spare `stored_ids` the making of a lookup: none for row numbers."""
    if kind_of(ids) == "rows":
        return {}
    lookup = ids.lookup if isinstance(ids, TextIds | IntegerIds) else Lookup.of(ids)
    return {f"{name}_keys": lookup.keys, f"{name}_key_rows": lookup.rows}


def id_arrays(ids: IdTable, name: str) -> dict[str, Array]:
    """Return the arrays that store `ids`: none for row numbers."""
    if isinstance(ids, TextIds):
        return {f"{name}_text": ids.text, f"{name}_offsets": ids.offsets}
    if ids.values is None:
        return {}
    if not ids.is_text:
        return {name: ids.values}
    text, offsets = _encoded(ids.values)
    return {f"{name}_text": text, f"{name}_offsets": offsets}


def kind_of(ids: IdTable) -> str:
    return "text" if ids.is_text else "rows" if ids.values is None else "integers"


def stored_ids(arrays: StoredArrays, name: str, kind: str, n_rows: int) -> IdTable:
    """Return the table that `id_arrays` stored."""
    if kind == "rows":
        return IdTable(n_rows)
    ids: TextIds | IntegerIds
    if kind == "integers":
        ids = IntegerIds(n_rows, arrays.get(name, "i8 u8", n_rows))
    else:
        text = arrays.get(f"{name}_text", "u1", None)
        offsets = arrays.get(f"{name}_offsets", "i8", n_rows + 1)
        if offsets[0] != 0 or offsets[-1] != len(text) or (offsets[1:] < offsets[:-1]).any():
            raise arrays.damaged(f"{name}_offsets", "it does not span the text")
        ids = TextIds(text, offsets, f"{arrays.folder / name}_text.npy")
    if f"{name}_keys" in arrays:
        ids.lookup = Lookup(arrays.get(f"{name}_keys", "u8", n_rows), arrays.get(f"{name}_key_rows", "i8", n_rows))
    else:
        ids.lookup = Lookup.of(ids)
    return ids
