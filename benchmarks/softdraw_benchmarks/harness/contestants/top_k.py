"""The common practice: fetch the top k from a search library, called directly, and draw from their softmax."""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from softdraw._base.types import Array, Float32
from softdraw._race.search_bounds import SearchMatrix
from softdraw_benchmarks.harness.contestants.contestant import Contestant, Errors, Variant
from softdraw_benchmarks.harness.reference import Reference
from softdraw_benchmarks.workload import Workload

DEFAULT_K = 1000
DEFAULT_CELL_SHARE = 0.03
# Each is k and the share of the cells to probe.
_SWEEP = ((100, 0.01), (1000, 0.1), (5000, 0.1), (20_000, 0.25), (60_000, 0.5))
_OVERFETCH = 1.5
_ROWS_A_CELL = 40
_TRAINING_ROWS_A_CELL = 64


class _TopK(Contestant):
    """Both libraries get √N cells, a 4-bit code for every two columns, and exact rescoring."""

    def __init__(self, workload: Workload, threads: int, seed: int) -> None:
        bias = workload.bias
        self.searched = SearchMatrix.of(workload.features, None if bias is None else bias - bias.max())
        self._n_rows = len(self.searched.matrix)
        self._threads = threads
        self.n_cells = max(1, min(math.isqrt(self._n_rows), self._n_rows // _ROWS_A_CELL))
        self._random = np.random.default_rng(seed)
        self._build(self.searched.matrix, seed)

    @abstractmethod
    def _build(self, rows: Float32, seed: int) -> None: ...

    @abstractmethod
    def _search(self, queries: Float32, k: int, cells: int) -> tuple[Array, Array]:
        """Return rows and scores of shape (B, at most k), best first. An empty place has a hugely negative score."""

    def default(self) -> Variant:
        return self._variant(DEFAULT_K, DEFAULT_CELL_SHARE)

    def sweep(self, dense_seconds: float) -> list[Variant]:
        variants = [self._variant(k, share) for k, share in _SWEEP if k <= self._n_rows // 2]
        return [variant for variant in variants if variant.settings != self.default().settings]

    def errors(self, variants: Sequence[Variant], reference: Reference) -> list[Errors]:
        found = [Errors(*np.zeros((3, len(reference.queries)))) for _ in variants]
        for variant, errors in zip(variants, found, strict=True):
            for at, theta in enumerate(reference.queries):
                rows, scores = variant.subject(theta)
                logits = reference.logits(at, self._own_rows(rows[scores > -1e38]))
                errors.log_z_error[at] = np.logaddexp.reduce(logits) - reference.log_z[at]
                errors.tv[at] = max(0.0, -np.expm1(errors.log_z_error[at]))  # the probability of the rows left out
                errors.additive_error[at] = reference.peak[at] - logits.max(initial=-np.inf)
        return found

    def cells_to_probe(self, k: int, share: float, n_allowed: int) -> int:
        """Return a share of the cells, or more if it takes more to hold 2k allowed rows on average."""
        enough = math.ceil(2 * k * self.n_cells / n_allowed)
        return min(self.n_cells, max(math.ceil(share * self.n_cells), enough))

    def _variant(self, k: int, share: float) -> Variant:
        k = min(k, self._n_rows)
        cells = self.cells_to_probe(k, share, self._n_rows)

        def search(theta: Float32) -> tuple[Array, Array]:
            return self._search(self.searched.widen(theta.reshape(-1, theta.shape[-1])), k, cells)

        return Variant({"k": k, "cells": cells}, "approximate", functools.partial(self._draw, search), search, search)

    def _draw(self, search: Any, theta: Float32) -> Array:
        rows, scores = search(theta)
        running = np.exp(scores - scores[:, :1]).cumsum(axis=1)
        places = (running < self._random.random((len(rows), 1)) * running[:, -1:]).sum(axis=1)
        return self._own_rows(rows[np.arange(len(rows)), places])

    def _own_rows(self, rows: Array) -> Array:
        return rows if self.searched.rows is None else self.searched.rows[rows]


class FaissTopK(_TopK):
    description = "Faiss IVF with 4-bit fast scan and exact refinement, then softmax over the top k"

    def _build(self, rows: Float32, seed: int) -> None:
        import faiss

        faiss.omp_set_num_threads(self._threads)
        self._faiss = faiss
        rows = _even_width(rows)
        factory = f"IVF{self.n_cells},PQ{rows.shape[1] // 2}x4fsr,RFlat"
        self._index: Any = faiss.index_factory(rows.shape[1], factory, faiss.METRIC_INNER_PRODUCT)
        self._cells: Any = faiss.extract_index_ivf(self._index)
        self._cells.cp.seed = seed % 2**30
        self._cells.cp.max_points_per_centroid = _TRAINING_ROWS_A_CELL
        self._index.k_factor = _OVERFETCH
        self._index.train(rows)
        self._index.add(rows)

    def _search(self, queries: Float32, k: int, cells: int) -> tuple[Array, Array]:
        self._cells.nprobe = cells
        scores, rows = self._index.search(_even_width(queries), k)
        return rows, scores

    def search_selected(self, theta: Float32, selector: Any, k: int, cells: int) -> tuple[Array, Array]:
        """Return at most k rows of the catalogue with their scores. `selector` admits rows of `searched.matrix`."""
        probing = self._faiss.SearchParametersIVF(sel=selector, nprobe=cells)
        refining = self._faiss.IndexRefineSearchParameters(k_factor=_OVERFETCH, base_index_params=probing)
        scores, rows = self._index.search(_even_width(self.searched.widen(theta[None])), k, params=refining)
        is_found = rows >= 0
        return self._own_rows(rows[is_found]), scores[is_found]


class ScannTopK(_TopK):
    description = "ScaNN tree with 4-bit codes and exact reordering, then softmax over the top k"

    def _build(self, rows: Float32, seed: int) -> None:
        from scann import scann_ops_pybind

        lengths = np.einsum("ij,ij->i", rows, rows)
        # ScaNN's recommended threshold is meant for rows of length 1.
        threshold = 0.2 if np.allclose(lengths[lengths > 0], 1, atol=0.01) else math.nan
        sample = min(len(rows), max(10_000, _TRAINING_ROWS_A_CELL * self.n_cells))
        builder = scann_ops_pybind.builder(rows, 1, "dot_product")
        builder.tree(self.n_cells, 1, training_sample_size=sample, min_partition_size=1, spherical=True)
        builder.score_ah(
            min(2, rows.shape[1]), anisotropic_quantization_threshold=threshold, training_sample_size=10_000
        )
        config = builder.reorder(2).create_config()
        self._searcher = scann_ops_pybind.create_searcher(rows, config, self._threads)
        self._searcher.set_num_threads(self._threads)

    def _search(self, queries: Float32, k: int, cells: int) -> tuple[Array, Array]:
        sizes = (k, int(_OVERFETCH * k), cells)
        if len(queries) == 1:
            rows, scores = self._searcher.search(queries[0], *sizes)
            return rows[None], scores[None]
        if self._threads > 1:
            rows, scores = self._searcher.search_batched_parallel(queries, *sizes, -(-len(queries) // self._threads))
        else:
            rows, scores = self._searcher.search_batched(queries, *sizes)
        return rows, np.where(np.isnan(scores), -np.inf, scores)


def _even_width(matrix: Float32) -> Float32:
    return np.pad(matrix, ((0, 0), (0, 1))) if matrix.shape[1] % 2 else matrix
