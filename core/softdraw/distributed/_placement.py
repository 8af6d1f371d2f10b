"""Keep each shard on a worker, run tasks on those workers, and recover from the loss of a worker.

Tasks are tied to their shard's worker, or Dask would copy a shard to whichever worker is idle. Dask lets a tied task
wait for ever for a worker that has gone, so a slow call looks at the cluster, moves lost shards and starts again.
"""

import asyncio
import concurrent.futures
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import distributed
from dask.delayed import Delayed

from softdraw._base.errors import InputError, SoftdrawError
from softdraw.distributed._recipes import Recipe, Settings
from softdraw.distributed._shard import Shard

_POLL_SECONDS = 0.5
# A worker that was killed is often restarted, so wait for it before adding its shards to a busy survivor.
_RESTART_SECONDS = 5.0
_MOST_ATTEMPTS = 4
_LOST = (concurrent.futures.CancelledError, asyncio.CancelledError, distributed.KilledWorker)


class Placed(NamedTuple):
    worker: str
    future: Any


class Submitter:
    """Submits one attempt's tasks."""

    def __init__(self, client: Any, held: Sequence[Placed], labels: Sequence[str]) -> None:
        self._client, self._held, self._labels = client, held, labels

    def on_shard(self, number: int, task: Callable[..., Any], *arguments: Any) -> Any:
        """Run `task(shard, *arguments)` on the worker that holds a shard."""
        worker, shard = self._held[number]
        work = _ShardTask(task, arguments, self._labels[number])
        return self._client.submit(work.run, shard, key=_key(task.__name__), workers=[worker])

    def anywhere(self, task: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(task, *arguments, key=_key(task.__name__))


class _ShardTask:
    """A task and its arguments, in a form that Dask does not search for keys."""

    def __init__(self, task: Callable[..., Any], arguments: tuple[Any, ...], label: str) -> None:
        self._task, self._arguments, self._label = task, arguments, label

    def run(self, shard: Shard) -> Any:
        try:
            return self._task(shard, *self._arguments)
        except SoftdrawError as error:  # returned, since a worker logs whatever is raised as its own failure
            return type(error)(f"{self._label}: {error}")
        except OSError as error:  # returned, so that a failed save is cleared away only when no shard is writing
            return error


class _Opaque:
    """Hides a list from Dask, which would otherwise treat each entry as data of its own."""

    def __init__(self, content: Any) -> None:
        self.content = content


Plan = Callable[[Submitter], list[Any]]


class Placement:
    """The shards of one model on one cluster. Any number of threads may use it."""

    def __init__(self, client: Any, recipes: Sequence[Recipe], settings: Settings, timeout: float) -> None:
        self._client, self._settings, self._timeout = _usable(client), settings, timeout
        self._recipes = list(enumerate(recipes))
        self._held: list[Placed | None] = [None] * len(recipes)
        self._lock, self._n_workers, self._closed = threading.Lock(), 0, False

    @property
    def labels(self) -> list[str]:
        return [recipe.label for _, recipe in self._recipes]

    def keep(self, numbers: Sequence[int]) -> None:
        """Let go of all other shards. Those kept are numbered from 0 again."""
        self._recipes, self._held = [self._recipes[at] for at in numbers], [self._held[at] for at in numbers]

    def close(self) -> None:
        with self._lock:
            self._closed, self._recipes, self._held = True, [], []

    def run(self, plan: Plan) -> list[Any]:
        """Return the results of all the futures that `plan` gives, or raise."""
        for _ in range(_MOST_ATTEMPTS):
            held = self._placed()
            if held is not None and (results := self._attempt(plan, held)) is not None:
                for result in results:
                    if isinstance(result, Exception):
                        raise result
                return results
        raise SoftdrawError(
            f"workers or their data were lost {_MOST_ATTEMPTS} times in one call; see their logs, and check that "
            "each has the memory for its shards"
        )

    def _attempt(self, plan: Plan, held: list[Placed]) -> list[Any] | None:
        self._require_open()
        try:
            futures = plan(Submitter(self._client, held, self.labels))
        except _LOST:  # another thread has just given up one of these shards
            return None

        async def gather() -> Any:
            return await self._client.gather(futures, asynchronous=True)

        pending = asyncio.run_coroutine_threadsafe(gather(), self._client.loop.asyncio_loop)
        homes, running_at = {one.worker for one in held}, time.monotonic()
        try:
            while True:
                try:
                    return list(pending.result(_POLL_SECONDS))
                except TimeoutError:
                    if pending.done():  # it finished just now, or the task itself timed out
                        return list(pending.result())
                if not (paused := homes - self._workers(running=True).keys()):
                    running_at = time.monotonic()
                elif not paused <= self._workers().keys():
                    break
                elif time.monotonic() - running_at > self._timeout:
                    raise SoftdrawError(
                        f"worker {min(paused)} holds a shard but has been paused for {self._timeout:g} s, which Dask "
                        "does near its memory limit; raise that limit or add workers"
                    )
        except _LOST:
            pass
        finally:
            pending.cancel()
            for future in futures:
                future.release()
        self._forget_lost()
        return None

    def _forget_lost(self) -> None:
        alive = self._workers()
        with self._lock:
            for number, one in enumerate(self._held):
                if one is not None and (one.worker not in alive or one.future.status in ("error", "cancelled")):
                    self._held[number] = None
                    one.future.release()

    def _placed(self) -> list[Placed] | None:
        """Give a worker to each shard that has none. None means that one went away meanwhile."""
        self._require_open()
        if any(one is not None and one.future.status == "lost" for one in self._held):
            self._forget_lost()
        with self._lock:
            self._require_open()
            if unplaced := [number for number, one in enumerate(self._held) if one is None]:
                threads = self._await_workers()
                sizes = [recipe.n_items for _, recipe in self._recipes]
                weights = [1 if None in sizes else size or 0 for size in sizes]
                loads = dict.fromkeys(sorted(threads), 0)
                for one, weight in zip(self._held, weights, strict=True):
                    if one is not None and one.worker in loads:
                        loads[one.worker] += weight
                for number in sorted(unplaced, key=lambda at: -weights[at]):
                    worker = min(loads, key=lambda address: (loads[address] + weights[number]) / threads[address])
                    loads[worker] += weights[number]
                    try:
                        self._held[number] = self._send(number, worker)
                    except (OSError, *_LOST):
                        return None
            return [one for one in self._held if one is not None]

    def _await_workers(self) -> dict[str, int]:
        started = time.monotonic()
        while True:
            threads, waited = self._workers(running=True), time.monotonic() - started
            if threads and (len(threads) >= self._n_workers or waited >= min(_RESTART_SECONDS, self._timeout)):
                self._n_workers = len(threads)
                return threads
            if waited >= self._timeout:
                raise SoftdrawError(f"the cluster has had no running worker for {self._timeout:g} s to hold the shards")
            time.sleep(0.1)

    def _send(self, number: int, worker: str) -> Placed:
        position, recipe = self._recipes[number]
        parts = [self._part_on(part, worker) for part in recipe.parts]
        arguments = (position, _Opaque(self._settings), recipe.impossible, *parts)
        return Placed(worker, self._client.submit(_unpack, *arguments, key=_key("shard"), workers=[worker]))

    def _part_on(self, part: Any, worker: str) -> Any:
        if isinstance(part, Delayed):
            return self._client.compute(part, workers=[worker], allow_other_workers=True)
        if part is None or hasattr(part, "__fspath__"):
            return part
        # Scattered, so that the scheduler keeps no copy.
        return self._client.scatter([_Opaque(part)], workers=[worker], hash=False, timeout=_RESTART_SECONDS)[0]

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
        if self._client.status != "running":
            raise SoftdrawError(f"this model's Dask client is {self._client.status}, so its shards cannot be reached")


def _unpack(*arguments: Any) -> Shard:
    return Shard(*(one.content if isinstance(one, _Opaque) else one for one in arguments))


def _key(name: str) -> str:
    return f"softdraw_{name.strip('_')}-{uuid.uuid4().hex}"


def _usable(client: Any) -> Any:
    if client is None:
        try:
            client = distributed.get_client()
        except ValueError:
            raise InputError("there is no Dask client: create a distributed.Client and pass it as client") from None
    if not isinstance(client, distributed.Client):
        raise InputError(f"client must be a distributed.Client, not a {type(client).__name__}")
    if client.asynchronous:
        raise InputError("client must not be asynchronous; from a coroutine, call the model with asyncio.to_thread")
    return client
