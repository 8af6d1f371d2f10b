"""Turn a `seed` argument into one random stream for each query and each method."""

import hashlib
import os
import secrets
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Float64, Seed
from softdraw._base.validate import as_array, as_count


class OneCallSeed(int):
    """A seed that was drawn for one call, so that no call with other scores shares it."""


def is_per_query(seed: Seed) -> bool:
    """Say whether `seed` is a sequence, with one int for each query."""
    return (
        seed is not None and not isinstance(seed, int) and (isinstance(seed, list | tuple | range) or _ndim(seed) > 0)
    )


def stream_keys(seed: Seed, n_queries: int, purpose: str) -> list[int]:
    """Return a 64-bit key for each query. Different purposes give independent keys from one seed."""
    if seed is None:
        # Not a module-level generator: forked workers would all inherit its state.
        return memoryview(os.urandom(8 * n_queries)).cast("Q").tolist()
    if isinstance(seed, np.random.Generator):
        return [derive_seed(key, purpose) for key in seed.integers(2**63, size=n_queries).tolist()]
    if not is_per_query(seed):
        root = _as_seed(seed)
        return [derive_seed(root, purpose, position) for position in range(n_queries)]
    seeds = seed if isinstance(seed, list | tuple | range) else as_array(seed, "seed").tolist()
    if len(seeds) != n_queries:
        raise InputError(f"seed has {len(seeds)} values for {n_queries} queries; give one int, or one for each query")
    return [secrets.randbits(64) if one is None else derive_seed(_as_seed(one), purpose, 0) for one in seeds]


def index_seed(seed: Any) -> int:
    """Check the `seed` of a build. None gives fresh entropy, since a certificate holds only if no query knows it."""
    if seed is None:
        return secrets.randbits(63)
    if isinstance(seed, np.random.Generator):
        return int(generator(seed, "build").integers(2**63))
    return as_count(seed, "seed", minimum=0)


def query_key(key: int, theta: Float64, distribution: bytes) -> int:
    """Tie a seeded query's key to its θ, and to `distribution`, which describes all else that shapes its draws.

    With the same noise, two queries would favour the same items, and a second page would be skewed by the first.
    """
    # In float32, so that the noise does not depend on θ's type. Adding 0 turns −0.0 into 0.0.
    content = (theta.astype(np.float32) + np.float32(0)).tobytes() + distribution
    return int.from_bytes(hashlib.blake2b(content, key=key.to_bytes(8, "little"), digest_size=8).digest(), "little")


def generator(seed: Seed, purpose: str) -> np.random.Generator:
    """Return one generator for a whole call.

    Parameters
    ----------
    seed
        An int, a NumPy Generator, or None for fresh entropy.
    purpose
        Names the stream. Different purposes give independent generators from one seed.

    Examples
    --------
    >>> generator(0, "centres").random() == generator(0, "centres").random()
    True
    """
    if is_per_query(seed):
        raise InputError("seed must be one int, a NumPy Generator or None here, not a sequence")
    return np.random.default_rng(stream_keys(seed, 1, purpose)[0])


def derive_seed(key: int, *labels: object) -> int:
    """Return the 64-bit key of the stream that `labels` name under `key`.

    Parameters
    ----------
    key
        The parent's seed.
    *labels
        Strings and plain ints. Their `repr` is hashed, so it must be the same in every process.

    Examples
    --------
    >>> derive_seed(7, "table", 0) == derive_seed(7, "table", 1)
    False
    """
    return int.from_bytes(hashlib.blake2b(repr((key, *labels)).encode(), digest_size=8).digest(), "little")


def _as_seed(seed: Any) -> int:
    return as_count(seed.item() if _ndim(seed) == 0 else seed, "seed", minimum=0)


def _ndim(value: Any) -> int:
    return int(getattr(value, "ndim", -1))
