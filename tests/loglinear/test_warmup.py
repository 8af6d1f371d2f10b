"""After `warmup`, serving needs no further kernel."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
import numpy as np
import softdraw
from softdraw._jit.kernel_cache import KernelCache
from softdraw._loglinear.warmup import warmup
from softdraw_benchmarks.synthetic import clustered

warmup()
load = KernelCache.load_overload
KernelCache.load_overload = lambda self, *arguments: print(self._name) or load(self, *arguments)

work, n = clustered(45_000, 100), 45_000
ids = np.array([f"id{row}" for row in range(n)])
built = softdraw.LogLinear(work.features, bias=np.linspace(0, 1, n), ids=ids, backend="quantized", threads=2)
built.save(sys.argv[1])
model = softdraw.load(sys.argv[1])
model.add(["new"], work.features[:1], [0.5])
model.remove(ids[-3:])
for one in (built, model, model.where(ids[:36_000]), model.where(ids[:500])):
    for theta in (work.queries[0], work.queries[:20], np.zeros(100)):
        one.sample(theta, temperature=2)
        one.sample(theta, 10, replace=False, exclude=ids[:200], propensities=True)
        one.sample(theta, allow=np.arange(len(one)) % 2 == 0, columns=one.ids)
        one.log_partition(theta)
        one.expectation(theta)
print("served")
"""


@pytest.mark.slow
def test_another_catalogue_is_built_loaded_and_served_with_the_same_kernels(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, str(tmp_path / "index")], text=True)
    assert printed.split() == ["served"]
