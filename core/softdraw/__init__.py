"""Sample from, normalise and train large softmax models, and draw combinatorial structures.

The names in `__all__` are public, here and in `softdraw.plugin`, `softdraw.torch` and `softdraw.distributed`. Modules
that start with `_` are not.
"""

from typing import TYPE_CHECKING

from softdraw._base.errors import SoftdrawError
from softdraw._base.lazy import lazy_attributes
from softdraw._base.results import Diagnostics, Draws, Estimate
from softdraw._base.version import __version__ as __version__
from softdraw._indexes.index import BuildContext, Capabilities, MIPSIndex, Neighbors
from softdraw._registry.descriptors import CommandPlugin, IndexPlugin, StructurePlugin, hookimpl
from softdraw._registry.discovery import PluginStatus, plugins, register, unregister

_LAZY = {
    "AuditReport": "_evaluation.audit",
    "BoundedIndex": "_indexes.bounded_index",
    "CandidateIndex": "_indexes.candidate_index",
    "FitResult": "_learning.fitting",
    "GumbelMIPS": "_gumbel.model",
    "LogLinear": "_loglinear.model",
    "Mixture": "_queries.mixtures",
    "OffPolicyValue": "_evaluation.off_policy",
    "RecursiveSampler": "_structures.recursion",
    "StructuredDraws": "_structures.sampler",
    "StructuredSampler": "_structures.sampler",
    "View": "_loglinear.filterable",
    "Vectors": "_files.vectors",
    "estimate_gradient": "_structures.estimators",
    "fit": "_learning.fitting",
    "load": "_loading",
    "model_average": "_learning.averaging",
    "off_policy_value": "_evaluation.off_policy",
    "read_vectors": "_files.read",
    "warmup": "_loglinear.warmup",
    "structure": "_structures.lookup",
}

if TYPE_CHECKING:
    from softdraw._evaluation.audit import AuditReport
    from softdraw._evaluation.off_policy import OffPolicyValue, off_policy_value
    from softdraw._files.read import read_vectors
    from softdraw._files.vectors import Vectors
    from softdraw._gumbel.model import GumbelMIPS
    from softdraw._indexes.bounded_index import BoundedIndex
    from softdraw._indexes.candidate_index import CandidateIndex
    from softdraw._learning.averaging import model_average
    from softdraw._learning.fitting import FitResult, fit
    from softdraw._loading import load
    from softdraw._loglinear.filterable import View
    from softdraw._loglinear.model import LogLinear
    from softdraw._loglinear.warmup import warmup
    from softdraw._queries.mixtures import Mixture
    from softdraw._structures.estimators import estimate_gradient
    from softdraw._structures.lookup import structure
    from softdraw._structures.recursion import RecursiveSampler
    from softdraw._structures.sampler import StructuredDraws, StructuredSampler
else:
    __getattr__ = lazy_attributes(globals(), _LAZY)

    def __dir__() -> list[str]:
        return sorted(__all__)


__all__ = [
    "AuditReport",
    "BoundedIndex",
    "BuildContext",
    "CandidateIndex",
    "Capabilities",
    "CommandPlugin",
    "Diagnostics",
    "Draws",
    "Estimate",
    "FitResult",
    "GumbelMIPS",
    "IndexPlugin",
    "LogLinear",
    "MIPSIndex",
    "Mixture",
    "Neighbors",
    "OffPolicyValue",
    "PluginStatus",
    "RecursiveSampler",
    "SoftdrawError",
    "StructurePlugin",
    "StructuredDraws",
    "StructuredSampler",
    "Vectors",
    "View",
    "estimate_gradient",
    "fit",
    "hookimpl",
    "load",
    "model_average",
    "off_policy_value",
    "plugins",
    "read_vectors",
    "register",
    "structure",
    "unregister",
    "warmup",
]
