"""The items to leave out for each query. Pairs come in any order and any number, so they are grouped on disk."""

import contextlib
import os
import sqlite3
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.progress import progress
from softdraw._base.types import Array
from softdraw._cli.item_finder import WHOLE_NUMBER, ItemFinder
from softdraw._files.tables.pairs import read_id_pairs


class Histories:
    """The pairs of the file at `path`, by query. If the queries' ids are `numbered`, "007" and 7 are one query."""

    def __init__(self, database: sqlite3.Connection, path: str, finder: ItemFinder, numbered: bool) -> None:
        self._database, self._path, self._finder, self._numbered = database, path, finder, numbered
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("CREATE TABLE pairs (query BLOB, row INTEGER)")
        database.execute("CREATE TABLE asked (query BLOB PRIMARY KEY) WITHOUT ROWID")
        with progress(range(0), "Reading pairs", unit="pair", unit_scale=True) as bar:
            for queries, items in read_id_pairs(path):
                rows = finder.rows(items)
                pairs = zip(map(self._key, queries[rows >= 0].tolist()), rows[rows >= 0].tolist(), strict=True)
                database.executemany("INSERT INTO pairs VALUES (?, ?)", pairs)
                bar.update(len(rows))
            bar.set_description("Grouping pairs")
            database.execute("CREATE INDEX by_query ON pairs (query, row)")
        finder.warn()

    def of(self, query: Any) -> Array:
        """Return the ids of a query's items, each once."""
        key = [self._key(query)]
        self._database.execute("INSERT OR IGNORE INTO asked VALUES (?)", key)
        found = self._database.execute("SELECT DISTINCT row FROM pairs WHERE query = ?", key)
        return self._finder.ids(np.fromiter((row for (row,) in found), np.int64))

    def warn_of_unasked(self) -> None:
        """Count the queries that have pairs and were never asked about. One may be another spelling of one that was."""
        unasked = "SELECT DISTINCT query FROM pairs WHERE query NOT IN asked"
        count, first = self._database.execute(f"SELECT count(*), min(query) FROM ({unasked})").fetchone()
        if count:
            warnings.warn(
                f"{self._path}: ignored the pairs of {count:,} of its query ids, which are not in --queries, such as "
                f"{first.decode(errors='surrogatepass')!r}",
                stacklevel=1,
            )

    def _key(self, query: Any) -> bytes:
        if self._numbered and isinstance(query, str):
            if not WHOLE_NUMBER.fullmatch(query):
                raise InputError(f"{self._path} holds the query {query!r}, but the ids of --queries are whole numbers")
            query = int(query)
        return str(query).encode(errors="surrogatepass")


@contextlib.contextmanager
def grouped_pairs(path: str, finder: ItemFinder, numbered: bool) -> Iterator[Histories]:
    """Group the pairs in a temporary file that has no name, and so does not outlive even a killed job."""
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            yield Histories(database, path, finder, numbered)
    except sqlite3.OperationalError as error:
        folder = os.environ.get("SQLITE_TMPDIR") or os.environ.get("TMPDIR") or "/var/tmp"  # SQLite's own order
        raise InputError(f"cannot group the pairs of {path} in {folder}: {error}; TMPDIR chooses the folder") from None
