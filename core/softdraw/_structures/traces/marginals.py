"""How often each entry of a structure's dense form is drawn."""

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.results import Estimate
from softdraw._base.types import Float64, Seed
from softdraw._base.validate import as_count
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.hooks import StructureHooks, dense_forms, require_room_for_draws
from softdraw._structures.traces.noise import perturb, repeatable

_ENTRIES_A_CHUNK = 2**20
# This many draws give a standard error of at most 5e-6. Memory would not stop more, which could take days.
_MOST_DRAWS = 10**10
# The counts, the estimate and its error come to about five float64 arrays, each twice the size of a dense form.
_DENSE_COPIES = 10


def estimate_marginals(sampler: StructureHooks, batch: Batch, n_samples: int, seed: Seed) -> Estimate:
    """Average the dense forms of draws. Chunks continue one stream, so their size does not change the result."""
    n_samples = as_count(n_samples, "n_samples")
    seed = repeatable(seed)
    if n_samples > _MOST_DRAWS:
        raise InputError(f"n_samples of marginals must be at most {_MOST_DRAWS:,}, not {n_samples:,}")
    require_room_for_draws(sampler, batch, 1, n_key_arrays=1)

    def count(first: int, size: int) -> Float64:
        values, _ = sampler.solve_batch(batch, perturb(batch, size, seed, first))
        dense = dense_forms(sampler, values, batch.n, n_copies=_DENSE_COPIES)
        sums: Float64 = dense.reshape(*batch.shape, size, *dense.shape[1:]).sum(len(batch.shape), np.float64)
        return sums

    counts = count(0, 1)  # the first draw shows how large the dense form is
    chunk = max(_ENTRIES_A_CHUNK // max(counts.size, batch.scores.size, 1), 1)
    for first in range(1, n_samples, chunk):
        counts += count(first, min(chunk, n_samples - first))
    # Agresti and Coull's two extra successes and failures keep the error above 0 at counts of 0 and N.
    smoothed = (counts + 2) / (n_samples + 4)
    stderr = np.sqrt(smoothed * (1 - smoothed) / n_samples)
    return Estimate(counts / n_samples, stderr, "approximate", served=True)
