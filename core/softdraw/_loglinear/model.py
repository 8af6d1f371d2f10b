"""`LogLinear`, the softmax model over an indexed catalogue."""

import copy
import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.attribute_input import as_columns
from softdraw._base.attributes import Attributes
from softdraw._base.ids import IdTable
from softdraw._base.labels import SourceFrame, in_dimension_order, rows_in_id_order
from softdraw._base.memory import within_memory
from softdraw._base.ownership import BorrowedFile
from softdraw._base.results import Guarantee
from softdraw._base.seeds import index_seed
from softdraw._base.threads import ForkSafeLock, thread_count
from softdraw._base.types import Array, Float64, Ids
from softdraw._base.validate import as_bias, as_copy, as_features, as_queries
from softdraw._catalogue import changes, rebuilding
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.feature_types import checked_stored_features
from softdraw._catalogue.indexed_rows import IndexedRows
from softdraw._catalogue.query_moments import QueryMoments
from softdraw._catalogue.row_set import RowSet
from softdraw._catalogue.view_layouts import carry_views_over
from softdraw._evaluation.audit import AuditReport, audit
from softdraw._evaluation.tuning import best_settings
from softdraw._evaluation.tuning_limits import Limits
from softdraw._indexes.index import BuildContext, as_options
from softdraw._loglinear import saving
from softdraw._loglinear.filterable import FilterableModel, StandingFilter, View
from softdraw._loglinear.view import LocalView
from softdraw._storage.fingerprints import attribute_digest, row_hashes
from softdraw._storage.folder import save
from softdraw._storage.pickling import Packed


class _CurrentCatalogue:
    """The current catalogue of a model and of those tuned from it. Only writers take the lock."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.lock = ForkSafeLock()
        self.first_request = ForkSafeLock()  # held to add to `row_sets`, or to replace them
        # Each model's `RowSet`, by its settings. Kept here, so that an idle model holds nothing of an old version.
        self.row_sets: dict[str, RowSet] = {}

    def publish(self, catalogue: Catalogue) -> None:
        """Make a catalogue the current one, having first made what its requests would otherwise wait for."""
        row_sets = {}
        for key, old in self.row_sets.copy().items():
            rows = RowSet(catalogue, old.settings, old.threads)
            if catalogue.base is not old.catalogue.base:
                rows.prepare()
            carry_views_over(old, rows)
            row_sets[key] = rows
        # In this order, so that no request is older than the `version` that its thread has just read.
        with self.first_request:
            self.row_sets = row_sets
            self.catalogue = catalogue

    def __reduce__(self) -> tuple[Any, ...]:
        catalogue = self.catalogue
        packed = Packed(saving.parts_of(catalogue, None), saving.READER, catalogue.base.context.threads)
        return _CurrentCatalogue, (packed,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_CurrentCatalogue":
        return _CurrentCatalogue(self.catalogue)  # a catalogue never changes, so it can be shared


class LogLinear(FilterableModel):
    """The model P(i) = exp(a_i) / Z, with a_i = (θ·x_i + b_i) / temperature, indexed once for any θ.

    Parameters
    ----------
    features
        The items x_i, shape (N, d). float16 and bfloat16 stay as they are, and any other type becomes float32.
    bias
        b_i, shape (N,). −inf makes an item impossible.
    ids
        N distinct strings or integers, in which every call speaks. The default is row numbers. If the labels of a
        pandas `features` or `bias` are these ids, it goes by label.
    attributes
        A data frame, or a dict of columns of shape (N,): text, numbers or booleans, for `match` and for a slate's
        rules. None and NaN are missing values. pandas columns go by label, as `bias` does.
    backend, options
        A backend's name and its options. "auto" is always exact or certified.
    typical_queries
        Shape (M, d). A few hundred make the index faster on queries like them, and never affect correctness.
        Only their mean and covariance are kept.
    threads
        The most that a call or the build uses. The default is every core that this process may use.
    copy
        By default the features are copied, unless they cannot change: a read-only map of a file, or an array that
        softdraw made. If such a file is later overwritten, every call is an error. False borrows any C-ordered array
        of these three types, which must then never change. True always copies.
    seed
        Seeds the index, and is saved with it. The default is fresh entropy. "certified" holds for queries that are
        chosen without knowing this seed.

    Examples
    --------
    >>> softdraw.LogLinear(np.eye(3), bias=[0, 0, -np.inf], ids=["a", "b", "c"])
    <LogLinear: 3 items of width 3, backend 'naive', exact>
    """

    @within_memory("building this model")
    def __init__(
        self,
        features: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        ids: Ids | None = None,
        attributes: Any = None,
        backend: str = "auto",
        options: Mapping[str, Any] | None = None,
        typical_queries: ArrayLike | None = None,
        threads: int | None = None,
        copy: bool | None = None,
        seed: int | np.random.Generator | None = None,
    ) -> None:
        given_features = features
        features, bias = rows_in_id_order(ids, features, bias)
        matrix, max_norm = checked_stored_features(features, as_copy(copy))
        borrowed_file = BorrowedFile.watch(matrix.matrix)
        n_rows, width = matrix.shape
        source = SourceFrame.of(ids, features, width)
        offsets = None if bias is None else as_bias(bias, n_rows)
        table = IdTable.checked(ids, n_rows)
        columns = {} if attributes is None else as_columns(attributes, ids, given_features, n_rows)
        moments = None
        if typical_queries is not None:
            typical_queries = in_dimension_order(typical_queries, "typical_queries", source.dimension_names)
            typical = as_queries(typical_queries, width, "typical_queries")[0].astype(np.float32)
            moments = QueryMoments.of(as_features(typical, "typical_queries"))
        context = BuildContext(
            seed=index_seed(seed), threads=thread_count(threads), options=as_options(options, backend)
        )
        base = IndexedRows.build(matrix, offsets, table, max_norm, backend, context, moments)
        base = dataclasses.replace(base, borrowed_file=borrowed_file, row_hashes=row_hashes(matrix))
        catalogue = Catalogue(base, attributes=Attributes(columns, attribute_digest(columns, table)))
        catalogue = catalogue.with_source(source)
        catalogue.fingerprint  # noqa: B018  (now, and not in the first request)
        self._start(catalogue, None, context.threads)

    def _start(self, catalogue: Catalogue, settings: Mapping[str, Any] | None, threads: int) -> None:
        self._shared = _CurrentCatalogue(catalogue)
        self._settings = settings
        self._settings_key = repr(settings)
        self._threads = threads

    def __copy__(self) -> "LogLinear":
        """Return a copy, at no cost: later changes to either model do not reach the other."""
        return model_of(self._shared.catalogue, self._settings, self._threads, type(self))

    def __len__(self) -> int:
        return len(self._shared.catalogue)

    def __repr__(self) -> str:
        return f"<LogLinear: {len(self)} items of width {self.width}, backend {self.backend!r}, {self.guarantee}>"

    @property
    def ids(self) -> Array:
        """The items' ids, shape (N,), read-only."""
        return self._shared.catalogue.ids

    @property
    def features(self) -> Array:
        """The items' features in the order of `ids`, read-only. A copy, if rows have changed since `compact`."""
        return self._shared.catalogue.features

    @property
    def bias(self) -> Float64:
        """The items' biases in the order of `ids`; zeros if none was given."""
        return self._shared.catalogue.bias

    @property
    def attributes(self) -> Mapping[str, Array]:
        """Each attribute's values in the order of `ids`, read-only. A missing number is NaN, and any other is None."""
        return self._shared.catalogue.attribute_values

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

    @property
    def fingerprint(self) -> str:
        """A hash of the items' rows, biases, ids and attributes, whatever their order, index or history."""
        return self._shared.catalogue.fingerprint

    def audit(self, queries: ArrayLike, *, temperature: float = 1.0) -> AuditReport:
        """Compare this model with the dense one: its error, and its speed just now.

        Parameters
        ----------
        queries
            Shape (B, d). Each costs a dense pass.
        temperature
            Divides the logits.

        Examples
        --------
        >>> softdraw.LogLinear(np.eye(3)).audit(np.eye(3)).max_tv
        0.0
        """
        return audit(self._current(), copy.copy(self).sample, queries, temperature)

    def tuned(
        self,
        queries: ArrayLike,
        max_tv: float = 0.005,
        *,
        temperature: float = 1.0,
        max_quantile_tv: float | None = None,
        quantile: float = 0.95,
    ) -> "LogLinear":
        """Return the fastest model over this index whose mean total variation on such queries is within `max_tv`.

        The result may be "approximate". It shares this model's catalogue, and sees its changes.

        Parameters
        ----------
        queries
            Shape (B, d). A few hundred suit the default limits, and too few to check the limits leave the model
            untuned, with a warning. On an approximate backend they are an error.
        max_tv
            The limit on the mean total variation from the softmax. If no settings keep to the limits, that is an error.
        temperature
            Divides the logits.
        max_quantile_tv, quantile
            A second limit, which the total variation of at least the share `quantile` of such queries keeps within.

        Examples
        --------
        >>> rows = np.random.default_rng(0).standard_normal((200, 8))
        >>> softdraw.LogLinear(rows).tuned(rows).guarantee  # the dense product has nothing to trade
        'exact'
        """
        limits = Limits.checked(max_tv, max_quantile_tv, quantile)
        fixed = copy.copy(self)  # so that another thread's changes do not disturb the trials
        best = best_settings(
            fixed._current(), lambda one: fixed._with_settings(one).sample, queries, limits, temperature
        )
        return self._with_settings(best)

    def add(self, ids: Ids, features: ArrayLike, bias: ArrayLike | None = None, *, attributes: Any = None) -> None:
        """Append items, which have their right probability at once.

        Parameters
        ----------
        ids
            Shape (n,): new ids, of the kind that the model has.
        features, bias
            Shapes (n, d) and (n,). The bias may be left out, and is then 0, only if the model's items have none.
        attributes
            As when the model was built, with n rows. The items have no value for an attribute that is left out.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(2))
        >>> model.add([7], [[1, 1]])
        >>> model.ids
        array([0, 1, 7])
        """
        self._change(lambda catalogue: changes.add(catalogue, ids, features, bias, attributes))

    def remove(self, ids: Ids) -> None:
        """Remove items. The others keep their ids and their order.

        Parameters
        ----------
        ids
            Shape (n,): ids that the model has.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(3))
        >>> model.remove([1])
        >>> model.ids
        array([0, 2])
        """
        self._change(lambda catalogue: changes.remove(catalogue, ids))

    def update(
        self, ids: Ids, features: ArrayLike | None = None, bias: ArrayLike | None = None, *, attributes: Any = None
    ) -> None:
        """Replace the features, the biases or the attributes of existing items, which keep their places in `ids`.

        Parameters
        ----------
        ids
            Shape (n,): ids that the model has.
        features, bias
            Shapes (n, d) and (n,). None keeps what the items have.
        attributes
            Some of the model's attributes, each with n values or one for all. Changing only these slows no query.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(2))
        >>> model.update([0], bias=[2.5])
        >>> model.bias
        array([2.5, 0. ])
        """
        self._change(lambda catalogue: changes.update(catalogue, ids, features, bias, attributes))

    def compact(self) -> None:
        """Rebuild the index over the current items. Other threads go on drawing meanwhile.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(3))
        >>> model.remove([1])
        >>> model.compact()
        >>> model.version
        2
        """
        self._change(rebuilding.compact)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the current version, with its changes and tuned settings, for `softdraw.load`.

        The ids, features and codes of removed items are left out. A search library's own files may keep a removed row
        until `compact`.

        Parameters
        ----------
        folder
            New, empty or a saved index. That index is replaced in one step, and stays whole if this fails or is killed.

        Examples
        --------
        >>> softdraw.LogLinear(np.eye(3)).save("index")
        """
        save(saving.parts_of(self._shared.catalogue, self._settings), folder)

    def _change(self, make_next: Callable[[Catalogue], Catalogue]) -> None:
        with self._shared.lock, within_memory("this change"):
            self._shared.catalogue.base.require_intact()
            following = make_next(self._shared.catalogue)
            if following is not self._shared.catalogue:
                self._shared.publish(rebuilding.tidied(following))

    def _with_settings(self, settings: dict[str, Any] | None) -> "LogLinear":
        other = model_of(self._shared.catalogue, copy.deepcopy(settings), self._threads, type(self))
        other._shared = self._shared
        return other

    def _where(self, wanted: StandingFilter) -> View:
        return LocalView(self._current, (), ())._where(wanted)

    def _current(self) -> RowSet:
        self._shared.catalogue.base.require_intact()
        rows = self._shared.row_sets.get(self._settings_key)
        if rows is None:
            with self._shared.first_request:
                row_sets = self._shared.row_sets
                rows = row_sets.get(self._settings_key) or RowSet(self._shared.catalogue, self._settings, self._threads)
                rows.prepare()
                row_sets[self._settings_key] = rows
        return rows


def current_rows(model: LogLinear) -> RowSet:
    """Return a model's rows as they are now. Its later changes do not reach them."""
    return model._current()


def with_dimension_names(model: LogLinear, names: tuple[str, ...] | None) -> LogLinear:
    """Return a copy of a model that knows the names of its features' columns, as one built from a DataFrame does."""
    rows = current_rows(model)
    return model_of(rows.catalogue.with_source(SourceFrame(None, names)), rows.settings, rows.threads)


def model_of(
    catalogue: Catalogue, settings: Mapping[str, Any] | None, threads: int, kind: type[LogLinear] = LogLinear
) -> LogLinear:
    """Return a new model that starts from a catalogue."""
    model = object.__new__(kind)
    model._start(catalogue, settings, threads)
    return model
