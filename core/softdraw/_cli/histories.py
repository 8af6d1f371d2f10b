"""The items to leave out for each query. Pairs come in any order and any number, so they are grouped on disk."""

import collections
import contextlib
import itertools
import os
import sqlite3
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from softdraw._base.distinct import sorted_distinct
from softdraw._base.errors import InputError
from softdraw._base.progress import progress
from softdraw._base.types import Array, Int64
from softdraw._cli.file_options import IdFile
from softdraw._cli.item_finder import WHOLE_NUMBER, ItemFinder, tidy, whole_number
from softdraw._files.read import read_pairs
from softdraw._files.tables.cells import is_number

_CHECK_COLUMNS = "if the wrong columns were read, set --pairs-columns"
# So many pairs are grouped in memory, so that SQLite gets a record for each of their queries and not for each pair.
_PAIRS_AT_ONCE = 1 << 18
# A pair in memory is one integer, which sorts quickly: the number of its query, and then the row in these bits.
_ROW_BITS = 40


class Histories:
    """The pairs of a file, by query. `labels` are the ids of the first batch of queries."""

    def __init__(self, database: sqlite3.Connection, file: IdFile, finder: ItemFinder, labels: list[Any]) -> None:
        self._database = database
        self._path = file.path
        self._finder = finder
        self._are_integers = not isinstance(labels[0], str)
        # "007" and 7 are one query, unless the queries themselves have two spellings of one number.
        spellings = {str(one) for one in labels if WHOLE_NUMBER.fullmatch(str(one))}
        self._drops_zeros = len({int(one) for one in spellings}) == len(spellings)
        self._are_numbers = len(spellings) == len(set(labels)) and self._drops_zeros
        database.execute("PRAGMA journal_mode = OFF")
        # A record has the distinct rows of some of a query's items, as int64. A query may have several records.
        database.execute("CREATE TABLE pairs (query BLOB, item_rows BLOB)")
        database.execute("CREATE TABLE asked (query BLOB PRIMARY KEY, spelling TEXT) WITHOUT ROWID")
        with progress(range(0), "Reading pairs", unit="pair", unit_scale=True) as bar:
            held = _HeldPairs()
            for pairs in read_pairs(file.path, file.options, finder.are_items):
                held.add(pairs.queries, finder.rows(pairs.items))
                bar.update(len(pairs.items))
                if held.size >= _PAIRS_AT_ONCE:
                    self._store(held)
                    held = _HeldPairs()
            self._store(held)
            bar.set_description("Grouping pairs")
            database.execute("CREATE INDEX by_query ON pairs (query, item_rows)")

    def require_matches(self, label_batches: Iterable[Array]) -> None:
        """Refuse pairs that would leave out nothing, given the ids of all the queries: that is a failed export."""
        finder = self._finder
        if not finder.n_given:
            raise InputError(f"{self._path}: holds no pairs")
        if finder.n_unknown == finder.n_given:
            cause = f"none of its items is in the model, such as {finder.first_unknown!r}"
            raise InputError(f"{self._path}: {cause}; {_CHECK_COLUMNS}")
        if not any(self._records(self._key(query)) for batch in label_batches for query in batch.tolist()):
            (first,) = self._database.execute("SELECT query FROM pairs").fetchone()
            cause = f"none of its query ids is in --queries, such as {_shown(first)}"
            raise InputError(f"{self._path}: {cause}; {_CHECK_COLUMNS}")
        finder.warn()

    def note_asked(self, labels: Array) -> None:
        """Note that these queries are in --queries, and refuse two that would get the same pairs."""
        asked = [(self._key(query), ascii(query)) for query in labels.tolist()]
        if self._database.executemany("INSERT OR IGNORE INTO asked VALUES (?, ?)", asked).rowcount == len(asked):
            return
        for key, spelling in asked:
            (other,) = self._database.execute("SELECT spelling FROM asked WHERE query = ?", [key]).fetchone()
            if other != spelling and self._records(key):
                raise InputError(
                    f"{self._path}: pairs cannot tell the queries {other} and {spelling} apart; rename one"
                )

    def rows_of(self, query: Any) -> Int64:
        """Return the rows of a query's items, each once."""
        records = self._records(self._key(query))
        rows = np.frombuffer(b"".join(records), np.int64)
        return sorted_distinct(rows) if len(records) > 1 else rows

    def as_ids(self, histories: list[Int64]) -> list[Array]:
        """Turn several queries' rows into ids, all in one look-up."""
        ids = self._finder.ids(np.concatenate(histories))
        ends = itertools.accumulate(map(len, histories), initial=0)
        return [ids[start:stop] for start, stop in itertools.pairwise(ends)]

    def warn_of_unasked(self) -> None:
        """Count the queries that have pairs and were never asked about."""
        unasked = "SELECT DISTINCT query FROM pairs WHERE query NOT IN (SELECT query FROM asked)"
        count, first = self._database.execute(f"SELECT count(*), min(query) FROM ({unasked})").fetchone()
        if count:
            warnings.warn(
                f"{self._path}: ignored the pairs of {count:,} of its query ids, which are not in --queries, such as "
                f"{_shown(first)}",
                stacklevel=1,
            )

    def _store(self, held: "_HeldPairs") -> None:
        records = ((self._key(self._checked(query)), rows.tobytes()) for query, rows in held.by_query())
        self._database.executemany("INSERT INTO pairs VALUES (?, ?)", records)

    def _records(self, key: bytes) -> list[bytes]:
        return [rows for (rows,) in self._database.execute("SELECT item_rows FROM pairs WHERE query = ?", [key])]

    def _checked(self, query: Any) -> Any:
        """Refuse a query of the pairs that seems a spoilt form of an id, such as a spreadsheet's 1.23E+11."""
        if isinstance(query, str) and self._are_numbers:
            seems_a_number = query.isdigit() or is_number(query)
            if self._are_integers or seems_a_number:
                whole_number(query, self._path, "the ids of --queries")
        return query

    def _key(self, query: Any) -> bytes:
        """Return one spelling for 7, "7", "7.0" and " 7", and one for the ways to write an accent."""
        if type(query) is int:
            return b"%d" % query
        text = tidy(str(query))
        if self._drops_zeros and WHOLE_NUMBER.fullmatch(text):
            text = str(int(text))
        return unicodedata.normalize("NFC", text).encode(errors="surrogatepass")


class _HeldPairs:
    """Some pairs in memory, with their queries numbered in the order in which they came."""

    def __init__(self) -> None:
        self.size = 0
        self._numbers: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
        self._pairs = [np.empty(0, np.int64)]

    def add(self, queries: Array, rows: Int64) -> None:
        """A row of −1 is an item that the model lacks. Its query still counts as one that has pairs."""
        numbers = np.fromiter(map(self._numbers.__getitem__, queries.tolist()), np.int64, len(queries))
        self._pairs.append((numbers << _ROW_BITS | rows)[rows >= 0])
        self.size += len(rows)

    def by_query(self) -> Iterator[tuple[Any, Int64]]:
        """Yield each query with its distinct rows."""
        pairs = sorted_distinct(np.concatenate(self._pairs))
        starts = np.searchsorted(pairs >> _ROW_BITS, np.arange(len(self._numbers) + 1)).tolist()
        rows = pairs & ((1 << _ROW_BITS) - 1)
        for query, (start, stop) in zip(self._numbers, itertools.pairwise(starts), strict=True):
            yield query, rows[start:stop]


@contextlib.contextmanager
def grouped_pairs(file: IdFile, finder: ItemFinder, labels: list[Any]) -> Iterator[Histories]:
    """Group the pairs in a temporary file that has no name, and so does not outlive even a killed job."""
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            yield Histories(database, file, finder, labels)
    except sqlite3.OperationalError as error:
        folder = os.environ.get("SQLITE_TMPDIR") or os.environ.get("TMPDIR") or "/var/tmp"  # SQLite's own order
        cause = f"cannot group the pairs of {file.path} in {folder}: {error}"
        raise InputError(f"{cause}; TMPDIR chooses the folder") from None


def _shown(key: bytes) -> str:
    return repr(key.decode(errors="surrogatepass"))
