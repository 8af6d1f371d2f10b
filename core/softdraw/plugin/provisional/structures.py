"""For a structure that overrides the batched hooks of `StructuredSampler`. Provisional."""

from softdraw._engine.traces.batch import Batch
from softdraw._engine.traces.hooks import impossible_trace
from softdraw._engine.traces.leaders import noisy_top_k
from softdraw._engine.traces.races import Races
from softdraw._kernels.elementary import vector_exp

__all__ = ["Batch", "Races", "impossible_trace", "noisy_top_k", "vector_exp"]
