"""Make a structure's sampler from its name."""

import functools
import inspect
from typing import Any

from softdraw._base.errors import InputError, PluginError
from softdraw._registry.descriptors import StructurePlugin
from softdraw._registry.discovery import load_target, registry
from softdraw._structures.sampler import StructuredSampler


def structure(name: str, **options: Any) -> StructuredSampler:
    """Return the exact sampler of a structure.

    Parameters
    ----------
    name
        "top_k", "permutation", "spanning_tree", "arborescence", "matching", "binary_tree", or a plugin's.
    **options
        `k` and `short` ("error" or "pad") for "top_k"; `root` (0) and `single_root` (False) for "arborescence".

    Examples
    --------
    >>> softdraw.structure("top_k", k=2).sample([0, 80, 40], seed=0).value
    array([[1, 2]])
    """
    return _checked_class(load_target(registry().find(StructurePlugin, name)), name, tuple(options))(**options)


# Training loops make a sampler at every step, and these checks take longer than a small draw.
@functools.lru_cache(maxsize=64)
def _checked_class(target: Any, name: str, options: tuple[str, ...]) -> type[StructuredSampler]:
    if not (isinstance(target, type) and issubclass(target, StructuredSampler)):
        raise PluginError(f"structure {name!r} is {target!r}, which is not a StructuredSampler subclass")
    try:
        inspect.signature(target).bind(**dict.fromkeys(options))
    except TypeError as error:
        known = ", ".join(inspect.signature(target).parameters) or "none"
        raise InputError(f"structure {name!r}: {error}; its options are: {known}") from None
    return target
