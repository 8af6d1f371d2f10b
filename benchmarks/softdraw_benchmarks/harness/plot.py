"""The plots: speed against error, and each operation's speed.

A log axis has no place for an error of 0, so points of negligible error stand in a panel of their own.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from softdraw._cli.output import printable
from softdraw_benchmarks import colours
from softdraw_benchmarks.harness import tables
from softdraw_benchmarks.harness.racing import interval
from softdraw_benchmarks.harness.results import Results

NEGLIGIBLE_TV = 1e-6
_DEFAULT_BACKEND = "quantized"
_INK = "#333333"
_BACKEND_MARKERS = "sDpPh<>"
_BASELINE_MARKERS = "^vX"
# As shares of the left panel's width and height.
_POINTS_AT = 0.1
_LABELS_AT = 0.22
_LINE_HEIGHT = 0.042

Style = dict[str, Any]


class _Label(NamedTuple):
    milliseconds: float
    text: str
    colour: str
    is_default: bool


def save_plots(results: Results, folder: Path) -> None:
    if results["report"] == "comparison":
        figure = speed_against_error(results)
        figure.savefig(folder / "comparison.png", dpi=150)
    else:
        figure = speed_by_operation(results)
    # Text stays text, and equal results give equal files.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "softdraw"}):
        figure.savefig(folder / f"{results['report']}.svg", metadata={"Date": None})


def speed_by_operation(results: Results) -> Figure:
    """Draw each operation's ratio to dense NumPy, with its interval."""
    points = [point for entry in results["entries"] for point in entry["points"] if "speedup" in point]
    backend = next((entry["backend"] for entry in results["entries"] if "backend" in entry), "softdraw")
    colour = colours.of_contestant(backend)
    figure = Figure(figsize=(9, 1.5 + 0.32 * len(points)), layout="constrained")
    axes = figure.subplots()
    for at, point in enumerate(points):
        axes.plot(interval(point["speedup_by_round"]), (at, at), color=colour, linewidth=2, alpha=0.5)
        axes.plot(point["speedup"], at, color=colour, marker="o")
    axes.axvline(1, color=colours.DENSE, linewidth=1, linestyle=":")
    axes.set(xscale="log", xlabel="Times faster than dense NumPy", ylim=(len(points), -1))
    axes.set_yticks(range(len(points)), [_plain(point["label"]) for point in points])
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(color="#e6e6e6", linewidth=0.7)
    _add_title(figure, backend, results)
    return figure


def speed_against_error(results: Results) -> Figure:
    """Draw each contestant's median latency against its mean total variation, with a star for softdraw's default.

    Text stands only in the left panel, which has no curves, and outside the axes.
    """
    entries = [entry for entry in results["entries"] if entry["points"]]
    figure = Figure(figsize=(10, 6), layout="constrained")
    negligible, curves = figure.subplots(1, 2, sharey=True, width_ratios=(1, 2.2))
    dense = _dense_milliseconds(entries)
    times = [dense, *(_milliseconds(point) for entry in entries for point in entry["points"])]
    negligible.set(yscale="log", ylim=(min(times) / 1.6, max(times) * 1.6))
    labels = []
    handles = []
    for entry in entries:
        style = _style(entry)
        points = sorted(entry["points"], key=lambda point: -point["mean_tv"])
        if best := min((point for point in points if _is_negligible(point)), key=_rank, default=None):
            labels.append(_label_of(entry, best))
            if labels[-1].is_default:
                _mark_default(negligible, curves, best)
            else:
                _mark(negligible, _POINTS_AT, best, style)
        if shown := [point for point in points if not _is_negligible(point)]:
            errors = [point["mean_tv"] for point in shown]
            curves.plot(errors, list(map(_milliseconds, shown)), **style | {"marker": ""})
            for point in shown:
                _mark(curves, point["mean_tv"], point, style)
            handles.append(Line2D([], [], label=_legend_name(entry), markerfacecolor="white", **style))
    _place(negligible, labels)
    _dress(negligible, curves, dense)
    handles.append(Line2D([], [], label="filled: a method's default settings", color=_INK, marker="o", linestyle=""))
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False, handlelength=3, fontsize=9)
    _add_title(figure, "Speed against error", results)
    if absent := [f"{_plain(one['name'])} ({one['status']})" for one in results["entries"] if not one["points"]]:
        # The empty lines lift this above the panel's own title.
        look: Style = {"fontsize": 8.5, "color": "#666666", "wrap": True}
        curves.set_title(f"No result: {', '.join(absent)}\n\n", loc="right", **look)
    return figure


def _dress(negligible: Axes, curves: Axes, dense: float) -> None:
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    negligible.set(xlim=(0, 1), xticks=[], facecolor="#f1f5f9", xlabel="TV ≤ 10⁻⁶")
    negligible.set_title("Accurate", fontsize=11)
    curves.set_title("Approximate", fontsize=11)
    negligible.set_ylabel("Median time for one draw, ms (lower is faster)")
    lowest = min((np.min(line.get_xdata()) for line in curves.lines if line.get_marker() != "None"), default=1e-3)
    curves.set(xscale="log", xlim=(min(lowest / 2, 5e-3), 1.3))
    curves.set_xlabel("Mean total variation (TV) from the softmax")
    curves.xaxis.set_major_formatter(FuncFormatter(lambda value, _: np.format_float_positional(value, 8, trim="-")))
    ratios = curves.twinx()
    low, high = negligible.get_ylim()
    ratios.set(yscale="log", ylim=(dense / low, dense / high), ylabel="Times faster than dense NumPy")
    for axis, formatter in ((negligible.yaxis, plain), (ratios.yaxis, FuncFormatter(lambda value, _: f"{value:g}×"))):
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter(formatter)
        axis.set_minor_formatter(NullFormatter())
    curves.grid(color="#e6e6e6", linewidth=0.7)
    curves.set_axisbelow(True)
    curves.tick_params(axis="y", which="both", left=False)
    curves.axhline(dense, color=colours.DENSE, linewidth=1, linestyle=":", zorder=1)


def _mark(axes: Axes, x: float, point: Mapping[str, Any], style: Style) -> None:
    filled = {"markersize": 9, "zorder": style["zorder"] + 1} if point["default"] else {"markerfacecolor": "white"}
    axes.plot([x], [_milliseconds(point)], **style | filled | {"linestyle": ""})


def _mark_default(negligible: Axes, curves: Axes, point: Mapping[str, Any]) -> None:
    """Draw the star, and a line at its height: whatever lies above that line is both slower and less accurate."""
    time = _milliseconds(point)
    star: Style = {"marker": "*", "markersize": 26, "markeredgecolor": "white", "zorder": 6}
    negligible.plot([_POINTS_AT], [time], color=colours.SOFTDRAW, **star)
    curves.axhline(time, color=colours.SOFTDRAW, linewidth=1, linestyle=":", zorder=1)


def _label_of(entry: Mapping[str, Any], point: Mapping[str, Any]) -> _Label:
    time = _milliseconds(point)
    note = point["guarantee"] if point["guarantee"] != "approximate" else "measured"
    text = f"{_plain(entry['name'])} ({note})"
    is_default = entry["name"] == _DEFAULT_BACKEND and point["default"] and not entry.get("options")
    if is_default:
        text = f"softdraw's default\n{text}\n{tables.figure(time)} ms, {tables.figure(point['speedup'])}× NumPy"
    return _Label(time, text, colours.of_contestant(entry["name"]), is_default)


def _place(axes: Axes, labels: list[_Label]) -> None:
    """Name the points, moving names apart where they would overlap."""
    low, high = np.log(axes.get_ylim())
    labels = sorted(labels)
    heights = [(math.log(label.milliseconds) - low) / (high - low) for label in labels]
    sizes = [_LINE_HEIGHT * (4 if label.is_default else 1) for label in labels]
    floor = 0.01
    for at, size in enumerate(sizes):
        heights[at] = max(heights[at], floor + size / 2)
        floor = heights[at] + size / 2
    ceiling = 0.99
    for at, size in reversed(list(enumerate(sizes))):
        heights[at] = min(heights[at], ceiling - size / 2)
        ceiling = heights[at] - size / 2
    for label, height in zip(labels, heights, strict=True):
        leader = {"arrowstyle": "-", "color": label.colour, "linewidth": 0.6, "shrinkB": 5, "relpos": (0, 0.5)}
        look: Style = {"color": label.colour, "fontsize": 9, "va": "center", "arrowprops": leader}
        if label.is_default:
            box = {"boxstyle": "round,pad=0.4", "facecolor": label.colour, "linewidth": 0}
            look |= {"color": "white", "fontweight": "bold", "bbox": box, "linespacing": 1.3}
        point = (_POINTS_AT, label.milliseconds)
        axes.annotate(label.text, point, (_LABELS_AT, height), textcoords="axes fraction", **look)


def _style(entry: Mapping[str, Any]) -> Style:
    """Return a look that does not depend on who else takes part. Baselines are dashed."""
    name = entry["name"]
    style: Style = {"color": colours.of_contestant(name), "marker": "o", "markersize": 5, "linewidth": 1.2, "zorder": 2}
    if name == _DEFAULT_BACKEND:
        style |= {"linewidth": 2.8, "markersize": 6, "zorder": 4}
    elif any(point["guarantee"] != "exact" for point in entry["points"]):
        is_backend = entry["kind"] == "backend"
        markers = _BACKEND_MARKERS if is_backend else _BASELINE_MARKERS
        style["marker"] = markers[zlib.crc32(name.encode()) % len(markers)]
        style["linestyle"] = "-" if is_backend else "--"
    return style


def _add_title(figure: Figure, subject: str, results: Results) -> None:
    """Give the setting a line of its own, since a CPU's name can be long."""
    lines = [f"{subject} on {results['workload']['name']}", tables.setting(results)]
    figure.suptitle("\n".join(map(_plain, lines)), fontweight="bold", fontsize=12, wrap=True)


def _dense_milliseconds(entries: Sequence[Mapping[str, Any]]) -> float:
    """Every process timed dense NumPy for itself."""
    return 1e3 * float(np.median([entry["dense_seconds"] for entry in entries] or [1e-3]))


def _legend_name(entry: Mapping[str, Any]) -> str:
    name = _plain(entry["name"])
    if name == _DEFAULT_BACKEND:
        return f"softdraw on {name}, tuned"
    return f"softdraw on {name}" if entry["kind"] == "backend" else name


def _rank(point: Mapping[str, Any]) -> tuple[bool, float]:
    """A guarantee goes before speed."""
    return point["guarantee"] == "approximate", point["p50_seconds"]


def _is_negligible(point: Mapping[str, Any]) -> bool:
    return bool(point["mean_tv"] <= NEGLIGIBLE_TV)


def _milliseconds(point: Mapping[str, Any]) -> float:
    return 1e3 * float(point["p50_seconds"])


def _plain(text: str) -> str:
    return printable(text).replace("$", r"\$")
