"""Follow one distribution's traces under another's masks, and find the inputs for which that is impossible."""

from typing import NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float64
from softdraw._jit.decorators import kernel
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.hooks import StructureHooks
from softdraw._structures.traces.races import Races


class Overlap(NamedTuple):
    """How q sees traces that were drawn from p."""

    impossible: Array  # (B,) bool: p has a trace that q cannot have
    batch: Batch  # q's scores, but for the impossible inputs, where p's stand in so that the kernels can run
    races: Races  # the races of the traces under `batch`


def find_overlap(sampler: StructureHooks, p: Batch, races: Races, q: Batch) -> Overlap:
    """Return q's races for the traces of p's `races`. Outside the impossible inputs, each holds all of p's runners."""
    allowed = p.scores > -np.inf
    other_allowed = q.scores > -np.inf
    if np.array_equal(allowed, other_allowed):  # races depend on the masks, and not on the scores
        return Overlap(np.zeros(len(allowed), np.bool_), q, races)

    n_inputs, n_keys = allowed.shape
    contenders = sampler.contenders_batch(p)
    if contenders is None:
        contenders = allowed & (races.key_node.reshape(n_inputs, -1, n_keys) >= 0).any(axis=1)
    impossible = np.count_nonzero(contenders & ~other_allowed, axis=1) > 0

    # Allowing more keys can also make a trace impossible: a ranking of two items is none of three.
    try:
        overlap = _replay(sampler, p, races, q, impossible)
    except InputError:
        traces = races.winners.reshape(n_inputs, len(races.winners) // n_inputs, races.winners.shape[1])
        for index in np.flatnonzero(~impossible & (allowed != other_allowed).any(axis=1)):
            try:
                sampler.races_batch(q.take(np.array(index)), traces[index])
            except InputError:
                impossible[index] = True
        overlap = _replay(sampler, p, races, q, impossible)

    # A structure may choose its sets by the keys that are live, so that a further key displaces one of p's.
    displaced = np.zeros(n_inputs, np.bool_)
    _find_missing_runners(p.scores, races, overlap.races, displaced)
    return _replay(sampler, p, races, q, impossible | displaced) if displaced.any() else overlap


def _replay(sampler: StructureHooks, p: Batch, races: Races, q: Batch, impossible: Array) -> Overlap:
    batch = q._replace(
        scores=np.where(impossible[:, None], p.scores, q.scores),
        top=np.where(impossible, p.top, q.top),
        span=np.where(impossible, p.span, q.span),
        widest=max(p.widest, q.widest),
        all_finite=p.all_finite and q.all_finite,
    )
    return Overlap(impossible, batch, sampler.races_batch(batch, races.winners))


@kernel
def _find_missing_runners(scores: Float64, races: Races, other: Races, missing: Array) -> None:
    """Mark the inputs in which an allowed key runs in one of `races`, and not in the same one of `other`.

    Go up both of a key's paths together. `matched` keeps a pair of nodes from being followed twice.
    """
    n_rows, n_keys = races.key_node.shape
    matched = np.empty(races.parent.shape[1], np.int64)
    for row in range(n_rows):
        index = row // (n_rows // len(scores))
        matched[:] = -1
        for k in range(n_keys):
            node = races.key_node[row, k] if scores[index, k] > -np.inf else -1
            other_node = other.key_node[row, k]
            while node >= 0 and not missing[index]:
                step = races.race[row, node]
                while other_node >= 0 and other.race[row, other_node] > step:
                    other_node = other.parent[row, other_node]
                if other_node < 0 or other.race[row, other_node] != step:
                    missing[index] = True
                elif matched[node] == other_node:
                    break
                matched[node] = other_node
                node = races.parent[row, node]
