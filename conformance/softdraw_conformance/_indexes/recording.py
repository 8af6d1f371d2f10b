"""See what a `GumbelMIPS` asks of its index, by standing a plugin of our own in front of the one under test."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from softdraw import BuildContext, GumbelMIPS, MIPSIndex, Neighbors, register, unregister
from softdraw.plugin import Float32, Float64, IndexPlugin, descriptors
from softdraw_conformance._indexes.answers import index_type


@dataclass
class Searches:
    """The rows that were indexed, and each query since with the row that was found for it."""

    indexed: Float32
    queries: list[Float32] = field(default_factory=list)
    found: list[int] = field(default_factory=list)

    def maxima(self) -> tuple[Float64, Float64]:
        """Return each search's true maximum and the score of the row that it found."""
        scores = np.array(self.queries, np.float64) @ self.indexed.T
        true = scores.max(axis=1)
        found = np.array(self.found)
        # Where the index finds nothing, the model takes the dense product.
        return true, np.where(found < 0, true, scores[np.arange(len(scores)), found])


def recorded_model(backend: str, features: Float32, **arguments: Any) -> tuple[GumbelMIPS, Searches]:
    plugin = descriptors(IndexPlugin)[backend]
    made = list[Searches]()

    class Recorder(MIPSIndex):
        def __init__(self, index: MIPSIndex) -> None:
            self._index = index

        @classmethod
        def build(cls, features: Float32, context: BuildContext) -> Self:
            made.append(Searches(features))
            return cls(index_type(plugin).build(features, context))

        def search(self, queries: Float32, k: int) -> Neighbors:
            made[0].queries.extend(queries.copy())
            found = self._index.search(queries, k)
            made[0].found.extend(found.rows[:, 0].tolist())
            return found

        def save(self, folder: Path) -> NoReturn:
            raise NotImplementedError

        @classmethod
        def load(cls, folder: Path, features: Float32, context: BuildContext) -> NoReturn:
            raise NotImplementedError

    recorder = IndexPlugin(f"{backend}-{uuid.uuid4().hex[:8]}", Recorder)
    register(recorder)
    try:
        return GumbelMIPS(features, backend=recorder.name, **arguments), made[0]
    finally:
        unregister(recorder)
