"""Clusters that stay on 127.0.0.1, and tasks that workers must be able to import."""

import contextlib
import os
import time
import types

import dask
import distributed

from softdraw_benchmarks.sharding import _local_client

# A busy machine must not be taken for a dead one.
PATIENT = {
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
}


@contextlib.contextmanager
def local_client(n_workers, processes, **options):
    with dask.config.set(PATIENT), _local_client(n_workers, processes, **options) as client:
        yield client


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def on_shards(model, task):
    placement = model._catalogue.placement
    return placement.run(lambda submit: [submit.on_shard(number, task) for number in range(len(placement.labels))])


def process_id(shard):
    return os.getpid()


def crash(shard):
    raise distributed.KilledWorker("task", types.SimpleNamespace(address="a worker"), 0)
