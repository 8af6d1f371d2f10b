"""Word vectors as a workload: which word goes with these five?"""

from pathlib import Path

import numpy as np

from softdraw._base.types import Array, Float32
from softdraw.plugin import InputError, map_array
from softdraw_benchmarks.synthetic import COSINE_TEMPERATURE, N_QUERIES, unit_rows
from softdraw_benchmarks.workload import Workload

# Vector files list words by falling frequency. The very commonest have no topic, and the rare ones are noisy.
_TOPIC_WORDS = slice(200, 20_000)
_CONTEXT_WORDS = 50_000
_NEIGHBOURS = 200
_CONTEXT_SIZE = 5
_PLAIN_QUERY_LENGTH = 3.0


def word_workload(rows: Float32, *, cosine: bool, seed: int) -> Workload:
    """Point each query at the mean direction of five words from among one common word's 200 nearest.

    With `cosine`, rows have length 1 and the temperature is 0.05. Otherwise rows are as given, and |θ| = 3.
    """
    random = np.random.default_rng(seed)
    common = unit_rows(rows[:_CONTEXT_WORDS])
    topics = common[_TOPIC_WORDS] if len(common) > 2 * _TOPIC_WORDS.start else common
    n_near = max(1, min(_NEIGHBOURS, len(common) // 10))
    directions = np.empty((2 * N_QUERIES, rows.shape[1]), np.float32)
    for at, cosines in enumerate(random.choice(topics, len(directions)) @ common.T):
        near = np.sort(np.argpartition(cosines, -n_near)[-n_near:])
        directions[at] = common[random.permutation(near)[:_CONTEXT_SIZE]].sum(axis=0)
    queries = unit_rows(directions) * np.float32(1 / COSINE_TEMPERATURE if cosine else _PLAIN_QUERY_LENGTH)
    return Workload(unit_rows(rows) if cosine else rows, queries[:N_QUERIES], queries[N_QUERIES:])


def spacy_vectors(folder: Path) -> Array:
    """Return the vectors of a spaCy model, given its folder or its package's. They are a plain .npy array."""
    patterns = ("vectors", "vocab/vectors", "*/vocab/vectors", "*/*/vocab/vectors")
    found = [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]
    if len(found) != 1:
        raise InputError(f"{folder} must hold one spaCy model, with a file vocab/vectors, but it holds {len(found)}")
    if (vectors := map_array(found[0])).size == 0:
        raise InputError(f"the spaCy model in {folder} has no word vectors; use a medium or large one")
    return vectors
