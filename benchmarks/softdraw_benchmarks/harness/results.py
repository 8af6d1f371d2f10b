"""Run a report's processes, and keep their results as one JSON document."""

import datetime
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from softdraw import IndexPlugin
from softdraw._base.errors import InputError, SoftdrawError
from softdraw_benchmarks.harness import contestants
from softdraw_benchmarks.harness.isolation import run_isolated
from softdraw_benchmarks.harness.machine import kernel_warnings
from softdraw_benchmarks.workload import Workload

Results: TypeAlias = dict[str, Any]
FORMAT = 1
_SECONDS_TO_START = 120.0


def describe_workload(workload: Workload, name: str, temperature: float) -> dict[str, Any]:
    checksum = 0
    for array in vars(workload).values():
        checksum = checksum if array is None else zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return {
        "name": name,
        "rows": len(workload.features),
        "width": workload.features.shape[1],
        "bias": workload.bias is not None,
        "queries": len(workload.queries),
        "typical_queries": 0 if workload.typical is None else len(workload.typical),
        "temperature": temperature,
        "crc32": f"{checksum:08x}",
    }


def start_results(environment: Mapping[str, str], notes: Sequence[str], **setup: Any) -> Results:
    """Return results with no entries yet. The machine is described by a process like those that will measure."""
    probe = run_isolated({"report": "machine"}, environment, _SECONDS_TO_START)
    if probe["status"] != "ok":
        raise SoftdrawError(f"cannot start a measuring process: {probe['detail']}")
    return {
        "format": FORMAT,
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        **setup,
        "machine": probe["machine"],
        "warnings": [*notes, *kernel_warnings(probe["machine"])],
        "entries": [],
    }


def run_entries(
    results: Results,
    chosen: Sequence[str],
    options: Mapping[str, Mapping[str, Any]],
    folder: str,
    environment: Mapping[str, str],
    skipped_peers: Sequence[str] = (),
) -> Iterator[dict[str, Any]]:
    """Yield the entry of each chosen contestant in turn, or one entry with the chosen operations."""
    task = {name: results[name] for name in ("report", "threads", "seed", "repeats")}
    task |= {"folder": folder, "options": options}
    if results["report"] == "operations":
        entry = {"name": "LogLinear", "options": next(iter(options.values()), {})}
        task |= {"names": chosen, "skipped_peers": skipped_peers}
        yield entry | run_isolated(task, environment, results["time_limit"])
        return
    for name in chosen:
        plugin = contestants.everyone()[name]
        kind = "backend" if isinstance(plugin, IndexPlugin) else "baseline"
        entry = {"name": name, "kind": kind, "options": options.get(name, {})}
        if (hint := contestants.lacking(plugin)) is not None:
            yield entry | {"status": "missing", "detail": hint, "points": []}
        else:
            yield entry | run_isolated(task | {"name": name}, environment, results["time_limit"])


def write_results(results: Results, path: Path) -> None:
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(results, indent=1, allow_nan=False) + "\n", encoding="utf-8")
    draft.replace(path)


def read_results(paths: Sequence[str]) -> Results:
    """Read saved results. Several runs of one experiment are joined, and a later entry replaces one of its name."""
    first, *others = map(_read, paths)
    for path, other in zip(paths[1:], others, strict=True):
        for what, value in _experiment(other).items():
            if value != _experiment(first)[what]:
                raise InputError(f"{path} cannot be joined with {paths[0]}: they differ in their {what}")
        first["entries"] = list({entry["name"]: entry for entry in first["entries"] + other["entries"]}.values())
        first["warnings"] = list(dict.fromkeys(first["warnings"] + other["warnings"]))
    return first


def _experiment(results: Results) -> dict[str, Any]:
    own = {name: results[name] for name in ("report", "workload", "threads", "seed")}
    return own | {name: results["machine"][name] for name in ("cpu", "blas", "variables", "versions")}


def _read(path: str) -> Results:
    try:
        results = json.loads(Path(path).read_text(encoding="utf-8"))
    except (ValueError, RecursionError):
        raise InputError(f"{path} is not JSON") from None
    if not isinstance(results, dict) or results.get("report") not in ("comparison", "operations"):
        raise InputError(f"{path} does not hold results of `softdraw bench`")
    if results.get("format") != FORMAT:
        raise InputError(f"{path} has format {results.get('format')!r}, but this softdraw reads {FORMAT}: upgrade it")
    return results
