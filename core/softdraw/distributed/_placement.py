"""Keep each shard on a worker, run tasks on those workers, and follow the cluster as workers come and go.

Tasks are tied to their shard's worker, since no other has the shard. Dask lets a tied task
wait for ever for a worker that has gone, so a slow call looks at the cluster, moves lost shards and starts again.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import distributed
from dask.delayed import Delayed
from distributed.scheduler import NoValidWorkerError, NoWorkerError

from softdraw._base.errors import SoftdrawError
from softdraw.distributed._balance import first_homes, moves
from softdraw.distributed._client import as_client, is_inherited, require_running
from softdraw.distributed._keeper import Opaque, ShardGoneError, ShardOrder, ShardTask
from softdraw.distributed._recipes import Recipe, Settings
from softdraw.distributed._shard import Summary

_POLL_SECONDS = 0.5
_WORKER_POLL_SECONDS = 0.1
# A worker that was killed is often restarted, so wait for it before adding its shards to a busy survivor.
_RESTART_SECONDS = 5.0
# Looking for new workers costs a call one more round trip, and a move that failed may have cost a build.
_LOOK_SECONDS = 5.0
_FAILED_MOVE_SECONDS = 60.0
_MOST_ATTEMPTS = 4
_LOST = (
    concurrent.futures.CancelledError,
    asyncio.CancelledError,
    distributed.KilledWorker,
    NoValidWorkerError,
    NoWorkerError,
)


class Placed(NamedTuple):
    worker: str
    future: Any


class _RemakeError(SoftdrawError):
    """A lost shard's source has failed."""


class Submitter:
    """Submits one attempt's tasks."""

    def __init__(
        self, client: Any, held: Sequence[Placed], labels: Sequence[str], expected: Sequence[Summary | None]
    ) -> None:
        self._client = client
        self._held = held
        self._labels = labels
        self._expected = expected

    def on_shard(self, number: int, task: Callable[..., Any], *arguments: Any) -> Any:
        """Run `task(shard, *arguments)` on the worker that holds a shard."""
        worker, ticket = self._held[number]
        work = ShardTask(task, arguments, self._labels[number], self._expected[number])
        return self._client.submit(work.run, ticket, key=_key(task.__name__), workers=[worker])

    def anywhere(self, task: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(task, *arguments, key=_key(task.__name__))


Plan = Callable[[Submitter], list[Any]]


class Placement:
    """The shards of one model on one cluster. Any number of threads may use it."""

    def __init__(self, client: Any, recipes: Sequence[Recipe], settings: Settings, timeout: float) -> None:
        self._client = as_client(client)
        self._settings = settings
        self._timeout = timeout
        self._recipes = list(enumerate(recipes))
        self._held: list[Placed | None] = [None] * len(recipes)
        self._expected: list[Summary | None] = [None] * len(recipes)
        self._moving: dict[int, Placed] = {}
        self._considered: set[str] = set()  # the workers that have been offered shards
        self._lock = threading.Lock()
        self._n_workers = 0
        self._closed = False
        self._looked_at = time.monotonic()

    @property
    def labels(self) -> list[str]:
        return [recipe.label for _, recipe in self._recipes]

    def keep(self, summaries: Sequence[Summary | None]) -> None:
        """Note what each shard must be if it is made again. Those with no summary go, and the rest are renumbered."""
        numbers = [number for number, summary in enumerate(summaries) if summary is not None]
        self._recipes = [self._recipes[at] for at in numbers]
        self._held = [self._held[at] for at in numbers]
        self._expected = [summaries[at] for at in numbers]

    def close(self) -> None:
        if is_inherited(self._client):  # the shards are the parent's, and the lock may have been held at the fork
            return
        with self._lock:
            self._closed = True
            self._held = []
            self._moving = {}
            # The labels stay for calls that are under way.
            self._recipes = [(at, Recipe(recipe.label, (None, None, None))) for at, recipe in self._recipes]

    def run(self, plan: Plan) -> list[Any]:
        """Return the results of all the futures that `plan` gives, or raise."""
        has_failed = False
        for _ in range(_MOST_ATTEMPTS):
            try:
                if (held := self._placed()) is not None and (results := self._attempt(plan, held)) is not None:
                    return results
            except _RemakeError as error:
                if has_failed:  # the first failure may be an old one that Dask has remembered
                    raise SoftdrawError(str(error)) from error.__cause__
                has_failed = True
        raise SoftdrawError(
            f"workers or their data were lost {_MOST_ATTEMPTS} times in one call; see their logs, and check that "
            "each has the memory for its shards"
        )

    def _attempt(self, plan: Plan, held: list[Placed]) -> list[Any] | None:
        """None means that shards were lost, and the attempt may be repeated."""
        self._require_open()
        try:
            results = self._gather(plan(Submitter(self._client, held, self.labels, self._expected)), held)
        except _LOST:
            results = None
        except ShardGoneError as error:
            results = [error]
        except Exception:
            self._raise_failed_remake(held)
            raise
        gone = {one.args[0] for one in results or () if isinstance(one, ShardGoneError)}
        if results is None or gone:
            self._forget_lost(gone)
            return None
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def _gather(self, futures: list[Any], held: list[Placed]) -> list[Any] | None:
        async def gather() -> Any:
            return await self._client.gather(futures, asynchronous=True)

        pending = asyncio.run_coroutine_threadsafe(gather(), self._client.loop.asyncio_loop)
        homes = {one.worker for one in held}
        running_at = time.monotonic()
        try:
            while not concurrent.futures.wait([pending], _POLL_SECONDS).done and not pending.done():
                if not (paused := homes - self._workers(running=True).keys()):
                    running_at = time.monotonic()
                elif not paused <= self._workers().keys():
                    return None
                elif time.monotonic() - running_at > self._timeout:
                    raise SoftdrawError(
                        f"worker {min(paused)} holds a shard but has been paused for {self._timeout:g} s, which Dask "
                        "does near its memory limit; raise that limit or add workers"
                    )
            return list(pending.result())
        finally:
            # Releasing the futures ends the gather. Cancelling it would orphan Dask's task for each future, and asyncio
            # would print a traceback for every one.
            for future in futures:
                future.release()

    def _raise_failed_remake(self, held: list[Placed]) -> None:
        for number, one in enumerate(held):
            if self._expected[number] is not None and one.future.status == "error":
                cause = one.future.exception()
                # Dask remembers a failed block for as long as anything needs it, as another model may.
                with contextlib.suppress(KeyError):  # raised after the retry, for a block that has no future here
                    self._client.retry([one.future])
                self._forget_lost({one.future.key})
                kind = "" if isinstance(cause, SoftdrawError) else f"{type(cause).__name__}: "
                raise _RemakeError(
                    f"{self.labels[number]} was lost, and each call will try to make it again: {kind}{cause}"
                ) from cause

    def _forget_lost(self, keys: Collection[str] = ()) -> None:
        """Give up the shards that have gone or failed. Dask frees each when no call refers to it."""
        alive = self._workers()
        with self._lock:
            for number, one in enumerate(self._held):
                if one is not None and (
                    one.worker not in alive or one.future.status in ("error", "cancelled") or one.future.key in keys
                ):
                    self._held[number] = None

    def _placed(self) -> list[Placed] | None:
        """Give a worker to each shard that has none. None means that one went away meanwhile."""
        self._require_open()
        if any(one is not None and one.future.status in ("lost", "cancelled") for one in self._held):
            self._forget_lost()
        started = time.monotonic()
        demand = None
        try:
            while (held := self._try_to_place(time.monotonic() - started)) is None:
                # An adaptive cluster starts a worker only when a task waits for one.
                if demand is None:
                    demand = self._client.submit(int, key=_key("demand"))
                time.sleep(_WORKER_POLL_SECONDS)  # without the lock, so that each caller's timeout runs at once
        except (OSError, *_LOST):
            return None
        finally:
            if demand is not None:
                demand.release()
        return held

    def _try_to_place(self, waited: float) -> list[Placed] | None:
        """Return every shard's place. None means that the caller, who has `waited` for workers, should wait on."""
        with self._lock:
            self._require_open()
            if None in self._held:
                self._give_up_moves(0.0)
                threads = self._workers(running=True)
                if not self._has_enough(threads, waited):
                    return None
                self._n_workers = len(threads)
                self._considered = self._considered or set(threads)
                homes = [None if one is None else one.worker for one in self._held]
                for number, worker in first_homes(homes, self._weights(), threads).items():
                    self._held[number] = self._send(number, worker)
            elif all(self._expected):
                self._spread()
            return [one for one in self._held if one is not None]

    def _spread(self) -> None:
        """Have new workers make copies of some shards. The old ones serve until all the copies are ready."""
        states = {one.future.status for one in self._moving.values()}
        if states == {"finished"}:
            self._held = [self._moving.get(number, one) for number, one in enumerate(self._held)]
            self._moving = {}
        elif states - {"finished", "pending"}:
            self._give_up_moves(_FAILED_MOVE_SECONDS)
        elif time.monotonic() >= self._looked_at + _LOOK_SECONDS:
            now = time.monotonic()
            threads = self._workers(running=True)
            self._looked_at = now
            if not self._moving:
                homes = [one.worker for one in self._held if one is not None]
                chosen = moves(homes, self._weights(), threads, threads.keys() - self._considered)
                self._considered = set(threads)
                self._n_workers = max(self._n_workers, len(threads))
                self._moving = {number: self._send(number, worker) for number, worker in chosen.items()}
            elif any(one.worker not in threads for one in self._moving.values()):
                self._give_up_moves(0.0)

    def _give_up_moves(self, pause: float) -> None:
        self._considered -= {one.worker for one in self._moving.values()}
        self._moving = {}
        self._looked_at = time.monotonic() + pause

    def _weights(self) -> list[int]:
        sizes = [
            recipe.n_items if one is None else one.n_items
            for (_, recipe), one in zip(self._recipes, self._expected, strict=True)
        ]
        return [1 if None in sizes else size or 0 for size in sizes]

    def _has_enough(self, workers: Collection[str], waited: float) -> bool:
        """Say whether to stop waiting for more workers, or raise if the time is up and there are none."""
        if workers:
            return len(workers) >= self._n_workers or waited >= min(_RESTART_SECONDS, self._timeout)
        if waited >= self._timeout:
            raise SoftdrawError(f"the cluster has had no running worker for {self._timeout:g} s to hold the shards")
        return False

    def _send(self, number: int, worker: str) -> Placed:
        position, recipe = self._recipes[number]
        parts = [self._part_on(part, worker) for part in recipe.parts]
        key = _key("shard")
        order = ShardOrder(key, position, self._settings, recipe.impossible, self._expected[number])
        return Placed(worker, self._client.submit(order.run, *parts, key=key, workers=[worker]))

    def _part_on(self, part: Any, worker: str) -> Any:
        if isinstance(part, Delayed):
            return self._client.compute(part, workers=[worker], allow_other_workers=True)
        if part is None or hasattr(part, "__fspath__"):
            return part
        # Scattered, so that the scheduler keeps no copy.
        return self._client.scatter([Opaque(part)], workers=[worker], hash=False, timeout=_RESTART_SECONDS)[0]

    def _workers(self, running: bool = False) -> dict[str, int]:
        """Return each worker's number of threads."""
        self._require_open()
        scheduler = self._client.scheduler
        try:
            return dict(self._client.sync(scheduler.ncores_running if running else scheduler.ncores))
        except (OSError, RuntimeError, AttributeError) as error:
            raise SoftdrawError(f"the Dask scheduler cannot be reached: {error}") from error

    def _require_open(self) -> None:
        if self._closed:
            raise SoftdrawError("this model is closed")
        require_running(self._client)


def _key(name: str) -> str:
    return f"softdraw_{name.strip('_')}-{uuid.uuid4().hex}"
