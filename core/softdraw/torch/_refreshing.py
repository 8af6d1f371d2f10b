"""Keep drift from biasing the loss: first by sampling more of the moved rows, and then by indexing them again."""

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw.torch._drift import Drift
from softdraw.torch._layer import IndexedLinear, build_index, n_moved_rows
from softdraw.torch._parameters import Parameters
from softdraw.torch._stale_index import added_variance, least_shared

# Logits that have changed by less than this add too little variance to be worth measuring.
_NEGLIGIBLE = 0.25
_TRIAL_QUERIES, _MOST_TYPICAL = 16, 512
# Beyond this share of the rows, the shared sample costs more than it saves in refreshes.
_MOST_SHARED = 1 / 16
_GROWTH = 3


def kept_fresh(
    layer: IndexedLinear,
    parameters: Parameters,
    drift: Drift,
    queries: Float64,
    targets: Int64 | None,
    rtol: float,
    random: np.random.Generator,
) -> tuple[Drift, int]:
    """Return an index's drift and a size for the shared sample, with which log Ẑ gains a bias of about rtol² at most.

    That bias is half the relative variance. The variance is measured on a trial that is then thrown away: to keep a
    sample only when it looks good would bias Ẑ itself.
    """
    least = least_shared(rtol)
    if drift.largest < _NEGLIGIBLE:
        return drift, least
    size, most = max(least, n_moved_rows(layer, 0)), int(_MOST_SHARED * layer.out_features)
    trial = random.permutation(len(queries))[:_TRIAL_QUERIES]
    own = None if targets is None else targets[trial]
    while added_variance(drift, size, queries[trial], own, rtol, random) > 2 * rtol**2:
        if size >= most:
            index = build_index(layer, parameters, queries[:: -(-len(queries) // _MOST_TYPICAL)])
            return Drift.since(index, parameters.weight, drift.now.bias, queries), least
        size = n_moved_rows(layer, min(_GROWTH * size, most))
    return drift, size
