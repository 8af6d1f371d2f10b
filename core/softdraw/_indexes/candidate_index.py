"""A base class that turns any search library into a backend: the library proposes rows, and softdraw does the rest."""

import copy
import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from softdraw._base.errors import InputError, PluginError
from softdraw._base.threads import blas_threads, map_threads
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import as_count, as_features, as_non_negative
from softdraw._indexes.dense_search import dense_search, padding, search_arguments
from softdraw._indexes.index import BuildContext, MIPSIndex, Neighbors
from softdraw._indexes.rescoring import best_rows, distinct_rows
from softdraw._indexes.standard_rows import outlying_rows, standard_rows
from softdraw._race.row_filter import is_among
from softdraw._storage.checksums import describe_files, verify_files
from softdraw._storage.manifest import checked_format, read_json, write_json
from softdraw._storage.record import Field, checked_fields, wrong_field

_MANIFEST = "candidate_index.json"
_FORMAT = 1
_FIELDS = {
    "library_version": Field(str),
    "shape": Field(list),
    "settings": Field(dict),
    "indexed": Field(bool),
    "outliers": Field(list),
    "files": Field(dict),
}
# Libraries cannot train on a handful of rows, and the dense product is quicker there anyway.
_MAX_DENSE_ROWS = 256
_RETRY_FACTORS = (1, 4, 16)
_QUERIES_AT_ONCE = 64
_MAX_EFFORT = 1e9


class CandidateIndex(MIPSIndex):
    """An approximate `MIPSIndex` over a library that proposes candidate rows.

    A subclass supplies `create`, `candidates`, `write` and `read`. This class does what every library needs:

    - It checks rows, queries and k before the library sees them.
    - The library indexes (x − mean row) / s, where s makes the mean squared length 1, and gets queries of length 1.
      Neither changes which rows are best. Up to √N far outliers are indexed as zeros, and are always candidates.
    - Padding and repeats are dropped from the candidates, and the rest are scored from the original rows. A query
      with fewer than k is retried with more effort, then answered by the dense product. So `search` always returns
      min(k, N) distinct rows with their true scores, though not always the best ones.
    - Empty batches, zero queries, at most 256 rows, identical rows and k ≥ N/2 never reach the library.
    - Batches are spread over `context.threads` threads.
    - Saved files are verified by size and checksum before the library reads them.

    The one search setting, `effort`, is also a build option. It multiplies the work of a search; 1 is the default.

    Parameters
    ----------
    features
        The rows, shape (N, d).
    context
        The options, seed and threads of the build.

    Attributes
    ----------
    default_options
        Set by the subclass: its build options, with their defaults.
    efforts
        Set by the subclass, if these do not suit: the efforts among which `LogLinear.tuned` chooses.
    library_version
        Set by the subclass. An index that was saved under another version is rebuilt on loading, with a warning.
    min_width
        Set by the subclass: narrower rows are searched by the dense product. Graphs need about 4 columns.
    options
        The user's options laid over `default_options`.
    context
        The build's seed and thread count.
    n_rows, width
        N and d.

    Examples
    --------
    >>> class EveryRow(softdraw.CandidateIndex):
    ...     def create(self, rows): ...
    ...     def write(self, folder): ...
    ...     def read(self, folder): ...
    ...     def candidates(self, queries, k, effort):
    ...         return [np.arange(self.n_rows) for _ in queries]
    >>> index = EveryRow.build(np.eye(300, dtype=np.float32), softdraw.BuildContext())
    >>> index.search(np.arange(300, dtype=np.float32)[None], 2).rows
    array([[299, 298]])
    """

    default_options: ClassVar[Mapping[str, Any]] = {}
    efforts: ClassVar[Sequence[float]] = (0.25, 1.0, 2.0, 4.0, 8.0, 32.0)
    library_version: ClassVar[str] = ""
    min_width: int = 1

    def __init__(self, features: Float32, context: BuildContext) -> None:
        """Check the arguments. Until `build` or `load` gives it the library's index, it searches densely."""
        self._features = as_features(features)
        self.n_rows, self.width = self._features.shape
        self.context = context
        self.options = context.with_defaults(**{"effort": 1.0, **self.default_options})
        self._effort = _as_effort(self.options["effort"])
        self._threads = as_count(context.threads, "threads")
        self._indexed = False
        self._outliers = np.empty(0, np.int64)
        self._removed = np.empty(0, np.int64)
        self.validate_options()

    def validate_options(self) -> None:
        """Raise an `InputError` for a bad value in `self.options`. It runs before every build and load."""

    @abstractmethod
    def create(self, rows: Float32) -> None:
        """Build the library's index, and keep it on `self`. `rows`, shape (N, d), is a copy to keep or change."""

    @abstractmethod
    def candidates(self, queries: Float32, k: int, effort: float) -> Iterable[Array]:
        """Return an array of row numbers for each of `queries`, shape (B, d), that likely holds its best k.

        The arrays may have any length and order. Repeats and numbers outside 0 to N − 1 are ignored. Work should
        grow with both k and `effort`. Use one thread, and expect calls from several threads at once.
        """

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Write the library's index into an empty folder, without pickle."""

    @abstractmethod
    def read(self, folder: Path) -> None:
        """Read what `write` wrote, and keep it on `self`. The folder may be deleted afterwards."""

    @classmethod
    def build(cls, features: Float32, context: BuildContext) -> Self:
        """Index `features`, shape (N, d). It calls `create`, unless the dense product would do as well."""
        index = cls(features, context)
        index._create_if_useful()
        return index

    def search(self, queries: Float32, k: int) -> Neighbors:
        """Return min(k, N) distinct rows for each of `queries`, shape (B, d), with their true scores. Approximate."""
        queries, k = search_arguments(queries, k, self.width)
        if not self._indexed or 2 * k >= self.n_rows:
            return self._dense_search(queries, k)
        found = padding(len(queries), k)
        exact = queries.astype(np.float64)
        is_zero = ~queries.any(axis=1)
        found.rows[is_zero] = np.arange(k)
        found.scores[is_zero] = 0.0
        pending = np.flatnonzero(~is_zero)
        step = max(1, min(_QUERIES_AT_ONCE, math.ceil(len(pending) / self._threads)))
        parts = [pending[start : start + step] for start in range(0, len(pending), step)]
        left = map_threads(lambda part: self._fill(found, exact, part), parts, self._threads)
        if short := [position for part in left for position in part]:
            found.rows[short], found.scores[short] = self._dense_search(queries[short], k)
        return found

    def search_settings(self) -> list[dict[str, Any]]:
        """List one setting for each of `efforts`, or only the empty one if the library is not in use."""
        return [{"effort": effort} for effort in self.efforts] if self._indexed else [{}]

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return an index that shares this one's data and searches with `settings["effort"]`."""
        if unknown := sorted(set(settings) - {"effort"}):
            raise InputError(f"settings has unknown key {unknown[0]!r}; this backend takes ['effort']")
        changed = copy.copy(self)
        changed._effort = _as_effort(settings.get("effort", self._effort))
        return changed

    def without(self, rows: Int64) -> Self:
        """Return an index that drops `rows` from the candidates. The library's own files may still hold them."""
        changed = copy.copy(self)
        changed._removed = rows
        return changed

    def save(self, folder: Path) -> None:
        """Call `write` on `folder`, which must exist and be empty, and record the files' checksums."""
        folder = Path(folder).absolute()
        if not folder.is_dir() or any(folder.iterdir()):
            raise InputError(f"{folder} must be an empty folder that exists")
        if self._indexed:
            self.write(folder)
        manifest = {
            "format": _FORMAT,
            "library_version": self.library_version,
            "shape": [self.n_rows, self.width],
            "settings": {"effort": self._effort},
            "indexed": self._indexed,
            "outliers": self._outliers.tolist(),
            "files": describe_files(folder),
        }
        write_json(folder / _MANIFEST, manifest)

    @classmethod
    def load(cls, folder: Path, features: Float32, context: BuildContext) -> Self:
        """Verify the files in `folder` and call `read`. `features` and `context` must be those of the build."""
        folder = Path(folder).absolute()
        index = cls(features, context)
        manifest = _read_manifest(folder / _MANIFEST)
        if manifest["shape"] != (shape := [index.n_rows, index.width]):
            raise InputError(f"{folder} indexes features of shape {manifest['shape']}, not {shape}")
        verify_files(folder, manifest["files"])
        if manifest["indexed"] and manifest["library_version"] != cls.library_version:
            # A library may still read an older file, yet decode it differently.
            warnings.warn(
                f"{folder} was saved with version {manifest['library_version']} of its search library, and this is "
                f"{cls.library_version}: rebuilding the index. Save it again to avoid the wait.",
                stacklevel=2,
            )
            index._create_if_useful()
        elif manifest["indexed"]:
            index.read(folder)
            index._indexed = True
            index._outliers = np.array(manifest["outliers"], np.int64)
        return index.with_settings(manifest["settings"])

    def _create_if_useful(self) -> None:
        if self.n_rows <= _MAX_DENSE_ROWS or self.width < self.min_width:
            return
        self._outliers = outlying_rows(self._features)
        if (rows := standard_rows(self._features, self._outliers)) is not None:
            with blas_threads(self._threads):
                self.create(rows)
            self._indexed = True

    def _dense_search(self, queries: Float32, k: int) -> Neighbors:
        with blas_threads(self._threads):
            found = dense_search(self._features, queries, k + len(self._removed))
        if not len(self._removed):
            return found
        is_removed = np.isin(found.rows, self._removed)
        found.rows[is_removed] = -1
        found.scores[is_removed] = -np.inf
        kept = np.argsort(is_removed, axis=1, kind="stable")[:, :k]
        return Neighbors(np.take_along_axis(found.rows, kept, 1), np.take_along_axis(found.scores, kept, 1))

    def _fill(self, found: Neighbors, queries: Float64, positions: Int64) -> list[int]:
        """Write the answers to the queries at `positions` into `found`. Return the positions that came up short."""
        k = found.rows.shape[1]
        pending = positions.tolist()
        for factor in _RETRY_FACTORS:
            asked = pending
            pending = []
            units = queries[asked]
            units /= np.sqrt(np.einsum("ij,ij->i", units, units))[:, None]
            n_answers = 0
            for candidates in self.candidates(units.astype(np.float32), k, self._effort * factor):
                if (n_answers := n_answers + 1) > len(asked):
                    break
                position = asked[n_answers - 1]
                rows = distinct_rows(candidates, self._outliers, self.n_rows)
                if len(self._removed):
                    rows = rows[~is_among(rows, self._removed)]
                if len(rows) < k:
                    pending.append(position)
                else:
                    found.rows[position], found.scores[position] = best_rows(self._features, rows, queries[position], k)
            if n_answers != len(asked):
                raise PluginError(f"{type(self).__name__}.candidates must return one array for each query")
            if not pending:
                break
        return list(pending)


def _as_effort(value: Any) -> float:
    if not 0 < (effort := as_non_negative(value, "effort")) <= _MAX_EFFORT:
        raise InputError(f"effort must be above 0 and at most {_MAX_EFFORT:g}, not {value!r}")
    return effort


def _read_manifest(path: Path) -> dict[str, Any]:
    content = read_json(path)
    checked_format(content.get("format"), _FORMAT, path)
    manifest = checked_fields(content, _FIELDS, path)
    if not all(type(row) is int and 0 <= row < 2**63 for row in manifest["outliers"]):
        raise wrong_field("outliers", path)
    return manifest
