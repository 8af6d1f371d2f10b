"""Build an index as a model would, and compare its answers with the dense product in float64."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from softdraw import BuildContext, IndexPlugin, MIPSIndex, Neighbors
from softdraw.plugin import Float32, Float64, Int64, PluginError, as_features, load_target
from softdraw_conformance._check import Check, require

# Enough that an index which scans small catalogues densely uses its real structure.
N_ROWS = 1200
WIDTH = 16
# The rounding error of a float32 inner product, as a share of |q| times the longest row.
_ROUNDING = 2e-5


def named_checks(subject: Any, *functions: Callable[[Any, int], str | None]) -> list[Check]:
    """Make a check of each function of `subject` and a seed, under the function's name."""
    return [Check(function.__name__, functools.partial(function, subject)) for function in functions]


def gaussian(random: np.random.Generator, n_rows: int, width: int = WIDTH) -> Float32:
    return random.standard_normal((n_rows, width), np.float32)


def index_type(plugin: IndexPlugin) -> type[MIPSIndex]:
    kind: type[MIPSIndex] = load_target(plugin)
    return kind


def build(plugin: IndexPlugin, features: Float32, context: BuildContext) -> MIPSIndex:
    index = index_type(plugin).build(as_features(features), context)
    if not isinstance(index, MIPSIndex):
        raise PluginError(f"build must return the index, not {type(index).__name__}")
    return index


def options_in_use(plugin: IndexPlugin) -> list[Mapping[str, Any]]:
    """Return the default options, and `check_options` if there are any. A guarantee must hold under both."""
    return [{}, plugin.capabilities.check_options] if plugin.capabilities.check_options else [{}]


def valid_search(index: MIPSIndex, features: Float32, queries: Float32, k: int, *, exact: bool) -> Neighbors:
    """Search, and require all that holds for any answer; with `exact`, also that it is the true top k."""
    found = index.search(queries.copy(), k)
    case = {"n_rows": len(features), "width": features.shape[1], "k": k}
    _require_form(found, (len(queries), k), len(features), case)
    truth, slack = _truth(features, queries)
    real = found.rows >= 0
    true_scores = np.take_along_axis(truth, np.maximum(found.rows, 0), axis=1)
    wrong = real & ~(np.abs(found.scores - true_scores) <= slack)
    _require_none(wrong, "a score is not its row's inner product", case, seen=found.scores, due=true_scores)
    rising = found.scores[:, 1:] > found.scores[:, :-1]
    _require_none(rising, "scores are not best first", case, score=found.scores[:, :-1], next=found.scores[:, 1:])
    if exact:
        best = -np.sort(np.partition(-truth, min(k, len(features)) - 1, axis=1)[:, :k], axis=1)
        seen = np.where(real, true_scores, -np.inf)[:, : best.shape[1]]
        _require_none(seen < best - slack, "an index declared exact missed a row", case, seen=seen, due=best)
    return found


def recall(rows: Int64, features: Float32, queries: Float32) -> float:
    """Return the share of `rows`, shape (B, k), that hold one of the true top k. A tie with the k-th counts."""
    truth, slack = _truth(features, queries)
    kth = np.sort(truth, axis=1)[:, [-rows.shape[1]]]
    return float(np.mean((rows >= 0) & (np.take_along_axis(truth, rows, axis=1) >= kth - slack)))


def require_same(first: Neighbors, second: Neighbors, problem: str) -> None:
    _require_none(first.rows != second.rows, problem, {}, first_row=first.rows, second_row=second.rows)
    apart = ~np.isclose(first.scores, second.scores, rtol=1e-4, atol=1e-4)
    _require_none(apart, problem, {}, first_score=first.scores, second_score=second.scores)


def _truth(features: Float32, queries: Float32) -> tuple[Float64, Float64]:
    """Return every inner product, shape (B, N), and the rounding allowed for each query, shape (B, 1)."""
    rows = features.astype(np.float64)
    wide = queries.astype(np.float64)
    return wide @ rows.T, _ROUNDING * np.linalg.norm(wide, axis=1, keepdims=True) * np.linalg.norm(rows, axis=1).max()


def _require_form(found: Any, shape: tuple[int, int], n_rows: int, case: dict[str, int]) -> None:
    require(isinstance(found, Neighbors), "search must return Neighbors", seen=type(found).__name__)
    for name, array, dtype in (("rows", found.rows, "int64"), ("scores", found.scores, "float32")):
        seen = (str(getattr(array, "dtype", type(array).__name__)), getattr(array, "shape", None))
        require(seen == (dtype, shape), f"{name} have the wrong type or shape", seen=seen, due=(dtype, shape), **case)
    rows, scores = found
    _require_none((rows < -1) | (rows >= n_rows), "a row is out of range", case, row=rows)
    mismatched = (rows == -1) != (scores == -np.inf)
    _require_none(mismatched, "padding must be row -1 with score -inf", case, row=rows, score=scores)
    ascending = np.sort(rows, axis=1)
    repeated = (ascending[:, 1:] == ascending[:, :-1]) & (ascending[:, 1:] >= 0)
    _require_none(repeated, "a row is returned twice", case, row=ascending[:, 1:])


def _require_none(faults: Any, problem: str, case: dict[str, int], **arrays: Any) -> None:
    """Fail at the first true entry of `faults`, shape (B, k), showing `arrays` there."""
    if faults.any():
        query, place = np.argwhere(faults)[0]
        values = {name: array[query, place] for name, array in arrays.items()}
        require(False, problem, **values, query=query, place=place, **case)
