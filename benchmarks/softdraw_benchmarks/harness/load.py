"""Notice other work on the machine, which makes timings unfit to cite."""

import os
import time

import psutil

_BUSY_SHARE = 0.2


class LoadMeter:
    """The CPU time that went to anything but this process and its finished children. A host's steal counts too."""

    def __init__(self) -> None:
        self._last = _clocks()

    def warnings(self, during: str) -> list[str]:
        """Warn if other work took a fifth of the cores since the last call."""
        wall_before, others_before = self._last
        self._last = _clocks()
        seconds = self._last[0] - wall_before
        cores = psutil.cpu_count() or 1
        taken = (self._last[1] - others_before) / max(seconds, 0.5)  # the system counts in coarse ticks
        if taken < _BUSY_SHARE * cores:
            return []
        return [f"the machine was busy {during}: other work took {taken:.1f} of its {cores} cores"]


def _clocks() -> tuple[float, float]:
    """Return the time, and the CPU seconds of other work."""
    spent = psutil.cpu_times()._asdict()
    busy = sum(seconds for kind, seconds in spent.items() if kind not in ("idle", "iowait", "guest", "guest_nice"))
    return time.monotonic(), busy - sum(os.times()[:4]) if os.name == "posix" else 0.0  # Windows omits the children
