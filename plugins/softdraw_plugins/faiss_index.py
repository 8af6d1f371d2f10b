"""Faiss as a backend: an inverted file by default, or any factory string that supports the inner product."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import faiss
import numpy as np

from softdraw import CandidateIndex
from softdraw.plugin import Float32, InputError, Int64, derive_seed
from softdraw_plugins.native_calls import in_fresh_thread, quiet_stderr
from softdraw_plugins.option_checks import check_counts
from softdraw_plugins.scan_budget import cells_to_probe, graph_beam, rows_to_rescore

_FILE = "index.faiss"
_FEW_POINTS_WARNING = rb"WARNING clustering \d+ points"
_MIN_ROWS_A_CELL = 39
_TRAINING_ROWS_A_CELL = 64


class FaissIndex(CandidateIndex):
    """Candidates from `faiss.index_factory`, always under the inner product."""

    default_options: ClassVar[Mapping[str, Any]] = {
        "factory": "IVF{nlist},Flat",
        "nlist": None,
        "nprobe": None,
        "efConstruction": 100,
        "efSearch": None,
        "k_factor": 4,
    }
    library_version = faiss.__version__

    def validate_options(self) -> None:
        check_counts(self.options, self.default_options, nlist=1, nprobe=1, efConstruction=1, efSearch=1, k_factor=1)
        factory = self.options["factory"]
        if not isinstance(factory, str):
            raise InputError(f"option factory must be a Faiss factory string such as 'HNSW32', not {factory!r}")
        if self.options["nlist"] is not None and "{nlist}" not in factory:
            raise InputError(f"option nlist needs a factory string that holds '{{nlist}}', not {factory!r}")
        if re.search(r"(IVF|Q|HNSW|NSG|\dx)0+(?!\d)|HNSW1(?!\d)", factory):  # Faiss does not check these
            raise InputError(f"option factory {factory!r} has a count that is too small")
        if any(isinstance(layer, faiss.IndexHNSW | faiss.IndexNSG) for layer in _layers(self._untrained())):
            self.min_width = 4

    def create(self, rows: Float32) -> None:
        index = self._untrained()
        for layer in _layers(index):
            self._configure(layer)
        rows = _padded(rows, index.d)

        def fill() -> None:
            faiss.omp_set_num_threads(self.context.threads)
            with quiet_stderr(_FEW_POINTS_WARNING):
                index.train(rows)
            if isinstance(index, faiss.IndexIDMap):
                index.add_with_ids(rows, np.arange(len(rows)))
            else:
                index.add(rows)

        try:
            # After a fork, OpenMP hangs on the pool that the calling thread had in the parent.
            in_fresh_thread(fill)
        except RuntimeError as error:
            raise InputError(f"Faiss cannot build {self._factory()!r} on {len(rows)} rows: {_cause(error)}") from None
        self._adopt(index)

    def candidates(self, queries: Float32, k: int, effort: float) -> Int64:
        count = rows_to_rescore(self.n_rows, k, effort, self.options["k_factor"]) if self._estimates else k
        parameters = self._parameters(k, count, effort)
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)  # for this thread only; with more, a search would hang after a fork
        try:
            rows: Int64 = self._index.search(_padded(queries, self._index.d), count, params=parameters[-1])[1]
        finally:
            faiss.omp_set_num_threads(threads)
        return rows

    def write(self, folder: Path) -> None:
        # Python opens the file, as Faiss cannot open a non-ASCII path on Windows.
        with (folder / _FILE).open("wb") as file:
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(file.write))

    def read(self, folder: Path) -> None:
        try:
            with (folder / _FILE).open("rb") as file:
                index = faiss.read_index(faiss.PyCallbackIOReader(file.read))
        except RuntimeError as error:
            raise InputError(f"Faiss cannot read {folder / _FILE}: {_cause(error)}") from None
        if index.metric_type != faiss.METRIC_INNER_PRODUCT or index.ntotal != self.n_rows or index.d < self.width:
            raise InputError(f"{folder / _FILE} is not an inner-product index of these features")
        self._adopt(index)

    def _factory(self) -> str:
        default = min(round(2 * math.sqrt(self.n_rows)), self.n_rows // _MIN_ROWS_A_CELL)
        nlist = max(1, min(self.options["nlist"] or default, self.n_rows))
        return str(self.options["factory"]).replace("{nlist}", str(nlist))

    def _untrained(self) -> Any:
        factory = self._factory()
        # A product quantiser splits the columns into equal blocks.
        blocks = math.lcm(*map(int, re.findall(r"(?:PQ|PRQ|PLSQ)(\d+)", factory)))
        try:
            index = faiss.index_factory(math.ceil(self.width / blocks) * blocks, factory, faiss.METRIC_INNER_PRODUCT)
        except (RuntimeError, OverflowError, TypeError) as error:
            raise InputError(f"option factory {factory!r} is not an inner-product index: {_cause(error)}") from None
        if any(layer.metric_type != faiss.METRIC_INNER_PRODUCT for layer in _layers(index)):
            raise InputError(f"option factory {factory!r} is not an inner-product index: Faiss gives it another metric")
        return index

    def _configure(self, layer: Any) -> None:
        seed = derive_seed(self.context.seed, "faiss") % 2**30
        if isinstance(layer, faiss.IndexIVF):
            layer.cp.seed = seed
            layer.cp.max_points_per_centroid = _TRAINING_ROWS_A_CELL
        if isinstance(layer, faiss.IndexHNSW):
            layer.hnsw.efConstruction = min(self.options["efConstruction"], self.n_rows)
        if hasattr(layer, "pq"):
            layer.pq.cp.seed = seed
        if hasattr(layer, "do_polysemous_training"):  # slow, and only for a kind of search that is never used here
            layer.do_polysemous_training = False

    def _adopt(self, index: Any) -> None:
        # The outermost index owns the inner ones, which would dangle without it.
        self._index = index
        self._layers = _layers(index)
        plain = (faiss.IndexFlat, faiss.IndexIVFFlat, faiss.IndexHNSWFlat, faiss.IndexNSGFlat, faiss.IndexIDMap)
        self._estimates = not all(isinstance(layer, plain) for layer in self._layers)

    def _parameters(self, k: int, count: int, effort: float) -> list[Any]:
        """Return one search's parameters, outermost last. Each points to the one before without keeping it alive."""
        chain: list[Any] = [None]
        for layer in reversed(self._layers):
            if isinstance(layer, faiss.IndexIVF):
                nprobe = cells_to_probe(self.n_rows, layer.nlist, k, effort, self.options["nprobe"])
                outer = faiss.SearchParametersIVF(nprobe=nprobe)
                if isinstance(faiss.downcast_index(layer.quantizer), faiss.IndexHNSW):
                    chain.append(faiss.SearchParametersHNSW(efSearch=graph_beam(layer.nlist, nprobe, 1.0, None)))
                    outer.quantizer_params = chain[-1]
            elif isinstance(layer, faiss.IndexHNSW):
                beam = graph_beam(self.n_rows, k, effort, self.options["efSearch"])
                outer = faiss.SearchParametersHNSW(efSearch=max(beam, count))
            elif isinstance(layer, faiss.IndexRefine) and chain[-1] is not None:
                # `count` holds the extra rows already.
                outer = faiss.IndexRefineSearchParameters(k_factor=1, base_index_params=chain[-1])
            elif isinstance(layer, faiss.IndexPreTransform) and chain[-1] is not None:
                outer = faiss.SearchParametersPreTransform(index_params=chain[-1])
            else:
                continue
            chain.append(outer)
        return chain


def _layers(index: Any) -> list[Any]:
    """List an index and those that it wraps, outermost first."""
    if isinstance(index, faiss.IndexRefine):
        return [index, *_layers(faiss.downcast_index(index.base_index))]
    if isinstance(index, faiss.IndexPreTransform | faiss.IndexIDMap):
        return [index, *_layers(faiss.downcast_index(index.index))]
    return [index]


def _padded(matrix: Float32, width: int) -> Float32:
    return matrix if matrix.shape[1] == width else np.pad(matrix, ((0, 0), (0, width - matrix.shape[1])))


def _cause(error: Exception) -> str:
    """Drop the C++ signature, source position and assertion that start Faiss's messages."""
    return re.sub(r"^Error in .*? at \S+:\d+: (Error: '.*?' failed: )?", "", " ".join(str(error).split()))
