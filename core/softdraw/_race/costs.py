"""What each route is expected to cost one query: its time, in the bytes that could be read from memory meanwhile.

The constants were measured on one machine. They decide only the speed, and depend on shapes alone, never on the data.
"""

import math
from typing import NamedTuple

from softdraw._jit.byte_products import HAS_BYTE_PRODUCTS, HAS_VNNI
from softdraw._race.kernels.screen import TRAILER
from softdraw._race.passes.codes import GROUP
from softdraw._race.passes.together import LEAST_TOGETHER

WORTH_A_THREAD = 1 << 21
"""Below about this cost, a query is mostly Python, and a second thread would only wait for the GIL."""
ROUNDS_COST = 500_000
"""What Python and an envelope add to a query that is served by rounds, and not by a pass."""
# The time of one coordinate of one row's code, for one query of a group; and that of the rest of the row.
_COORDINATE = 0.06 if HAS_VNNI else 0.08 if HAS_BYTE_PRODUCTS else 1.5
_WEIGHING = 5.0
# Up to this many bytes of records stay in the cache between passes. A byte of them then takes the first of these
# shares of the time of a byte of features, and otherwise the second.
_CACHED_BYTES = 8 << 20
_CACHED_BYTE = 0.45
_UNCACHED_BYTE = 0.9
# Reading interleaved records takes this share of the time.
_INTERLEAVED_SHARE = 0.56
# For each row that their demand asks for, rounds cost about three looks if the probability is spread, and next to none
# if a few rows hold it. Which it is cannot be known before the scan.
_LOOKS_PER_DEMAND = 1.5
# A scan for one draw costs about this share of `fill_cost`, and one for this demand costs all of it.
_SHORTEST_SCAN = 0.4
_DEMAND_FOR_A_WHOLE_SCAN = 2000
# The time to list one allowed row, and to fetch its record from wherever it lies.
_LISTING = 120.0
# A listing holds its rows as int32.
_MOST_LISTED_ROWS = 2**31 - 2**20


class Shape(NamedTuple):
    """All that the costs depend on in a set of rows. The last three are as in `Bounds`."""

    n_base: int
    n_rows: int
    width: int
    is_scattered: bool  # whether the base rows' features lie apart, as a view's do
    is_interleaved: bool  # whether there is an interleaved copy of the base rows' records
    fill_cost: float
    code_width: int
    preparation_cost: float

    @property
    def can_be_listed(self) -> bool:
        return self.n_rows < _MOST_LISTED_ROWS


def row_cost(width: int) -> float:
    """The time to propose and score one row: most of it is waiting for memory."""
    return 5.0 * width + 2000


def screen_cost(width: int) -> float:
    """The time to propose one row and check it against a screen."""
    return 0.7 * width + 1200


def scan_cost(shape: Shape, demand: float) -> float:
    """The time to fill an envelope. An index of codes reads shorter ones, the fewer samples are wanted."""
    if not shape.code_width:
        return shape.fill_cost
    depth = min(math.log1p(demand) / math.log(_DEMAND_FOR_A_WHOLE_SCAN), 1.0)
    return shape.fill_cost * (_SHORTEST_SCAN + (1 - _SHORTEST_SCAN) * depth)


def index_cost(shape: Shape, demand: float, is_filtered: bool) -> float:
    """The time to scan the index and play rounds, if its bounds are as good as usual. A search has no `demand`."""
    n_looks = _LOOKS_PER_DEMAND * demand if demand < math.inf else 0.0
    cost = scan_cost(shape, demand) + n_looks * screen_cost(shape.width) + ROUNDS_COST
    if is_filtered:  # a filter leaves less mass, so more of the index is scanned; and every row's mask is set and read
        cost += (shape.fill_cost or math.inf) + 4 * shape.n_base
    return cost


def dense_cost(shape: Shape, n_sharing: int) -> float:
    """One query's share of a dense product. Alone it is bound by reading, and in a batch by arithmetic."""
    gathering = 4.0 * shape.width / n_sharing if shape.is_scattered else 0.0
    return shape.n_base * (_product_cost(shape.width, n_sharing) + gathering + 12)


def float64_cost(shape: Shape, n_allowed: int | None) -> float:
    """The time to score the allowed rows one by one. For all rows that is the last resort."""
    return math.inf if n_allowed is None else n_allowed * row_cost(shape.width) + ROUNDS_COST / 2


def listed_floats_cost(n_rows: int, width: int, n_sharing: int) -> float:
    """One query's share of a pass over the features of rows that lie apart."""
    return n_rows * (_product_cost(width, n_sharing) + (2.0 * width + 100) / n_sharing + 12)


def stays_in_cache(n_rows: int, code_width: int) -> bool:
    return n_rows * (code_width / 2 + TRAILER) <= _CACHED_BYTES


def codes_cost(n_rows: int, code_width: int, n_sharing: int, is_interleaved: bool = False) -> float:
    """One query's share of a pass over the records of some rows, without the cost of preparing the query."""
    size = code_width / 2 + TRAILER
    alone = size * (_CACHED_BYTE if stays_in_cache(n_rows, code_width) else _UNCACHED_BYTE) + 15
    if n_sharing < LEAST_TOGETHER:
        share = _INTERLEAVED_SHARE if is_interleaved and stays_in_cache(n_rows, code_width) else 1.0
        return n_rows * max(alone * share, 1.5 * _COORDINATE * code_width)
    lanes_per_query = math.ceil(n_sharing / GROUP) * GROUP / n_sharing
    return n_rows * ((_COORDINATE * code_width + _WEIGHING) * lanes_per_query + alone / min(n_sharing, 2 * GROUP))


def pass_cost(shape: Shape, n_allowed: int | None, n_sharing: int) -> float:
    """One query's share of a pass over the codes of the allowed rows, or of all, and over any that were added."""
    n_rows = shape.n_rows if n_allowed is None else n_allowed
    is_interleaved = shape.is_interleaved and n_allowed is None
    cost = shape.preparation_cost + codes_cost(n_rows, shape.code_width, n_sharing, is_interleaved)
    cost += listed_floats_cost(min(shape.n_rows - shape.n_base, n_rows), shape.width, n_sharing)
    return cost if n_allowed is None else cost + _LISTING * n_allowed / n_sharing


def rounds_on_codes_cost(shape: Shape, n_rows: int, demand: float) -> float:
    """The time to make an envelope of a pass's bounds, and play rounds. Bounds so tight need few samples."""
    n_scored = min(demand / 4, n_rows) if demand < math.inf else 0.0
    return 12 * shape.n_base + n_scored * row_cost(shape.width) + ROUNDS_COST


def pick_cost(width: int, is_coded: bool) -> float:
    """The time for a pass to pick one row and score it. Picking computes the row's tile again."""
    return row_cost(width) + (12.0 * width + 2000 if is_coded else 0.0)


def averaged_pick_cost(width: int, n_sharing: int) -> float:
    """The same for one of the many rows that E[x] takes. A batch keeps powers, and so computes no tile again."""
    return pick_cost(width, n_sharing < LEAST_TOGETHER)


def _product_cost(width: int, n_sharing: int) -> float:
    return min(4.0 * width, 6.0 * width / n_sharing + 0.45 * width)
