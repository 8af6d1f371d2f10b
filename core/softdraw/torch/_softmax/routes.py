"""log Z, less a target's logit if there is one. A layer takes the cheapest of three routes.

| Route | Forward | Backward |
|---|---|---|
| Dense | Every row | Over every row |
| Sampled gradient | Every row | Over a sample |
| Index | The moved rows in full, and a sample of the rest | Over a sample |

The second is the third with every row counted as moved. A frozen layer whose index is fresh is served as a model is.
"""

import numpy as np
import torch
from torch import Tensor

from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import as_bias, as_queries
from softdraw._catalogue.row_set import RowSet
from softdraw._loglinear.model import current_rows
from softdraw._queries.queries import check_queries
from softdraw._registry.discovery import is_dense
from softdraw.torch._softmax.autograd import attached, records_gradient, working_dtype
from softdraw.torch._softmax.costs import Workload
from softdraw.torch._softmax.dense import in_full
from softdraw.torch._softmax.drift import Drift, Tolerance
from softdraw.torch._softmax.fixed_rows import fixed_log_partition, fixed_log_prob
from softdraw.torch._softmax.narrowing import Narrowing
from softdraw.torch._softmax.parameters import rounding_in_float32
from softdraw.torch._softmax.sampling import Batch, sampled_terms
from softdraw.torch._softmax.seeds import stream_seed
from softdraw.torch._softmax.sources import Trained
from softdraw.torch._softmax.sparse_gradients import sparse_backward

# Sampling is chosen over the dense route if it should take under this share of the time. A sparse gradient for every
# row is slow to make and to apply, so a layer that wants sparse ones can afford more.
_MOST_SAMPLING_COST = 0.8
_MOST_SAMPLING_COST_IF_SPARSE = 2.0


def over_fixed_rows(rows: RowSet, queries: Tensor, target_ids: Array | None, rtol: float, seed: int) -> Tensor:
    thetas = as_queries(queries, queries.shape[1], "queries")[0]
    checked = check_queries(thetas, {}, None, "torch", rows)
    # A seeded call would hash each query with its conditions. There are none here, so one quicker hash serves them all.
    random = np.random.default_rng(derive_seed(stream_seed(seed, thetas), rows.digest))
    checked.keys = random.integers(2**63, size=len(thetas)).tolist()
    if target_ids is None:
        return fixed_log_partition(rows, queries, checked, rtol)
    return -fixed_log_prob(rows, queries, checked, target_ids[:, None], True, rtol)[:, 0]


def over_layer(
    trained: Trained, queries: Tensor, targets: Int64 | None, narrowing: Narrowing | None, rtol: float, seed: int
) -> Tensor:
    """Return shape (B,). A call may have `targets` or a `narrowing`, but not both."""
    parameters = trained.parameters
    drift = None
    if queries.is_cpu:
        thetas = as_queries(queries, queries.shape[1], "queries")[0]
        if parameters.bias is not None:
            as_bias(parameters.bias, len(parameters.bias), "the layer's bias")
        scale = 1.0 if narrowing is None else float(narrowing.scales.max(initial=0.0))
        drift = _drift_if_sampled(trained, queries, thetas, scale, rtol, seed)
    if drift is None:
        classes = None if targets is None else torch.tensor(targets, device=queries.device)
        return in_full(parameters, queries, classes, narrowing)

    is_frozen = not records_gradient(parameters.weight, parameters.bias)
    if drift.model is not None and not drift.has_changed and is_frozen and narrowing is None:
        return over_fixed_rows(current_rows(drift.model), queries, targets, rtol, seed)

    if narrowing is not None:  # the index knows nothing of boosts
        drift = drift.with_moved(np.concatenate([boost.rows for boost in narrowing.boosts]))
    batch = Batch(queries.detach().to(working_dtype(queries)), thetas, targets, narrowing)
    random = np.random.default_rng(stream_seed(seed, thetas, drift.moved, np.array(drift.slack)))
    terms = sampled_terms(drift, parameters, batch, rtol, random)

    def backward_fn(outer: Tensor, needed: tuple[bool, ...]) -> tuple[Tensor | None, ...]:
        scaled = outer if narrowing is None else outer * torch.from_numpy(narrowing.scales)
        return sparse_backward(terms, scaled, needed, queries.detach(), parameters)

    return attached(terms.values, backward_fn, queries, parameters.weight, parameters.bias)


def is_always_dense(trained: Trained, queries: Tensor, rtol: float) -> bool:
    """Say whether a call of these sizes takes the dense route, whatever the state of the index."""
    workload = _workload(trained, queries, rtol)
    if rtol == 0 or not workload.n_queries:
        return True
    if trained.layer._index.backend == "auto" and workload.is_small():  # for which even choosing would take too long
        return True
    return not (trained.layer._index.could_serve(workload) or _is_worth_sampling(trained, workload))


def _drift_if_sampled(
    trained: Trained, queries: Tensor, thetas: Float64, scale: float, rtol: float, seed: int
) -> Drift | None:
    """Return the rows that a sampled route must score in full; or None for the dense route."""
    layer, parameters = trained
    if is_always_dense(trained, queries, rtol) or rounding_in_float32(parameters.weight, thetas) * scale > rtol / 10:
        return None
    workload = _workload(trained, queries, rtol)
    drift = Drift.without_index(layer.out_features)
    if layer._index.could_serve(workload):
        tolerance = Tolerance.for_estimates(thetas, scale, rtol)
        layer._index.build_if_due(parameters, thetas, tolerance, layer.auto_refresh, seed)
        drift = layer._index.drift(parameters, workload, tolerance)
    return drift if drift.model is not None or _is_worth_sampling(trained, workload) else None


def _workload(trained: Trained, queries: Tensor, rtol: float) -> Workload:
    weight = trained.parameters.weight
    n_classes, width = weight.shape
    n_products = 1 + queries.requires_grad + weight.requires_grad if torch.is_grad_enabled() else 1
    return Workload(n_classes, width, queries.shape[0], n_products, rtol, torch.get_num_threads())


def _is_worth_sampling(trained: Trained, workload: Workload) -> bool:
    """Say whether to sample even with no index. A layer whose backend the user has named does as that backend would."""
    backend = trained.layer._index.backend
    if backend != "auto":
        return not is_dense(backend)
    is_sparse = trained.parameters.sparse_weight and workload.n_products > 1
    most_cost = _MOST_SAMPLING_COST_IF_SPARSE if is_sparse else _MOST_SAMPLING_COST
    return workload.cost_without_index() < most_cost * workload.dense_cost()
