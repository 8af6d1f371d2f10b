"""A structure that keeps the default hooks means the same cells in a padded input as it does alone."""

import numpy as np
import pytest
import torch

from softdraw.plugin import PluginError
from softdraw.torch import Structure
from structures.catalogue import Cells


class Pairs(Cells):
    """The same cell, as a pair."""

    def combine(self, result, keys, state, winners):
        return winners

    def run_argmax(self, scores):
        return [np.unravel_index(scores.argmax(), scores.shape)]

    def value_shape(self, n):
        return (1, 2)


def favouring(i, j):
    scores = np.zeros((1, 4, 4))
    scores[0, i, j] = 100
    return scores


@pytest.mark.parametrize("sampler", [Cells(), Pairs()], ids=["flat indices", "pairs"])
@pytest.mark.parametrize(("length", "cell"), [(2, (1, 1)), (3, (2, 0)), (4, (1, 3))])
def test_every_method_marks_the_cell_that_won(sampler, length, cell):
    scores, lengths = favouring(*cell), [length]
    law = Structure(sampler, torch.tensor(scores), lengths=lengths)
    dense_forms = [
        sampler.marginals(scores, 30, seed=0, lengths=lengths).value,
        sampler.to_dense(sampler.sample(scores, seed=0, lengths=lengths).value[:, 0], 4),
        sampler.to_dense(sampler.solve(scores, lengths=lengths)[0], 4),
        sampler.to_dense(sampler.argmax(scores, lengths=lengths), 4),
        law.marginals(30, seed=0).value,
        law.to_dense(law.sample(seed=0)),
    ]
    for dense in dense_forms:
        np.testing.assert_array_equal(dense, scores / 100)


def test_the_support_holds_the_cells_that_are_not_padding():
    values = torch.full((16, 4), -1)
    values[:, 0] = torch.arange(16)
    inside = Structure(Cells(), torch.zeros(4, 4), lengths=2).support.check(values)
    assert inside.nonzero().ravel().tolist() == [0, 1, 4, 5]


def test_a_structure_with_no_oracle_does_not_pretend_to_know_its_support():
    class Unchecked(Cells):
        is_valid = super(Cells, Cells).is_valid

    with pytest.raises(NotImplementedError, match="does not define is_valid"):
        Structure(Unchecked(), torch.zeros(2, 2)).support.check(torch.tensor([0, 0]))


@pytest.mark.parametrize(
    "call",
    [
        lambda sampler, **lengths: sampler.sample(np.zeros((4, 4)), **lengths),
        lambda sampler, **lengths: sampler.argmax(np.zeros((4, 4)), **lengths),
        lambda sampler, **lengths: sampler.trace_log_prob(np.zeros((4, 4)), [0] + [-1] * 15, **lengths),
    ],
)
def test_keys_that_depend_on_the_size_are_refused_under_padding(call):
    class NotTheLastRow(Cells):
        def key_mask(self, n):
            return np.repeat(np.arange(n)[:, None] < n - 1, n, axis=1)

    call(NotTheLastRow())
    with pytest.raises(PluginError, match=r"cannot take lengths: key_mask\(2\)"):
        call(NotTheLastRow(), lengths=2)
