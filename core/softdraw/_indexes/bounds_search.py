"""`MIPSIndex.search` for an index that has bounds of its own."""

import numpy as np

from softdraw._base.types import Float32
from softdraw._base.validate import checked_features
from softdraw._indexes.dense_search import padding, search_arguments
from softdraw._indexes.index import Neighbors
from softdraw._race.bounds import Bounds
from softdraw._race.draws import TopJob
from softdraw._race.job import RowFilter
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.solver import Execution, Solver


class BoundsSearch:
    """Finds the top k by scoring only the rows whose bounds reach it. The answer has the guarantee of the bounds."""

    def __init__(self, bounds: Bounds, features: Float32, threads: int = 1) -> None:
        features, max_norm = checked_features(features, "features")
        self._solver, self._execution = Solver(RowTable.of(features), bounds, max_norm), Execution(threads)

    def search(self, queries: Float32, k: int) -> Neighbors:
        n_rows, width = self._solver.table.features.shape
        queries, k = search_arguments(queries, k, width)
        kept = min(k, n_rows)
        jobs = [TopJob(self._solver.query(theta, 1.0), RowFilter(), kept) for theta in queries.astype(np.float64)]
        self._solver.solve(jobs, self._execution, independent=False)
        found = padding(len(queries), k)
        for position, job in enumerate(jobs):
            found.rows[position, :kept], found.scores[position, :kept] = job.rows[:kept], job.logits[:kept]
        return found
