"""A switch for testing an index, which would otherwise be passed over on any catalogue small enough for a test."""

import contextlib
import contextvars
from collections.abc import Iterator

_INDEX_ONLY = contextvars.ContextVar("index_only", default=False)
is_index_only = _INDEX_ONLY.get


@contextlib.contextmanager
def index_only() -> Iterator[None]:
    """Keep this thread's calls on the index, in shards too, even where the dense product would be quicker."""
    token = _INDEX_ONLY.set(True)
    try:
        yield
    finally:
        _INDEX_ONLY.reset(token)
