"""Where shards sit, what travels, and what happens when workers go."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import dask.array
import distributed
import numpy as np
import psutil
import pytest

from sharding.clusters import crash, eventually, local_client, on_shards, process_id
from softdraw import SoftdrawError
from softdraw.distributed import ShardedLogLinear
from softdraw.distributed._placement import Submitter


def seeded_results(model, queries):
    return [model.sample(queries, 30, seed=1).ids.tolist(), model.log_partition(queries, seed=1).value.tolist()]


def test_the_cluster_listens_on_loopback_alone(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    listening = [one for process in processes for one in process.net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip for one in listening} == {"127.0.0.1"}


def test_a_batch_is_one_task_a_shard_whose_messages_ignore_the_catalogues_size(client, monkeypatch):
    models = [ShardedLogLinear([np.ones((n_rows, 4))] * 2, client=client) for n_rows in (70_000, 700_000)]
    honest, sent = Submitter.on_shard, []

    def spy(self, number, task, *arguments):
        future = honest(self, number, task, *arguments)
        sent.append((len(pickle.dumps(arguments)), len(pickle.dumps(future.result()))))
        return future

    monkeypatch.setattr(Submitter, "on_shard", spy)
    for model in models:
        model.sample(np.ones((8, 4)), 5, exclude=[1, 2], seed=0)
    assert len(sent) == 4
    assert np.abs(np.subtract(sent[:2], sent[2:])).max() < 16


def test_shards_are_spread_and_are_freed_on_closing(client, uneven):
    with uneven.model(client) as model:
        assert len(set(on_shards(model, process_id))) == 2
        keys = {held.future.key for held in model._catalogue.placement._held}
    eventually(lambda: not keys & client.cluster.scheduler.tasks.keys())
    with pytest.raises(SoftdrawError, match="closed"):
        model.sample(uneven.theta)


def test_repeated_losses_end_in_an_error(exact):
    with pytest.raises(SoftdrawError, match="lost 4 times"):
        on_shards(exact, crash)


def test_one_worker_gives_the_results_of_two_and_none_gives_an_error(client, uneven):
    due = seeded_results(uneven.model(client, backend="quantized"), uneven.queries)
    with local_client(1, processes=False) as small:
        model = uneven.model(small, backend="quantized")
        assert seeded_results(model, uneven.queries) == due
        model._catalogue.placement._timeout = 0.1
        (worker,) = small.cluster.workers.values()
        worker.loop.add_callback(setattr, worker, "status", distributed.Status.paused)
        eventually(lambda: not small.cluster.scheduler.running)
        with pytest.raises(SoftdrawError, match="has been paused"):
            model.sample(uneven.theta)
        small.sync(worker.close)
        with pytest.raises(SoftdrawError, match="no running worker"):
            model.sample(uneven.theta)
    with pytest.raises(SoftdrawError, match="client is closed"):
        model.sample(uneven.theta)


def test_calls_complete_when_a_worker_is_killed_under_them(client, uneven, tmp_path):
    halves = np.split(uneven.features, 2)
    files, edited = ([tmp_path / f"{name}{at}.npy" for at in range(2)] for name in ("kept", "edited"))
    for path, half in zip(files + edited, halves * 2, strict=True):
        np.save(path, half)
    built = uneven.model(client, backend="quantized")
    built.save(tmp_path / "saved")
    models = [
        built,
        built,  # two threads recover one model at once
        ShardedLogLinear.load(tmp_path / "saved", client=client),
        ShardedLogLinear(files, client=client),
        ShardedLogLinear(dask.array.from_array(uneven.features, chunks=(600, 32)), client=client),
    ]
    idle, changed = uneven.model(client), ShardedLogLinear(edited, client=client)
    due = [seeded_results(model, uneven.queries) for model in (*models, idle)]
    for path in edited:
        path.unlink()
        np.save(path, halves[0] + 1)
    victim = on_shards(built, process_id)[0]
    assert all(victim in on_shards(model, process_id) for model in (*models, idle, changed))

    def stuck():
        return sum(task.state == "processing" for task in list(client.cluster.scheduler.tasks.values()))

    with ThreadPoolExecutor(len(models)) as threads:
        os.kill(victim, signal.SIGSTOP)  # so that every call is certain to be under way
        try:
            calls = [threads.submit(seeded_results, model, uneven.queries) for model in models]
            eventually(lambda: stuck() >= len(models))
            assert not any(call.done() for call in calls)
        finally:
            os.kill(victim, signal.SIGKILL)
        assert [call.result() for call in calls] == due[:-1]
    assert seeded_results(idle, uneven.queries) == due[-1]
    with pytest.raises(SoftdrawError, match=r"edited.*not what they were"):
        changed.sample(uneven.theta)
    client.wait_for_workers(2)
