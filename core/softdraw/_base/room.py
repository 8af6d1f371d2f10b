"""Refuse a request whose arrays cannot fit in memory, before any of them is made."""

import math

from softdraw._base.memory import UNCHECKED_BYTES, require_memory


def is_large(n_values: int) -> bool:
    """Say whether this many 8-byte values are enough to be checked."""
    return 8 * n_values > UNCHECKED_BYTES


def require_room(n_values: int, count: int, things: str) -> None:
    """Require memory for `n_values` 8-byte values. The error says "`count` `things` need 3 GB of memory"."""
    if is_large(n_values):
        fits_a_float = n_values < 1e300
        require_memory(8 * n_values if fits_a_float else math.inf, f"{count:,} {things}")
