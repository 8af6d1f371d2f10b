"""A sharded model in a service: on a cluster that scales from nothing, under many threads, and across a fork."""

import gc
import multiprocessing
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pytest

from sharding.clusters import eventually, local_client
from softdraw import SoftdrawError
from softdraw.distributed import ShardedLogLinear, _placement

SHARDS = np.split(np.eye(4), 4)
THETA = np.arange(4.0)
N_CALLERS = 8
# Only ends a test that would otherwise hang.
PATIENCE = 60


def best_or_error(model):
    try:
        return model.top(THETA, 1).ids.tolist()
    except SoftdrawError as error:
        return str(error)


def remove_workers(client):
    client.cluster.scale(0)
    eventually(lambda: not client.cluster.workers and not client.cluster.scheduler.workers)


def test_an_adaptive_cluster_starts_from_no_workers():
    with local_client(0, processes=False, memory_limit=2**40) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=20)
        with ShardedLogLinear(SHARDS, client=client, timeout=PATIENCE) as model:
            assert best_or_error(model) == [3]
            (first,) = client.cluster.scheduler.workers
            client.retire_workers([first])
            client.cluster.scale(0)
            assert best_or_error(model) == [3]
            assert first not in client.cluster.scheduler.workers
        eventually(lambda: not client.cluster.scheduler.tasks)


def test_callers_wait_for_a_worker_side_by_side(monkeypatch):
    with local_client(1, processes=False) as client:
        model = ShardedLogLinear(SHARDS, client=client, timeout=3)
        remove_workers(client)
        clock = types.SimpleNamespace(now=0.0)
        clock.monotonic = lambda: clock.now

        def tick():
            clock.now += 1

        # A second passes each time that all the callers are asleep at once.
        all_asleep = threading.Barrier(N_CALLERS, tick)
        clock.sleep = lambda seconds: all_asleep.wait(PATIENCE)
        monkeypatch.setattr(_placement, "time", clock)
        with ThreadPoolExecutor(N_CALLERS) as threads:
            errors = list(threads.map(best_or_error, [model] * N_CALLERS))
        assert all("no running worker for 3 s" in error for error in errors)
        assert clock.now == 3
        # No task is left to make an adaptive cluster start a worker that nobody waits for.
        eventually(lambda: not any("demand" in key for key in list(client.cluster.scheduler.tasks)))


def test_closing_ends_a_wait_for_workers():
    with local_client(1, processes=False) as client, ThreadPoolExecutor(1) as threads:
        model = ShardedLogLinear(SHARDS, client=client, timeout=PATIENCE)
        remove_workers(client)
        call = threads.submit(best_or_error, model)
        eventually(lambda: any("demand" in key for key in list(client.cluster.scheduler.tasks)))
        model.close()
        assert call.result() == "this model is closed"


@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_call_that_gives_up_on_a_worker_logs_no_tracebacks(tmp_path, is_replaced):
    # Dask itself cancels a call whose shards came from the client's memory. With files, the call must give up.
    files = [tmp_path / f"{number}.npy" for number in range(len(SHARDS))]
    for file, shard in zip(files, SHARDS, strict=True):
        np.save(file, shard)
    with local_client(1, processes=False) as client, ThreadPoolExecutor(1) as threads:
        model = ShardedLogLinear(files, client=client, timeout=PATIENCE if is_replaced else 0.1)
        # Listen to this cluster's loop, not to the log: a cluster that closed earlier reports there when it is freed.
        reports = []
        client.loop.asyncio_loop.set_exception_handler(lambda loop, report: reports.append(report))
        scheduler = client.cluster.scheduler
        (worker,) = client.cluster.workers.values()
        worker.loop.add_callback(setattr, worker, "status", distributed.Status.paused)
        eventually(lambda: not scheduler.running)
        call = threads.submit(best_or_error, model)
        if is_replaced:
            eventually(lambda: len(scheduler.unrunnable) == len(SHARDS))
            remove_workers(client)
            client.cluster.scale(1)
            assert call.result() == [3]
        else:
            assert "has been paused" in call.result()
        eventually(lambda: not any("answer" in key for key in list(scheduler.tasks)))
        gc.collect()  # asyncio reports a task's unseen error when it frees the task
        assert reports == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_an_error_and_the_parent_goes_on(client):
    model = ShardedLogLinear(SHARDS, client=client)
    view = model.where(exclude=[3])
    context = multiprocessing.get_context("fork")
    received, sent = context.Pipe(duplex=False)

    def in_child():
        errors = [best_or_error(model), best_or_error(view)]
        try:
            ShardedLogLinear(SHARDS, client=client)
        except SoftdrawError as error:
            errors.append(str(error))
        model.close()
        sent.send(errors)

    child = context.Process(target=in_child)
    with model._catalogue.placement._lock:  # as if another thread were in a call
        child.start()
    try:
        assert received.poll(PATIENCE)
        assert ["before this process was forked" in error for error in received.recv()] == [True] * 3
    finally:
        child.kill()
        child.join()
    assert best_or_error(model) == [3]
    assert best_or_error(view) == [2]
