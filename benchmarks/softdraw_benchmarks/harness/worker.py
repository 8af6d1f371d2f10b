"""The measuring process: `python -m softdraw_benchmarks.harness.worker TASK EVENTS`."""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from softdraw._base.errors import SoftdrawError
from softdraw._cli.output import json_line
from softdraw_benchmarks.harness.machine import describe_machine
from softdraw_benchmarks.workload import Workload


def events_of(task: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if task["report"] == "machine":
        yield {"machine": describe_machine()}
        return
    from softdraw_benchmarks.harness import comparison, operations

    workload = Workload.load(Path(task["folder"]))
    threads, seed, repeats, options = (task[name] for name in ("threads", "seed", "repeats", "options"))
    if task["report"] == "operations":
        yield from operations.measure(workload, threads, seed, task["names"], repeats, options, task["skipped_peers"])
    else:
        yield from comparison.measure(task["name"], workload, threads, seed, repeats, options.get(task["name"]))


def main(task: str, events: str) -> None:
    with Path(events).open("a", encoding="utf-8", buffering=1) as file:
        try:
            for event in events_of(json.loads(task)):
                print(json_line(event), file=file)
        except Exception as error:
            detail = str(error) if isinstance(error, SoftdrawError) else f"{type(error).__name__}: {error}"
            print(json_line({"status": "failed", "detail": " ".join(detail.split())}), file=file)
        else:
            print(json_line({"status": "ok"}), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
