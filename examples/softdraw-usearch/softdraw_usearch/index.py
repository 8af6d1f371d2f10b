"""USearch's HNSW graph as a softdraw backend."""

import math
from pathlib import Path
from typing import ClassVar

import numpy as np
import usearch
from usearch.index import Index

from softdraw import CandidateIndex


class USearchIndex(CandidateIndex):
    default_options: ClassVar = {"connectivity": 16, "expansion_add": 100}
    library_version = usearch.__version__
    min_width = 4

    def validate_options(self) -> None:
        for name in self.default_options:
            if type(self.options[name]) is not int or not 2 <= self.options[name] <= 4096:
                raise ValueError(f"option {name} must be a whole number from 2 to 4096, not {self.options[name]!r}")

    def create(self, rows: np.ndarray) -> None:
        self.graph = Index(
            ndim=self.width,
            metric="ip",
            dtype="f32",
            connectivity=self.options["connectivity"],
            expansion_add=self.options["expansion_add"],
        )
        self.graph.add(np.arange(self.n_rows), rows, threads=1)  # with more threads, no two builds are the same

    def candidates(self, queries: np.ndarray, k: int, effort: float) -> list[np.ndarray]:
        # USearch widens its beam to the number of results, so no shared setting has to change.
        count = min(self.n_rows, max(k, math.ceil(effort * max(2 * k, 128))))
        return [self.graph.search(query, count, threads=1).keys for query in queries]

    def write(self, folder: Path) -> None:
        self.graph.save(folder / "graph.usearch")

    def read(self, folder: Path) -> None:
        self.graph = Index.restore(folder / "graph.usearch")
