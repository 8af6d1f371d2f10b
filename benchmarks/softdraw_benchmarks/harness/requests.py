"""The whole request of a recommender: a slate without the user's seen items, with each slot's log-probability."""

import functools
import gc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from softdraw import LogLinear, SoftdrawError
from softdraw._base.types import Float32, Float64, Int64
from softdraw_benchmarks.harness import racing
from softdraw_benchmarks.harness.peers import BFLOAT16, FAISS, Peer, Peers, Server
from softdraw_benchmarks.harness.reference import best_rows, possible_rows
from softdraw_benchmarks.harness.standing_filter import SLOTS, StandingFilter, Users, request
from softdraw_benchmarks.workload import Workload

N_SEEN = 200
BATCH = 64


class Case(NamedTuple):
    words: str
    allowed_share: float
    in_batch: bool = False
    peer: Peer | None = None


# Faiss's cases are together, so that its index is built once and freed before the batches.
CASES = {
    "request": Case("no standing filter", 1.0),
    "request_half": Case("a half allowed", 1 / 2, peer=FAISS),
    "request_tenth": Case("a tenth allowed", 1 / 10, peer=FAISS),
    "request_thirtieth": Case("a thirtieth allowed", 1 / 30, peer=FAISS),
    "request_hundredth": Case("a hundredth allowed", 1 / 100, peer=FAISS),
    "request_batch": Case(f"batch of {BATCH}, a half allowed", 1 / 2, in_batch=True, peer=BFLOAT16),
    "request_batch_tenth": Case(f"batch of {BATCH}, a tenth allowed", 1 / 10, in_batch=True, peer=BFLOAT16),
}
SMALL_VIEW = Case(f"batch of {BATCH} requests, a thirtieth allowed", 1 / 30, in_batch=True)
_LIKED_OVER_SEEN = 5
_MOST_USERS = 128
_ERROR_USERS = 16
# One batch on a small view is over too soon to be timed well.
_SMALL_VIEW_BATCHES = 4


class Requests:
    """Users who have seen some of the items that they like best, which hold much of their probability."""

    def __init__(
        self, model: LogLinear, workload: Workload, queries: Float32, repeats: int, seed: int, peers: Peers
    ) -> None:
        self._model = model
        self._workload = workload
        self._seed = seed
        self._peers = peers
        self._queries = queries[:_MOST_USERS]
        self._possible = possible_rows(workload)
        self._random = np.random.default_rng(seed)
        self._schedule = racing.Schedule(np.arange(len(self._queries)), repeats)
        n_seen = min(N_SEEN, len(self._possible) // (2 * _LIKED_OVER_SEEN))
        liked = best_rows(workload, self._queries, _LIKED_OVER_SEEN * n_seen)
        self._seen = self._random.permuted(liked, axis=1)[:, :n_seen]

    def row(self, name: str) -> dict[str, Any]:
        """Return a row of the operations table. Its `peer` is the case's peer, timed in the same rounds."""
        case = CASES[name]
        gc.collect()  # the last case's view and submatrices must be gone before this one's are made
        standing = StandingFilter(self._model, self._workload, self._allowed_rows(case), self._seed)
        numbers = self._schedule.batches(BATCH) if case.in_batch else self._schedule.singles()
        rounds = self._rounds(numbers)
        server, about_peer = self._ready_peer(case, standing)
        row = racing.labelled_race(f"request, {case.words}", standing.dense, standing.ours, rounds, server)
        row["error"] = self._error(case, standing, standing.our_slates)
        if server is not None:
            about_peer |= row["peer"] | {"error": self._error(case, standing, server)}
        if case.peer is not None:
            row["peer"] = {"name": case.peer.name, "label": case.peer.label} | about_peer
        return row

    def small_view_seconds(self, models: Sequence[LogLinear]) -> Float64:
        """Return the seconds for a batch of requests on the same small view of each model: shape (rounds, models)."""
        rows = self._allowed_rows(SMALL_VIEW)
        sides = [functools.partial(request, model.where(rows)) for model in models]
        return racing.alternate(sides, self._rounds(self._schedule.batches(BATCH, _SMALL_VIEW_BATCHES)))

    def _allowed_rows(self, case: Case) -> Int64 | None:
        """Choose the standing filter's rows. None stands for no filter."""
        count = round(case.allowed_share * len(self._possible))
        rows = np.sort(self._random.choice(self._possible, count, replace=False))
        if len(rows) - np.isin(self._seen, rows).sum(axis=1).max() < SLOTS:
            raise SoftdrawError(f"with {case.words}, some user has fewer than {SLOTS} items left")
        return None if case.allowed_share == 1 else rows

    def _ready_peer(self, case: Case, standing: StandingFilter) -> tuple[Server | None, dict[str, Any]]:
        """Return the case's peer, if it can run, and its status."""
        if case.peer is None:
            return None, {}
        if (absence := self._peers.absence(case.peer)) is not None:
            return None, absence
        try:
            server = self._peers.server(case.peer, standing)
        except Exception as error:  # another library's fault must not cost softdraw's own figures
            return None, {"status": "failed", "detail": " ".join(f"{type(error).__name__}: {error}".split())}
        return server, {"status": "ok"}

    def _error(self, case: Case, standing: StandingFilter, server: Server) -> float:
        judged = np.arange(min(_ERROR_USERS, len(self._queries)))
        answers = [server(self._users(some)) for some in ([judged] if case.in_batch else judged)]
        slates = np.vstack([slate for slate, _ in answers])
        reported = np.vstack([log_probs for _, log_probs in answers])
        return standing.log_prob_error(self._users(judged), slates, reported)

    def _rounds(self, numbers: racing.Rounds) -> list[list[Users]]:
        return [[self._users(some) for some in one] for one in numbers]

    def _users(self, numbers: Any) -> Users:
        return self._queries[numbers], self._seen[numbers]
