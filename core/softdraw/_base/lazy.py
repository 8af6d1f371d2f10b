"""Import a package's names on first use, so that listing plugins or printing help does not wait for Numba."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_attributes(namespace: dict[str, Any], modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module's `__getattr__`. `modules` gives each name's module, relative to `softdraw`."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(f"softdraw.{modules[name]}"), name)
        return namespace[name]

    return find
