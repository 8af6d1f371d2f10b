"""All that a backend, a structure or the conformance suite needs from softdraw.

The names in `__all__` are stable. The kernel-level parts, for envelopes of your own and for batched structures, are in
`softdraw.plugin.provisional`.

| Names | For |
|---|---|
| `MIPSIndex`, `BoundedIndex`, `CandidateIndex`, `BuildContext`, `Neighbors`, `Guarantee` | Backends |
| `StructuredSampler`, `RecursiveSampler`, `Key` | Structures |
| `IndexPlugin`, `StructurePlugin`, `CommandPlugin`, `Capabilities`, `hookimpl` | Describing a plugin |
| `register`, `unregister` | Adding one in this process |
| `descriptors`, `find_descriptor`, `capabilities_of` | Looking up what is registered |
| `load_target`, `import_extra` | Importing a plugin's class, or one of softdraw's extras |
| `InputError`, `PluginError`, `SoftdrawError` | A user's bad value; a plugin's fault; the base of both |
| `as_count`, `as_features` | Checking an option or a matrix |
| `derive_seed`, `generator` | Independent random streams from one seed |
| `dense_search`, `blas_threads`, `map_array` | An exact search; a limit on BLAS's threads; a mapped `.npy` file |
| `Array`, `Float32`, `Float64`, `Int64`, `Seed` | Annotations |
"""

from typing import TYPE_CHECKING

from softdraw._base.errors import InputError, PluginError, SoftdrawError
from softdraw._base.lazy import lazy_attributes
from softdraw._base.results import Guarantee
from softdraw._base.seeds import derive_seed, generator
from softdraw._base.threads import blas_threads
from softdraw._base.types import Array, Float32, Float64, Int64, Seed
from softdraw._base.validate import as_count, as_features
from softdraw._indexes.dense_search import dense_search
from softdraw._indexes.index import BuildContext, Capabilities, MIPSIndex, Neighbors
from softdraw._registry.descriptors import CommandPlugin, IndexPlugin, StructurePlugin, hookimpl
from softdraw._registry.discovery import (
    capabilities_of,
    descriptors,
    find_descriptor,
    import_extra,
    load_target,
    register,
    unregister,
)
from softdraw._storage.arrays import map_array

if TYPE_CHECKING:
    from softdraw._indexes.bounded_index import BoundedIndex
    from softdraw._indexes.candidate_index import CandidateIndex
    from softdraw._structures.recursion import RecursiveSampler
    from softdraw._structures.sampler import Key, StructuredSampler
else:
    __getattr__ = lazy_attributes(
        globals(),
        {
            "BoundedIndex": "_indexes.bounded_index",
            "CandidateIndex": "_indexes.candidate_index",
            "Key": "_structures.sampler",
            "RecursiveSampler": "_structures.recursion",
            "StructuredSampler": "_structures.sampler",
        },
    )

    def __dir__() -> list[str]:
        return sorted(__all__)


__all__ = [
    "Array",
    "BoundedIndex",
    "BuildContext",
    "CandidateIndex",
    "Capabilities",
    "CommandPlugin",
    "Float32",
    "Float64",
    "Guarantee",
    "IndexPlugin",
    "InputError",
    "Int64",
    "Key",
    "MIPSIndex",
    "Neighbors",
    "PluginError",
    "RecursiveSampler",
    "Seed",
    "SoftdrawError",
    "StructurePlugin",
    "StructuredSampler",
    "as_count",
    "as_features",
    "blas_threads",
    "capabilities_of",
    "dense_search",
    "derive_seed",
    "descriptors",
    "find_descriptor",
    "generator",
    "hookimpl",
    "import_extra",
    "load_target",
    "map_array",
    "register",
    "unregister",
]
