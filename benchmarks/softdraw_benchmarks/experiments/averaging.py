"""Figures 1 and 2: model averaging, exact beside `GumbelMIPS` and `LogLinear`; and the π²/6 variance penalty."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

import softdraw
from softdraw import Vectors
from softdraw._base.types import Float64
from softdraw._gumbel.model import pool_of
from softdraw_benchmarks import colours
from softdraw_benchmarks.experiments.exact import exact_logits
from softdraw_benchmarks.experiments.report import RowTable

_METHODS = {"exact": colours.DENSE, "GumbelMIPS": colours.GUMBEL_MIPS, "LogLinear": colours.SOFTDRAW}
_RANKS = (1, 2, 3, 4, 5, 10, 100, 1000, 10_000)
# Standard deviations: of the logits under θ0, and of a typical row's logit as θ varies around it.
_LOGIT_SPREAD = 2.0
_UNCERTAINTY = 1.0
_PENALTY_ROWS = 100
_T = 100


def run(
    vectors: Vectors, context: Float64, n_gaussian: int, n_thetas: int, n_builds: int, seed: int
) -> tuple[dict[str, RowTable], Figure]:
    random = np.random.default_rng(seed)
    gaussian = Vectors(ids=np.arange(n_gaussian), features=random.standard_normal((n_gaussian, 200), np.float32))
    panels = {
        "Figure 1: Gaussian data": (gaussian, random.standard_normal(200)),
        "Figure 2: the vector file": (vectors, context),
    }
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    tables = {}
    for axes, (title, (data, direction)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        tables[title] = _ratios(data, direction, n_thetas, random)
        _draw(axes, f"{title}, {len(data.ids):,} × {data.features.shape[1]}", tables[title])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(_METHODS))
    tables["Estimators of 1/Z"] = _variance_penalty(n_builds, random)
    return tables, figure


def _ratios(data: Vectors, direction: Float64, n_thetas: int, random: np.random.Generator) -> RowTable:
    """Return, for items of several ranks, the averaged probability over the probability at θ0."""
    features = data.features
    bias = np.zeros(len(data.ids)) if data.bias is None else data.bias
    centre = direction * _LOGIT_SPREAD / (exact_logits(features, direction).std() or 1.0)
    typical_length = math.sqrt(np.einsum("ij,ij->i", features, features).mean()) or 1.0
    thetas = centre + random.standard_normal((n_thetas, len(centre))) * _UNCERTAINTY / typical_length
    at_centre = special.softmax(exact_logits(features, centre) + bias)
    ranks = np.array([rank for rank in _RANKS if rank <= np.count_nonzero(at_centre)])
    rows = np.argsort(-at_centre)[ranks - 1]
    parts = np.array_split(thetas, -(-n_thetas // 50))
    exact = np.hstack([special.softmax(exact_logits(features, part) + bias[:, None], axis=0)[rows] for part in parts])
    found = {"exact": (exact.mean(axis=1), exact.std(axis=1, ddof=1) / math.sqrt(n_thetas))}
    paper = softdraw.GumbelMIPS(features, bias=data.bias, n_samples=_T, pool_factor=5, seed=random)
    indexed = softdraw.LogLinear(features, bias=data.bias, seed=0)
    for name, estimate in (
        ("GumbelMIPS", softdraw.model_average(paper, thetas, rows, seed=random)),
        ("LogLinear", softdraw.model_average(indexed, thetas, rows, seed=random)),
    ):
        found[name] = estimate.value, estimate.stderr
    table = []
    for at, (rank, row) in enumerate(zip(ranks.tolist(), rows, strict=True)):
        line = {"rank": rank, "id": data.ids.item(row), "P at θ0": at_centre[row]}
        for name, (values, errors) in found.items():
            line |= {name: values[at] / at_centre[row], f"{name} stderr": errors[at] / at_centre[row]}
        table.append(line)
    return table


def _draw(axes: Axes, title: str, table: RowTable) -> None:
    axes.axhline(1, color="grey", linewidth=1)
    for shift, (name, colour) in zip((-0.22, 0, 0.22), _METHODS.items(), strict=True):
        values = [line[name] for line in table]
        errors = [2 * line[f"{name} stderr"] for line in table]
        places = np.arange(len(table)) + shift
        axes.errorbar(places, values, errors, fmt="o", color=colour, markersize=4, capsize=2, label=name)
    axes.set_xticks(
        range(len(table)), [f"{rank // 1000}k" if rank >= 1000 else str(rank) for rank in _RANKS[: len(table)]]
    )
    axes.set(title=title, xlabel="rank at θ0", ylabel="averaged P / P at θ0")


def _variance_penalty(n_builds: int, random: np.random.Generator) -> RowTable:
    """Compare mean exp(−H) with exp(γ − mean H), which the paper rejects, over builds with fresh noise."""
    features = random.standard_normal((_PENALTY_ROWS, 8), np.float32)
    theta = random.standard_normal(8) / 2
    maxima = np.empty((n_builds, _T))
    for build in maxima:
        model = softdraw.GumbelMIPS(features, n_samples=_T, pool_factor=1, threads=1, seed=random)
        build[:] = pool_of(model).draw(theta[None], temperature=1.0, seed=random, purpose="penalty").maxima[0]
    maxima -= special.logsumexp(features @ theta)
    estimators = {
        "mean of exp(−H)": (np.exp(-maxima).mean(axis=1), 1.0),
        "exp(γ − mean of H)": (np.exp(np.euler_gamma - maxima.mean(axis=1)), math.pi**2 / 6),
    }
    return [
        {
            "estimator": name,
            "mean × Z": values.mean(),
            "variance × t Z²": _T * values.var(ddof=1),
            "its stderr": _T * np.square(values - values.mean()).std() / math.sqrt(n_builds),
            "limit for large t": limit,
        }
        for name, (values, limit) in estimators.items()
    ]
