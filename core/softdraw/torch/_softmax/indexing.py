"""A layer's index: whether a call should use it, and when to build it."""

import copy
import functools
import math

import numpy as np
import torch
from numpy.typing import ArrayLike

from softdraw._base.seeds import derive_seed
from softdraw._base.types import Float64, Seed
from softdraw._base.validate import read_only
from softdraw._catalogue.indexed_rows import choose_backend
from softdraw._loglinear.model import LogLinear
from softdraw._registry.discovery import dense_backend, is_dense
from softdraw.torch._softmax.autograd import records_gradient
from softdraw.torch._softmax.costs import Workload
from softdraw.torch._softmax.dense import require_finite_rows
from softdraw.torch._softmax.distances import NO_HASHES, RowHashes
from softdraw.torch._softmax.drift import NO_TOLERANCE, Drift, LayerRows, Tolerance
from softdraw.torch._softmax.parameters import Parameters
from softdraw.torch._softmax.seeds import root_seed

# A build costs about as much as the logits of 1,500 queries. It waits until eight times that has been spent for lack of
# it, so that even an index which is never used again adds little.
_QUERIES_BEFORE_A_BUILD = 12_288
_PRODUCTS_IN_TRAINING = 3
# Once over this share of the rows have moved, the dense product is cheaper than gathering them and searching the rest.
_MAX_MOVED_SHARE = 0.5
# For draws, the moved rows are put into a copy of the index, which costs far more than scoring them.
_MAX_UPDATED_SHARE = 0.02
# The costs are rough, so the index is used only where it should take under this share of the time.
_MOST_COST_SHARE = 0.8
_MOST_TYPICAL = 512


class LayerIndex:
    """The index of a copy of a layer's parameters, and the count by which it is rebuilt.

    Attributes
    ----------
    model
        None until it is first built.
    n_avoidable_logits
        Those that were scored for lack of a fresh index, each counted three times if it had a gradient. The count
        starts again whenever most rows have moved, since an index would not have outlived that.
    """

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.model: LogLinear | None = None
        self.n_avoidable_logits = 0
        self._hashes = NO_HASHES  # of the model's rows
        self._probe_at_build: LayerRows | None = None
        self._probe_at_count: LayerRows | None = None

    def build(self, parameters: Parameters, typical_queries: ArrayLike | None, seed: Seed) -> None:
        rows = parameters.weight.detach().to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        self.model = LogLinear(
            rows,
            bias=parameters.bias,
            backend=self.backend,
            typical_queries=typical_queries,
            threads=torch.get_num_threads(),
            copy=False,
            seed=derive_seed(root_seed(seed), "torch index") >> 1,
        )
        self._hashes = RowHashes.of(read_only(rows.numpy()), np.random.default_rng())  # no result depends on the keys
        self.n_avoidable_logits = 0
        self._probe_at_build = self._probe_at_count = LayerRows.probe(parameters)

    def could_serve(self, workload: Workload) -> bool:
        """Say whether a fresh index would be used. One whose backend the user has named always is."""
        if self.backend != "auto":
            return not is_dense(self.backend)
        return _index_pays(workload, 0.0) and not is_dense(choose_backend(workload.n_classes, workload.width))

    def build_if_due(
        self, parameters: Parameters, thetas: Float64, tolerance: Tolerance, may_rebuild: bool, seed: Seed
    ) -> None:
        """Build the index for queries like these: on first use, or once it would have repaid its cost."""
        now = LayerRows.probe(parameters)
        if self._probe_at_count is None:
            self._probe_at_count = now
            # An optimiser that takes dense gradients is likely to move every row before an index is used twice.
            is_densely_trained = records_gradient(parameters.weight) and not parameters.sparse_weight
            is_due = self.backend != "auto" or not is_densely_trained
        else:
            if now.moved_share(self._probe_at_count, tolerance) > _MAX_MOVED_SHARE:
                self._probe_at_count = now
                self.n_avoidable_logits = 0
            is_repaid = self.n_avoidable_logits >= _QUERIES_BEFORE_A_BUILD * len(parameters.weight)
            is_due = is_repaid and (may_rebuild or self.model is None)
        if is_due:
            self.build(parameters, thetas[:: math.ceil(len(thetas) / _MOST_TYPICAL)], seed)

    def drift(
        self, parameters: Parameters, workload: Workload, tolerance: Tolerance, max_share: float = _MAX_MOVED_SHARE
    ) -> Drift:
        """Return the rows that a call must score in full: all of them, if the index is too stale to be worth using."""

        def is_usable(moved_share: float) -> bool:
            return moved_share <= max_share and (self.backend != "auto" or _index_pays(workload, moved_share))

        drift = Drift.without_index(workload.n_classes)
        # Comparing every row costs as much as a small batch does, so look at a few first.
        if self.model is not None and self._probe_at_build is not None:
            probed_share = LayerRows.probe(parameters).moved_share(self._probe_at_build, tolerance)
            if is_usable(probed_share):
                found = Drift.since(self.model, self._hashes, parameters, tolerance)
                drift = found if is_usable(len(found.moved) / workload.n_classes) else drift
        n_products = _PRODUCTS_IN_TRAINING if workload.n_products > 1 else 1
        self.n_avoidable_logits += n_products * workload.n_queries * len(drift.moved)
        return drift

    def current_model(self, parameters: Parameters, thetas: Float64, may_rebuild: bool, seed: Seed) -> LogLinear:
        """Return a model of exactly these parameters. It may borrow them, so it is good for one call only."""
        n_classes, width = parameters.weight.shape
        threads = torch.get_num_threads()
        # Draws keep no sample of terms for a gradient, which the loosest `rtol` stands for.
        workload = Workload(n_classes, width, len(thetas), n_products=1, rtol=1.0, threads=threads)
        drift = Drift.without_index(n_classes)
        if len(thetas) and self.could_serve(workload):
            self.build_if_due(parameters, thetas, NO_TOLERANCE, may_rebuild, seed)
            drift = self.drift(parameters, workload, NO_TOLERANCE, _MAX_UPDATED_SHARE)
        if drift.model is None or drift.has_changed:
            require_finite_rows(parameters.weight, parameters.weight.detach().sum(1))
        if drift.model is None:
            weight = parameters.weight.detach().contiguous()
            return LogLinear(weight, bias=parameters.bias, backend=dense_backend(), threads=threads, copy=False)
        if not drift.has_changed:
            return drift.model
        updated = copy.copy(drift.model)
        features, bias = LayerRows.of(parameters, torch.from_numpy(drift.moved))
        updated.update(drift.moved, features, np.zeros(len(features)) if bias is None else bias)
        return updated


@functools.lru_cache(maxsize=256)
def _index_pays(workload: Workload, moved_share: float) -> bool:
    other_cost = min(workload.dense_cost(), workload.cost_without_index())
    return workload.cost_with_index(moved_share) < _MOST_COST_SHARE * other_cost
