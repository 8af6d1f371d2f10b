"""Ids as arrays of numbers. Text is stored as UTF-8 with offsets, and decoded only when it is asked for."""

import itertools

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable
from softdraw._base.lazy import cached
from softdraw._base.types import Array, Int64
from softdraw._base.validate import read_only
from softdraw._storage.arrays import StoredArrays

# Python allows a lone surrogate in a string, and so in an id.
_ERRORS = "surrogatepass"
_IDS_AT_ONCE = 1 << 16
# Scanning for this many ids takes about half as long as putting them all in a dictionary.
_MAX_SCANS = 32


class TextIds(IdTable):
    """Text ids, of which number i is `text[offsets[i]:offsets[i + 1]]`."""

    def __init__(self, text: Array, offsets: Int64, source: str) -> None:
        self.n_rows = len(offsets) - 1
        self.is_text = True
        self.text = text
        self.offsets = offsets
        self._source = source
        self._scans = 0

    @cached
    def values(self) -> Array:
        values = np.empty(self.n_rows, object)
        for start in range(0, self.n_rows, _IDS_AT_ONCE):
            rows = np.arange(start, min(start + _IDS_AT_ONCE, self.n_rows))
            values[rows] = self._decode(rows)
        return read_only(values)

    def take(self, rows: Int64) -> Array:
        if "values" in self.__dict__ or 2 * rows.size > self.n_rows:
            return super().take(rows)
        return self._decode(rows.ravel()).reshape(rows.shape)

    def find(self, ids: Array) -> Int64:
        if ids.dtype.kind != "O" or self._scans + ids.size > _MAX_SCANS or "_text_rows" in self.__dict__:
            return super().find(ids)
        self._scans += ids.size
        return np.array([self._scan(one) for one in ids.ravel().tolist()], np.int64).reshape(ids.shape)

    def _decode(self, rows: Int64) -> Array:
        starts = self.offsets[rows].tolist()
        stops = self.offsets[rows + 1].tolist()
        text = self.text.data
        try:
            return np.array([str(text[a:b], "utf-8", _ERRORS) for a, b in zip(starts, stops, strict=True)], object)
        except UnicodeDecodeError:
            raise InputError(f"{self._source} is damaged: an id is not UTF-8") from None

    def _scan(self, wanted: str | None) -> int:
        if wanted is None:  # padding
            return -1
        encoded = wanted.encode("utf-8", _ERRORS)
        for start in range(0, self.n_rows, _IDS_AT_ONCE):
            offsets = self.offsets[start : start + _IDS_AT_ONCE + 1]
            rows = np.flatnonzero(np.diff(offsets) == len(encoded))
            for place in reversed(range(len(encoded))):  # ids tend to differ at their ends
                rows = rows[self.text.take(offsets[rows] + place, mode="clip") == encoded[place]]
                if not len(rows):
                    break
            if len(rows):
                return start + int(rows[0])
        return -1


def id_arrays(ids: IdTable, name: str) -> dict[str, Array]:
    """Return the arrays that store `ids`: none for row numbers."""
    if isinstance(ids, TextIds):
        return {f"{name}_text": ids.text, f"{name}_offsets": ids.offsets}
    if ids.values is None:
        return {}
    if not ids.is_text:
        return {name: ids.values}
    text = bytearray()
    offsets = np.zeros(ids.n_rows + 1, np.int64)
    for start in range(0, ids.n_rows, _IDS_AT_ONCE):
        encoded = [one.encode("utf-8", _ERRORS) for one in ids.values[start : start + _IDS_AT_ONCE].tolist()]
        offsets[start : start + len(encoded) + 1] = list(itertools.accumulate(map(len, encoded), initial=len(text)))
        text += b"".join(encoded)
    return {f"{name}_text": np.frombuffer(text, np.uint8), f"{name}_offsets": offsets}


def kind_of(ids: IdTable) -> str:
    return "text" if ids.is_text else "rows" if ids.values is None else "integers"


def stored_ids(arrays: StoredArrays, name: str, kind: str, n_rows: int) -> IdTable:
    """Return the table that `id_arrays` stored."""
    if kind == "rows":
        return IdTable(n_rows)
    if kind == "integers":
        return IdTable(n_rows, arrays.get(name, "i8 u8", n_rows))
    text = arrays.get(f"{name}_text", "u1", None)
    offsets = arrays.get(f"{name}_offsets", "i8", n_rows + 1)
    if offsets[0] != 0 or offsets[-1] != len(text):
        raise arrays.damaged(f"{name}_offsets", "it does not span the text")
    return TextIds(text, offsets, f"{arrays.folder / name}_text.npy")
