"""A *screen*: a second, much tighter bound on single rows, read in a cache line or two before a row's floats are.

Each slot has a record. It holds a code z at four bits a coordinate, with the odd values from −15 to 15; a float32
*factor* f; and the uint16 number of a centre. For a query q, the row's logit is at most

    its centre's logit + f · (q·z) + tail · |q| · |e| + its bias,

where |e| is the length of the code's error. The index that writes the records answers for that. `_race/passes/` reads
the same records in bulk.
"""

import math
from dataclasses import dataclass

import numpy as np

from softdraw._base.memory import aligned_zeros
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._jit import lanes
from softdraw._jit.bundles import Bundle
from softdraw._jit.decorators import bare, bare_inline
from softdraw._jit.records import Record, record

LARGEST_VALUE = 15
LONGEST_CODE = 8.2
"""No code is longer than this times √D."""
TRAILER = 6
"""The bytes of a record after its code."""
LINE = 64
"""The bytes in a cache line. Codes are read by whole lines, so this many spare bytes follow the last record."""
# A factor's last bits hold |e|, in units of f · 15 · √D / ERROR_BITS. They change f by less than SCALE_ERROR of itself.
ERROR_BITS = 0x3FF
SCALE_ERROR = 1.3e-4
LEAST_SLACK = 0.2
"""With leeway, a bound keeps at least this share of its slack: about one standard deviation of the code's error."""
# Four products with a code's half bytes must fit in 16 bits.
_LARGEST_WEIGHT = 511
_LINES_AHEAD = 32


@record
class ScreenTerms(Record):
    """One query's numbers. A row's product with it is about `factor * (code sum * step + offset)`."""

    step: float
    offset: float
    slack: float  # what one unit of a row's stored error adds to its bound, before its factor
    margin: float  # added to every bound, for rounding
    bias_scale: float  # 1 / temperature
    leeway: float  # see `Need`


@dataclass(frozen=True, eq=False)
class Screen(Bundle):
    """An index's records, and one query's terms. With no records, it bounds nothing."""

    records: Array  # uint8, flat
    size: int  # of one record
    bias: Float32  # by slot, rounded up; empty if there is none
    centre_logits: Float64
    weights: Array  # int16: the rounded query, in the order in which a line's half bytes are unpacked
    terms: ScreenTerms

    @classmethod
    def over(cls, records: Array, width: int, bias: Float32, n_centres: int) -> "Screen":
        """Return scratch space for one query at a time. `width` is that of the codes."""
        weights = aligned_zeros(-(-width // (2 * LINE)) * 2 * LINE, np.int16)
        size = width // 2 + TRAILER
        return cls(read_only(records), size, read_only(bias), np.zeros(n_centres), weights, ScreenTerms())


NO_SCREEN = Screen.over(np.empty(0, np.uint8), 0, np.empty(0, np.float32), 0)


@bare
def aim_screen(screen: Screen, query: Float64, tail: float, margin: float, bias_scale: float) -> None:
    """Take a query, in the coordinates of the codes. The caller writes `centre_logits` and the leeway."""
    largest = 1e-30
    square = 0.0
    missed = 0.0
    total = 0.0
    for column in range(len(query)):
        largest = max(largest, abs(query[column]))
        square += query[column] * query[column]
    step = largest / _LARGEST_WEIGHT
    for column in range(len(query)):
        weight = np.rint(query[column] * (1 / step))
        screen.weights[column // (2 * LINE) * 2 * LINE + column % 4 * (LINE // 2) + column % (2 * LINE) // 4] = weight
        missed += (query[column] - weight * step) * (query[column] - weight * step)
        total += weight
    longest = LARGEST_VALUE * math.sqrt(len(query))
    length = math.sqrt(square)
    terms = screen.terms
    # Three errors: the query's rounding, the bits taken from the factor, and float32 sums. By Cauchy-Schwarz each
    # changes a product by at most its length times the code's.
    terms.offset = (math.sqrt(missed) + 3.2 * SCALE_ERROR * length) * longest - LARGEST_VALUE * total * step
    terms.step = 2 * step
    terms.slack = tail * length * longest / ERROR_BITS
    terms.margin = margin
    terms.bias_scale = bias_scale


@bare_inline
def _code_sum(records: Array, start: int, weights: Array) -> float:
    """Return Σ weight · half byte. What a line holds past the code meets weights of 0."""
    sums = lanes.splat(np.int32(0), 32)
    at = 0
    while at < len(weights):
        packed = lanes.reinterpret(lanes.load(records, start + at // 2, LINE), np.int16)
        low = (packed & 15) * lanes.load(weights, at, 32) + ((packed >> 4) & 15) * lanes.load(weights, at + 32, 32)
        high = ((packed >> 8) & 15) * lanes.load(weights, at + 64, 32) + (packed >> 12) * lanes.load(
            weights, at + 96, 32
        )
        sums = sums + lanes.convert(low + high, np.int32)
        at = lanes.opaque(at + 2 * LINE)
    return float(lanes.total(lanes.convert(sums, np.float32)))


@bare
def screen_into(screen: Screen, slots: Int64, rows: Int64, bounds: Float64) -> None:
    """Write each slot's bound: −inf if its row is −1, and +inf if it has no record."""
    records = screen.records
    size = screen.size
    bias = screen.bias
    terms = screen.terms
    n_slots = (len(records) - LINE) // size
    ahead = 1 + _LINES_AHEAD // (1 + size // LINE)
    for at in range(-ahead, len(slots)):
        if at + ahead < len(slots) and rows[at + ahead] >= 0:
            offset = 0
            while offset < size + LINE - 1:
                lanes.prefetch(records, slots[at + ahead] * size + min(offset, size - 1))
                offset = lanes.opaque(offset + LINE)
            if len(bias):
                lanes.prefetch(bias, slots[at + ahead])
        if at < 0:
            continue
        slot = slots[at]
        if rows[at] < 0 or slot >= n_slots:
            bounds[at] = -np.inf if rows[at] < 0 else np.inf
            continue
        trailer = lanes.load(records, (slot + 1) * size - TRAILER, 8)
        factor = np.float64(lanes.lane(lanes.reinterpret(trailer, np.float32), 0))
        slack = (lanes.lane(lanes.reinterpret(trailer, np.int32), 0) & ERROR_BITS) * factor * terms.slack
        centre = lanes.lane(lanes.reinterpret(trailer, np.uint16), 2)  # a damaged file may name any
        bound = screen.centre_logits[min(centre, len(screen.centre_logits) - 1)] + terms.margin
        bound += factor * (_code_sum(records, slot * size, screen.weights) * terms.step + terms.offset)
        bound += max(slack - terms.leeway, slack * LEAST_SLACK)
        bounds[at] = bound + bias[slot] * terms.bias_scale if len(bias) else bound
