"""Hierarchical spherical k-means as a backend (Auvolat et al., 2015)."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from softdraw import CandidateIndex
from softdraw.plugin import Float32, Float64, Int64, generator
from softdraw.plugin.provisional import read_only, row_chunks, score_rows
from softdraw_plugins.cosine_reduction import CosineReduction
from softdraw_plugins.option_checks import check_at_most, check_counts
from softdraw_plugins.scan_budget import rows_to_scan
from softdraw_plugins.spherical_kmeans import nearest_centres, spherical_kmeans

_FILE = "tree.npz"
_TRAINING_ROWS_A_CLUSTER = 128
# A large cluster's centre says little about its best rows, so upper levels keep this many times the rows wanted.
_UPPER_LEVEL_SLACK = 8


class HskmIndex(CandidateIndex):
    """A tree of spherical k-means clusters over the cosine reduction, searched with a beam.

    Nodes are numbered breadth first. Node i holds the rows `order[spans[i, 0]:spans[i, 1]]`, and its children are the
    nodes from `children[i, 0]` up to `children[i, 1]`: none, for a leaf.
    """

    default_options: ClassVar[Mapping[str, Any]] = {"branching": 128, "leaf_size": None, "iterations": 8}

    def validate_options(self) -> None:
        check_counts(self.options, self.default_options, branching=2, leaf_size=1, iterations=1)
        check_at_most(self.options, "branching", 1024)

    def create(self, rows: Float32) -> None:
        reduction = CosineReduction(rows)
        rng = generator(self.context.seed, "hskm")
        order = np.arange(self.n_rows)
        spans = [(0, self.n_rows)]
        centres = [np.zeros(self.width, np.float32)]
        children = []
        for start, stop in spans:  # grows as nodes are split
            first_child = len(spans)
            if stop - start > 2 * self._leaf_size():
                found, labels = self._cluster(reduction, order[start:stop], rng)
                sizes = np.bincount(labels, minlength=len(found))
                if sizes.max() < stop - start:  # identical rows cannot be split
                    order[start:stop] = order[start:stop][np.argsort(labels, kind="stable")]
                    ends = (start + np.cumsum(sizes[sizes > 0])).tolist()
                    spans.extend(zip([start, *ends[:-1]], ends, strict=True))
                    centres.extend(found[sizes > 0, :-1])
            children.append((first_child, len(spans)))
        self._adopt(order, np.array(spans, np.int64), np.array(children, np.int64), np.array(centres))

    def candidates(self, queries: Float32, k: int, effort: float) -> Iterator[Int64]:
        wanted = rows_to_scan(self.n_rows, k, effort)
        for query in queries.astype(np.float64):
            yield self._order[_ranges(self._spans[self._best_leaves(query, wanted)])]

    def write(self, folder: Path) -> None:
        np.savez(folder / _FILE, order=self._order, spans=self._spans, children=self._children, centres=self._centres)

    def read(self, folder: Path) -> None:
        with np.load(folder / _FILE, allow_pickle=False) as saved:
            self._adopt(saved["order"], saved["spans"], saved["children"], saved["centres"])

    def _adopt(self, order: Int64, spans: Int64, children: Int64, centres: Float32) -> None:
        self._order = order
        self._spans = spans
        self._children = children
        self._centres = read_only(centres)
        self._sizes = spans[:, 1] - spans[:, 0]
        self._is_leaf = children[:, 0] == children[:, 1]

    def _leaf_size(self) -> int:
        return int(self.options["leaf_size"] or max(8, math.sqrt(self.n_rows) / 4))

    def _cluster(self, reduction: CosineReduction, rows: Int64, rng: np.random.Generator) -> tuple[Float32, Int64]:
        """Return the centres of one node's children, trained on a sample, and the child of each of its rows."""
        n_clusters = min(self.options["branching"], math.ceil(len(rows) / self._leaf_size()))
        sample = rng.choice(rows, min(len(rows), _TRAINING_ROWS_A_CLUSTER * n_clusters), replace=False)
        centres = spherical_kmeans(reduction.unit_rows(sample), n_clusters, self.options["iterations"], rng)
        chunks = row_chunks(len(rows), max(reduction.width, n_clusters))
        return centres, np.concatenate([nearest_centres(reduction.unit_rows(rows[chunk]), centres) for chunk in chunks])

    def _best_leaves(self, query: Float64, wanted: int) -> Int64:
        """Descend level by level, keeping the nodes whose centres score best, to leaves that hold `wanted` rows."""
        nodes = np.zeros(1, np.int64)
        scores = np.zeros(1)
        while not (is_leaf := self._is_leaf[nodes]).all():
            opened = _ranges(self._children[nodes[~is_leaf]])
            nodes = np.concatenate([nodes[is_leaf], opened])
            scores = np.concatenate([scores[is_leaf], score_rows(self._centres, opened, query)])
            best = np.argsort(-scores)
            best = best[: self._enough(nodes[best], _UPPER_LEVEL_SLACK * wanted)]
            nodes = nodes[best]
            scores = scores[best]
        return nodes[: self._enough(nodes, wanted)]

    def _enough(self, nodes: Int64, wanted: int) -> int:
        """Return how many of the first nodes it takes to hold `wanted` rows."""
        return int(np.searchsorted(np.cumsum(self._sizes[nodes]), wanted)) + 1


def _ranges(bounds: Int64) -> Int64:
    """Concatenate range(start, stop) over the rows of `bounds`."""
    lengths = bounds[:, 1] - bounds[:, 0]
    ends = np.cumsum(lengths)
    joined: Int64 = np.repeat(bounds[:, 1] - ends, lengths) + np.arange(ends[-1])
    return joined
