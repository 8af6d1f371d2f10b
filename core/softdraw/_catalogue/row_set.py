"""`RowSet`: the rows of a model or a view at one version, and the three questions that they answer."""

import math
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from softdraw._base.attributes import Attributes
from softdraw._base.lazy import cached
from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Int64
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.named import least_named_masses, score_named
from softdraw._catalogue.parts import Part, score_allowed, split, split_some
from softdraw._catalogue.plain_batches import draw_by_pass, sum_by_pass
from softdraw._catalogue.row_lists import find_rows
from softdraw._catalogue.row_queries import RowQueries
from softdraw._catalogue.solving import best_of_parts, draw_parts, estimate_parts, run_parts
from softdraw._catalogue.truncation import truncate_some
from softdraw._queries.arrivals import Arrivals, join_arrivals, merge_arrivals
from softdraw._queries.batches import concatenate
from softdraw._queries.masses import Masses, NamedItems, merge_masses
from softdraw._queries.queries import Queries
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import NO_ROWS
from softdraw._race.estimate import ONLY_Z, Statistics, WeightedSum
from softdraw._race.row_filter import NO_FILTER
from softdraw._race.weighted_sample import WeightedSample


class RowSet:
    """One version of a catalogue, with the tuned settings and the threads that serve it. It implements `Rows`.

    Each question goes the same way: put the queries in row numbers, split each into parts, answer the parts, and merge.
    A batch of plain queries that one pass can serve needs no parts.

    A view is a subclass. It may hold only its `catalogue_rows`, numbered afresh, or else hold all rows behind a
    `standing` filter that applies to every query.
    """

    def __init__(self, catalogue: Catalogue, settings: Mapping[str, Any] | None, threads: int) -> None:
        self.catalogue = catalogue
        self.settings = settings
        self.threads = threads
        self.version = catalogue.version
        self.standing = NO_FILTER
        self.catalogue_rows = NO_ROWS
        self.view_layouts: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # see `view_layouts.py`

    def prepare(self) -> None:
        """Make now what most requests need."""
        self.bounded.prepare()

    def draw(self, queries: Queries, count: int, distinct: bool, rtol: float | None) -> Arrivals:
        in_rows = RowQueries(self, queries)
        count = min(count, self.n_rows) if distinct else count
        guarantee = self.guarantee if rtol is None else self.estimate_guarantee(queries, rtol)
        if (arrivals := draw_by_pass(in_rows, count, distinct, rtol, guarantee)) is not None:
            return arrivals
        answers = []
        for parts in _chunks(in_rows, count if distinct else 1):
            arrivals = draw_parts(in_rows, parts, count, distinct, rtol, guarantee)
            if not in_rows.is_plain:
                owners = [part.owner for part in parts]
                arrivals = merge_arrivals(arrivals, owners, count, queries.scales, queries.is_greedy)
            answers.append(arrivals)
        return join_arrivals(answers)

    def top(self, queries: Queries, k: int) -> Arrivals:
        in_rows = RowQueries(self, queries)
        k = min(k, self.n_rows)
        return join_arrivals([best_of_parts(in_rows, parts, k, math.inf) for parts in _chunks(in_rows, k)])

    def estimate(
        self, queries: Queries, rtol: float, wanted: Statistics = ONLY_Z, ids: Array | None = None, replace: bool = True
    ) -> Masses:
        named = None if ids is None else find_rows(self.catalogue, ids, "ids", queries.ignore_unknown)
        return self.estimate_beside(queries, rtol, wanted, named, replace)

    def estimate_beside(
        self, queries: Queries, rtol: float, wanted: Statistics, catalogue_rows: Int64 | None, replace: bool
    ) -> Masses:
        """Do as `estimate`, given the catalogue's row for each of its `ids`, or −1."""
        queries.require_positive_temperature()
        in_rows = RowQueries(self, queries)
        named_rows = None if catalogue_rows is None else self.own_rows(catalogue_rows)
        guarantee = self.estimate_guarantee(queries, rtol)
        if (masses := sum_by_pass(in_rows, rtol, wanted, guarantee, named_rows, replace)) is not None:
            return masses
        columns = in_rows.columns if wanted.mean else None
        answers = []
        for parts in _chunks(in_rows, 1, named_rows):
            named = None
            known = [-math.inf] * len(parts)
            if named_rows is not None:
                named = score_named(in_rows, {part.owner: part.kept for part in parts}, named_rows, wanted.mean)
                # Shares describe the rest alone, so `rtol` must then hold for the rest alone.
                if wanted.light_share is None and parts:
                    known = _known_masses(parts, named, named_rows, replace)
            masses = estimate_parts(in_rows, parts, rtol, known, wanted, columns, guarantee)
            if not in_rows.is_plain:
                masses = merge_masses(masses, [part.owner for part in parts], queries.scales)
            if named is not None:
                rows_scored = (np.count_nonzero(named.biases > -np.inf, axis=1) + masses.rows_scored).tolist()
                masses = masses._replace(named=named, rows_scored=rows_scored)
            answers.append(masses)
        return concatenate(answers)

    def weighted_samples(self, queries: Queries, rtol: float) -> list[WeightedSample]:
        """Return each query's weighted rows, which are good to `rtol` for Z. One may list the whole catalogue."""
        queries.require_positive_temperature()
        in_rows = RowQueries(self, queries)
        parts = [_as_one_part(in_rows, at) for at in range(len(queries))]
        wanted = Statistics(sample=True)
        table = self.bounded.table
        tasks = [WeightedSum(one.query, one.row_filter, one.key, rtol, -math.inf, wanted, table, None) for one in parts]
        run_parts(in_rows, parts, tasks)
        return [task.sample for task in tasks]

    @cached
    def bounded(self) -> BoundedRows:
        """Made on first use, so that a saved model opens without a pass over its bias."""
        return self.catalogue.bounded_rows(self.settings)

    @cached
    def guarantee(self) -> Guarantee:
        """That of the model's draws. A view keeps it, even if its own rows are served by the dense product."""
        return self.catalogue.base.bounds_for(self.settings).guarantee

    @cached
    def attributes(self) -> Attributes:
        """Those of this set's own rows."""
        return self.catalogue.attributes

    @cached
    def possible(self) -> Array:
        """Marks the rows that have not been removed, and whose bias is above −inf."""
        bounded = self.bounded
        possible = np.concatenate([np.ones(bounded.n_base, bool), bounded.table.added_bias > -np.inf])
        if len(bounded.table.bias):
            possible[: bounded.n_base] = bounded.table.bias > -np.inf
        possible[bounded.hidden] = False
        possible[bounded.pinned] = True
        return possible

    @cached
    def fingerprint(self) -> str:
        return self.catalogue.fingerprint

    @cached
    def n_rows(self) -> int:
        return self.bounded.n_rows

    @cached
    def largest_score(self) -> float:
        return self.bounded.largest_score

    @cached
    def has_extreme_biases(self) -> bool:
        return self.bounded.has_extreme_biases()

    @cached
    def id_type(self) -> np.dtype[Any]:
        return self.ids_of(NO_ROWS).dtype

    @property
    def digest(self) -> bytes:
        """Describes the items that a query may return."""
        return self.fingerprint.encode()

    def own_rows(self, rows: Int64) -> Int64:
        """Return this set's row for each of the catalogue's: −1 for one that it lacks, and for −1."""
        return rows

    def own_mask(self, marks: Array) -> Array:
        """Turn a mask over the catalogue's rows into one over this set's."""
        return marks

    def ids_of(self, items: Array) -> Array:
        return self.catalogue.ids_of(items)

    def has_id(self, one: Array) -> bool:
        return bool(self.catalogue.find(one)[0] >= 0)

    def estimate_guarantee(self, queries: Queries, rtol: float) -> Guarantee:
        if queries.truncation is not None:  # the rows that it keeps are summed in full, but the index may choose them
            return self.guarantee if queries.truncation.is_by_search else "exact"
        if rtol == 0 or not self.catalogue.base.has_index:
            return "exact"
        return "approximate" if self.guarantee == "approximate" else "certified"


def _chunks(queries: RowQueries, n_draws: int, named_rows: Int64 | None = None) -> Iterator[list[Part]]:
    """Yield the parts of a few queries at a time, without their `named_rows`. An empty batch gives one empty list."""
    next_parts = split_some if queries.given.truncation is None else truncate_some
    n_queries = len(queries.keys)
    parts, start = next_parts(queries, 0, n_queries, n_draws, named_rows)
    yield parts
    while start < n_queries:
        parts, start = next_parts(queries, start, n_queries, n_draws, named_rows)
        yield parts


def _as_one_part(queries: RowQueries, at: int) -> Part:
    """Return a part with all of a query's rows: its race if that holds them all, and otherwise every row scored."""
    first, *others = split(queries, at, 1, NO_ROWS)
    if first.scored is None and not others:
        return first
    scored = score_allowed(queries, at)
    return Part(at, first.query, queries.keys[at], scored.biases.max(initial=-np.inf), scored=scored)


def _known_masses(parts: list[Part], named: NamedItems, named_rows: Int64, replace: bool) -> list[float]:
    """Return `least_named_masses` for each part. `named` has the items of the parts' queries."""
    owners = np.array([part.owner for part in parts])
    places = owners - parts[0].owner
    by_part = NamedItems(named.products[places], named.biases[places])
    shifts = np.array([[part.shift] for part in parts])
    scales = np.array([part.query.scale for part in parts])
    return list(least_named_masses(by_part, named_rows[owners], shifts, scales, replace).tolist())
