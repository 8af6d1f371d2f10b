"""Refuse a plugin's class that is incomplete, and read a backend's promises from its class."""

import dataclasses
import inspect
from typing import Any, get_args

from softdraw._base.errors import PluginError
from softdraw._base.results import Guarantee
from softdraw._indexes.index import Capabilities, MIPSIndex
from softdraw._registry.descriptors import IndexPlugin

# A certified search loses the best row only if that row's bound is too low.
_CERTIFIED_MISS_RATE = 1e-6


def require_methods(target: Any, label: str) -> None:
    """Refuse a class that lacks a required method. Python itself would run an abstract `build`, and return None."""
    if inspect.isabstract(target):
        raise PluginError(f"{label} does not define {', '.join(sorted(target.__abstractmethods__))}")


def require_index(plugin: IndexPlugin, target: Any) -> None:
    """Refuse a backend's class that cannot work, or that contradicts its descriptor."""
    label = f"backend {plugin.name!r}"
    if not (isinstance(target, type) and issubclass(target, MIPSIndex)):
        raise PluginError(f"{label} is {target!r}, which is not a MIPSIndex subclass")
    require_methods(target, label)
    if fault := target._definition_fault() or _promise_fault(plugin.capabilities, target):
        raise PluginError(f"{label} {fault}")


def with_class_promises(declared: Capabilities, kind: type[MIPSIndex]) -> Capabilities:
    """Return a descriptor's capabilities, together with those that follow from its class."""
    guarantee = getattr(kind, "guarantee", None)
    found = dataclasses.replace(declared, exact=declared.exact or guarantee == "exact", bounds=_has_bounds(kind))
    if guarantee == "certified" and declared.additive_error is None:
        return dataclasses.replace(found, additive_error=0.0, miss_rate=_CERTIFIED_MISS_RATE)
    return found


def _promise_fault(declared: Capabilities, kind: type[MIPSIndex]) -> str | None:
    guarantee = getattr(kind, "guarantee", None)
    if guarantee not in (None, *get_args(Guarantee)):
        return f'must set guarantee to "exact", "certified" or "approximate", not {guarantee!r}'
    if declared.exact and guarantee not in (None, "exact"):
        return f'has guarantee = "{guarantee}", but its descriptor says exact=True: remove exact=True'
    if (declared.bounds or guarantee == "certified") and not _has_bounds(kind):
        claim = "declares bounds=True" if declared.bounds else 'has guarantee = "certified"'
        return f"{claim}, but does not define bounds: subclass BoundedIndex, and define upper_bounds"
    return None


def _has_bounds(kind: type[MIPSIndex]) -> bool:
    return kind.bounds is not MIPSIndex.bounds
