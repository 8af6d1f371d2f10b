"""Group rows by k-means. Centres shorten what the codes must describe, and put likely rows side by side."""

import numpy as np

from softdraw.plugin import Array, Float32, Float64
from softdraw.plugin.provisional import kernel, map_threads, progress, read_only, row_chunks
from softdraw.plugin.provisional.envelopes import StoredFeatures
from softdraw_plugins.quantized.nearest import Centres, label_nearest

_ROWS_PER_CLUSTER = 256
# Every query scores every centre, so their number must stop growing for a tuned draw's time to stop too.
_MAX_CLUSTERS = 2560
_SAMPLE_PER_CLUSTER = 32
_SEEDING_STAGES = 12
_ITERATIONS = 4
_CHUNK = 512
_CHUNKS_A_TASK = 8
_TASKS_A_STEP = 16


class Space:
    """Rows as k-means sees them: centred, scaled to about 1, and projected on `axes` (m, d) if there are any."""

    def __init__(self, features: StoredFeatures, centre: Float32, unit: float, axes: Float64 | None) -> None:
        self._features = features
        self._centre = centre
        self._shrink = np.float32(1 / unit)
        self._axes = None if axes is None else np.ascontiguousarray(axes.T, np.float32)

    def __len__(self) -> int:
        return len(self._features)

    def __getitem__(self, rows: slice | Array) -> Float32:
        points = (self._features[rows] - self._centre) * self._shrink
        return np.asarray(points if self._axes is None else points @ self._axes, np.float32)


def cluster(space: Space, rng: np.random.Generator, threads: int) -> tuple[Array, Float32]:
    """Return each row's cluster, numbered with none empty, and its squared distance from the centre in `space`."""
    n_clusters = min(max(1, len(space) // _ROWS_PER_CLUSTER), _MAX_CLUSTERS)
    chosen = np.sort(rng.choice(len(space), min(len(space), _SAMPLE_PER_CLUSTER * n_clusters), replace=False))
    sample = np.concatenate([space[part] for part in np.array_split(chosen, 1 + len(chosen) // _CHUNK)])
    centres = _seed_centres(sample, n_clusters, rng, threads)
    for _ in progress(range(_ITERATIONS), "finding clusters"):
        centres = means(sample, _renumber(nearest(sample, centres, threads)[0]))
    labels, distances = nearest(space, centres, threads, "assigning rows")
    return _renumber(labels), distances


def _renumber(labels: Array) -> Array:
    return np.asarray((np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels])


def means(rows: Float32 | StoredFeatures, labels: Array) -> Float32:
    sums = np.zeros((labels.max() + 1, rows.shape[1]))
    for chunk in row_chunks(*rows.shape):
        _add_rows(read_only(rows[chunk]), labels[chunk], sums)
    return np.asarray(sums / np.bincount(labels)[:, None], np.float32)


@kernel
def _add_rows(rows: Float32, labels: Array, sums: Float64) -> None:
    for row in range(len(rows)):
        label = labels[row]
        for column in range(rows.shape[1]):
            sums[label, column] += rows[row, column]


def _seed_centres(sample: Float32, n_clusters: int, rng: np.random.Generator, threads: int) -> Float32:
    """Pick centres in stages, each among the points that are worst served so far.

    Misfit is relative to a point's length: by distance alone, a few long rows would take all the centres.
    """
    squares = np.einsum("ij,ij->i", sample, sample) + np.float32(1e-30)
    misfit = rng.random(len(sample)) + 1e30
    picked = list[Float32]()
    sizes = np.diff(np.linspace(0, n_clusters, min(_SEEDING_STAGES, n_clusters) + 1).astype(int))
    for stage, size in enumerate(sizes):
        n_worst = max(size, int(len(sample) * (1 - stage / len(sizes)) ** 2))
        picked.append(sample[rng.choice(np.argsort(-misfit, kind="stable")[:n_worst], size, replace=False)])
        misfit = np.minimum(misfit, nearest(sample, picked[-1], threads)[1].astype(np.float64) / squares)
    return np.concatenate(picked)


def nearest(points: Space | Float32, centres: Float32, threads: int, label: str = "") -> tuple[Array, Float32]:
    """Return each point's nearest centre and its squared distance. Chunks are fixed, so threads change nothing."""
    labels = np.empty(len(points), np.int32)
    distances = np.empty(len(points), np.float32)
    as_bytes = Centres.of(centres)
    task_rows = _CHUNK * _CHUNKS_A_TASK

    def assign(first: int) -> None:
        for start in range(first, min(first + task_rows, len(points)), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            some = points[chunk]
            label_nearest(some, as_bytes, labels[chunk])
            gaps = some - centres[labels[chunk]]
            distances[chunk] = np.einsum("ij,ij->i", gaps, gaps)

    step = task_rows * _TASKS_A_STEP * threads
    steps = range(0, len(points), step)
    for start in progress(steps, label) if label else steps:
        map_threads(assign, range(start, min(start + step, len(points)), task_rows), threads)
    return labels, distances
