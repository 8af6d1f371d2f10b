"""Read the limits that Linux puts on a container. On other systems the files are missing, which means no limit."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cgroup_folders(controller: str, root: Path) -> Iterator[tuple[int, Path]]:
    """Yield the version, 1 or 2, and the folder of this process's cgroup and of each one above it.

    A limit on any of them applies. Inside a container the inner folders may not exist, and its own is the top one.
    """
    for line in _lines(root / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            version = 2
            mount = root / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            version = 1
            mount = root / "sys/fs/cgroup" / controller
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            yield version, mount / group


def cpu_quota(root: Path = Path("/")) -> float:
    """Return how many CPUs' worth of time this process may use, such as 1.5; inf if there is no quota."""
    tightest = math.inf
    for version, folder in cgroup_folders("cpu", root):
        if version == 1:
            quota = read_number(folder / "cpu.cfs_quota_us")
            period = read_number(folder / "cpu.cfs_period_us")
        else:
            quota = read_number(folder / "cpu.max")
            period = read_number(folder / "cpu.max", position=1)
        if quota and period:
            tightest = min(tightest, quota / period)
    return tightest


def read_number(file: Path, label: str = "", position: int = 0) -> int | None:
    """Return a number from the line that starts with `label`; None if there is none, as for "max" or "-1".

    `position` counts the words after the label.
    """
    for line in _lines(file):
        words = line.removeprefix(label).split()
        if line.startswith(label) and len(words) > position:
            return int(words[position]) if words[position].isdigit() else None
    return None


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    except OSError:
        return []
