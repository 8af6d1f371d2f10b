"""Wrote fixtures/format-1, with the first release. A saved folder is never regenerated; this records what is in it."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from sharding.clusters import local_client
from softdraw import LogLinear
from softdraw.distributed import ShardedLogLinear

ROWS = np.arange(8, dtype=np.float32).reshape(4, 2)


def write(folder):
    """Save two changed shards, of which one has a bias and one has none."""
    biased, plain = LogLinear(ROWS, ids=list("abcd"), bias=[0.5, 9, -1, 2]), LogLinear(ROWS + 0.25, ids=list("fghi"))
    biased.remove(["b"])
    biased.add(["e"], [[10, 0]], [3])
    biased.update(["c"], bias=[-3])
    plain.remove(["g"])
    with tempfile.TemporaryDirectory() as parts, local_client(1, processes=False) as client:
        shards = [Path(parts) / "biased", Path(parts) / "plain"]
        biased.save(shards[0])
        plain.save(shards[1])
        ShardedLogLinear(shards, client=client).save(folder)


if __name__ == "__main__":
    write(sys.argv[1])
