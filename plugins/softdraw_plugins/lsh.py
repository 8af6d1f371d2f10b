"""Locality-sensitive hashing by signed random projections as a backend (Charikar, 2002)."""

import math
import numbers
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from softdraw import CandidateIndex
from softdraw.plugin import Array, Float32, InputError, generator
from softdraw.plugin.provisional import available_bytes, in_units, read_only, row_chunks, score_rows
from softdraw_plugins.cosine_reduction import CosineReduction
from softdraw_plugins.lsh_lookup import nearest_codes, probe_tables
from softdraw_plugins.option_checks import check_at_most, check_counts
from softdraw_plugins.scan_budget import rows_to_scan

_FILE = "hashes.npz"
_KEY_BITS = 32
_WORD_BITS = 64
_MAX_DEFAULT_CODE_BITS = 1024
_MAX_CODE_BITS = 1 << 15
_MAX_TABLES = 10_000


def collision_probability(cosine: float) -> float:
    """Return the chance that a random plane leaves two vectors with this cosine on one side: 1 − angle/π."""
    return 1 - math.acos(cosine) / math.pi


def bits_for(n_rows: int, far: float) -> int:
    """Return log N / log(1/p₂) bits, with which a bucket holds about one row of cosine at most `far`."""
    return max(1, math.ceil(math.log(n_rows) / -math.log(collision_probability(far))))


def tables_for(bits: int, near: float, miss_rate: float) -> int:
    """Return log(1/δ) / p₁^bits tables, of order N^ρ: all miss a row of cosine `near` with a chance of at most δ."""
    return math.ceil(-math.log(miss_rate) / max(collision_probability(near) ** bits, 1e-100))


class LshIndex(CandidateIndex):
    """Hashes the cosine reduction of each row by the sides of random planes on which it lies.

    The variant "tables" is the structure of Theorem 2.1 in Mussmann and Ermon (2016): with probability 1 − miss_rate,
    a row whose reduced cosine with the query is at least `near` is among the candidates. The variant "hamming" joins
    the bits into one code a row, and proposes the rows whose codes differ least from the query's.
    """

    default_options: ClassVar[Mapping[str, Any]] = {
        "variant": "hamming",
        "near": 0.85,
        "far": 0.0,
        "miss_rate": 0.1,
        "bits": None,
        "tables": None,
    }

    def validate_options(self) -> None:
        options = self.options
        if options["variant"] not in ("hamming", "tables"):
            raise InputError(f"option variant must be 'hamming' or 'tables', not {options['variant']!r}")
        for name, low in (("near", -1), ("far", -1), ("miss_rate", 0)):
            value = options[name]
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low < float(value) < 1:
                raise InputError(f"option {name} must be a number above {low} and below 1, not {value!r}")
        if options["near"] <= options["far"]:
            raise InputError(f"option near must be above far, but they are {options['near']} and {options['far']}")
        check_counts(options, self.default_options, bits=1, tables=1)
        check_at_most(options, "bits", _KEY_BITS if options["variant"] == "tables" else _MAX_CODE_BITS)
        check_at_most(options, "tables", _MAX_TABLES)
        if options["variant"] == "hamming" and options["tables"] is not None:
            raise InputError("option tables needs variant='tables'")

    def create(self, rows: Float32) -> None:
        reduction = CosineReduction(rows)
        is_tables = self.options["variant"] == "tables"
        n_groups, bits = self._table_shape() if is_tables else (self._code_words(), _WORD_BITS)
        planes = generator(self.context.seed, "lsh").standard_normal((n_groups * bits, reduction.width), np.float32)
        if not is_tables and self.options["bits"]:
            planes[self.options["bits"] :] = 0  # the last word's spare bits are then equal in all codes
        keys = np.empty((n_groups, self.n_rows), np.uint32 if is_tables else np.uint64)
        for chunk in row_chunks(self.n_rows, max(planes.shape)):
            keys[:, chunk] = _packed(reduction.unit_rows(chunk) @ planes.T, n_groups, keys.dtype).T
        order = np.empty((n_groups if is_tables else 0, self.n_rows), np.uint32)
        for table in range(len(order)):
            # Sorting keys joined to their rows breaks ties alike on every CPU, and is quicker than a stable sort.
            pairs = np.sort(keys[table].astype(np.uint64) << 32 | np.arange(self.n_rows, dtype=np.uint64))
            keys[table] = pairs >> 32
            order[table] = pairs & 0xFFFFFFFF
        self._adopt(np.ascontiguousarray(planes[:, :-1]), keys, order)

    def candidates(self, queries: Float32, k: int, effort: float) -> Iterator[Array]:
        wanted = rows_to_scan(self.n_rows, k, effort)
        every_plane = np.arange(len(self._planes))
        for query in queries.astype(np.float64):
            if wanted == self.n_rows:
                yield np.arange(self.n_rows)
                continue
            keys = _packed(score_rows(self._planes, every_plane, query)[None], len(self._keys), self._keys.dtype)[0]
            if len(self._order):
                yield probe_tables(self._keys, self._order, keys, math.ceil(wanted / len(keys)))
            else:
                yield nearest_codes(self._keys, keys, wanted)

    def write(self, folder: Path) -> None:
        np.savez(folder / _FILE, planes=self._planes, keys=self._keys, order=self._order)

    def read(self, folder: Path) -> None:
        with np.load(folder / _FILE, allow_pickle=False) as saved:
            self._adopt(saved["planes"], saved["keys"], saved["order"])

    def _adopt(self, planes: Float32, keys: Array, order: Array) -> None:
        """Keep a row of `keys` for each table or each word of the code. Only tables have an `order`."""
        self._planes = read_only(planes)
        self._keys = keys
        self._order = order

    def _table_shape(self) -> tuple[int, int]:
        options = self.options
        bits = options["bits"] or min(_KEY_BITS, bits_for(self.n_rows, options["far"]))
        tables = options["tables"] or tables_for(bits, options["near"], options["miss_rate"])
        if tables > _MAX_TABLES or 8 * tables * self.n_rows > available_bytes():
            raise InputError(
                f"{tables:.4g} tables of {bits} bits ({in_units(8 * tables * self.n_rows)}) are too many: "
                "move the options near and far further apart, or lower the option tables"
            )
        return tables, bits

    def _code_words(self) -> int:
        options = self.options
        key_bits = bits_for(self.n_rows, self.options["far"])
        derived = min(_MAX_DEFAULT_CODE_BITS, key_bits * tables_for(key_bits, options["near"], options["miss_rate"]))
        return math.ceil(int(options["bits"] or derived) / _WORD_BITS)


def _packed(projections: Array, n_groups: int, dtype: np.dtype[Any]) -> Array:
    """Turn projections, shape (n, groups × bits), into one integer a group, whose lowest bits are their signs."""
    signs = np.zeros((len(projections), n_groups, 8 * dtype.itemsize), bool)
    signs[:, :, : projections.shape[1] // n_groups] = (projections > 0).reshape(len(projections), n_groups, -1)
    return np.packbits(signs, bitorder="little").view(dtype).reshape(len(projections), n_groups)
