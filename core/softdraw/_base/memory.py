"""How much more memory this process may take, so that a build that cannot fit is refused before it starts."""

import contextlib
import errno
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.cgroups import cgroup_folders, read_number
from softdraw._base.errors import InputError
from softdraw._base.types import Array

# Asking the system how much memory is free takes longer than most work that needs less than this.
UNCHECKED_BYTES = 1 << 26
# By version of cgroups: the file of the limit, the file of the usage, and what precedes the labels in memory.stat.
_CGROUP_NAMES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}


def available_bytes(root: Path = Path("/")) -> float:
    """Return the tightest of free memory, the cgroups' limits and `ulimit -v`; inf if the system tells none."""
    return max(0, min(_machine(root), _address_space(root), *_cgroups(root)))


def require_memory(n_bytes: float, what: str, advice: str = "") -> None:
    """Refuse work that cannot fit. `what` completes "... need 3 GB"."""
    if n_bytes > UNCHECKED_BYTES and n_bytes > (available := available_bytes()):
        ending = f"; {advice}" if advice else ""
        raise InputError(f"{what} need {in_units(n_bytes)} of memory, but {in_units(available)} is available{ending}")


@contextlib.contextmanager
def within_memory(what: str) -> Iterator[None]:
    """Turn a failed allocation or mapping into an error that states the limit. `what` completes "... needs more"."""
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        left = available_bytes()
        limit = "memory than is available" if left == math.inf else f"than the {in_units(left)} of memory that is left"
        raise InputError(f"{what} needs more {limit}: raise the limit, or use shards") from error


def in_units(n_bytes: float) -> str:
    """Return a size such as "1.5 GB"."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if n_bytes >= size:
            return f"{n_bytes / size:,.1f} {unit}"
    return f"{n_bytes / 1e3:,.1f} kB"


def aligned_zeros(size: int, dtype: Any) -> Array:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    n_bytes = int(size) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return np.asarray(buffer[start : start + n_bytes].view(dtype))


def _machine(root: Path) -> float:
    if (kilobytes := read_number(root / "proc/meminfo", "MemAvailable:")) is not None:
        return kilobytes * 1024
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        if (pages := os.sysconf("SC_PHYS_PAGES")) > 0:
            return pages * os.sysconf("SC_PAGE_SIZE")
    return math.inf


def _address_space(root: Path) -> float:
    limit = read_number(root / "proc/self/limits", "Max address space")
    return math.inf if limit is None else limit - 1024 * (read_number(root / "proc/self/status", "VmSize:") or 0)


def _cgroups(root: Path) -> Iterator[float]:
    """Yield the room left in this process's cgroup and in each one above it."""
    for version, folder in cgroup_folders("memory", root):
        limit_name, usage_name, prefix = _CGROUP_NAMES[version]
        if (limit := read_number(folder / limit_name)) is not None:
            # Usage counts cached files, which the kernel drops when it needs the room.
            cached = [read_number(folder / "memory.stat", f"{prefix}{age}_file ") for age in ("active", "inactive")]
            yield limit - (read_number(folder / usage_name) or 0) + sum(filter(None, cached))
