"""`LogLinear`, the softmax model over an indexed catalogue."""

import copy
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from softdraw._base.ids import IdTable
from softdraw._base.results import Draws, Estimate, Guarantee
from softdraw._base.seeds import is_per_query, stream_keys
from softdraw._base.threads import thread_count
from softdraw._base.types import Array, Float32, Float64, Seed
from softdraw._base.validate import (
    as_bias,
    as_count,
    as_features,
    as_non_negative,
    as_queries,
    checked_features,
    read_only,
)
from softdraw._engine.solver import Execution
from softdraw._loglinear import changes, inference
from softdraw._loglinear.catalogue import Catalogue
from softdraw._loglinear.filters import row_filters
from softdraw._loglinear.indexed_rows import IndexedRows, as_options
from softdraw._loglinear.request import Request, scale_for
from softdraw.plugin._index import BuildContext

if TYPE_CHECKING:
    from softdraw._loglinear.audit import AuditReport


class _CurrentCatalogue:
    """The current catalogue of a model and of those tuned from it. Only writers take the lock."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.lock = catalogue, threading.Lock()
        _EVERY_CURRENT.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        from softdraw._storage.parts import catalogue_parts
        from softdraw._storage.pickling import Packed

        catalogue = self.catalogue
        return _CurrentCatalogue, (Packed(catalogue_parts(catalogue, None), catalogue.base.context.threads),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_CurrentCatalogue":
        return _CurrentCatalogue(self.catalogue)  # which never changes


def _renew_locks() -> None:
    """A forked child inherits locks without the threads that held them."""
    for shared in _EVERY_CURRENT:
        shared.lock = threading.Lock()


_EVERY_CURRENT: "weakref.WeakSet[_CurrentCatalogue]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


class LogLinear:
    """The model P(i) = exp(a_i) / Z, with a_i = (θ·x_i + b_i) / temperature, indexed once for any θ.

    Parameters
    ----------
    features
        The items x_i, shape (N, d). A C-ordered float32 array is borrowed, and must not change afterwards unless
        `copy` is true. Anything else is converted once.
    bias
        b_i, shape (N,). −inf makes an item impossible.
    ids
        N distinct strings or integers, in which every call speaks. The default is row numbers.
    backend, options
        A backend's name and its options. "auto" is always exact or certified.
    typical_queries
        Shape (M, d). A few hundred make the index faster on queries like them, and never affect correctness.
    threads
        The most that a call or the build uses. The default is every core that this process may use.
    seed
        Seeds the index.

    Notes
    -----
    These arguments mean the same in every method:

    - `theta` has shape (d,), or (B, d) for a batch; results then gain a leading axis B.
    - `exclude` and `allow` are collections of ids for every query, or a SciPy sparse matrix or boolean array of shape
      (B, N) whose columns follow `ids`. The law is the softmax over the items allowed and not excluded.
    - `seed` is an int, a NumPy Generator, one int for each query, or None for fresh entropy. With one int for each,
      a query's result does not depend on its batch or on the threads.
    - `rtol` is the relative standard error wanted for Z; 0 computes in full.

    Any number of threads may call one model.
    """

    def __init__(
        self,
        features: Any,
        *,
        bias: Any = None,
        ids: Any = None,
        backend: str = "auto",
        options: Mapping[str, Any] | None = None,
        typical_queries: Any = None,
        threads: int | None = None,
        copy: bool = False,
        seed: int = 0,
    ) -> None:
        matrix, max_norm = checked_features(features, "features", copy=copy)
        n_rows, width = matrix.shape
        offsets = None if bias is None else as_bias(bias, n_rows)
        table = IdTable.checked(ids, n_rows)
        if typical_queries is not None:
            typical_queries = as_features(as_queries(typical_queries, width, "typical_queries")[0], "typical_queries")
        context = BuildContext(
            seed=as_count(seed, "seed", minimum=0),
            threads=thread_count(threads),
            options=as_options(options, backend),
            typical_queries=typical_queries,
        )
        self._start(
            Catalogue(IndexedRows.build(matrix, offsets, table, max_norm, backend, context)), None, context.threads
        )

    def _start(self, catalogue: Catalogue, settings: dict[str, Any] | None, threads: int) -> None:
        self._shared, self._settings, self._execution = _CurrentCatalogue(catalogue), settings, Execution(threads)

    def __copy__(self) -> "LogLinear":
        """Return a snapshot, at no cost: later changes to either model do not reach the other."""
        other = self._with_settings(self._settings)
        other._shared = _CurrentCatalogue(self._shared.catalogue)
        return other

    def __len__(self) -> int:
        return len(self._shared.catalogue)

    def __repr__(self) -> str:
        return f"<LogLinear: {len(self)} items of width {self.width}, backend {self.backend!r}, {self.guarantee}>"

    @property
    def ids(self) -> Array:
        """The items' ids, shape (N,), read-only."""
        return self._shared.catalogue.ids

    @property
    def features(self) -> Float32:
        """The items' features in the order of `ids`, read-only. A copy, if there are changes not yet compacted."""
        catalogue = self._shared.catalogue
        made = catalogue.changes
        return catalogue.base.features if made is None else read_only(catalogue.features_of(made.order))

    @property
    def bias(self) -> Float64:
        """The items' biases in the order of `ids`; zeros if none was given."""
        catalogue = self._shared.catalogue
        return read_only(catalogue.bias_of(catalogue.rows_at(np.arange(len(catalogue)))))

    @property
    def width(self) -> int:
        """d, the length of a row and of a query."""
        return self._shared.catalogue.width

    @property
    def backend(self) -> str:
        """The backend in use; never "auto"."""
        return self._shared.catalogue.base.backend

    @property
    def guarantee(self) -> Guarantee:
        """The guarantee of this model's draws."""
        return self._shared.catalogue.base.bounds_for(self._settings).guarantee

    @property
    def version(self) -> int:
        """The catalogue's version: 0 when built, and one more after each change."""
        return self._shared.catalogue.version

    def sample(
        self,
        theta: Any,
        n_samples: int = 1,
        *,
        temperature: float = 1.0,
        replace: bool = True,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Draws:
        """Draw from P, with the model's `guarantee`. `ids` has shape (n_samples,) or (B, n_samples).

        With `replace=False` the draws are an ordered Plackett-Luce slate: each slot follows P over the items not yet
        drawn. Temperature 0 gives the best items, with ties broken at random.
        """
        count = as_count(n_samples, "n_samples")
        request = self._request(theta, temperature, exclude, allow, seed, "sample")
        jobs = request.draw(count, not replace)
        for position, job in enumerate(jobs):
            request.require_support(position, job.taken, count)
        return _draws(request, jobs, count)

    def top(self, theta: Any, k: int, *, temperature: float = 1.0, exclude: Any = None, allow: Any = None) -> Draws:
        """Return the k items with the largest logits, best first, in a fixed order among equals.

        When certified, each of the true k best is missed with probability at most 1e-6.
        """
        count = as_count(k, "k")
        request = self._request(theta, temperature, exclude, allow, 0, "top")
        jobs = request.top(count)
        for position, job in enumerate(jobs):
            request.require_support(position, len(job.rows), count, "k")
        return _draws(request, jobs, count)

    def log_partition(
        self,
        theta: Any,
        *,
        rtol: float = 0.02,
        temperature: float = 1.0,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Estimate:
        """Estimate log Z = log Σ exp(a_i): a float, or shape (B,). exp(value) is unbiased for Z."""
        rtol = as_non_negative(rtol, "rtol")
        request = self._request(theta, temperature, exclude, allow, seed, "log_partition")
        return _estimate(request, inference.log_partition(request, rtol), rtol)

    def expectation(
        self,
        theta: Any,
        *,
        rtol: float = 0.05,
        temperature: float = 1.0,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Estimate:
        """Estimate E[x] = Σ P(i) x_i, shape (d,) or (B, d), with bias of order rtol².

        Here `rtol` is the length of the error wanted, relative to the distance from E[x] to the mean row.
        """
        rtol = as_non_negative(rtol, "rtol")
        request = self._request(theta, temperature, exclude, allow, seed, "expectation")
        return _estimate(request, inference.expectation(request, rtol), rtol)

    def log_prob(
        self,
        theta: Any,
        ids: Any,
        *,
        replace: bool = True,
        cumulative: bool = False,
        rtol: float = 0.02,
        temperature: float = 1.0,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Estimate:
        """Estimate log P of each id, with bias of order rtol²: never above 0, and −inf for a barred item.

        `ids` has shape (k,), or (B, k) to give each query its own. With `replace=False` they are a slate, and each
        value is a slot's, given the slots before it. With `cumulative`, each is a prefix's, and the last is the whole
        slate's. These are the propensities of this model's draws only if the result's `served` is true.
        """
        rtol = as_non_negative(rtol, "rtol")
        request = self._request(theta, temperature, exclude, allow, seed, "log_prob")
        rows, bare = inference.item_rows(request, ids, replace)
        return _estimate(request, inference.log_prob(request, rows, rtol, replace, cumulative), rtol, bare)

    def inverse_propensity(
        self,
        theta: Any,
        ids: Any,
        *,
        replace: bool = True,
        rtol: float = 0.02,
        temperature: float = 1.0,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Estimate:
        """Estimate 1 / P without bias: of each id, or with `replace=False` of each prefix of a slate.

        Shapes are those of `log_prob`. Each slot of a slate has its own Ẑ, good to `rtol`. A barred item gives inf.
        """
        rtol = as_non_negative(rtol, "rtol")
        request = self._request(theta, temperature, exclude, allow, seed, "inverse_propensity")
        rows, bare = inference.item_rows(request, ids, replace)
        return _estimate(request, inference.inverse_propensity(request, rows, rtol, replace), rtol, bare)

    def log_prob_grad(
        self,
        theta: Any,
        ids: Any,
        *,
        replace: bool = True,
        rtol: float = 0.05,
        temperature: float = 1.0,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Estimate:
        """Estimate the gradient in θ of the sum of `log_prob`, shape (d,) or (B, d), with bias of order rtol².

        That is Σ_s (x_s − E_s[x]) / temperature, where E_s is over the items that compete in slot s: the score of a
        slate, for REINFORCE. `rtol` is as in `expectation`.
        """
        rtol = as_non_negative(rtol, "rtol")
        request = self._request(theta, temperature, exclude, allow, seed, "log_prob_grad")
        rows, _ = inference.item_rows(request, ids, replace)
        return _estimate(request, inference.log_prob_grad(request, rows, rtol, replace), rtol)

    def audit(self, queries: Any, *, temperature: float = 1.0) -> "AuditReport":
        """Compare this model with the dense one on `queries`, shape (B, d): its error, and its speed just now."""
        from softdraw._loglinear.audit import audit

        return audit(self, queries, temperature)

    def tuned(self, queries: Any, max_tv: float = 0.005, *, temperature: float = 1.0) -> "LogLinear":
        """Return the fastest model over this index whose mean total variation on such queries is within `max_tv`.

        Settings are chosen on half of `queries` and checked on the rest; if none pass, that is an error. The result
        may be "approximate". It shares this model's catalogue, and sees its changes.
        """
        from softdraw._loglinear.tuning import tune

        return tune(self, queries, max_tv, temperature)

    def add(self, ids: Any, features: Any, bias: Any = None) -> None:
        """Append items with new ids, shapes (n,), (n, d) and (n,). They have their right probability at once."""
        self._change(lambda catalogue: changes.add(catalogue, ids, features, bias))

    def remove(self, ids: Any) -> None:
        """Remove items. The others keep their ids and their order."""
        self._change(lambda catalogue: changes.remove(catalogue, ids))

    def update(self, ids: Any, features: Any = None, bias: Any = None) -> None:
        """Replace the features, the biases or both of existing items, which keep their places in `ids`."""
        self._change(lambda catalogue: changes.update(catalogue, ids, features, bias))

    def compact(self) -> None:
        """Rebuild the index over the current items. Other threads go on drawing meanwhile."""
        self._change(changes.compact)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the current version, with its changes and tuned settings, for `softdraw.load`.

        `folder` must be new, empty or a saved index. That index is replaced in one step, and stays whole if this
        fails or is killed.
        """
        from softdraw._storage.folder import save
        from softdraw._storage.parts import catalogue_parts

        save(catalogue_parts(self._shared.catalogue, self._settings), folder)

    def _change(self, make_next: Callable[[Catalogue], Catalogue]) -> None:
        with self._shared.lock:
            self._shared.catalogue = make_next(self._shared.catalogue)

    def _with_settings(self, settings: dict[str, Any] | None) -> "LogLinear":
        other = object.__new__(type(self))
        other._shared, other._settings, other._execution = self._shared, copy.deepcopy(settings), self._execution
        return other

    def _request(self, theta: Any, temperature: float, exclude: Any, allow: Any, seed: Seed, purpose: str) -> Request:
        catalogue = self._shared.catalogue
        solver = catalogue.solver(self._settings)
        thetas, single = as_queries(theta, catalogue.width)
        scale, cold = scale_for(as_non_negative(temperature, "temperature"), solver.largest_score)
        return Request(
            catalogue=catalogue,
            solver=solver,
            execution=self._execution,
            queries=[solver.query(one, scale) for one in thetas],
            row_filters=row_filters(catalogue, exclude, allow, len(thetas)),
            keys=stream_keys(seed, len(thetas), purpose),
            independent=is_per_query(seed),
            single=single,
            cold=cold,
            offset=solver.table.shift * scale,
        )


def _draws(request: Request, jobs: Sequence[Any], count: int) -> Draws:
    if request.single:
        rows, logits = jobs[0].rows[:count], jobs[0].logits[:count]
    else:
        rows = np.array([job.rows[:count] for job in jobs], np.int64).reshape(-1, count)
        logits = np.array([job.logits[:count] for job in jobs]).reshape(-1, count)
    catalogue = request.catalogue
    logits = logits + request.offset if request.offset else logits
    return Draws(catalogue.ids_of(rows), logits, request.solver.bounds.guarantee, catalogue.version)


def _estimate(request: Request, pair: inference.Pair, rtol: float, bare: bool = False) -> Estimate:
    value, stderr = (request.shaped(part[:, 0] if bare else part) for part in pair)
    served = request.solver.bounds.guarantee != "approximate"
    return Estimate(value, stderr, request.estimate_guarantee(rtol), request.catalogue.version, served)
