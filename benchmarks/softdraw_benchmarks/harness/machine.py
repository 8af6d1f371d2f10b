"""The environment that measuring processes get, and the record of what they ran on."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import threadpoolctl

from softdraw._base.threads import thread_count

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
_KERNEL_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_RECORDED_VARIABLES = (*_KERNEL_VARIABLES, "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NPY_DISABLE_CPU_FEATURES")
_PACKAGES = ("softdraw", "numpy", "numba", "llvmlite", "torch", "faiss-cpu", "scann", "nmslib", "transformers")
_KERNELS_BEFORE_AVX2 = {"katmai", "prescott", "core2", "penryn", "nehalem", "sandybridge", "barcelona", "bulldozer"}
_KERNELS_BEFORE_AVX512 = _KERNELS_BEFORE_AVX2 | {"haswell", "zen"}


def child_environment(own: Mapping[str, str], threads: int, keep_coretype: bool) -> tuple[dict[str, str], list[str]]:
    """Return the variables for a measuring process, and warnings about any that would slow its BLAS."""
    environment = dict(own) | dict.fromkeys(_THREAD_VARIABLES, str(threads))
    forced = " and ".join(f"{name}={own[name]}" for name in _KERNEL_VARIABLES if name in own)
    if not forced:
        return environment, []
    if keep_coretype:
        return environment, [f"kept {forced}, which may slow the dense baseline and so flatter every ratio"]
    cleared = {name: value for name, value in environment.items() if name not in _KERNEL_VARIABLES}
    return cleared, [f"cleared {forced} for the measurements, as it can slow the dense baseline; see --keep-coretype"]


def describe_machine() -> dict[str, Any]:
    """Describe this process's hardware, BLAS and packages. Call it before another library brings its own BLAS."""
    blas: dict[str, Any] = next((one for one in threadpoolctl.threadpool_info() if one["user_api"] == "blas"), {})
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return {
        "cpu": _cpu_name(),
        "cores": thread_count(None),
        "simd": [name for name in ("AVX2", "AVX512F", "ASIMD", "SVE") if features.get(name)],
        "memory_bytes": psutil.virtual_memory().total,
        "load": psutil.getloadavg()[0],
        "system": f"{platform.system()} {platform.machine()}",
        "blas": {
            "library": blas.get("internal_api", "unknown"),
            "version": blas.get("version"),
            "kernel": blas.get("architecture"),
            "threads": blas.get("num_threads"),
        },
        "variables": {name: os.environ[name] for name in _RECORDED_VARIABLES if name in os.environ},
        "versions": {"python": platform.python_version()} | _versions(),
    }


def kernel_warnings(machine: Mapping[str, Any]) -> list[str]:
    """Warn if BLAS runs code for an older CPU than this one, whatever the cause."""
    kernel = str(machine["blas"]["kernel"])
    for feature, older in (("AVX2", _KERNELS_BEFORE_AVX2), ("AVX512F", _KERNELS_BEFORE_AVX512)):
        if feature in machine["simd"] and kernel.lower() in older:
            return [f"BLAS runs its {kernel} kernel on a CPU with {feature}, so the dense baseline may be slow"]
    return []


def _versions() -> dict[str, str]:
    plugins = [point.dist.name for point in importlib.metadata.entry_points(group="softdraw") if point.dist]
    found = {}
    for name in (*_PACKAGES, *plugins):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
