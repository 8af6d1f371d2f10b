"""What each route to a layer's log Z should cost, in the time of one multiply-add of a matrix product on one core.

The constants were measured on one machine. They decide only the speed.
"""

from typing import NamedTuple

_READING = 12  # one float from memory
_DENSE_LOGIT = 40  # the passes over one logit on the dense route, for each product
_SAMPLED_LOGIT = 70  # those over one that is scored and then sampled
_SCANNED = 0.15  # one coordinate's code in the index
_SEARCH = 8_000_000  # the Python and the rounds of one query on the index
_SAMPLING = 1_500_000  # the Python of one query whose logits are all scored
_CALL = 20_000_000  # the checks and the Python of a whole call that samples
_TERM = 3_000  # to sort one sampled term and thin it
_GATHERED = 10  # one coordinate of a sampled term's row, in each product of the backward pass


class Workload(NamedTuple):
    """The sizes of one call. `n_products` is 1, and one more each if the queries or the rows need a gradient."""

    n_classes: int
    width: int
    n_queries: int
    n_products: int
    rtol: float
    threads: int

    def is_small(self) -> bool:
        return self.dense_cost() < 2 * _CALL

    def dense_cost(self) -> float:
        logit = self.n_products * (self.width + _DENSE_LOGIT)
        return self._over_rows(self.n_queries * logit + self.n_products * self.width * _READING)

    def cost_without_index(self) -> float:
        """To score every row, and keep a sample of them for the backward pass."""
        zeroing = self._over_rows(2 * _READING * self.width) if self.n_products > 1 else 0.0  # a dense gradient
        return _CALL + zeroing + self._scoring_cost() + self.n_queries * (_SAMPLING + self._terms_cost())

    def cost_with_index(self, moved_share: float) -> float:
        """To compare the rows with their copy, score those that have moved, and search the index for the rest."""
        comparing = _READING * self.n_classes * self.width  # on one thread
        gathering = self._over_rows(2 * _READING * self.width)
        searching = self._over_rows(_SCANNED * self.width) + _SEARCH + self._terms_cost()
        return comparing + moved_share * (gathering + self._scoring_cost()) + self.n_queries * searching

    def _scoring_cost(self) -> float:
        products = self._over_rows((self.n_queries + _READING) * self.width)
        return products + _SAMPLED_LOGIT * self.n_queries * self.n_classes

    def _terms_cost(self) -> float:
        n_terms = min(max(self.rtol, 1e-9) ** -2, self.n_classes)
        return n_terms * (_TERM + _GATHERED * self.width * (self.n_products - 1))

    def _over_rows(self, cost_of_a_row: float) -> float:
        """Work on all rows at once is shared among PyTorch's threads."""
        return self.n_classes * cost_of_a_row / self.threads
