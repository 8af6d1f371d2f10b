"""Memory pressure, failed recoveries and a changing number of workers, on clusters in this process."""

import gc

import dask
import dask.array
import numpy as np
import pytest

from sharding.clusters import eventually, local_client
from softdraw import SoftdrawError
from softdraw.distributed import ShardedLogLinear, _placement
from softdraw.distributed._shard import Shard

ROWS = np.random.default_rng(0).standard_normal((40_000, 8), np.float32)
FAILURES_DUE = []


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(_placement, "_RESTART_SECONDS", 1.0)
    with (
        dask.config.set({"distributed.scheduler.no-workers-timeout": "200ms"}),
        local_client(1, processes=False, memory_limit=10**12) as client,
    ):
        yield client


@pytest.fixture
def builds(monkeypatch):
    made, build = [], Shard._build
    monkeypatch.setattr(Shard, "_build", lambda *given: made.append(1) or build(*given))
    return made


def resize(client, n_workers):
    client.cluster.scale(n_workers)
    eventually(lambda: len(client.cluster.scheduler.running) == len(client.cluster.workers) == n_workers)


def draws(model):
    return model.sample(ROWS[:3], 5, seed=0).ids.tolist()


def unreliable_rows():
    if FAILURES_DUE:
        raise FAILURES_DUE[0]
    return ROWS


def test_spilling_builds_no_shard_again(small, builds):
    model = ShardedLogLinear(np.split(ROWS, 2), client=small)
    due, (worker,) = draws(model), small.cluster.workers.values()

    async def spill():
        while worker.data.fast:
            worker.data.evict()
        return len(worker.data.slow)

    for _ in range(2):
        assert small.sync(spill) >= 2
        assert draws(model) == due
    assert len(builds) == 2


def test_a_failed_recovery_is_tried_again_and_a_view_survives_it(small):
    source = dask.array.from_delayed(dask.delayed(unreliable_rows)(), ROWS.shape, np.float32)
    view = ShardedLogLinear(source, client=small).where(np.arange(40_000) % 2 == 0)
    due = draws(view)
    FAILURES_DUE.append(OSError("the share is not mounted"))
    try:
        resize(small, 0)
        resize(small, 1)
        with pytest.raises(SoftdrawError, match=r"shard 0 was lost.*the share is not mounted"):
            draws(view)
    finally:
        FAILURES_DUE.clear()
    assert draws(view) == due


def test_calls_recover_after_the_scheduler_has_given_up_waiting_for_workers(small, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    model = ShardedLogLinear([tmp_path / "rows.npy"], client=small)
    due, (held,) = draws(model), model._catalogue.placement._held
    resize(small, 0)
    eventually(lambda: held.future.status == "error")
    resize(small, 1)
    assert draws(model) == due


def test_shards_report_their_size_and_spread_over_new_workers(small, monkeypatch):
    monkeypatch.setattr(_placement, "_LOOK_SECONDS", 0.0)
    model = ShardedLogLinear(np.split(ROWS, 4), client=small)
    due, placement = draws(model), model._catalogue.placement
    sizes = [small.cluster.scheduler.tasks[held.future.key].nbytes for held in placement._held]
    assert ROWS.nbytes <= sum(sizes) <= 2 * ROWS.nbytes
    resize(small, 2)

    def homes():
        assert draws(model) == due
        return [held.worker for held in placement._held]

    eventually(lambda: len(set(homes())) == 2)
    assert np.unique(homes(), return_counts=True)[1].tolist() == [2, 2]


def test_shards_forget_a_view_that_was_dropped(small):
    model = ShardedLogLinear([ROWS], client=small)
    kept, dropped = model.where([1, 2]), model.where([3])
    (worker,) = small.cluster.workers.values()
    (shard,) = worker.plugins["softdraw-shards"].shards.values()
    assert len(shard.open().views) == 2
    del dropped
    gc.collect()
    assert set(np.ravel(draws(kept))) <= {1, 2}
    assert len(shard.open().views) == 1
