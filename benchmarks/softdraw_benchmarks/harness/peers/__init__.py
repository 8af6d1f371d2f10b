"""What a user would serve requests with instead of softdraw or NumPy. Both peers are approximate."""

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

from softdraw._base.types import Float64, Int64
from softdraw._registry.descriptors import Plugin
from softdraw_benchmarks.harness import contestants
from softdraw_benchmarks.harness.contestants.top_k import FaissTopK
from softdraw_benchmarks.harness.standing_filter import StandingFilter, Users
from softdraw_benchmarks.workload import Workload

# Returns the slates and their slots' log-probabilities, each of shape (B, slots).
Server: TypeAlias = Callable[[Users], tuple[Int64, Float64]]


class Peer(NamedTuple):
    name: str
    label: str
    library: str  # both the module and the extra that installs it


FAISS = Peer(name="faiss-selector", label="Faiss with a selector", library="faiss")
BFLOAT16 = Peer(name="torch-bfloat16", label="PyTorch in bfloat16", library="torch")
NAMES = (FAISS.name, BFLOAT16.name)


class Peers:
    """Makes each peer ready for a standing filter. A library is imported only when its peer runs."""

    def __init__(self, workload: Workload, threads: int, seed: int, skipped: Collection[str] = ()) -> None:
        self._workload = workload
        self._threads = threads
        self._seed = seed
        self._skipped = skipped

    def absence(self, peer: Peer) -> dict[str, str] | None:
        """Return the status of a peer that will not run, or None if it will."""
        if peer.name in self._skipped:
            return {"status": "skipped"}
        needs = Plugin(peer.name, f"{__name__}:Peers", requires=(peer.library,), extra=peer.library)
        hint = contestants.lacking(needs)
        return None if hint is None else {"status": "missing", "detail": hint}

    def server(self, peer: Peer, standing: StandingFilter) -> Server:
        if peer == FAISS:
            from softdraw_benchmarks.harness.peers.faiss_selector import FaissSelector

            return FaissSelector(self._faiss_index, standing.rows, self._seed).slates
        from softdraw_benchmarks.harness.peers.torch_bfloat16 import Bfloat16Softmax

        allowed = standing.allowed
        softmax = Bfloat16Softmax(allowed.features, allowed.bias, self._threads, self._seed)
        return functools.partial(standing.slates_from, softmax)

    def release_index(self) -> None:
        """Free Faiss's index, which holds a copy of the features. It is built again if it is needed."""
        vars(self).pop("_faiss_index", None)

    @functools.cached_property
    def _faiss_index(self) -> FaissTopK:
        return FaissTopK(self._workload, self._threads, self._seed)
