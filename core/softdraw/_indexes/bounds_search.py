"""`MIPSIndex.search` for an index that has bounds of its own."""

import numpy as np

from softdraw._base.only_route import forced_route
from softdraw._base.types import Float32
from softdraw._base.validate import longest_row
from softdraw._indexes.dense_search import padding, search_arguments
from softdraw._indexes.index import Neighbors
from softdraw._race import routes
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Bounds
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.kernels.stored_features import StoredFeatures
from softdraw._race.planning import Execution
from softdraw._race.row_filter import NO_FILTER
from softdraw._race.top import Top


class BoundsSearch:
    """Finds the top k by scoring only the rows whose bounds reach it. The answer has the guarantee of the bounds."""

    def __init__(self, bounds: Bounds, features: Float32 | StoredFeatures, threads: int = 1) -> None:
        self._rows = BoundedRows(RowTable.of(features), bounds, longest_row(features, "features"))
        self._threads = threads

    def search(self, queries: Float32, k: int) -> Neighbors:
        queries, k = search_arguments(queries, k, self._rows.width)
        kept = min(k, self._rows.n_rows)
        tasks = [Top(self._rows.query(theta, 1.0), NO_FILTER, kept) for theta in queries.astype(np.float64)]
        routes.run(tasks, self._rows, Execution(self._threads, forced_route=forced_route()))
        found = padding(len(queries), k)
        for position, task in enumerate(tasks):
            found.rows[position, :kept] = task.rows[:kept]
            found.scores[position, :kept] = task.logits[:kept]
        return found
