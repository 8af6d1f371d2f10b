"""For a backend whose `MIPSIndex.bounds` writes straight into the sampler's envelope. Provisional."""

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
