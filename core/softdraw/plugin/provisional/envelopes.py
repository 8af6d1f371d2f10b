"""For a backend whose `MIPSIndex.bounds` writes straight into the sampler's envelope. Provisional."""

from softdraw._engine.envelope import NO_ROWS, Bounds, DenseBounds, Layout, Query, Scratch, bias_above
from softdraw._engine.inspection import bounds_by_depth
from softdraw._engine.solver import index_only
from softdraw._kernels.byte_rows import ByteRows, padded_width, products_above
from softdraw._kernels.masses import (
    MAX_BLOCK_TILES,
    ROUNDING,
    TILE,
    Envelope,
    flatten_block,
    round_up,
    tile_cost,
    tile_log_mass,
    update_block_mass,
    update_fresh_block_masses,
)
from softdraw._kernels.scoring import RowTable, score_all
from softdraw.plugin._bounds_search import BoundsSearch

__all__ = [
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
    "Query",
    "RowTable",
    "Scratch",
    "bias_above",
    "bounds_by_depth",
    "flatten_block",
    "index_only",
    "padded_width",
    "products_above",
    "round_up",
    "score_all",
    "tile_cost",
    "tile_log_mass",
    "update_block_mass",
    "update_fresh_block_masses",
]
