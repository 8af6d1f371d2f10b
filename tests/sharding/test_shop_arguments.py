"""What a sharded model does with half precision, odd rows and a shop's rules."""

import ml_dtypes
import numpy as np
import pytest
import torch
from scipy import special

import softdraw
from softdraw.distributed import ShardedLogLinear


def test_shards_of_half_precision_keep_their_type(client, tmp_path):
    rows = np.random.default_rng(0).integers(-8, 8, (30, 4)) / 4
    shards = [rows[:10].astype(np.float16), rows[10:20].astype(ml_dtypes.bfloat16), torch.tensor(rows[20:]).bfloat16()]
    with ShardedLogLinear(shards, client=client) as model:
        assert model.log_partition(np.ones(4), rtol=0).value == pytest.approx(special.logsumexp(rows.sum(axis=1)))
        model.save(tmp_path / "index")
    assert [np.load(path).itemsize for path in tmp_path.rglob("features.npy")] == [2, 2, 2]


def test_a_greedy_user_and_a_delisted_item_do_not_stop_a_batch(client):
    with ShardedLogLinear([np.eye(4)[:2], np.eye(4)[2:]], client=client) as model:
        thetas = np.array([[1.0, 0, 1, 0], [0, 0, 0, 0]])
        draws = model.sample(thetas, 2, replace=False, temperature=[0, 1], propensities=True)
        np.testing.assert_allclose(np.exp(draws.log_prob.value), [[1 / 2, 1], [1 / 4, 1 / 3]], rtol=1e-5)
        found = model.log_prob(thetas, [2, 99], temperature=[0, 1], unknown="ignore")
        np.testing.assert_allclose(np.exp(found.value), [[1 / 2, 0], [1 / 4, 0]], rtol=1e-5)


@pytest.mark.parametrize(
    "conditions", [{"match": {"a": 1}}, {"at_most": {"a": 1}}, {"slots": {}}, {"rule": print}, {"epsilon": 0.1}, {}]
)
def test_rules_are_refused_by_name(exact, uneven, conditions):
    theta = uneven.theta if conditions else softdraw.Mixture(uneven.queries)
    with pytest.raises(softdraw.SoftdrawError, match=f"sharded model does not take {next(iter(conditions), 'a Mix')}"):
        exact.sample(theta, **conditions)
    with pytest.raises(softdraw.SoftdrawError, match="sharded model does not take match"):
        exact.where(match={"a": 1})
