"""Keep shards on a worker, out of the reach of Dask's spilling, for as long as Dask holds their tickets.

A spilled shard would have to be read or built again for every call. So Dask's own store holds only a small ticket,
which declares the shard's size, since the scheduler decides from such sizes how many workers a cluster needs.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import distributed

from softdraw._base.errors import SoftdrawError
from softdraw.distributed._recipes import Settings
from softdraw.distributed._shard import Shard, Summary, require_same
from softdraw.distributed._sizes import bytes_held

_PLUGIN = "softdraw-shards"


class ShardGoneError(Exception):
    """A worker has a ticket but not the shard that the client expects. Its argument is the ticket's key."""


@dataclass(frozen=True)
class Ticket:
    """Stands for a shard in Dask's store. `error` says why there is no shard."""

    key: str
    n_bytes: int = 0
    summary: Summary | None = None
    error: SoftdrawError | None = None

    def __sizeof__(self) -> int:
        return self.n_bytes


class Opaque:
    """Hides a list from Dask, which would otherwise treat each entry as data of its own."""

    def __init__(self, content: Any) -> None:
        self.content = content


class ShardOrder:
    """Makes a shard on a worker. One that has been made before must match `expected`."""

    def __init__(self, key: str, number: int, settings: Settings, impossible: bool, expected: Summary | None) -> None:
        self._key = key
        self._given = (number, settings, impossible)
        self._expected = expected

    def run(self, *parts: Any) -> Ticket:
        shard = Shard(*self._given, *(one.content if isinstance(one, Opaque) else one for one in parts))
        try:
            opened = shard.open() if self._expected is None else require_same(shard, self._expected)
        except SoftdrawError as error:
            if self._expected is not None:
                raise
            # Bad input is returned, since a worker logs whatever is raised as its own failure.
            return Ticket(self._key, error=type(error)(str(error)))
        ticket = Ticket(self._key, bytes_held(shard), None if opened is None else opened.summary)
        _keeper().shards[self._key] = shard
        return ticket


class ShardTask:
    """A task and its arguments, in a form that Dask does not search for keys."""

    def __init__(self, task: Callable[..., Any], given: tuple[Any, ...], label: str, expected: Summary | None) -> None:
        self._task = task
        self._given = given
        self._label = label
        self._expected = expected

    def run(self, ticket: Ticket) -> Any:
        shard = _keeper().shards.get(ticket.key)
        if ticket.error is not None and self._expected is None:
            return self._labelled(ticket.error)
        # Dask may move a ticket, or make it again unchecked on a worker that comes back at the same address.
        if shard is None or self._expected not in (None, ticket.summary):
            return ShardGoneError(ticket.key)
        try:
            return self._task(shard, *self._given)
        except SoftdrawError as error:
            return self._labelled(error)
        except OSError as error:  # returned, so that a failed save is cleared away only when no shard is writing
            return error

    def _labelled(self, error: SoftdrawError) -> SoftdrawError:
        return type(error)(f"{self._label}: {error}")


class _Keeper(distributed.WorkerPlugin):
    def __init__(self) -> None:
        self.shards: dict[Any, Shard] = {}

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        if finish in ("released", "forgotten"):
            self.shards.pop(key, None)

    def teardown(self, worker: Any) -> None:
        self.shards.clear()


def _keeper() -> _Keeper:
    """Return this worker's keeper. Only workers that are given a shard get one, so others need no softdraw."""
    worker: Any = distributed.get_worker()

    async def install() -> None:
        if _PLUGIN not in worker.plugins:
            await worker.plugin_add(plugin=_Keeper(), name=_PLUGIN, catch_errors=False)

    if _PLUGIN not in worker.plugins:
        asyncio.run_coroutine_threadsafe(install(), worker.loop.asyncio_loop).result()
    keeper: _Keeper = worker.plugins[_PLUGIN]
    return keeper
