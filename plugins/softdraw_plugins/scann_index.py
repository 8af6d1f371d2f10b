"""ScaNN as a backend: a k-means partition, scanned through 4-bit codes."""

import importlib.metadata
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scann import scann_ops_pybind

from softdraw import CandidateIndex
from softdraw.plugin import Float32, InputError, Int64, derive_seed
from softdraw_plugins.native_calls import quiet_stderr
from softdraw_plugins.option_checks import check_counts
from softdraw_plugins.scan_budget import cells_to_probe, rows_to_rescore

_LOG_LINES = rb"WARNING: All log messages before absl|[IW]\d{4} [\d:.]+ +\d+ \w+\.(cc|h|inc):\d+\]"
_PICKLED_IDS = "scann_docids.pkl"
_MIN_ROWS_A_LEAF = 40
_TRAINING_ROWS_A_LEAF = 64
_CODEBOOK_TRAINING_ROWS = 10_000


class ScannIndex(CandidateIndex):
    """Candidates from ScaNN's tree and asymmetric hashing.

    ScaNN's own reordering is left out: it would keep a second copy of the rows to compute scores that
    `CandidateIndex` computes anyway, and its count would cap the number of results.
    """

    default_options: ClassVar[Mapping[str, Any]] = {
        "num_leaves": None,
        "leaves_to_search": None,
        "dimensions_per_block": 2,
        "k_factor": 2,
    }
    library_version = importlib.metadata.version("scann")

    def validate_options(self) -> None:
        minimums = {"num_leaves": 1, "leaves_to_search": 1, "dimensions_per_block": 1, "k_factor": 1}
        check_counts(self.options, self.default_options, **minimums)

    def create(self, rows: Float32) -> None:
        leaves = self._leaves()
        builder = scann_ops_pybind.builder(rows, 1, "dot_product")
        builder.tree(
            leaves,
            1,
            training_sample_size=min(self.n_rows, max(_CODEBOOK_TRAINING_ROWS, _TRAINING_ROWS_A_LEAF * leaves)),
            min_partition_size=1,
            spherical=True,
            random_init=False,  # the random start ignores the seed
        )
        builder.score_ah(
            min(self.options["dimensions_per_block"], self.width), training_sample_size=_CODEBOOK_TRAINING_ROWS
        )
        seed = derive_seed(self.context.seed, "scann") % 2**30
        config = builder.create_config().replace("partitioning {", f"partitioning {{ clustering_seed: {seed}", 1)
        try:
            with quiet_stderr(_LOG_LINES):
                self._adopt(scann_ops_pybind.create_searcher(rows, config, self.context.threads))
        except RuntimeError as error:
            raise InputError(f"ScaNN cannot index these rows: {' '.join(str(error).split())}") from None

    def candidates(self, queries: Float32, k: int, effort: float) -> Int64:
        count = rows_to_rescore(self.n_rows, k, effort, self.options["k_factor"])
        leaves = cells_to_probe(self.n_rows, self._leaves(), k, effort, self.options["leaves_to_search"])
        rows, estimates = self._searcher.search_batched(queries, count, count, leaves)
        return np.where(np.isnan(estimates), -1, rows.astype(np.int64))  # ScaNN pads with row 0 and NaN

    def write(self, folder: Path) -> None:
        self._searcher.serialize(str(folder), relative_path=True)

    def read(self, folder: Path) -> None:
        if (folder / _PICKLED_IDS).exists():
            raise InputError(f"{folder} holds {_PICKLED_IDS}, which ScaNN would unpickle; softdraw never writes it")
        try:
            with quiet_stderr(_LOG_LINES):
                self._adopt(scann_ops_pybind.load_searcher(str(folder), assets_backcompat_shim=False))
        except (RuntimeError, IndexError, ValueError) as error:
            raise InputError(f"ScaNN cannot read {folder}: {' '.join(str(error).split())}") from None

    def _leaves(self) -> int:
        default = min(round(math.sqrt(self.n_rows)), self.n_rows // _MIN_ROWS_A_LEAF)
        return int(min(self.options["num_leaves"] or default, self.n_rows))

    def _adopt(self, searcher: Any) -> None:
        # Freeing a searcher that has a thread pool hangs a forked child. `search_batched` needs no pool.
        searcher.set_num_threads(0)
        self._searcher = searcher
