"""How much more memory this process may take, so that a build that cannot fit is refused before it starts."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array

# For each version of cgroups: its folder, and the names of the limit and of the usage.
_CGROUP_V2 = ("", "memory.max", "memory.current")
_CGROUP_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes")


def available_bytes(root: Path = Path("/")) -> float:
    """Return the tightest of free memory, the cgroups' limits and `ulimit -v`; inf if the system tells none."""
    return max(0, min(_machine(root), _address_space(root), *_cgroups(root)))


def require_memory(n_bytes: float, what: str) -> None:
    """Refuse work that cannot fit. `what` completes "... need 3 GB"."""
    if n_bytes > (available := available_bytes()):
        raise InputError(f"{what} need {in_units(n_bytes)} of memory, but {in_units(available)} is available")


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
    if (kilobytes := _field(root / "proc/meminfo", "MemAvailable:")) is not None:
        return kilobytes * 1024
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        if (pages := os.sysconf("SC_PHYS_PAGES")) > 0:
            return pages * os.sysconf("SC_PAGE_SIZE")
    return math.inf


def _address_space(root: Path) -> float:
    limit = _field(root / "proc/self/limits", "Max address space")
    return math.inf if limit is None else limit - 1024 * (_field(root / "proc/self/status", "VmSize:") or 0)


def _cgroups(root: Path) -> Iterator[float]:
    """Yield the room left in this process's cgroup and in each one above it."""
    for line in _lines(root / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_name, usage_name = _CGROUP_V1 if controllers else _CGROUP_V2
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / mount / group
            if (limit := _field(folder / limit_name)) is not None:
                # Usage counts cached files, which the kernel drops when it needs the room.
                prefix = "total_" if controllers else ""
                cached = [_field(folder / "memory.stat", f"{prefix}{age}_file ") for age in ("active", "inactive")]
                yield limit - (_field(folder / usage_name) or 0) + sum(filter(None, cached))


def _field(file: Path, label: str = "") -> int | None:
    """Return the number after `label` at the start of a line; None if there is none, as for "max" or "unlimited"."""
    for line in _lines(file):
        if line.startswith(label) and (words := line.removeprefix(label).split()):
            return int(words[0]) if words[0].isdigit() else None
    return None


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    except OSError:
        return []
