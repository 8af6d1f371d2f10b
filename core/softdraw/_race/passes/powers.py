"""Keep each row's guessed weight from a batch's pass, rounded to a power of two, in half a byte.

E[x] takes thousands of samples, and computing each one's tile again would take longer than the pass did. A row is then
picked within its tile by these *powers*, which are exponents relative to the tile's heaviest row. A sample is divided
by the chance that it really had, so the rounding adds variance but no bias.
"""

import math
from typing import Any

import numpy as np

from softdraw._base.types import Array, Float32
from softdraw._jit import lanes
from softdraw._jit.decorators import bare_inline, helper
from softdraw._race.kernels.masses import TILE
from softdraw._race.passes.codes import GROUP

POWER_VARIANCE = math.log(2) ** 2 / 12
"""The relative variance that the rounding adds to a sample's weight."""
# A tile's heaviest row has this power, and its lightest rows have 1. Power 0 marks a row that is not possible.
_TOP_POWER = 15
_ROWS_IN_WORD = 8
WORDS_OF_POWERS = TILE // _ROWS_IN_WORD
_SHIFTS = np.arange(0, 32, 4, dtype=np.int32)
_LARGEST_FLOAT = 3e38


@helper
def empty_powers(n_queries: int, n_tiles: int) -> Array:
    """Return room for the powers, as int32 words of eight rows each, in shape (queries, tiles, words)."""
    return np.empty((n_queries, n_tiles, WORDS_OF_POWERS), np.int32)


@bare_inline
def pack_powers(guesses: Float32, peaks: Any, words: Array) -> None:
    """Turn a tile's `guesses`, shape (32, GROUP), into `words`, shape (words, GROUP). `peaks` are the largest."""
    for word in range(WORDS_OF_POWERS):
        packed = lanes.splat(np.int32(0), GROUP)
        for at in range(_ROWS_IN_WORD):
            logits = lanes.load(guesses, (word * _ROWS_IN_WORD + at) * GROUP, GROUP)
            least = lanes.minimum(lanes.maximum(logits + _LARGEST_FLOAT, 0.0), 1.0)  # 0 for −inf, and otherwise 1
            rounded = lanes.maximum(lanes.multiply_add(logits - peaks, 1 / math.log(2), _TOP_POWER + 0.5), least)
            packed = packed + (lanes.convert(rounded, np.int32) << 4 * at)
        lanes.store(words, word * GROUP, packed)


@bare_inline
def read_powers(powers: Array, tile: int) -> Any:
    """Return the log of each row's rounded weight, relative to the tile's heaviest. `powers` are one query's."""
    first_half = lanes.concatenate(_unpacked(powers, tile, 0), _unpacked(powers, tile, 1))
    second_half = lanes.concatenate(_unpacked(powers, tile, 2), _unpacked(powers, tile, 3))
    found = lanes.convert(lanes.concatenate(first_half, second_half), np.float32)
    ceilings = (found - 0.5) * _LARGEST_FLOAT * 4.0  # which overflows: to −inf for power 0, and otherwise to inf
    return lanes.minimum((found - _TOP_POWER) * math.log(2), ceilings)


@bare_inline
def _unpacked(powers: Array, tile: int, word: int) -> Any:
    return (lanes.splat(powers[np.uint64(tile), np.uint64(word)], _ROWS_IN_WORD) >> lanes.load(_SHIFTS, 0, 8)) & 15
