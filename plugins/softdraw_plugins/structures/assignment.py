"""The perfect matching of highest total score, by the Hungarian method in O(n³)."""

import numpy as np

from softdraw.plugin import Array, Float64, Int64
from softdraw.plugin.provisional import kernel
from softdraw.plugin.provisional.structures import Batch


def best_assignments(batch: Batch) -> Int64:
    """Return each row's column, (B, n), with −1 in the padding."""
    n = batch.n
    values = np.full((len(batch.scores), n), -1, np.int64)
    # Prices are sums of up to 2n costs. Dividing by a power of two is exact, and prevents overflow.
    costs = batch.scores.reshape(len(values), n, n) / -(2 ** (4 * n).bit_length())
    scratch = np.empty((3, n)), np.empty((2, n), np.int64), np.empty(n, np.bool_)
    for index, length in enumerate(batch.lengths.tolist()):
        if (row := _assign(costs[index], length, *scratch, values[index])) >= 0:
            raise batch.error(index, f"no perfect matching exists: rows 0 to {row} cannot each have an allowed column")
    return values


@kernel
def _assign(costs: Float64, n: int, floats: Float64, ints: Int64, settled: Array, column_of: Int64) -> int:
    """Add one row at a time along the cheapest path to a free column. Return a row that has no path, or −1.

    The prices keep every cost − row price − column price at 0 or above, so that Dijkstra's search finds the path.
    """
    row_price = floats[0]
    column_price = floats[1]
    distance = floats[2]
    row_of = ints[0]
    came_from = ints[1]
    for j in range(n):
        row_price[j] = 0.0
        column_price[j] = 0.0
        row_of[j] = -1
    for new in range(n):
        for j in range(n):
            distance[j] = np.inf
            settled[j] = False
        row = new
        column = -1
        reach = 0.0
        while row >= 0:
            nearest = np.inf
            for j in range(n):
                if not settled[j]:
                    through = reach + (costs[row, j] - row_price[row] - column_price[j])
                    if through < distance[j]:
                        distance[j] = through
                        came_from[j] = row
                    if distance[j] < nearest:
                        column = j
                        nearest = distance[j]
            if nearest == np.inf:
                return new
            row = row_of[column]
            reach = nearest
            settled[column] = True

        row_price[new] += reach
        for j in range(n):
            if settled[j] and j != column:
                row_price[row_of[j]] += reach - distance[j]
                column_price[j] -= reach - distance[j]
        while row != new:
            row = came_from[column]
            row_of[column] = row
            column_of[row], column = column, column_of[row]
    return -1
