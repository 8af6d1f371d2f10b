"""`fit` against SciPy's L-BFGS on dense gradients, in turns, on one thread."""

import time

import numpy as np
from matplotlib.figure import Figure

import softdraw
from softdraw import Vectors
from softdraw._base.types import Int64
from softdraw_benchmarks.experiments.exact import DensePosterior
from softdraw_benchmarks.experiments.report import RowTable

# L-BFGS is timed only until it is this close, or as close as `fit` if that is less close.
_CLOSE = 0.01


def run(
    vectors: Vectors, categories: list[Int64], l2: float, n_turns: int, seed: int
) -> tuple[dict[str, RowTable], Figure]:
    started = time.perf_counter()
    model = softdraw.LogLinear(vectors.features, bias=vectors.bias, threads=1, seed=seed)
    build = [{"backend": model.backend, "seconds to build, not counted above": time.perf_counter() - started}]
    softdraw.fit(model, categories[0], l2, seed)  # compiles and loads kernels
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    accuracy = RowTable()
    speed = RowTable()
    axes = figure.subplots()
    for number, rows in enumerate(categories):
        posterior = DensePosterior(vectors, rows, l2)
        name = vectors.ids.item(rows[0])
        turns = []
        for turn in range(n_turns):
            descent = posterior.maximise()
            started = time.perf_counter()
            found = softdraw.fit(model, rows, l2, seed + turn)
            seconds = time.perf_counter() - started
            best = posterior.value(descent.theta)
            gap = best - posterior.value(found.theta)
            gaps = descent.values.max() - descent.values
            arrival = int(np.argmax(gaps <= max(gap, _CLOSE)))
            counts = max(len(found.history) - 1, 1), found.n_queries, arrival + 1
            turns.append((gap, *counts, seconds, descent.seconds[arrival], descent.seconds[-1] / len(gaps)))
        worst = max(turn[0] for turn in turns)
        _, n_steps, n_queries, n_gradients, ours, theirs, gradient = np.median(turns, axis=0)
        accuracy.append(
            {"category": name, "observed": len(rows), "exact": best, "fit's worst gap": worst}
            | {"fit's steps": n_steps, "index queries": n_queries, "L-BFGS gradients": n_gradients}
        )
        speed.append(
            {"category": name, "fit, seconds": ours, "L-BFGS, seconds": theirs, "speed-up in all": theirs / ours}
            | {"a step": gradient * n_steps / ours, "a query with its steps": gradient * n_queries / ours}
        )
        label = str(name).replace("$", r"\$")
        axes.plot(descent.seconds, np.maximum(np.minimum.accumulate(gaps), 1e-4), color=f"C{number}", label=label)
        axes.plot([turn[4] for turn in turns], [max(turn[0], 1e-4) for turn in turns], "o", color=f"C{number}")
    axes.axhline(_CLOSE, color="black", linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="seconds", ylabel="nats below the maximum")
    axes.set_title("L-BFGS on dense gradients (lines), and runs of fit (dots)")
    axes.legend()
    return {f"Accuracy and work (medians of {n_turns})": accuracy, "Speed": speed, "Index": build}, figure
