"""Sampling and inference by maximum inner product search over stored Gumbel noise (Mussmann and Ermon, 2016)."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable
from softdraw._base.labels import rows_in_id_order
from softdraw._base.memory import available_bytes, in_units, within_memory
from softdraw._base.ownership import BorrowedFile
from softdraw._base.results import Draws, Estimate
from softdraw._base.seeds import index_seed
from softdraw._base.threads import thread_count
from softdraw._base.types import Array, Float32, Float64, Ids, Seed
from softdraw._base.validate import as_bias, as_copy, as_count, as_non_negative, as_queries, checked_features, read_only
from softdraw._gumbel import saving
from softdraw._gumbel.noise_pool import NoisePool, augmented_rows, possible_rows
from softdraw._indexes.index import BuildContext, Capabilities, as_options
from softdraw._registry.discovery import load_index
from softdraw._storage.folder import save
from softdraw._storage.pickling import Packed

# While it builds, a search library holds the rows, a centred copy to read from, and a copy of its own.
_COPIES_IN_A_LIBRARY = 3


class GumbelMIPS:
    """The reduction of Mussmann and Ermon (2016), as published. Always approximate; prefer `LogLinear`.

    The model is P(i) = exp(a_i) / Z with a_i = (θ·x_i + b_i) / temperature. Algorithm 1 appends k·t Gumbel variables
    to each row and indexes the result. A search for (θ, e_j) then finds argmax_i a_i + G_ij, which is a draw.

    The noise is stored, so answers are dependent: one θ has at most k·t different draws, however often it is asked,
    and nearby queries get the same ones. They follow the softmax only on average over `seed`, and only if the
    search is exact. The noise takes 4·N·k·t bytes; a build that cannot fit in memory is refused.

    Parameters
    ----------
    features
        Shape (N, d).
    n_samples
        The paper's t: the draws in one call, and the terms of one estimate.
    pool_factor
        The paper's k: each call uses t of the k·t stored columns.
    bias
        Shape (N,). −inf marks an impossible item.
    ids
        N distinct strings or integers; row numbers by default.
    backend, options
        The name of the index, and its options.
    threads
        None means the cores that this process may use.
    copy
        As for `LogLinear`: by default, features that could change are copied.
    seed
        Of the stored noise and the index: an int or a NumPy Generator. The default is fresh entropy.

    Examples
    --------
    >>> model = softdraw.GumbelMIPS(np.eye(3), n_samples=4, ids=["a", "b", "c"])
    >>> model.features.shape, model.ids.tolist(), model.backend
    ((3, 3), ['a', 'b', 'c'], 'naive')
    """

    @within_memory("building this model")
    def __init__(
        self,
        features: ArrayLike,
        *,
        n_samples: int = 100,
        pool_factor: int = 5,
        bias: ArrayLike | None = None,
        ids: Ids | None = None,
        backend: str = "naive",
        options: Mapping[str, Any] | None = None,
        threads: int | None = None,
        copy: bool | None = None,
        seed: int | np.random.Generator | None = None,
    ) -> None:
        n_samples = as_count(n_samples, "n_samples")
        pool_factor = as_count(pool_factor, "pool_factor")
        context = BuildContext(
            seed=index_seed(seed), threads=thread_count(threads), options=as_options(options, backend)
        )
        plugin, index_type = load_index(backend)
        features, bias = rows_in_id_order(ids, features, bias)
        features = checked_features(features, "features", copy=as_copy(copy))[0]
        bias = None if bias is None else as_bias(bias, len(features))
        table = IdTable.checked(ids, len(features))
        _require_room(features, bias, n_samples * pool_factor, plugin.capabilities)
        augmented = augmented_rows(features, bias, n_samples * pool_factor, context.seed)
        self._pool = NoisePool(
            features=features,
            bias=bias,
            ids=table,
            augmented=augmented,
            index=index_type.build(augmented, context),
            backend=backend,
            context=context,
            n_samples=n_samples,
            pool_factor=pool_factor,
            borrowed_file=BorrowedFile.watch(features),
        )

    @property
    def features(self) -> Float32:
        """The rows, without their noise: shape (N, d), read-only."""
        self._pool.require_intact()
        return self._pool.features

    @property
    def ids(self) -> Array:
        """The id of each row: shape (N,), read-only."""
        table = self._pool.ids
        return read_only(np.arange(table.n_rows) if table.values is None else table.values)

    @property
    def backend(self) -> str:
        """The name of the index."""
        return self._pool.backend

    def __repr__(self) -> str:
        pool = self._pool
        n_rows, width = self.features.shape
        sizes = f"n_samples={pool.n_samples}, pool_factor={pool.pool_factor}"
        return f"<GumbelMIPS of {n_rows} x {width}, {sizes}, backend={pool.backend!r}>"

    def sample(self, theta: ArrayLike, seed: Seed = None, *, temperature: float = 1.0) -> Draws:
        """Draw t items, each the winner of a different noise column (Algorithm 2). Approximate.

        With exact search, one call's draws are independent draws from the softmax, over the stored noise. If the
        search falls short of the maximum by at most c, each probability is within e^±c of it (Theorem 3.4).

        Parameters
        ----------
        theta
            Shape (d,), which gives ids of shape (t,), or (B, d), which gives (B, t).
        seed
            Chooses the columns: an int, a NumPy Generator, one int for each query, or None for fresh entropy.
        temperature
            0 gives the best item that the search finds, t times.

        Examples
        --------
        >>> softdraw.GumbelMIPS(np.eye(3), n_samples=4).sample([0, 0, 50], seed=0).ids
        array([2, 2, 2, 2])
        """
        queries, single = as_queries(theta, self.features.shape[1])
        winners = self._pool.draw(queries, temperature=temperature, seed=seed, purpose="sample")
        ids = self._pool.ids.take(winners.rows)
        about: dict[str, Any] = {"guarantee": "approximate", "fingerprint": self._pool.fingerprint}
        if single:
            return Draws(ids[0], winners.logits[0], lengths=ids.shape[1], **about)
        return Draws(ids, winners.logits, lengths=np.full(len(ids), ids.shape[1]), **about)

    def inverse_partition(self, theta: ArrayLike, seed: Seed = None, *, temperature: float = 1.0) -> Estimate:
        """Estimate 1/Z as the mean of exp(−H_j) over t columns, where H_j = max_i a_i + G_ij (Algorithm 3).

        Approximate. With exact search it is unbiased over the stored noise, with variance Z⁻²/t (Theorems 3.1 and
        3.2). A search that falls short by at most c raises it by a factor of at most e^c (Theorem 3.3). The
        standard error comes from the spread of the t columns, and leaves that inflation out.

        One query gives floats and a batch gives shape (B,). A 1/Z beyond the range of float64 is an error.

        Parameters
        ----------
        theta, seed
            As for `sample`.
        temperature
            Above 0.

        Examples
        --------
        >>> estimate = softdraw.GumbelMIPS(np.eye(4), n_samples=400, seed=0).inverse_partition(np.zeros(4), seed=0)
        >>> bool(abs(estimate.value - 1 / 4) < 6 * estimate.stderr)
        True
        """
        queries, single = as_queries(theta, self.features.shape[1])
        if as_non_negative(temperature, "temperature") == 0:
            raise InputError("temperature must be above 0 here: Z is not defined at temperature 0")
        maxima = self._pool.draw(queries, temperature=temperature, seed=seed, purpose="inverse_partition").maxima
        value, stderr = _mean_of_exponentials(-maxima)
        mean, error = (value.item(), stderr.item()) if single else (value, stderr)
        return Estimate(mean, error, "approximate", fingerprint=self._pool.fingerprint)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model, with its stored noise, for `softdraw.load`. The rules are those of `LogLinear.save`.

        Parameters
        ----------
        folder
            New, empty, or a saved model, which is replaced.

        Examples
        --------
        >>> softdraw.GumbelMIPS(np.eye(3), n_samples=4).save("noise")
        >>> softdraw.load("noise").features.shape
        (3, 3)
        """
        save(saving.parts_of(self._pool), folder)

    def __reduce__(self) -> tuple[Any, ...]:
        packed = Packed(saving.parts_of(self._pool), saving.READER, self._pool.context.threads)
        return model_of_pool, (packed, type(self))

    def __copy__(self) -> "GumbelMIPS":
        return model_of_pool(self._pool, type(self))  # the pool never changes, so it can be shared

    def __deepcopy__(self, memo: dict[int, Any]) -> "GumbelMIPS":
        return self.__copy__()


def pool_of(model: GumbelMIPS) -> NoisePool:
    """Return a model's state, which never changes."""
    return model._pool


def model_of_pool(pool: NoisePool, kind: type[GumbelMIPS] = GumbelMIPS) -> GumbelMIPS:
    model = kind.__new__(kind)
    model._pool = pool
    return model


def _mean_of_exponentials(exponents: Float64) -> tuple[Float64, Float64]:
    """Return the mean of exp(exponents) in each row, and its standard error."""
    n_terms = exponents.shape[1]
    peaks = exponents.max(axis=1)
    terms = np.exp(exponents - peaks[:, None])
    means = terms.mean(axis=1)
    # One term shows no spread, but an exponential variable's standard deviation is its mean.
    errors = terms.std(axis=1, ddof=1) / math.sqrt(n_terms) if n_terms > 1 else means
    log_values = peaks + np.log(means)
    with np.errstate(over="ignore", under="ignore", divide="ignore"):
        values = np.exp(log_values)
        stderrs = np.exp(peaks + np.log(errors))
    if (lost := (values == 0) | (values == np.inf)).any():
        raise InputError(
            f"1/Z is exp({log_values[lost][0]:.6g}), beyond float64; shift the bias or use LogLinear.log_partition"
        )
    return values, stderrs


def _require_room(features: Float32, bias: Float64 | None, n_columns: int, capabilities: Capabilities) -> None:
    n_rows = len(possible_rows(len(features), bias))
    # An index with bounds of its own scores the rows in place.
    copies = 1 if capabilities.bounds else _COPIES_IN_A_LIBRARY
    needed = copies * 4 * n_rows * (features.shape[1] + (bias is not None) + n_columns)
    if needed > (available := available_bytes()):
        raise InputError(
            f"{n_rows:,} rows with n_samples * pool_factor = {n_columns:,} noise columns need {in_units(needed)} of "
            f"memory, but {in_units(available)} is available; lower them, or use LogLinear, which stores no noise"
        )
