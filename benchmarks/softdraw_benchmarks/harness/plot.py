"""The plots: speed against error, and each operation's speed.

A log axis has no place for an error of 0, so points of negligible error stand in a panel of their own.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from softdraw._cli.output import printable
from softdraw_benchmarks.harness.racing import interval
from softdraw_benchmarks.harness.results import Results
from softdraw_benchmarks.harness.tables import setting

NEGLIGIBLE_TV = 1e-6
_DEFAULT_BACKEND = "quantized"
_INK = "#333333"
_HIGHLIGHT = "#0050c8"
_BACKEND_COLOURS = ("#009e73", "#56b4e9", "#8e6bbf", "#7a8b22", "#00707a", "#b8a000", "#cc79a7")
_BASELINE_COLOURS = ("#d55e00", "#e69f00", "#8c4a3c")
_BACKEND_MARKERS = "sDpPh<>"
_BASELINE_MARKERS = "^vX"
_LABEL_GAP = 0.05  # of the panel's height

Style = dict[str, Any]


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
    figure = Figure(figsize=(9, 1.5 + 0.32 * len(points)), layout="constrained")
    axes = figure.subplots()
    for at, point in enumerate(points):
        axes.plot(interval(point["speedup_by_round"]), (at, at), color=_HIGHLIGHT, linewidth=2, alpha=0.5)
        axes.plot(point["speedup"], at, color=_HIGHLIGHT, marker="o")
    axes.axvline(1, color="#777777", linewidth=1, linestyle=":")
    axes.set(xscale="log", xlabel="Times faster than dense NumPy", ylim=(len(points), -1))
    axes.set_yticks(range(len(points)), [_plain(point["label"]) for point in points])
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(color="#e6e6e6", linewidth=0.7)
    figure.suptitle(_plain(f"{results['workload']['name']}: {setting(results)}"), fontweight="bold", fontsize=12)
    return figure


def speed_against_error(results: Results) -> Figure:
    """Draw each contestant's median latency against its mean total variation."""
    entries = [entry for entry in results["entries"] if entry["points"]]
    figure = Figure(figsize=(10, 6), layout="constrained")
    negligible, curves = figure.subplots(1, 2, sharey=True, width_ratios=(1, 3.1))
    times = [_milliseconds(point) for entry in entries for point in entry["points"]] or [1.0]
    dense = _dense_milliseconds(entries)
    negligible.set(yscale="log", ylim=(min([*times, dense]) / 1.5, max([*times, dense]) * 1.5))
    labels = []
    handles = []
    for entry, style in zip(entries, _styles(entries), strict=True):
        points = sorted(entry["points"], key=lambda point: -point["mean_tv"])
        if best := min((point for point in points if _is_negligible(point)), key=_rank, default=None):
            note = best["guarantee"] if best["guarantee"] != "approximate" else "measured"
            _mark(negligible, 0.1, best, style)
            labels.append((_milliseconds(best), f"{_plain(entry['name'])} ({note})", style["color"]))
        if shown := [point for point in points if not _is_negligible(point)]:
            curves.plot(
                [point["mean_tv"] for point in shown], list(map(_milliseconds, shown)), **style | {"marker": ""}
            )
            for point in shown:
                _mark(curves, point["mean_tv"], point, style)
            handles.append(Line2D([], [], label=_legend_name(entry), **style))
    _label(negligible, labels)
    _dress(negligible, curves, dense)
    handles.append(Line2D([], [], label="filled: default settings", color=_INK, marker="o", linestyle=""))
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False, handlelength=3)
    title = f"Speed against error on {_plain(results['workload']['name'])}: {_plain(setting(results))}"
    figure.suptitle(title, fontweight="bold", fontsize=12)
    if absent := [f"{_plain(one['name'])} ({one['status']})" for one in results["entries"] if not one["points"]]:
        curves.set_title(f"No result: {', '.join(absent)}", fontsize=8.5, color="#666666", loc="right", wrap=True)
    return figure


def _dress(negligible: Axes, curves: Axes, dense: float) -> None:
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    negligible.set(xlim=(0, 1), xticks=[], facecolor="#f1f5f9", xlabel="TV ≤ 10⁻⁶")
    negligible.set_ylabel("Median time for one draw, ms (lower is faster)")
    lowest = min((np.min(line.get_xdata()) for line in curves.lines), default=1e-3)
    curves.set(xscale="log", xlim=(min(lowest / 2, 5e-3), 1.3))
    curves.set_xlabel("Mean total variation (TV) from the softmax (left is more accurate)")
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
    curves.axhline(dense, color="#777777", linewidth=1, linestyle=":", zorder=1)


def _mark(axes: Axes, x: float, point: Mapping[str, Any], style: Style) -> None:
    filled = {"markersize": 9, "zorder": style["zorder"] + 1} if point["default"] else {"markerfacecolor": "white"}
    axes.plot([x], [_milliseconds(point)], **style | filled | {"linestyle": ""})


def _label(axes: Axes, labels: list[tuple[float, str, str]]) -> None:
    """Name the points, moving names apart where they would overlap."""
    low, high = np.log(axes.get_ylim())
    labels = sorted(labels)
    heights = [(math.log(time) - low) / (high - low) for time, _, _ in labels]
    for at in range(1, len(heights)):
        heights[at] = max(heights[at], heights[at - 1] + _LABEL_GAP)
    for at in reversed(range(len(heights))):
        heights[at] = min(heights[at], (heights[at + 1] if at + 1 < len(heights) else 1.02) - _LABEL_GAP)
    for (time, text, colour), height in zip(labels, heights, strict=True):
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.6, "shrinkB": 5, "relpos": (0, 0.5)}
        weight = "bold" if colour == _HIGHLIGHT else "normal"
        look: dict[str, Any] = {"color": colour, "fontsize": 9, "fontweight": weight, "va": "center"}
        axes.annotate(text, (0.1, time), (0.22, height), textcoords="axes fraction", arrowprops=leader, **look)


def _styles(entries: Sequence[Mapping[str, Any]]) -> list[Style]:
    backends = zip(itertools.cycle(_BACKEND_COLOURS), itertools.cycle(_BACKEND_MARKERS))
    baselines = zip(itertools.cycle(_BASELINE_COLOURS), itertools.cycle(_BASELINE_MARKERS))
    styles = []
    for entry in entries:
        style: Style = {"color": _INK, "marker": "o", "markersize": 5, "linewidth": 1.4, "zorder": 2}
        if entry["name"] == _DEFAULT_BACKEND:
            style |= {"color": _HIGHLIGHT, "linewidth": 2.8, "markersize": 6, "zorder": 4}
        elif any(point["guarantee"] != "exact" for point in entry["points"]):
            is_backend = entry["kind"] == "backend"
            style["color"], style["marker"] = next(backends if is_backend else baselines)
            style["linestyle"] = "-" if is_backend else "--"
        styles.append(style)
    return styles


def _dense_milliseconds(entries: Sequence[Mapping[str, Any]]) -> float:
    """Every process timed dense NumPy for itself."""
    return 1e3 * float(np.median([entry["dense_seconds"] for entry in entries] or [1e-3]))


def _legend_name(entry: Mapping[str, Any]) -> str:
    return f"LogLinear on {_plain(entry['name'])}" if entry["kind"] == "backend" else _plain(entry["name"])


def _rank(point: Mapping[str, Any]) -> tuple[bool, float]:
    """A guarantee goes before speed."""
    return point["guarantee"] == "approximate", point["p50_seconds"]


def _is_negligible(point: Mapping[str, Any]) -> bool:
    return bool(point["mean_tv"] <= NEGLIGIBLE_TV)


def _milliseconds(point: Mapping[str, Any]) -> float:
    return 1e3 * float(point["p50_seconds"])


def _plain(text: str) -> str:
    return printable(text).replace("$", r"\$")
