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
    "LogLinear": "_model.loglinear",
}

if TYPE_CHECKING:
    from softdraw._model.loglinear import LogLinear
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'softdraw' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"softdraw.{_LAZY[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(__all__)


__all__ = [
    "BuildContext",
    "Capabilities",
    "CommandPlugin",
    "Draws",
    "Estimate",
    "IndexPlugin",
    "LogLinear",
    "MIPSIndex",
    "Neighbors",
    "PluginStatus",
    "SoftdrawError",
    "StructurePlugin",
    "hookimpl",
    "plugins",
    "register",
    "unregister",
]
