"""Goodness of fit for the draws and slates of any object with the `sample` method of `LogLinear`."""

from typing import Any

import numpy as np
from scipy import special

from softdraw.plugin import Array, Float64, Int64, derive_seed, generator
from softdraw_conformance._check import require
from softdraw_conformance._statistics import require_fit

_SLATE_SIZE = 3
_BINS = 8
_CALLS = 4


def require_draw_marginals(
    model: Any, theta: Array, logits: Float64, *, seed: int, n_draws: int = 40_000, **options: Any
) -> None:
    """Require that `model.sample(theta, ...)` draws independently from softmax(`logits`).

    `logits`, shape (N,), are in the order of `model.ids`, or of row numbers if it has none. They include the effect
    of `options`, such as a temperature or a filter, which go to `sample`. Draws come from several calls, and from a
    batch in each, so that noise reused between calls or between queries shows as a poor fit.
    """
    batch = np.tile(theta, (2, 1))
    each = n_draws // (2 * _CALLS)
    calls = [model.sample(batch, each, seed=derive_seed(seed, "draws", call), **options) for call in range(_CALLS)]
    rows = np.concatenate([drawn_rows(model, draws, logits, (2, each)).ravel() for draws in calls])
    distribution = special.softmax(logits)
    require_fit(np.bincount(rows, minlength=len(distribution)), distribution, "draws")
    # A few wide bins show a smooth tilt, such as a wrong temperature, that is lost among many items.
    bins = _bins(distribution[None, :], rows[None, :], generator(seed, "draw bins"))[0]
    _require_even(bins, _BINS, "the ranks of draws")
    _require_even(bins[0:-1:2] * _BINS + bins[1::2], _BINS**2, "pairs of successive draws")


def require_slate_marginals(
    model: Any, theta: Array, logits: Float64, *, seed: int, n_slates: int = 2_000, **options: Any
) -> None:
    """Require that slates of three are Plackett-Luce draws. The arguments are as for `require_draw_marginals`."""
    draws = model.sample(
        np.tile(theta, (n_slates, 1)), _SLATE_SIZE, replace=False, seed=derive_seed(seed, "slates"), **options
    )
    slates = drawn_rows(model, draws, logits, (n_slates, _SLATE_SIZE))
    require_distinct(slates)
    require_slate_law(slates, np.tile(logits, (n_slates, 1)), generator(seed, "slate bins"))


def require_slate_law(slates: Int64, logits: Float64, random: np.random.Generator, **numbers: Any) -> None:
    """Require that each of `slates`, shape (B, k), is a Plackett-Luce draw from its row of `logits`, (B, N)."""
    left = logits.copy()
    n_slates, n_rows = logits.shape
    for slot, rows in enumerate(slates.T):
        distributions = special.softmax(left, axis=1)  # each slate's distribution for this slot, given its earlier ones
        require_fit(
            np.bincount(rows, minlength=n_rows), distributions.mean(axis=0), "slates' items", slot=slot, **numbers
        )
        _require_even(
            _bins(distributions, rows[:, None], random), _BINS, "the ranks of slates' items", slot=slot, **numbers
        )
        left[np.arange(n_slates), rows] = -np.inf


def require_distinct(slates: Int64) -> None:
    repeats = (np.diff(np.sort(slates, axis=1), axis=1) == 0).any(axis=1)
    require(not repeats.any(), "a slate holds an item twice", slate=slates[repeats.argmax()], slates=repeats.sum())


def drawn_rows(model: Any, draws: Any, logits: Float64, shape: tuple[int, int]) -> Int64:
    """Return the rows of `draws`, having checked their shape and their logits against `logits`, (N,) or (B, N)."""
    require(draws.ids.shape == shape, "draws have the wrong shape", seen=draws.ids.shape, due=shape)
    n_rows = logits.shape[-1]
    row_of = {one: row for row, one in enumerate(np.asarray(getattr(model, "ids", range(n_rows))).tolist())}
    rows = np.array([row_of.get(one, -1) for one in draws.ids.ravel().tolist()]).reshape(shape)
    require(rows.min() >= 0, "a drawn id is not in the model", id=draws.ids.flat[rows.argmin()])
    due = np.take_along_axis(np.broadcast_to(logits, (shape[0], n_rows)), rows, axis=1)
    require(due.min() > -np.inf, "an impossible item was drawn", id=draws.ids.flat[due.argmin()])
    wrong = ~np.isclose(draws.logits, due, rtol=1e-4, atol=1e-3)
    first = wrong.argmax()
    require(not wrong.any(), "a draw's logit is wrong", seen=draws.logits.flat[first], due=due.flat[first])
    return rows


def _bins(distributions: Float64, rows: Int64, random: np.random.Generator) -> Int64:
    """Place each draw at a random point of its item's share of [0, 1], likeliest items first, and return its bin.

    If row b of `rows` follows `distributions[b]`, the bins are uniform.
    """
    order = np.argsort(-distributions.mean(axis=0))
    ends = np.take_along_axis(np.cumsum(distributions[:, order], axis=1), order.argsort()[rows], axis=1)
    points = ends - random.random(rows.shape) * np.take_along_axis(distributions, rows, axis=1)
    return np.clip((points * _BINS).astype(np.int64), 0, _BINS - 1)


def _require_even(bins: Int64, n_bins: int, what: str, **numbers: Any) -> None:
    require_fit(np.bincount(bins.ravel(), minlength=n_bins), np.full(n_bins, 1 / n_bins), what, **numbers)
