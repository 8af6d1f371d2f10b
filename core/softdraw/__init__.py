"""Sample from, normalise and train large softmax models, and draw combinatorial structures.

The names in `__all__`, `softdraw.torch` and `softdraw.distributed` are public. Modules that start with `_` are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

from softdraw._descriptors import CommandPlugin, IndexPlugin, StructurePlugin, hookimpl
from softdraw._errors import SoftdrawError
from softdraw._index import BuildContext, Capabilities, MIPSIndex, Neighbors
from softdraw._registry import PluginStatus, plugins, register, unregister
from softdraw._results import Draws, Estimate

__version__ = "0.1.0"

# Imported on first use, so that listing plugins or printing help does not wait for Numba.
_LAZY = {
    "AuditReport": "_model.audit",
    "CandidateIndex": "_candidate_index",
    "FitResult": "_learning.fitting",
    "GumbelMIPS": "_gumbel_mips",
    "LogLinear": "_model.loglinear",
    "RecursiveSampler": "_structured.recursion",
    "StructuredDraws": "_structured.sampler",
    "StructuredSampler": "_structured.sampler",
    "Vectors": "_files.vectors",
    "estimate_gradient": "_structured.estimators",
    "fit": "_learning.fitting",
    "load": "_storage.folder",
    "model_average": "_learning.averaging",
    "read_vectors": "_files.read",
    "structure": "_structured.lookup",
}

if TYPE_CHECKING:
    from softdraw._candidate_index import CandidateIndex
    from softdraw._files.read import read_vectors
    from softdraw._files.vectors import Vectors
    from softdraw._gumbel_mips import GumbelMIPS
    from softdraw._learning.averaging import model_average
    from softdraw._learning.fitting import FitResult, fit
    from softdraw._model.audit import AuditReport
    from softdraw._model.loglinear import LogLinear
    from softdraw._storage.folder import load
    from softdraw._structured.estimators import estimate_gradient
    from softdraw._structured.lookup import structure
    from softdraw._structured.recursion import RecursiveSampler
    from softdraw._structured.sampler import StructuredDraws, StructuredSampler
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'softdraw' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"softdraw.{_LAZY[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(__all__)


__all__ = [
    "AuditReport",
    "BuildContext",
    "CandidateIndex",
    "Capabilities",
    "CommandPlugin",
    "Draws",
    "Estimate",
    "FitResult",
    "GumbelMIPS",
    "IndexPlugin",
    "LogLinear",
    "MIPSIndex",
    "Neighbors",
    "PluginStatus",
    "RecursiveSampler",
    "SoftdrawError",
    "StructurePlugin",
    "StructuredDraws",
    "StructuredSampler",
    "Vectors",
    "estimate_gradient",
    "fit",
    "hookimpl",
    "load",
    "model_average",
    "plugins",
    "read_vectors",
    "register",
    "structure",
    "unregister",
]
