"""A slot's whole distribution, from every allowed row's logit, for the questions that no race answers."""

from collections.abc import Sequence

import numpy as np

from softdraw._base.memory import require_memory
from softdraw._base.types import Float64
from softdraw._slates.members import Member
from softdraw._slates.so_far import SlateSoFar


class DenseMixture:
    """One query's members, scored in full.

    Attributes
    ----------
    chances
        Shape (m,).
    log_weights
        Shape (m, rows): −inf for a row that the query's own filter bars.
    """

    def __init__(self, slate: SlateSoFar, members: Sequence[Member]) -> None:
        require_memory(16 * len(members) * slate.rows.n_rows, f"the logits of {len(members)} members")
        self.chances = np.array([member.chance for member in members])
        self.log_weights = np.array([member.log_weights(slate.row_filter) for member in members])

    def next_slot(self, slate: SlateSoFar) -> Float64:
        """Return each row's probability in the slate's next slot. At a dead end, all are 0."""
        allowed = slate.exact_filter(len(slate.picks)).marks(slate.rows.possible)
        probabilities = np.zeros(len(allowed))
        live_chance = 0.0
        for chance, log_weights in zip(self.chances, self.log_weights, strict=True):
            own = np.where(allowed, log_weights, -np.inf)
            if (peak := own.max()) > -np.inf:
                weights = np.exp(own - peak)
                probabilities += weights * (chance / weights.sum())
                live_chance += chance
        return probabilities / (live_chance or 1.0)


def fill_with_likeliest(slate: SlateSoFar, members: Sequence[Member], count: int) -> None:
    """Fill each slot with its likeliest row. That depends on each member's Z, so an estimate would not do."""
    mixture = DenseMixture(slate, members)
    while len(slate.picks) < count and (probabilities := mixture.next_slot(slate)).any():
        slate.add(int(probabilities.argmax()))
