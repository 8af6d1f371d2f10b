"""For a backend whose `MIPSIndex.bounds` writes straight into the sampler's envelope. Provisional.

Such a backend needs no (B, N) array. Its `bounds` returns a subclass of `Bounds`, whose docstrings give the details.
Calls inside `only_route("index")` or `only_route("pass")` keep to that route, for tests.

| Member of `Bounds` | Meaning |
|---|---|
| `guarantee` | That of draws under these bounds; required |
| `layout` | Which row is in which slot, and where the blocks end |
| `fill`, `fill_cost` | Bound every block, or decline the query; and the price of that, in bytes of memory traffic |
| `workspace` | Scratch space for one query |
| `prepare`, `together` | Do the work that a batch's queries share, and say for how many at once |
| `screen` | A 4-bit code for each row, against which a proposed row is checked before it is scored |
| `short_codes`, `code_width`, `preparation_cost` | Hand those codes to the sampler's passes, for batches and filters |
| `relax` | Lower the bounds after a draw, so that an estimate of Z needs fewer samples |
| `restricted` | Give a view bounds over just its rows |
| `with_bias` | Give the same rows another bias, sharing their codes |
| `make_tables` | Make what was put off, before a request waits for it |
| `tighten` | Lower bounds where that is cheaper than scoring their rows |
| `depths` | Step through every other bound that a row could get. `audit` and the suite read them by `bounds_by_depth` |
| `outdated` | Whether `compact` should rebuild an index that an earlier release saved |
| `settings`, `with_settings` | The approximate modes among which `tuned` chooses |

An index that sets `reads_stored_features` is given half-precision features as a `StoredFeatures`, which widens the rows
that it is asked for. One that defines `absorbing(old_rows, features)` takes in added rows without a new build.
`old_rows` has each row's number in the old index, or −1 if it is new.
"""

from softdraw._base.only_route import only_route
from softdraw._indexes.bounds_search import BoundsSearch
from softdraw._race.bounds import NO_ROWS, Bounds, DenseBounds, Layout, Need, Query, Scratch, bias_above
from softdraw._race.costs import codes_cost, screen_cost
from softdraw._race.inspection import bounds_by_depth
from softdraw._race.kernels import screen
from softdraw._race.kernels.byte_rows import ByteRows, padded_width, products_above
from softdraw._race.kernels.masses import MAX_BLOCK_TILES, ROUNDING, TILE, Envelope, log_mass
from softdraw._race.kernels.stored_features import StoredFeatures
from softdraw._race.kernels.weighing import (
    COARSE_STEPS,
    coarse_step,
    lower_coarse_block,
    step_units,
    weigh_coarse_block,
    write_coarse_tile,
)
from softdraw._race.passes.codes import ShortCodes

__all__ = [
    "COARSE_STEPS",
    "MAX_BLOCK_TILES",
    "NO_ROWS",
    "ROUNDING",
    "TILE",
    "Bounds",
    "BoundsSearch",
    "ByteRows",
    "DenseBounds",
    "Envelope",
    "Layout",
    "Need",
    "Query",
    "Scratch",
    "ShortCodes",
    "StoredFeatures",
    "bias_above",
    "bounds_by_depth",
    "coarse_step",
    "codes_cost",
    "log_mass",
    "lower_coarse_block",
    "only_route",
    "padded_width",
    "products_above",
    "screen",
    "screen_cost",
    "step_units",
    "weigh_coarse_block",
    "write_coarse_tile",
]
