"""The items to leave out for each query. Pairs come in any order and any number, so they are grouped on disk."""

import contextlib
import os
import sqlite3
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.progress import progress
from softdraw._base.types import Array
from softdraw._cli.file_options import IdFile
from softdraw._cli.item_finder import WHOLE_NUMBER, ItemFinder, tidy, whole_number
from softdraw._files.read import read_pairs
from softdraw._files.tables.cells import is_number

_CHECK_COLUMNS = "if the wrong columns were read, set --pairs-columns"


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
        # The row of an item that the model lacks is −1.
        database.execute("CREATE TABLE pairs (query BLOB, row INTEGER)")
        database.execute("CREATE TABLE asked (query BLOB PRIMARY KEY, spelling TEXT) WITHOUT ROWID")
        with progress(range(0), "Reading pairs", unit="pair", unit_scale=True) as bar:
            for pairs in read_pairs(file.path, file.options, finder.are_items):
                queries = pairs.queries.tolist()
                keys = {query: self._key(self._checked(query)) for query in dict.fromkeys(queries)}
                rows = finder.rows(pairs.items).tolist()
                database.executemany("INSERT INTO pairs VALUES (?, ?)", zip(map(keys.get, queries), rows, strict=True))
                bar.update(len(rows))
            bar.set_description("Grouping pairs")
            database.execute("CREATE INDEX by_query ON pairs (query, row)")

    def require_matches(self, label_batches: Iterable[Array]) -> None:
        """Refuse pairs that would leave out nothing, given the ids of all the queries: that is a failed export."""
        finder = self._finder
        if not finder.n_given:
            raise InputError(f"{self._path}: holds no pairs")
        if finder.n_unknown == finder.n_given:
            cause = f"none of its items is in the model, such as {finder.first_unknown!r}"
            raise InputError(f"{self._path}: {cause}; {_CHECK_COLUMNS}")
        if not any(self._rows(query) for batch in label_batches for query in batch.tolist()):
            (first,) = self._database.execute("SELECT query FROM pairs").fetchone()
            cause = f"none of its query ids is in --queries, such as {_shown(first)}"
            raise InputError(f"{self._path}: {cause}; {_CHECK_COLUMNS}")
        finder.warn()

    def of(self, query: Any) -> Array:
        """Return the ids of a query's items, each once, and note that the query was asked about."""
        rows = np.array(self._rows(query), np.int64)
        if len(rows):
            key = self._key(query)
            self._database.execute("INSERT OR IGNORE INTO asked VALUES (?, ?)", [key, ascii(query)])
            (other,) = self._database.execute("SELECT spelling FROM asked WHERE query = ?", [key]).fetchone()
            if other != ascii(query):
                raise InputError(f"{self._path}: pairs cannot tell the queries {other} and {query!a} apart; rename one")
        return self._finder.ids(rows[rows >= 0])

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

    def _rows(self, query: Any) -> list[int]:
        found = self._database.execute("SELECT DISTINCT row FROM pairs WHERE query = ?", [self._key(query)])
        return [row for (row,) in found]

    def _checked(self, query: Any) -> Any:
        """Refuse a query of the pairs that seems a spoilt form of an id, such as a spreadsheet's 1.23E+11."""
        if isinstance(query, str) and self._are_numbers:
            seems_a_number = query.isdigit() or is_number(query)
            if self._are_integers or seems_a_number:
                whole_number(query, self._path, "the ids of --queries")
        return query

    def _key(self, query: Any) -> bytes:
        """Return one spelling for 7, "7", "7.0" and " 7", and one for the ways to write an accent."""
        text = tidy(str(query))
        if self._drops_zeros and WHOLE_NUMBER.fullmatch(text):
            text = str(int(text))
        return unicodedata.normalize("NFC", text).encode(errors="surrogatepass")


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
