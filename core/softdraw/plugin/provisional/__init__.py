"""The fast paths of plugins. Provisional: any name in this package may change in a later release.

This module holds helpers for builds and for Numba kernels. `envelopes` is for a backend that lays out bounds of its
own, and `structures` for a structure's batched hooks.
"""

from softdraw._base.lazy import cached
from softdraw._base.memory import aligned_zeros, available_bytes, in_units
from softdraw._base.progress import progress
from softdraw._base.threads import map_threads
from softdraw._base.validate import longest_row, read_only, row_chunks
from softdraw._jit import byte_products, lanes
from softdraw._jit.bundles import Bundle
from softdraw._jit.decorators import bare, bare_inline, inline, kernel
from softdraw._jit.records import Record, record
from softdraw._race.kernels.scoring import dot, multiply_into, score_rows

__all__ = [
    "Bundle",
    "Record",
    "aligned_zeros",
    "available_bytes",
    "bare",
    "bare_inline",
    "byte_products",
    "cached",
    "dot",
    "in_units",
    "inline",
    "kernel",
    "lanes",
    "longest_row",
    "map_threads",
    "multiply_into",
    "progress",
    "read_only",
    "record",
    "row_chunks",
    "score_rows",
]
