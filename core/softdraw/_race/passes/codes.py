"""An index's 4-bit records as a pass reads them, and queries in the form that multiplies them.

`kernels/screen.py` describes a record. With q̃ the rotated query rounded to bytes, and z a row's code,

    guess = its centre's logit + f · (q̃·z) + its bias,
    bound = guess + tail · |q| · |e| + f · |q − q̃| · |z|.

The last term is Cauchy-Schwarz, so this bound fails only where the screen's would. In docs/guarantee.md, f·z is ŷ, the
error e is ŷ − y, and `tail` is t.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64
from softdraw._base.validate import read_only
from softdraw._jit.bundles import Bundle
from softdraw._jit.byte_products import REGISTER_LANES
from softdraw._jit.decorators import bare, bare_inline, helper
from softdraw._race.kernels.byte_rows import ByteRows, products_above
from softdraw._race.kernels.scoring import multiply_into
from softdraw._race.kernels.screen import ERROR_BITS, LARGEST_VALUE, LINE, LONGEST_CODE, SCALE_ERROR, TRAILER

GROUP = 2 * REGISTER_LANES
"""The number of queries that are multiplied together. With four rows, their runs take half of the registers."""
_LARGEST_WEIGHT = 127
# A usual code's error, in the units that its record stores, and relative to its row's distance from the centre.
_USUAL_ERROR_UNITS = 50
_USUAL_ERROR = 0.12


@dataclass(frozen=True, eq=False)
class ShortCodes(Bundle):
    """What an index gives so that passes can serve it. The arrays are read-only.

    D is the width of the codes, a multiple of 16.
    """

    records: Array  # uint8, flat, by slot
    slot_rows: Array  # int32: the row in each slot, −1 in padding
    row_slots: Array  # int32: the slot of each row
    query_map: Float32  # (D, d): takes θ to the coordinates of the codes
    centres: ByteRows
    tail: float
    usual_radius: float  # a usual row's distance from its centre, in those coordinates. It decides only the route


def _empty(dtype: type, n_axes: int = 1) -> Array:
    return read_only(np.empty((0,) * n_axes, dtype))


NO_CODES = ShortCodes(
    records=_empty(np.uint8),
    slot_rows=_empty(np.int32),
    row_slots=_empty(np.int32),
    query_map=_empty(np.float32, 2),
    centres=ByteRows(_empty(np.float64), _empty(np.float64), _empty(np.float32), _empty(np.int8, 2)),
    tail=0.0,
    usual_radius=0.0,
)
"""For a pass that reads every row's features."""


class CodedQueries(NamedTuple):
    """Some queries, ready to multiply codes. All but `weights` have the queries on their last axis."""

    weights: Array  # int8 (B, 2, whole lines): for the low half bytes of a code, and for the high ones
    centre_logits: Float32  # (centres, B)
    step: Float32  # a guess is centre + f · (sum of weight · half byte · step + offset) + bias · scale
    offset: Float32
    scale: Float32
    slack: Float32  # a bound is guess + f · (error units · slack + query_error)
    query_error: Float32  # for the query's rounding to bytes
    usual_slack: Float32  # about how far a bound lies above its guess
    deviation_per_slack: Float32  # about the standard deviation of a guess's error, divided by its slack


@bare_inline
def record_size(codes: ShortCodes) -> int:
    return (len(codes.query_map) >> 1) + TRAILER


@helper
def aligned_bytes(size: int) -> Array:
    """Return zeros that start on a cache line."""
    spare = np.zeros(size + LINE, np.uint8)
    start = -np.int64(spare.ctypes.data) % LINE
    return spare[start : start + size]


@helper
def code_queries(codes: ShortCodes, thetas: Float64, scales: Float64, n_columns: int) -> CodedQueries:
    """Prepare queries. There is room for `n_columns` of them, and the spare ones are zero."""
    width = len(codes.query_map)
    n_centres = len(codes.centres.row_scales)
    n_bytes = -(-width // (2 * LINE)) * LINE
    terms = np.zeros((7, n_columns), np.float32)
    queries = CodedQueries(
        weights=aligned_bytes(n_columns * 2 * n_bytes).view(np.int8).reshape(n_columns, 2, n_bytes),
        centre_logits=aligned_bytes(4 * n_centres * n_columns).view(np.float32).reshape(n_centres, n_columns),
        step=terms[0],
        offset=terms[1],
        scale=terms[2],
        slack=terms[3],
        query_error=terms[4],
        usual_slack=terms[5],
        deviation_per_slack=terms[6],
    )
    rotated = np.empty((len(thetas), width))
    aligned = aligned_bytes(8 * thetas.size).view(np.float64).reshape(thetas.shape)  # so that no load spans two lines
    for at in range(len(thetas)):
        for column in range(thetas.shape[1]):
            aligned[at, column] = thetas[at, column]
    multiply_into(codes.query_map, aligned, rotated)
    centre_logits = np.empty(n_centres)
    scratch = aligned_bytes(4 * width).view(np.float32)
    for at in range(len(thetas) if n_centres else 0):
        _round_query(codes, rotated[at], scales[at], queries, at)
        products_above(codes.centres, thetas[at], scales[at], scratch, centre_logits)
        for centre in range(n_centres):
            queries.centre_logits[centre, at] = centre_logits[centre]
    return queries


@bare
def _round_query(codes: ShortCodes, rotated: Float64, scale: float, queries: CodedQueries, at: int) -> None:
    largest = 1e-30
    square = 0.0
    for value in rotated:
        largest = max(largest, abs(value * scale))
        square += (value * scale) * (value * scale)
    step = largest / _LARGEST_WEIGHT
    total = 0.0
    missed = 0.0
    for column in range(len(rotated)):
        value = rotated[column] * scale
        weight = np.rint(value * (1 / step))
        queries.weights[at, column % 2, column // 2] = weight
        missed += (value - weight * step) * (value - weight * step)
        total += weight

    length = math.sqrt(square)
    root_width = math.sqrt(len(rotated))
    slack = codes.tail * length * LARGEST_VALUE * root_width / ERROR_BITS
    # Besides the query's rounding there are the bits taken from the factor, and float32 arithmetic.
    query_error = (math.sqrt(missed) * LONGEST_CODE + 3.2 * SCALE_ERROR * length * LARGEST_VALUE) * root_width
    error_share = _USUAL_ERROR_UNITS * slack / (_USUAL_ERROR_UNITS * slack + query_error + 1e-300)
    queries.step[at] = 2 * step
    queries.offset[at] = -LARGEST_VALUE * total * step
    queries.scale[at] = scale
    queries.slack[at] = slack
    queries.query_error[at] = query_error
    queries.usual_slack[at] = codes.tail * length * _USUAL_ERROR * codes.usual_radius
    queries.deviation_per_slack[at] = error_share / (codes.tail * root_width)
