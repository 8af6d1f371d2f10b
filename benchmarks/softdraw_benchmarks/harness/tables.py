"""Results as Markdown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from softdraw._cli.output import printable
from softdraw_benchmarks.harness.racing import interval
from softdraw_benchmarks.harness.requests import SMALL_VIEW
from softdraw_benchmarks.harness.results import Results

Record = Mapping[str, Any]
_TEXT_COLUMNS = {"contestant", "settings", "guarantee", "operation", "figure", "peer", "status"}
_THREAD_GAINS = {"two_threads_over_one": "batch throughput", "requests_two_threads_over_one": SMALL_VIEW.words}


def summary(results: Results) -> str:
    """Return the heading, and the table that fits a screen."""
    body = _operations(results) if results["report"] == "operations" else [_defaults(results)]
    return "\n\n".join([*_heading(results), *body, *_troubles(results)]) + "\n"


def full_report(results: Results) -> str:
    """Return `summary` and, for a comparison, every setting's figures."""
    if results["report"] == "operations":
        return summary(results)
    described = [entry for entry in results["entries"] if "description" in entry]
    legend = "\n".join(f"- {_inert(entry['name'])}: {_inert(entry['description'])}" for entry in described)
    return "\n".join([summary(results), "## Every setting\n", _curves(results), "", legend, ""])


def setting(results: Results) -> str:
    """Return one line on the workload's size, the threads and the CPU."""
    workload = results["workload"]
    threads = results["threads"]
    size = f"{workload['rows']:,} × {workload['width']}"
    return f"{size}, {threads} thread{'s' * (threads != 1)}, {results['machine']['cpu']}"


def _heading(results: Results) -> Iterator[str]:
    machine = results["machine"]
    blas = machine["blas"]
    versions = machine["versions"]
    yield f"# {results['report'].capitalize()} on {_inert(results['workload']['name'])}"
    packages = ", ".join(f"{name} {versions[name]}" for name in ("softdraw", "numpy", "numba") if name in versions)
    yield _inert(
        f"{setting(results)} ({', '.join(machine['simd']) or machine['system']}). "
        f"BLAS: {blas['library']} {blas['version']}, kernel {blas['kernel']}. {packages}. Seed {results['seed']}."
    )
    for entry in results["entries"]:
        if entry.get("options"):
            yield _inert(
                f"Options of {entry.get('backend', entry['name'])}: {', '.join(_flattened(entry['options']))}."
            )
    yield from (f"Warning: {_inert(warning)}." for warning in results["warnings"])


def _defaults(results: Results) -> str:
    columns = ("contestant", "guarantee", "TV", "c", "p50 ms", "× dense", "interval", "fell back")
    rows = []
    for entry in results["entries"]:
        default = next((point for point in entry["points"] if point["default"]), None)
        rows.append(
            comparison_cells(entry, default) if default else _build_cells(entry) | {"guarantee": entry["status"]}
        )
    return _table((*columns, "batch /s", "build s", "memory MB"), rows)


def _curves(results: Results) -> str:
    columns = ("contestant", "settings", "guarantee", "TV", "max TV", "c", "log Z error", "p50 ms", "p99 ms", "× dense")
    rows = []
    for entry in results["entries"]:
        rows += [
            comparison_cells(entry, point) for point in sorted(entry["points"], key=lambda point: point["p50_seconds"])
        ]
        if entry["status"] != "ok":
            rows.append(_build_cells(entry) | {"guarantee": entry["status"]})
    return _table((*columns, "fell back", "batch /s", "build s", "memory MB", "break-even"), rows)


def _build_cells(entry: Record) -> dict[str, str]:
    if "build_seconds" not in entry:
        return {"contestant": entry["name"]}
    seconds = entry["build_seconds"]
    megabytes = entry["memory_bytes"] / 1e6
    return {"contestant": entry["name"], "build s": f"{seconds:.1f}", "memory MB": f"{megabytes:,.0f}"}


def comparison_cells(entry: Record, point: Record) -> dict[str, str]:
    settings = list(_flattened(point["settings"]))
    return (
        _build_cells(entry)
        | race_cells(point)
        | {
            "settings": ", ".join(["default"] * point["default"] + settings),
            "guarantee": point["guarantee"],
            "TV": error_figure(point["mean_tv"]),
            "max TV": error_figure(point["max_tv"]),
            "c": error_figure(point["additive_error"]),
            "log Z error": error_figure(point["log_z_rms_error"]),
            "p50 ms": figure(1e3 * point["p50_seconds"]),
            "p99 ms": figure(1e3 * point["p99_seconds"]),
            "batch /s": figure(point["batch_queries_per_second"]),
            "break-even": "never" if point["break_even_queries"] is None else f"{point['break_even_queries']:,}",
        }
    )


def race_cells(point: Record) -> dict[str, str]:
    cells = {"× dense": figure(point["speedup"])}
    if "speedup_by_round" in point:
        cells["interval"] = " to ".join(map(figure, interval(point["speedup_by_round"])))
    if "dense_share" in point:
        cells["fell back"] = "under 1%" if 0 < point["dense_share"] < 0.01 else f"{point['dense_share']:.0%}"
    return cells


def _operations(results: Results) -> Iterator[str]:
    for entry in results["entries"]:
        columns = ("operation", "guarantee", "dense ms", "softdraw ms", "× dense", "interval", "fell back", "error")
        yield _table(columns, map(_operation_cells, entry["points"]))
        if with_peers := [point for point in entry["points"] if "peer" in point]:
            peer_columns = ("operation", "peer", "status", "peer ms", "× dense", "interval", "error")
            yield _table(peer_columns, map(_peer_cells, with_peers))
        figures = {}
        if "build_seconds" in entry:
            share = entry["memory_bytes"] / (4 * results["workload"]["rows"] * results["workload"]["width"])
            figures["backend"] = entry["backend"]
            figures["build time"] = f"{figure(entry['build_seconds'])} s"
            figures["index memory over the features'"] = f"{share:.2f} ({entry['memory_bytes'] / 1e6:,.0f} MB)"
        if "p99_over_median" in entry:
            figures["p99 over median latency, one draw"] = figure(entry["p99_over_median"])
        for key, words in _THREAD_GAINS.items():
            if key in entry:
                gain = entry[key]
                figures[f"{words}, two threads over one"] = "needs two cores" if gain is None else figure(gain)
        yield _table(("figure", "value"), ({"figure": name, "value": value} for name, value in figures.items()))


def _operation_cells(point: Record) -> dict[str, str]:
    if "detail" in point:
        return {"operation": point["label"], "guarantee": _status(point)}
    return race_cells(point) | {
        "operation": point["label"],
        "guarantee": point["guarantee"],
        "dense ms": figure(1e3 * point["dense_seconds"]),
        "softdraw ms": figure(1e3 * point["seconds"]),
        "error": error_figure(point["error"]) if "error" in point else "",
    }


def _status(point: Record) -> str:
    """Return why an operation has no figures: "refused" or "failed"."""
    return str(point.get("status", "failed"))


def _peer_cells(point: Record) -> dict[str, str]:
    peer = point["peer"]
    cells = {"operation": point["label"], "peer": peer["name"], "status": peer["status"]}
    if peer["status"] != "ok":
        return cells
    return cells | race_cells(peer) | {"peer ms": figure(1e3 * peer["seconds"]), "error": error_figure(peer["error"])}


def peer_troubles(entry: Record, statuses: Sequence[str]) -> list[str]:
    """Return one line for each peer that has one of these statuses, however many rows it was to be in."""
    peers = [point["peer"] for point in entry["points"] if "peer" in point]
    lines = [f"{peer['name']} {peer['status']}: {peer['detail']}" for peer in peers if peer["status"] in statuses]
    return list(dict.fromkeys(lines))


def _troubles(results: Results) -> list[str]:
    lines = []
    for entry in results["entries"]:
        labels_by_cause: dict[str, list[str]] = {}
        for point in entry["points"]:
            if "detail" in point:
                labels_by_cause.setdefault(f"{_status(point)}: {point['detail']}", []).append(point["label"])
        for cause, (first, *others) in labels_by_cause.items():
            lines.append(f"{first} and {len(others)} more {cause}" if others else f"{first} {cause}")
        lines += peer_troubles(entry, ("missing", "failed"))
        if entry["status"] != "ok":
            lines.append(f"{entry['name']} {entry['status']}: {entry['detail']}")
    return ["\n".join(f"- {_inert(line)}" for line in lines)] if lines else []


def _flattened(settings: Record) -> Iterator[str]:
    for name, value in settings.items():
        yield from _flattened(value) if isinstance(value, Mapping) else [f"{name}={value}"]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def error_figure(value: float | None) -> str:
    """JSON holds null for an error that is not finite."""
    return "inf" if value is None else f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _inert(text: str) -> str:
    """Names and messages come from plugins and files, and must not break a table or add markup."""
    return re.sub(r"([|<\\])|(?<=\])(\()", r"\\\1\2", printable(str(text)))


def _table(columns: Sequence[str], rows: Iterable[Mapping[str, str]]) -> str:
    lines = [list(columns), *([_inert(row.get(column, "")) for column in columns] for row in rows)]
    widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
    left = [column in _TEXT_COLUMNS for column in columns]
    lines.insert(1, ["-" * (width - 1) + ("-" if text else ":") for width, text in zip(widths, left, strict=True)])
    padded = (
        (cell.ljust(width) if text else cell.rjust(width) for cell, width, text in zip(line, widths, left, strict=True))
        for line in lines
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
