"""The sharding benchmark at a tiny size. No timing is asserted."""

import contextlib

import numpy as np
import pytest
from click import UsageError
from click.testing import CliRunner

from sharding.clusters import local_client
from softdraw_benchmarks import sharding


def test_the_benchmark_reports_throughput_and_memory(client, monkeypatch):
    # Starting three more worker processes would take most of this test's time.
    clients = {2: contextlib.nullcontext(client), 1: local_client(1, processes=False)}
    monkeypatch.setattr(sharding, "_local_client", clients.get)
    outcome = CliRunner().invoke(sharding.main, ["--rows", "301", "--shards", "3"])
    assert outcome.exit_code == 0, outcome.output
    for words in ("301 items of width 128 in 3 shards", "batch of 256", "two workers over one: ", "after drawing"):
        assert words in outcome.output


def test_a_features_file_is_cut_in_order_and_must_be_long_enough(tmp_path):
    rows = np.arange(20, dtype=np.float32).reshape(10, 2)
    np.save(path := tmp_path / "features.npy", rows)
    shards = sharding._in_shards(path, 7, 2)
    assert shards.chunks == ((3, 4), (2,))
    np.testing.assert_array_equal(shards.compute(scheduler="synchronous"), rows[:7])
    with pytest.raises(UsageError, match="11 rows or more"):
        sharding._in_shards(path, 11, 2)
    assert "together" in CliRunner().invoke(sharding.main, ["--features", str(path)]).output
