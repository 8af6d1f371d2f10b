"""Tie the random keys of a seeded call to everything that shapes its distribution.

One seed then gives the same result for the same request, and independent noise for any other: a second page, another
user, or a changed catalogue. For the key, filters count by the items that they name, not by their order or their
container. A mask may still take another route than a list would, and so give other draws.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from softdraw._base.distinct import sorted_distinct
from softdraw._base.seeds import query_key
from softdraw._base.types import Array
from softdraw._queries.queries import Queries

# A set of more than this share of all items is quicker to describe by a bit for each item than by a list.
_MOST_LISTED_SHARE = 1 / 64


def request_keys(queries: Queries, items: bytes, conditions: Sequence[Sequence[bytes]]) -> list[int]:
    """Return a key for each query.

    `items` describes the model or the view. Each of `conditions` has a digest for every query, or one for all.
    """
    shared = digest(items, repr(queries.truncation).encode())
    if queries.has_rules:
        shared = digest(shared, queries.rules.description().encode())
        conditions = [*conditions, [_mixture_digest(queries, at) for at in range(len(queries))]]
    temperatures = [np.float64(one + 0.0).tobytes() for one in queries.temperatures]  # no −0.0
    keys = []
    for at, (key, theta) in enumerate(zip(queries.keys, queries.thetas, strict=True)):
        own = [entries[at % len(entries)] for entries in (temperatures, *conditions)]
        keys.append(query_key(key, theta, digest(shared, *own)))
    return keys


def _mixture_digest(queries: Queries, at: int) -> bytes:
    """In float32, as `query_key` takes θ."""
    members = [np.append(theta, weight).astype(np.float32) + np.float32(0) for weight, theta in queries.interests(at)]
    epsilon = queries.epsilons[at] if queries.epsilons else 0.0
    return digest(repr(epsilon + 0.0).encode(), *(member.tobytes() for member in members))


def set_digest(items: Array, n_items: int) -> bytes:
    """Describe a set, given as a mask of length `n_items`, or as numbers or text in any order and with repeats."""
    if items.dtype == object:
        return digest(*sorted({one.encode("utf-8", "surrogatepass") for one in items.tolist() if one is not None}))
    if items.dtype != bool:
        items = sorted_distinct(items)
    size = np.count_nonzero(items) if items.dtype == bool else len(items)
    if size <= _MOST_LISTED_SHARE * n_items:
        return digest((np.flatnonzero(items) if items.dtype == bool else items).tobytes())
    if items.dtype != bool:
        if items[0] < 0 or items[-1] >= n_items:
            return digest(items.tobytes())
        marks = np.zeros(n_items, bool)
        marks[items] = True
        items = marks
    return digest(np.packbits(items).tobytes())


def digest(*parts: bytes) -> bytes:
    """Hash a sequence of byte strings. Each is preceded by its length, so that none can run into the next."""
    return hashlib.sha256(b"".join([len(part).to_bytes(8, "little") + part for part in parts])).digest()
