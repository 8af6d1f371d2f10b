"""Use every backend with two threads, fork, and use them again in the child. Prints only what it has done."""

import gc
import os
import signal
import sys
import warnings

import numpy as np

from backends.searching import BACKENDS, build, gaussian
from softdraw_plugins.native_calls import quiet_stderr

features, queries = gaussian(1500), gaussian(64, seed=1)
indexes = {name: build(name, features, threads=2) for name in BACKENDS}
expected = {name: index.search(queries, 10).rows for name, index in indexes.items()}

# The program's own use of Faiss leaves this thread with an OpenMP pool that does not exist in the child.
faiss = sys.modules["faiss"]
faiss.omp_set_num_threads(2)
own = faiss.index_factory(12, "HNSW8")
own.add(features)

warnings.simplefilter("ignore", DeprecationWarning)  # of fork in a program that has threads
# As if other threads were in the middle of a search and of a build.
with indexes["nmslib"]._beam.held_at(7), quiet_stderr(b"child"):
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    signal.alarm(60)
    for name in BACKENDS:
        assert np.array_equal(indexes.pop(name).search(queries, 10).rows, expected[name]), name
        gc.collect()
        assert np.array_equal(build(name, features, threads=2).search(queries, 10).rows, expected[name]), name
        os.write(2, f"child used {name}\n".encode())
    os._exit(0)
