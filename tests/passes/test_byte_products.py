"""The pass's arithmetic, on each kind of CPU that this one can stand in for."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding

from softdraw._race.kernels.screen import LINE, LONGEST_CODE, TRAILER
from support.models import build

SCRIPT = """
import numpy as np
from softdraw._jit import byte_products, lanes
from softdraw._jit.byte_products import RUN_STEPS, add_byte_products, add_to_run, end_run, start_long_run, start_run
import numba

@numba.njit
def add(operands, sums):
    low = lanes.load(operands, 0, 32)
    low_weights = lanes.load(operands, 32, 32)
    high = lanes.load(operands, 64, 32)
    high_weights = lanes.load(operands, 96, 32)
    lanes.store(sums, 0, add_byte_products(lanes.load(sums, 0, 32), low, low_weights, high, high_weights))

@numba.njit
def add_whole_run(codes, weights, sums):
    before = lanes.load(sums, 0, 32)
    run = start_run(before)
    long_run = start_long_run(before)
    for step in range(RUN_STEPS):
        low = lanes.load(codes, 64 * step, 32)
        high = lanes.load(codes, 64 * step + 32, 32)
        low_weights = lanes.load(weights, 64 * step, 32)
        high_weights = lanes.load(weights, 64 * step + 32, 32)
        run = add_to_run(run, low, low_weights, high, high_weights)
        long_run = add_to_run(long_run, low, low_weights, high, high_weights)
    lanes.store(sums, 0, end_run(before, run))
    lanes.store(sums, 32, end_run(before, long_run))

random = np.random.default_rng(0)
for trial in range(200):
    codes = random.integers(0, 16, (2 * RUN_STEPS, 32, 4)).astype(np.int8)
    weights = random.integers(-127, 128, codes.shape).astype(np.int8)
    if trial < 2:  # the largest sums of either sign
        codes[:] = 15
        weights[:] = (-127, 127)[trial]
    sums = random.integers(-10**9, 10**9, 32).astype(np.int32)
    due = sums + (codes.astype(int) * weights).sum(axis=(0, 2))
    sums = np.stack([sums, sums])
    add_whole_run(codes.reshape(-1).view(np.int32), weights.reshape(-1).view(np.int32), sums)
    assert (sums == due).all()

for trial in range(200):
    operands = random.integers(-128, 128, (4, 32, 4)).astype(np.int8)
    operands[::2] &= 63
    if trial < 2:  # the largest sums of either sign
        operands[::2] = 63
        operands[1::2] = (-128, 127)[trial]
    sums = random.integers(-10**9, 10**9, 32).astype(np.int32)
    due = sums + (operands[::2].astype(int) * operands[1::2]).sum(axis=(0, 2))
    add(operands.reshape(-1).view(np.int32), sums)
    assert np.array_equal(sums, due)
print(byte_products.HAS_VNNI, byte_products.HAS_BYTE_PRODUCTS, byte_products.REGISTER_LANES)
"""
CPUS = {
    "portable": ([], "False False 8"),
    "avx2": (["avx2", "fma"], "False True 8"),
    "avx-vnni": (["avx2", "fma", "avxvnni"], "True True 8"),
    "avx512": (["avx2", "fma", "avx512f", "avx512bw", "avx512vl", "evex512"], "False True 16"),
    "avx512-vnni": (["avx2", "fma", "avx512f", "avx512bw", "avx512vl", "avx512vnni", "evex512"], "True True 16"),
}
HOST = binding.get_host_cpu_features() if platform.machine() in ("x86_64", "AMD64") else {}


def can_run(features):
    # Only some versions of LLVM know of evex512.
    return all(HOST.get(one) for one in features if one != "evex512")


@pytest.mark.slow
@pytest.mark.parametrize("cpu", [cpu for cpu, (features, _) in CPUS.items() if can_run(features)])
def test_byte_products_are_exact_on_each_kind_of_cpu(cpu):
    features, due = CPUS[cpu]
    chosen = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ",".join(f"+{one}" for one in features if one in HOST)}
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | chosen, text=True).strip() == due


@pytest.mark.parametrize("width", [1, 16, 64, 300])
def test_no_code_is_longer_than_the_bound_assumes(width):
    random = np.random.default_rng(0)
    features = (random.standard_normal((5000, width)) * np.exp(random.standard_normal((5000, 1)))).astype(np.float32)
    codes = build(features)._current().bounded.short_codes
    packed = codes.records[:-LINE].reshape(len(codes.slot_rows), -1)[codes.row_slots, :-TRAILER]
    values = 2.0 * np.hstack([packed & 15, packed >> 4]) - 15
    assert np.linalg.norm(values, axis=1).max() <= LONGEST_CODE * np.sqrt(values.shape[1])
