"""Run one task in a process of its own, so that a crash or a hang costs only that task.

The process appends one JSON object a line to a file, so whatever it reported before its end is kept.
"""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

_POLL_SECONDS = 0.1
_LONGEST_DETAIL = 300


def run_isolated(task: Mapping[str, Any], environment: Mapping[str, str], time_limit: float) -> dict[str, Any]:
    """Return what the worker reported, with a `status`: "ok", "missing", "failed", "crashed" or "timed out".

    Each stage that the worker announces has `time_limit` seconds. Its "point" events are gathered in `points`.
    """
    with tempfile.TemporaryDirectory(prefix="softdraw-bench-") as folder:
        events = Path(folder, "events")
        log = Path(folder, "log")
        events.touch()
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", json.dumps(task), str(events)]
        with log.open("wb") as sink:
            child = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
        try:
            in_time = _wait(child, events, time_limit)
        finally:
            _end(child)
        result = _gather(events)
        stage = result.pop("stage")
        if "status" in result:
            return result
        if not in_time:
            return result | {"status": "timed out", "detail": f"over {time_limit:g} s while {stage}"}
        last_words = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1:]
        detail = ": ".join([f"{_cause(child.returncode)} while {stage}", *last_words])
        return result | {"status": "crashed", "detail": detail[:_LONGEST_DETAIL]}


def _wait(child: "subprocess.Popen[bytes]", events: Path, time_limit: float) -> bool:
    stage = "starting"
    size = 0
    deadline = time.monotonic() + time_limit
    while child.poll() is None:
        time.sleep(_POLL_SECONDS)
        if size != (size := events.stat().st_size) and stage != (stage := _gather(events)["stage"]):
            deadline = time.monotonic() + time_limit
        if time.monotonic() > deadline:
            return False
    return True


def _end(child: "subprocess.Popen[bytes]") -> None:
    """End the worker and whatever it started, which would otherwise disturb the next one's timings."""
    if child.poll() is None:
        with contextlib.suppress(psutil.Error):
            for descendant in psutil.Process(child.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    descendant.kill()
        child.kill()
        child.wait()


def _gather(events: Path) -> dict[str, Any]:
    result: dict[str, Any] = {"stage": "starting", "points": []}
    for line in events.read_text(encoding="utf-8").split("\n")[:-1]:  # the last piece is empty, or half written
        event = json.loads(line)
        if "point" in event:
            result["points"].append(event["point"])
        else:
            result |= event
    return result


def _cause(code: int) -> str:
    with contextlib.suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit code {code}"
