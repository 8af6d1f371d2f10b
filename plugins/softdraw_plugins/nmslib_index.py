"""NMSLIB's HNSW graph as a backend."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from softdraw import CandidateIndex
from softdraw.plugin import Array, Float32, InputError, generator
from softdraw.plugin.provisional import row_chunks
from softdraw_plugins.native_calls import in_fresh_thread, quiet_stderr
from softdraw_plugins.option_checks import check_at_most, check_counts
from softdraw_plugins.scan_budget import graph_beam

with quiet_stderr(rb"Your CPU supports|For maximum performance|pip install --no-binary"):
    import nmslib

_FILE = "index.nmslib"


class NmslibIndex(CandidateIndex):
    """Candidates from an HNSW graph under the negated inner product. Some rows may be out of the graph's reach."""

    default_options: ClassVar[Mapping[str, Any]] = {
        "M": 16,
        "efConstruction": 100,
        "efSearch": None,
        "parallel_build": False,
    }
    efforts = (0.5, 1.0, 2.0, 4.0, 16.0, 64.0)
    library_version = nmslib.__version__
    min_width = 4

    def validate_options(self) -> None:
        check_counts(self.options, self.default_options, M=2, efConstruction=1, efSearch=1)
        check_at_most(self.options, "M", 1024)
        if not isinstance(parallel := self.options["parallel_build"], bool):
            raise InputError(f"option parallel_build must be true or false, not {parallel!r}")

    def create(self, rows: Float32) -> None:
        index = nmslib.init(method="hnsw", space="negdotprod")
        # NMSLIB takes no seed, so ours chooses the order of insertion.
        order = generator(self.context.seed, "nmslib").permutation(len(rows))
        for chunk in row_chunks(*rows.shape):
            index.addDataPointBatch(rows[order[chunk]], ids=order[chunk].astype(np.int32))
        parameters = {
            "M": self.options["M"],
            "efConstruction": min(self.options["efConstruction"], self.n_rows),
            "indexThreadQty": int(self.context.threads) if self.options["parallel_build"] else 1,
            "skip_optimized_index": 1,  # once loaded, the optimised form saves as an empty file
        }
        # Each new thread starts NMSLIB's generator from the same state.
        in_fresh_thread(lambda: index.createIndex(parameters))
        self._index = index
        self._beam = _SharedBeam(index)

    def candidates(self, queries: Float32, k: int, effort: float) -> list[Array]:
        with self._beam.held_at(graph_beam(self.n_rows, k, effort, self.options["efSearch"])):
            return [rows for rows, _ in self._index.knnQueryBatch(queries, k=k, num_threads=1)]

    def write(self, folder: Path) -> None:
        self._index.saveIndex(str(folder / _FILE), save_data=True)

    def read(self, folder: Path) -> None:
        index = nmslib.init(method="hnsw", space="negdotprod")
        try:
            index.loadIndex(str(folder / _FILE), load_data=True)
        except RuntimeError as error:
            raise InputError(f"NMSLIB cannot read {folder / _FILE}: {' '.join(str(error).split())}") from None
        self._index = index
        self._beam = _SharedBeam(index)


class _SharedBeam:
    """NMSLIB keeps ef on the index. Searches that want the same ef run together; others wait their turn."""

    def __init__(self, index: Any) -> None:
        self._index = index
        self._by_process: dict[int, _Turns] = {}

    @contextlib.contextmanager
    def held_at(self, beam: int) -> Iterator[None]:
        # A forked child starts afresh: it would wait for ever on the searches of its parent's other threads.
        turns = self._by_process.get(os.getpid()) or self._by_process.setdefault(os.getpid(), _Turns())
        with turns.queue, turns.changed:
            if turns.beam != beam:
                turns.changed.wait_for(lambda: turns.searching == 0)
                # From ef = 1,000 NMSLIB would switch to an algorithm that finds fewer rows.
                self._index.setQueryTimeParams({"efSearch": beam, "algoType": "v1merge"})
                turns.beam = beam
            turns.searching += 1
        try:
            yield
        finally:
            with turns.changed:
                turns.searching -= 1
                turns.changed.notify_all()


class _Turns:
    def __init__(self) -> None:
        self.queue = threading.Lock()  # held while waiting, so that newcomers cannot starve the waiter
        self.changed = threading.Condition()
        self.beam = self.searching = 0
