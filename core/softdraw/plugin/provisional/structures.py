"""For a structure that overrides the batched hooks of `StructuredSampler`. Provisional."""

from softdraw._jit.elementary import vector_exp
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.hooks import impossible_trace
from softdraw._structures.traces.leaders import noisy_top_k
from softdraw._structures.traces.races import Races

__all__ = ["Batch", "Races", "impossible_trace", "noisy_top_k", "vector_exp"]
