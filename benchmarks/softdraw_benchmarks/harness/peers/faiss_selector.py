"""Single requests from Faiss: the top k among the rows that an id selector admits, then their softmax."""

import faiss
import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw_benchmarks.harness.contestants.top_k import DEFAULT_CELL_SHARE, DEFAULT_K, FaissTopK
from softdraw_benchmarks.harness.reference import slate_log_probs
from softdraw_benchmarks.harness.standing_filter import SLOTS, Users


class FaissSelector:
    """Approximate: rows outside the top k are never drawn, and are missing from every log-probability.

    The standing filter is a bitmap, which is the fastest of Faiss's selectors. Not for use from several threads.
    """

    def __init__(self, index: FaissTopK, allowed: Int64, seed: int) -> None:
        self._index = index
        self._random = np.random.default_rng(seed)
        is_allowed = np.zeros(len(index.searched.matrix), bool)
        is_allowed[index.searched.own_rows(allowed)] = True
        n_allowed = int(is_allowed.sum())
        self._k = min(DEFAULT_K, n_allowed)
        self._cells = index.cells_to_probe(self._k, DEFAULT_CELL_SHARE, n_allowed)
        self._bitmap = np.packbits(is_allowed, bitorder="little")
        self._selector = faiss.IDSelectorBitmap(len(self._bitmap), faiss.swig_ptr(self._bitmap))

    def slates(self, users: Users) -> tuple[Int64, Float64]:
        """Return one user's slate and its slots' log-probabilities, each of shape (1, slots)."""
        theta, seen = users
        rows, scores = self._best_unseen(theta, seen)
        logits = scores.astype(np.float64)
        # Sorting by logit plus Gumbel noise draws without replacement, in Plackett-Luce order.
        keys = -logits - self._random.gumbel(size=len(logits))
        slate = np.argpartition(keys, SLOTS - 1)[:SLOTS]
        slate = slate[np.argsort(keys[slate])]
        return rows[slate][None], _slot_log_probs(logits, slate)[None]

    def _best_unseen(self, theta: Float32, seen: Int64) -> tuple[Array, Array]:
        # Clearing the seen rows' bits for one search costs less than asking a second selector about every row.
        places = self._index.searched.own_rows(seen)
        byte_numbers = places >> 3
        saved = self._bitmap[byte_numbers]
        np.bitwise_and.at(self._bitmap, byte_numbers, ~(1 << (places & 7)).astype(np.uint8))
        try:
            rows, scores = self._index.search_selected(theta, self._selector, self._k, self._cells)
            if len(rows) < SLOTS:  # the filter has emptied the nearest cells
                rows, scores = self._index.search_selected(theta, self._selector, self._k, self._index.n_cells)
        finally:
            self._bitmap[byte_numbers] = saved
        return rows, scores


def _slot_log_probs(logits: Float64, slate: Int64) -> Float64:
    """Return each slot's log-probability among the rows that the earlier slots left."""
    drawn = logits[slate]
    others = np.delete(logits, slate)
    log_rest = -np.inf
    if len(others):
        peak = others.max()
        log_rest = peak + np.log(np.exp(others - peak).sum())
    return slate_log_probs(drawn, log_rest)
