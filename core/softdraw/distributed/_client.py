"""Check that a Dask client can serve this process."""

import os
import weakref
from typing import Any

import distributed

from softdraw._base.errors import InputError, SoftdrawError

# A forked child has copies of its parent's clients, but not the threads that run them, so a call would wait for ever.
_inherited: weakref.WeakSet[Any] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.update(distributed.Client._instances))


def is_inherited(client: Any) -> bool:
    return client in _inherited


def as_client(client: Any) -> Any:
    """Check the argument `client`. None stands for the current one."""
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


def require_running(client: Any) -> None:
    if is_inherited(client):
        raise SoftdrawError(
            "this model's Dask client was made before this process was forked, and works only in the parent: "
            "make a new distributed.Client and a new model after the fork"
        )
    if client.status != "running":
        raise SoftdrawError(f"this model's Dask client is {client.status}, so its shards cannot be reached")
