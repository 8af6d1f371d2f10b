"""A switch for testing a route, which would otherwise be passed over on any catalogue small enough for a test."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Literal, TypeAlias

ForcedRoute: TypeAlias = Literal["index", "pass"]

_FORCED = contextvars.ContextVar[ForcedRoute | None]("forced_route", default=None)
forced_route = _FORCED.get


@contextlib.contextmanager
def only_route(route: ForcedRoute) -> Iterator[None]:
    """Keep this thread's calls on one route wherever it can serve, in shards too, even if another would be quicker."""
    token = _FORCED.set(route)
    try:
        yield
    finally:
        _FORCED.reset(token)
