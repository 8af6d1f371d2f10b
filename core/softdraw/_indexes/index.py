"""The interface of a backend: an index for maximum inner product search (MIPS)."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.results import Guarantee
from softdraw._base.types import Float32, Float64, Int64

if TYPE_CHECKING:
    from softdraw._race.bounds import Bounds


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a backend promises besides its class's `guarantee`. The conformance suite tests every field.

    Attributes
    ----------
    exact
        `search` returns the true top k, up to float rounding, whatever the options. It follows from
        `guarantee = "exact"` on the class, so a descriptor need not say it.
    bounds
        The index bounds every row itself. It follows too, for a `BoundedIndex` or a class that defines `bounds`.
    dense
        The index is the dense product: exact, with nothing to build or save. Callers that have the rows may skip it.
    checks_files
        `load` checks the shape of every array that it reads, and the range of every number that it uses as a position.
        `softdraw.load(verify=False)` may then skip the checksums of its large files.
    repeatable
        Two builds with the same rows, options and seed give the same answers.
    additive_error, miss_rate
        A declared c and δ: with `check_options`, the best row found scores at most c below the true maximum on
        all but a share δ of queries. If c is None, the suite measures it on held-out queries. A certified class
        implies c = 0 and δ = 1e-6.
    check_options
        The build options with which the suite tests the approximation theorems.

    Examples
    --------
    >>> softdraw.Capabilities(additive_error=0.5, miss_rate=0.01).exact
    False
    """

    exact: bool = False
    bounds: bool = False
    dense: bool = False
    checks_files: bool = False
    repeatable: bool = True
    additive_error: float | None = None
    miss_rate: float = 0.0
    check_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class BuildContext:
    """All that a build is told besides the rows. Later releases may add fields.

    Attributes
    ----------
    seed
        The source of all the build's randomness.
    threads
        The most threads that a build or a search may use.
    options
        The user's options for this backend, as JSON values.
    typical_queries
        Float32, shape (M, d), or None. A model gives stand-ins with the mean and covariance of its user's queries.

    Examples
    --------
    >>> softdraw.BuildContext(options={"depth": 3}).options
    {'depth': 3}
    """

    seed: int = 0
    threads: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)
    typical_queries: Float32 | None = None

    def with_defaults(self, **defaults: Any) -> dict[str, Any]:
        """Return the options laid over `defaults`. An option with no default is an error.

        Parameters
        ----------
        **defaults
            Every option that the backend takes, with its default.

        Examples
        --------
        >>> softdraw.BuildContext(options={"depth": 3}).with_defaults(depth=1, leaves=8)
        {'depth': 3, 'leaves': 8}
        """
        if unknown := sorted(set(self.options) - set(defaults)):
            raise InputError(f"options has unknown key {unknown[0]!r}; this backend takes {sorted(defaults) or 'none'}")
        return defaults | dict(self.options)


def as_options(options: Any, backend: str) -> dict[str, Any]:
    """Return a copy of a backend's options as JSON values, so that they can be saved."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise InputError(f"options must be a dict, not a {type(options).__name__}")
    if options and backend == "auto":
        raise InputError('options belong to one backend: name it, in place of backend="auto"')
    try:
        return dict(json.loads(json.dumps(dict(options), default=np.generic.item, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise InputError(f"options must hold only text, finite numbers, booleans, lists and dicts: {error}") from None


class Neighbors(NamedTuple):
    """Search results of shape (B, k), best first. Places that the index could not fill hold row −1 and score −inf.

    Attributes
    ----------
    rows
        Row numbers, int64.
    scores
        Their inner products with the query, float32.

    Examples
    --------
    >>> rows, scores = softdraw.Neighbors(np.array([[2, -1]]), np.float32([[0.5, -np.inf]]))
    >>> rows[scores > -np.inf]
    array([2])
    """

    rows: Int64
    scores: Float32


class MIPSIndex(ABC):
    """An immutable index that finds, for a query q, the rows x with the largest q·x.

    Models check their input first, so these methods get finite, C-ordered float32 matrices of the right width,
    which they must not modify. `search` may be called from several threads at once.

    Attributes
    ----------
    guarantee
        A subclass sets it to "exact" if `search` always returns the true top k. Otherwise draws are approximate.

    Examples
    --------
    >>> from softdraw.plugin import find_descriptor, load_target
    >>> index = load_target(find_descriptor("naive")).build(np.eye(3, dtype=np.float32), softdraw.BuildContext())
    >>> index.with_settings(index.search_settings()[0]).search(np.float32([[1, 3, 2]]), 2).rows
    array([[1, 2]])
    """

    guarantee: ClassVar[Guarantee]

    @classmethod
    @abstractmethod
    def build(cls, features: Float32, context: BuildContext) -> Self:
        """Index `features`, shape (N, d). The index may keep a reference to them: they never change."""

    @abstractmethod
    def search(self, queries: Float32, k: int) -> Neighbors:
        """Return the k best rows for each of `queries`, shape (B, d), with their inner products. k may exceed N."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the index, without the features and without pickle, into an empty folder that exists."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, features: Float32, context: BuildContext) -> Self:
        """Open what `save` wrote, given the features, options and seed of the build. The folder may have moved."""

    def search_settings(self) -> list[dict[str, Any]]:
        """List the settings, as JSON values, among which `LogLinear.tuned` may choose, roughly cheapest first."""
        return [{}]

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return an index that shares this one's data and searches with one of `search_settings`."""
        if settings:
            raise InputError(f"{type(self).__name__} has no search settings, but got {sorted(settings)}")
        return self

    reads_stored_features: ClassVar[bool] = False
    """Provisional: whether `build` and `load` take a `StoredFeatures` too, so that half precision is not widened."""

    def without(self, rows: Int64) -> Self | None:
        """Return the index to use and save once the model has removed `rows`, which are in order; or None.

        Returning an index promises that `load` still works when the features of those rows have been replaced by
        others, as they are in a saved folder. Its files should hold as little of the rows as they can. With None, the
        default, a model that has removed rows builds a new index whenever it is saved or pickled.
        """
        return None

    def bounds(self, bias: Float64 | None) -> "Bounds":
        """Return the source of this index's own envelopes. Provisional.

        Any other index gets its envelope from `search`: the top k rescored, and one flat bound for the rest.
        """
        raise NotImplementedError(f"{type(self).__name__} has no bounds of its own")

    @classmethod
    def _definition_fault(cls) -> str | None:
        """Say what the class lacks besides its abstract methods, if anything. The registry then refuses it."""
        return None
