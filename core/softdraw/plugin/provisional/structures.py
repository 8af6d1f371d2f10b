"""For a structure that overrides the batched hooks of `StructuredSampler`. Provisional.

These hooks of `StructuredSampler` replace the Python loop over draws. Each takes a `Batch` of checked scores, and has a
row for each draw.

| Hook | Does for a whole batch |
|---|---|
| `solve_batch(batch, noise)` | `run`: returns padded values and traces |
| `races_batch(batch, traces)` | `races`: returns `Races`, or raises `impossible_trace` |
| `draw_batch(batch, n_samples, seed)` | Makes the noise and solves; override it to skip noise that cannot matter |
| `argmax_batch(batch)` | `run_argmax`, the stable hook that gives one input's structure of highest total score |
| `log_prob_batch(batch, traces, gradient)` | Gives log p and its gradient without listing the races |
| `contenders_batch(batch)` | Says which keys can win, so that `trace_kl` finds an infinite divergence that draws miss |
| `traces_of(batch, values)` | Gives the traces, for a structure whose value has only one |
"""

from softdraw._jit.elementary import vector_exp
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.hooks import impossible_trace
from softdraw._structures.traces.leaders import noisy_top_k
from softdraw._structures.traces.races import Races

__all__ = ["Batch", "Races", "impossible_trace", "noisy_top_k", "vector_exp"]
