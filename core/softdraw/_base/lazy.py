"""Put off imports and computations until they are first needed."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


def lazy_attributes(namespace: dict[str, Any], modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module's `__getattr__`, so that listing plugins or printing help does not wait for Numba.

    `modules` gives each name's module, relative to `softdraw`.
    """

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(f"softdraw.{modules[name]}"), name)
        return namespace[name]

    return find


class cached(Generic[T]):
    """`functools.cached_property` with no lock: threads that race may each compute the value, and all get the first.

    Python 3.11's holds one lock for all instances of a class, which stalls other models and hangs a forked child.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self._name = compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)
        return cast(T, instance.__dict__.setdefault(self._name, self._compute(instance)))
