"""`LogLinear.tuned` takes a later search setting to be a more thorough one. Nothing here reads a clock."""

import numpy as np

from softdraw import BuildContext, CandidateIndex, IndexPlugin, MIPSIndex
from softdraw.plugin import Float32, generator
from softdraw_conformance._check import NotApplicableError, require
from softdraw_conformance._indexes.answers import build, gaussian, recall, valid_search

# Rows with no structure, and enough of them that a low effort cannot look at all.
_SHAPE = (3000, 48)
_N_QUERIES = 64
_K = 10
# More effort need not find a superset of the rows, so a small fall is allowed.
_LARGEST_FALL = 0.1


def effort_buys_accuracy(plugin: IndexPlugin, seed: int) -> str:
    random = generator(seed, "effort")
    features = gaussian(random, *_SHAPE)
    queries = gaussian(random, _N_QUERIES, _SHAPE[1])
    queries /= np.linalg.norm(queries, axis=1, keepdims=True)
    index = build(plugin, features, BuildContext(seed=seed))
    listed = index.search_settings()
    if len(listed) < 2:
        raise NotApplicableError("the backend has only one search setting")
    if isinstance(index, CandidateIndex):
        listed = [{"effort": effort} for effort in sorted(index.efforts)]
        _require_more_candidates(index, queries)
    else:
        listed = [listed[0], listed[-1]]  # those between are only roughly in order
    recalls = [_recall(index.with_settings(settings), features, queries) for settings in listed]
    for place, settings in enumerate(listed):
        best = int(np.argmax(recalls[: place + 1]))
        require(
            recalls[place] >= recalls[best] - _LARGEST_FALL,
            "a costlier search setting finds fewer of the best rows",
            settings=settings,
            recall=recalls[place],
            cheaper_settings=listed[best],
            cheaper_recall=recalls[best],
        )
    return f"recall goes from {recalls[0]:.2f} to {recalls[-1]:.2f}"


def _require_more_candidates(index: CandidateIndex, queries: Float32) -> None:
    """Recall can stay at 1 while the work falls, so count the rows that each effort proposes too."""
    most = 0.0
    for effort in sorted(index.efforts):
        proposed = [np.unique(rows) for rows in index.candidates(queries.copy(), _K, effort)]
        count = float(np.mean([np.count_nonzero((rows >= 0) & (rows < index.n_rows)) for rows in proposed]))
        problem = "more effort gives fewer candidates"
        require(count >= (1 - _LARGEST_FALL) * most, problem, effort=effort, candidates=count, at_less_effort=most)
        most = max(most, count)


def _recall(index: MIPSIndex, features: Float32, queries: Float32) -> float:
    return recall(valid_search(index, features, queries, _K, exact=False).rows, features, queries)
