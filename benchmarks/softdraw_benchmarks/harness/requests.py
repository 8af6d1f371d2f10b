"""The whole request of a recommender: a slate without the user's seen items, with each slot's log-probability."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from softdraw import Draws, LogLinear, SoftdrawError
from softdraw._base.types import Float32, Float64, Int64
from softdraw_benchmarks.dense import DenseSoftmax
from softdraw_benchmarks.harness import meters, racing
from softdraw_benchmarks.harness.reference import best_rows, possible_rows
from softdraw_benchmarks.workload import Workload

SLOTS = 10
N_SEEN = 200
BATCH = 64
# By name: the words for the standing filter, the share of the items that it allows, and whether users come in a batch.
CASES = {
    "request": ("no standing filter", 1.0, False),
    "request_half": ("a half allowed", 0.5, False),
    "request_tenth": ("a tenth allowed", 0.1, False),
    "request_hundredth": ("a hundredth allowed", 0.01, False),
    "request_batch": (f"batch of {BATCH}, a half allowed", 0.5, True),
}
_LIKED_OVER_SEEN = 5
_MOST_USERS = 128
_ERROR_USERS = 16

# A query and its seen rows, or a batch of each.
Users: TypeAlias = tuple[Float32, Int64]


class Requests:
    """Users who have seen some of the items that they like best, which hold much of their probability."""

    def __init__(self, model: LogLinear, workload: Workload, queries: Float32, repeats: int, seed: int) -> None:
        self._model = model
        self._workload = workload
        self._seed = seed
        self._queries = queries[:_MOST_USERS]
        self._possible = possible_rows(workload)
        self._random = np.random.default_rng(seed)
        self._schedule = racing.Schedule(np.arange(len(self._queries)), repeats)
        n_seen = min(N_SEEN, len(self._possible) // (2 * _LIKED_OVER_SEEN))
        liked = best_rows(workload, self._queries, _LIKED_OVER_SEEN * n_seen)
        self._seen = self._random.permuted(liked, axis=1)[:, :n_seen]

    def row(self, name: str) -> dict[str, Any]:
        words, share, in_batch = CASES[name]
        rows = np.sort(self._random.choice(self._possible, round(share * len(self._possible)), replace=False))
        if len(rows) - np.isin(self._seen, rows).sum(axis=1).max() < SLOTS:
            raise SoftdrawError(f"with {words}, some user has fewer than {SLOTS} items left")
        both = StandingFilter(self._model, self._workload, None if share == 1 else rows, self._seed)
        numbers = self._schedule.batches(BATCH) if in_batch else self._schedule.singles()
        rounds = [[self._users(some) for some in one] for one in numbers]
        found = racing.labelled_race(f"request, {words}", both.dense, both.ours, rounds)
        judged = np.arange(min(_ERROR_USERS, len(self._queries)))
        calls = [self._users(some) for some in ([judged] if in_batch else judged)]
        return found | {"error": both.log_prob_error(self._users(judged), [both.ours(one) for one in calls])}

    def _users(self, numbers: Any) -> Users:
        return self._queries[numbers], self._seen[numbers]


class StandingFilter:
    """Some allowed rows, or all, made ready before any request: as a view for softdraw, and a submatrix for NumPy."""

    def __init__(self, model: LogLinear, workload: Workload, rows: Int64 | None, seed: int) -> None:
        kept = slice(None) if rows is None else rows
        self._view = model if rows is None else model.where(rows)
        self._dense = DenseSoftmax(
            workload.features[kept], None if workload.bias is None else workload.bias[kept], seed
        )
        self._rows = np.arange(len(model))[kept]
        self._places = np.full(len(model), -1)
        self._places[kept] = np.arange(len(self._rows))

    def ours(self, users: Users) -> Draws:
        return self._view.sample(users[0], SLOTS, replace=False, exclude=users[1], propensities=True)

    def dense(self, users: Users) -> tuple[Int64, Float64]:
        """Return the slates and their slots' log-probabilities, each of shape (B, slots)."""
        thetas, seen = users if users[0].ndim == 2 else (users[0][None], users[1][None])
        places, log_probs = self._dense.slates(thetas, SLOTS, [self._among_allowed(one) for one in seen])
        return self._rows[places], log_probs

    def log_prob_error(self, users: Users, answers: Sequence[Draws]) -> float:
        """Return the root mean square error of the log-probabilities in the answers to a batch of users."""
        slates = self._places[np.vstack([answer.ids for answer in answers])]
        reported = np.vstack([answer.log_prob.value for answer in answers if answer.log_prob is not None])
        errors = []
        for products, seen, slate, values in zip(
            users[0] @ self._dense.features.T, users[1], slates, reported, strict=True
        ):
            logits = products.astype(np.float64) + (0 if self._dense.bias is None else self._dense.bias)
            logits[self._among_allowed(seen)] = -np.inf
            drawn = logits[slate]
            logits[slate] = -np.inf
            peak = logits.max()
            rest = peak if peak == -np.inf else peak + np.log(np.exp(logits - peak).sum())
            errors += list(values - drawn + np.logaddexp(rest, np.logaddexp.accumulate(drawn[::-1])[::-1]))
        return meters.root_mean_square(errors)

    def _among_allowed(self, rows: Int64) -> Int64:
        places = self._places[rows]
        return places[places >= 0]
