"""Work that cannot fit in memory is an error that states the limit."""

import subprocess
import sys

import numpy as np
import pytest

import softdraw

LIMITED = """
import resource
import numpy as np
import softdraw

rows = np.ones((400_000, 64), np.float32)
softdraw.LogLinear(rows, backend="naive", copy=False).save("index")
model = softdraw.load("index")
model.remove([0])
with open("/proc/self/statm") as file:
    used = int(file.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 40_000_000, resource.RLIM_INFINITY))
for attempt in (
    lambda: softdraw.LogLinear(rows),
    lambda: softdraw.GumbelMIPS(rows),
    lambda: softdraw.LogLinear([rows[0]] * 400_000),
    lambda: softdraw.load("index"),
    lambda: model.add(-1 - np.arange(400_000), rows),
    model.compact,
):
    try:
        attempt()
    except softdraw.SoftdrawError as error:
        print(error)
print(model.version)
"""


def test_features_too_large_for_the_address_space_are_refused(tmp_path):
    *errors, version = subprocess.check_output([sys.executable, "-c", LIMITED], text=True, cwd=tmp_path).splitlines()
    assert len(errors) == 6
    assert all("MB of memory" in error for error in errors), errors
    assert version == "1"


def test_an_impossible_size_is_refused_before_anything_is_allocated():
    huge = np.broadcast_to(np.float32(1), (10**12, 4))
    with pytest.raises(softdraw.SoftdrawError, match=r"need 16.0 TB of memory, but .* is available"):
        softdraw.LogLinear(huge)
    with pytest.raises(softdraw.SoftdrawError, match=r"rows of theta need 32.0 TB"):
        softdraw.LogLinear(np.eye(4)).sample(huge)
    with pytest.raises(softdraw.SoftdrawError, match=r"bias must have shape \(4,\)"):
        softdraw.LogLinear(np.eye(4), bias=huge[:, 0])
