"""Answer a batch of queries under rules, one query at a time."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.results import Route, last_route
from softdraw._base.seeds import derive_seed
from softdraw._base.threads import map_threads
from softdraw._base.types import Array, Int64
from softdraw._catalogue.row_lists import find_rows
from softdraw._catalogue.row_queries import RowQueries
from softdraw._catalogue.row_set import RowSet
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.probabilities import WithErrors
from softdraw._queries.queries import Queries
from softdraw._queries.rules import MAX_RULED_SLOTS
from softdraw._race.costs import WORTH_A_THREAD
from softdraw._race.draw import demand_of_estimate
from softdraw._race.estimate import ONLY_Z, Statistics
from softdraw._race.row_filter import RowFilter
from softdraw._slates.chances import SlotChances, slot_chances
from softdraw._slates.dense import fill_with_likeliest
from softdraw._slates.drawing import fill_slate
from softdraw._slates.members import GreedyMember, Member, SoftmaxMember, UniformMember
from softdraw._slates.positions import position_chances
from softdraw._slates.prefix_kernels import CappedLayout
from softdraw._slates.so_far import SlateSoFar

T = TypeVar("T")

# Full groups take mass away, so the last slot needs tighter bounds. One deep scan costs less than two.
_DEMAND_UNDER_CAPS = 8


class _Filled(NamedTuple):
    rows: list[int]
    chances: SlotChances | None = None


class RuledBatch:
    """One call's queries, which have rules, `epsilon` or a `Mixture`, on local rows.

    Attributes
    ----------
    route, rows_scored
        As in `Diagnostics`, for each query, once a question has been answered.
    """

    def __init__(self, rows: RowSet, queries: Queries, distinct: bool, n_slots: int) -> None:
        if n_slots > MAX_RULED_SLOTS and (distinct or not queries.rules.is_empty):
            raise InputError(
                f"a slate under rules, epsilon or a Mixture takes at most {MAX_RULED_SLOTS:,} slots, not {n_slots:,}"
            )
        self._rows = rows
        self._queries = queries
        self._distinct = distinct
        self._n_slots = n_slots
        self._in_rows = RowQueries(rows, queries)
        # The user's function may not be safe to call from several threads.
        is_worth_threads = queries.rules.function is None and rows.n_rows * rows.catalogue.width > 4 * WORTH_A_THREAD
        self._threads = rows.threads if is_worth_threads and len(queries) > 1 else 1
        if self._threads > 1:
            self._in_rows.execution = self._in_rows.execution._replace(threads=1)
        self.route: list[Route] = ["index"] * len(queries)
        self.rows_scored = [0] * len(queries)

    def draw(self, rtol: float | None) -> tuple[Arrivals, list[SlotChances]]:
        """Draw each query's slate. With `rtol`, also return the chances of its slots."""

        def answer(at: int, slate: SlateSoFar, members: list[Member]) -> _Filled:
            if rtol is not None and not self._queries.is_seeded:  # a seed gives the same draws whatever `rtol` is
                demand = demand_of_estimate(rtol) * (_DEMAND_UNDER_CAPS if slate.rules.caps else 1)
                for member in members:
                    member.expect_demand(demand)
            fill_slate(slate, members, self._n_slots, self._key(at, "members"))
            if rtol is None:
                return _Filled(slate.picks)
            chances = slot_chances(slate, members, rtol, ONLY_Z)
            return _Filled(slate.picks, chances.placed(np.arange(self._n_slots) < len(slate.picks)))

        answers = self._for_each_query(answer, self._members)
        return self._arrivals([one.rows for one in answers]), [one.chances for one in answers if one.chances]

    def top(self) -> Arrivals:
        """Fill each slot with its likeliest row."""

        def answer(at: int, slate: SlateSoFar, members: list[Member]) -> list[int]:
            if len(members) == 1 and isinstance(members[0], GreedyMember):
                fill_slate(slate, members, self._n_slots, 0)
            else:
                fill_with_likeliest(slate, members, self._n_slots)
            return slate.picks

        return self._arrivals(self._for_each_query(answer, self._members_for_top))

    def chances(self, ids: Array, empty: Array, rtol: float, wanted: Statistics) -> list[SlotChances]:
        """Return the chances of the slates `ids`, shape (B, k), in which `empty` marks the padding."""
        picks = self._rows_of(ids)

        def answer(at: int, slate: SlateSoFar, members: list[Member]) -> SlotChances:
            is_filled = ~empty[at]
            length = np.flatnonzero(is_filled).max(initial=-1) + 1
            for row in picks[at, :length].tolist():
                slate.add(row)
            found = slot_chances(slate, members, rtol, wanted)
            return SlotChances(*(field[is_filled[:length]] for field in found)).placed(is_filled)

        return self._for_each_query(answer, self._members)

    def positions(self, ids: Array, rtol: float) -> list[WithErrors]:
        """Return P(ids[b, s] is in slot s) for each query b."""
        asked = self._rows_of(ids)
        columns = self._rows.attributes.columns
        capped = [(columns[name], cap) for name, cap in self._queries.rules.caps.items()]
        layout = CappedLayout.of(self._rows.n_rows, capped)

        def answer(at: int, slate: SlateSoFar, members: list[Member]) -> WithErrors:
            return position_chances(slate, members, layout, asked[at], rtol, self._key(at, "prefixes"))

        return self._for_each_query(answer, self._members)

    def _for_each_query(
        self, answer: Callable[[int, SlateSoFar, list[Member]], T], members_of: Callable[[int, RowFilter], list[Member]]
    ) -> list[T]:
        def for_one(at: int) -> T:
            row_filter = self._in_rows.row_filter(at)
            members = members_of(at, row_filter)
            try:
                found = answer(at, SlateSoFar(self._rows, self._queries.rules, row_filter, self._distinct), members)
            finally:  # the user's rule may raise
                for member in members:
                    member.close()
            self.route[at] = last_route(member.route for member in members)
            self.rows_scored[at] = sum(member.n_scored for member in members)
            return found

        return map_threads(for_one, range(len(self._queries)), self._threads)

    def _members(self, at: int, row_filter: RowFilter) -> list[Member]:
        queries = self._queries
        epsilon = queries.epsilons[at] if queries.epsilons else 0.0
        kind = GreedyMember if queries.is_greedy[at] else SoftmaxMember
        members: list[Member] = []
        for number, (weight, theta) in enumerate(queries.interests(at)):
            if (chance := weight * (1 - epsilon)) > 0:
                members.append(kind(chance, self._key(at, number), self._in_rows, at, theta, row_filter))
        if epsilon > 0:
            members.append(UniformMember(epsilon, self._key(at, "uniform"), self._possible(at)))
        return members

    def _members_for_top(self, at: int, row_filter: RowFilter) -> list[Member]:
        """With one interest the likeliest row is the best, and an equal floor for all does not change that."""
        interests = self._queries.interests(at)
        has_floor_beyond_truncation = self._queries.truncation and self._queries.epsilons and self._queries.epsilons[at]
        if len(interests) > 1 or has_floor_beyond_truncation:
            return self._members(at, row_filter)
        best = GreedyMember(1.0, 0, self._in_rows, at, interests[0][1], row_filter)
        best.breaks_ties = False
        return [best]

    def _possible(self, at: int) -> Array:
        """Mark the rows whose logits are above −inf for a query."""
        boost = self._in_rows.boost(at)
        if not len(boost.rows):
            return self._rows.possible
        possible = self._rows.possible.copy()
        possible[boost.rows[boost.amounts == -np.inf]] = False
        return possible

    def _key(self, at: int, label: object) -> int:
        return derive_seed(self._in_rows.keys[at], label)

    def _rows_of(self, ids: Array) -> Int64:
        return self._rows.own_rows(find_rows(self._rows.catalogue, ids, "ids", self._queries.ignore_unknown))

    def _arrivals(self, slates: list[list[int]]) -> Arrivals:
        shape = (len(slates), self._n_slots)
        items = np.zeros(shape, np.int64)
        products = np.zeros(shape)
        biases = np.full(shape, -np.inf)
        for at, rows in enumerate(slates):
            items[at, : len(rows)] = rows
            products[at, : len(rows)], biases[at, : len(rows)] = self._in_rows.logit_terms(at, items[at, : len(rows)])
        lengths = [len(rows) for rows in slates]
        return Arrivals(items, products, biases, np.zeros(shape), lengths, self.route, self.rows_scored)
