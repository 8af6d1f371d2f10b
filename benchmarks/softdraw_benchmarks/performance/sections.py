"""What each section of the page measures, and its cells."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from softdraw_benchmarks.harness import operations, requests
from softdraw_benchmarks.harness.results import Results
from softdraw_benchmarks.harness.tables import comparison_cells, error_figure, figure, race_cells

Record = Mapping[str, Any]

# These have a column for each workload, and share one build of it.
OPERATIONS: dict[str, Sequence[str]] = {
    "requests": tuple(requests.CASES),
    "operations": (*operations.METHODS, "latency"),
    "tuned": ("tuned_draw",),
    "threads": ("draw_two_threads", "batch_two_threads", "request_batch_two_threads"),
}
HARD_WORKLOADS = ("flat:1000x32", "flat:10kx64", "unboundable:50kx64")
HARD_OPERATIONS = ("draw", "log_partition")
# These sections quote the output of a module of the package. Each has that module's name, and then its arguments.
PROGRAMS: dict[str, Sequence[str]] = {
    "large": ("lifecycle", "--only", "open", "--half", "--rows", "10000000"),
    "lifecycle": ("lifecycle",),
    "memory": ("memory",),
    "nightly": ("nightly",),
    "reading": ("reading", "--rows", "100000", "--width", "50"),
    "rules": ("rules",),
    "sharding": ("sharding", "--rows", "500000"),
    "structures": ("structures", "--turns", "5"),
}
NAMES = (*OPERATIONS, "comparison", "hard", *PROGRAMS)
# The page's heading for each column that it takes from the comparison.
_COMPARED = {
    "guarantee": "Guarantee",
    "TV": "Error, TV",
    "c": "Additive error, nats",
    "p50 ms": "One draw, ms",
    "× dense": "Speed-up",
    "batch /s": "In a batch, queries/s",
    "build s": "Build, s",
    "memory MB": "Memory, MB",
}
# The comparison measures these again, for its workload and the default backend.
_IN_COMPARISON = ("NumPy's draw", "one draw", "build time", "index size, as a share of the features")
_SEE_COMPARISON = "[below](#backends-and-baselines)"
# Where an entry keeps the operations that are single figures, and not points.
_FIGURE_KEYS = {
    "latency": "p99_over_median",
    "batch_two_threads": "two_threads_over_one",
    "request_batch_two_threads": "requests_two_threads_over_one",
}


def operation_cells(results: Results, names: Sequence[str], is_compared: bool = False) -> dict[str, str]:
    """Return a workload's column for some of the operations in its results.

    If the workload `is_compared`, the figures that the comparison's table gives are links to it, so each stands once.
    """
    (entry,) = results["entries"]
    workload = results["workload"]
    points = [point for point in entry["points"] if point["operation"] in names]
    cells = {}
    if "draw" in names:
        cells["items × width"] = f"{workload['rows']:,} × {workload['width']}"
    for point in points:
        if "detail" in point:
            continue
        if point["operation"] in ("draw", "request"):
            cells[f"NumPy's {point['operation']}"] = f"{figure(1e3 * point['dense_seconds'])} ms"
        words = point["label"].removeprefix("request, ")
        cells[words] = "; ".join(_about(point))
        if "peer" in point:
            cells[f"{words}: {point['peer']['label']}"] = _about_peer(point["peer"])
    if "latency" in names:
        cells["time of one draw, 99th percentile over median"] = f"{figure(entry['p99_over_median'])}×"
        cells["build time"] = f"{figure(entry['build_seconds'])} s"
        share = entry["memory_bytes"] / (4 * workload["rows"] * workload["width"])
        cells["index size, as a share of the features"] = f"{share:.0%}"
    if "batch_two_threads" in names and entry["two_threads_over_one"] is not None:
        cells["softdraw's batch, two threads over one"] = f"{figure(entry['two_threads_over_one'])}×"
    if "request_batch_two_threads" in names and (gain := entry.get("requests_two_threads_over_one")) is not None:
        cells[f"softdraw's {requests.SMALL_VIEW.words}, two threads over one"] = f"{figure(gain)}×"
    if is_compared:
        cells |= {name: _SEE_COMPARISON for name in _IN_COMPARISON if name in cells}
    return cells


def unmeasured(entry: Record, names: Sequence[str]) -> list[str]:
    """Return those of `names` that an operations report says nothing about."""
    tried = {point["operation"] for point in entry["points"]}
    return [name for name in names if name not in tried and _FIGURE_KEYS.get(name) not in entry]


def contestant_cells(entry: Record) -> dict[str, str]:
    """Return a contestant's row, at its default settings."""
    default = next(point for point in entry["points"] if point["default"])
    cells = comparison_cells(entry, default) | {"× dense": _ratio(default)}
    if entry["name"] == "dense-numpy":  # its ratio to itself would show only noise
        cells["× dense"] = "the baseline"
    return {heading: cells[name] for name, heading in _COMPARED.items()}


def hardware(machine: Record, warnings: Sequence[str]) -> str:
    """Return one line on what a figure was measured with, and on anything that casts doubt on it."""
    versions = machine["versions"]
    blas = machine["blas"]
    line = f"{machine['cpu']}, {machine['cores']} cores ({', '.join(machine['simd']) or machine['system']}); "
    line += f"Python {versions['python']}, NumPy {versions['numpy']} ({blas['library']}, {blas['kernel']} kernel), "
    line += f"Numba {versions['numba']}"
    line += "".join(f"; {name}={value}" for name, value in machine["variables"].items())
    doubts = [warning for warning in warnings if not warning.startswith("cleared ")]
    return " ".join([f"{line}.", *(f"Warning: {doubt}." for doubt in doubts)])


def _about(point: Record) -> Iterator[str]:
    yield _ratio(point)
    if point["operation"] in requests.CASES:
        yield f"error {error_figure(point['error'])}"
    if point["dense_share"]:
        yield f"{race_cells(point)['fell back']} dense"
    if point["operation"] == "tuned_draw":
        yield f"TV {error_figure(point['error'])}"


def _about_peer(peer: Record) -> str:
    if peer["status"] != "ok":
        return "absent: not installed" if peer["status"] == "missing" else str(peer["status"])
    cells = race_cells(peer)
    # The page keeps bold for softdraw's ratios.
    return f"{cells['× dense']}× ({cells['interval']}); error {error_figure(peer['error'])}"


def _ratio(point: Record) -> str:
    cells = race_cells(point)
    return f"**{cells['× dense']}×** ({cells['interval']})"
