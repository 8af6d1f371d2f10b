"""Open saved codes, and check all that could send a kernel, which checks no index, outside its memory."""

from pathlib import Path
from typing import Any

import numpy as np

from softdraw.plugin import Array, InputError, map_array
from softdraw.plugin.provisional.envelopes import MAX_BLOCK_TILES, TILE, padded_width
from softdraw_plugins.quantized import upgrade
from softdraw_plugins.quantized.codes import BITS_A_LINE, LINE, Codes, record_size, run_lines


def read_codes(folder: Path, n_rows: int, width: int) -> Codes:
    arrays: dict[str, Array] = {}

    def require(name: str, holds: Any) -> None:
        if not holds:
            raise InputError(f"{folder / name}.npy is damaged, or belongs to other features")

    def read(name: str, dtype: str, *shape: int | None) -> Array:
        """None stands for any size but 0."""
        array = arrays[name] = map_array(folder / f"{name}.npy")
        require(name, array.dtype == dtype and array.ndim == len(shape) and array.size and array.flags.c_contiguous)
        require(name, all(due in (None, size) for due, size in zip(shape, array.shape, strict=True)))
        return array

    padded = padded_width(width)
    read("query_map", "f4", padded, width)
    read("centre_origin", "f8", width)
    read("centre_column_scales", "f8", width)
    n_clusters = len(read("centre_row_scales", "f4", None))
    read("centre_values", "i1", n_clusters, padded)
    clusters = read("block_clusters", "i4", None)
    require("block_clusters", 0 <= clusters.min() <= clusters.max() < n_clusters)
    read("block_radii", "f4", len(clusters))
    slot_rows = read("slot_rows", "i4", None)
    n_tiles = len(slot_rows) // TILE
    require("slot_rows", len(slot_rows) == n_tiles * TILE and slot_rows.max() == n_rows - 1)
    # Only padding may be negative: a slot that holds a code but no row would be scored outside the features.
    require("slot_rows", slot_rows.min() >= -1 and np.count_nonzero(slot_rows >= 0) == n_rows)
    block_tiles = read("block_tiles", "i8", len(clusters) + 1)
    sizes = np.diff(block_tiles)
    require("block_tiles", block_tiles[0] == 0 and sizes.sum() == n_tiles)
    require("block_tiles", 0 < sizes.min() <= sizes.max() <= MAX_BLOCK_TILES)
    if (folder / "planes.npy").exists():
        planes = read("planes", "u1", upgrade.N_PLANES, n_tiles, padded // 8, TILE)
        arrays |= upgrade.from_planes(
            planes, read("factors", "f4", upgrade.N_DEPTHS, n_tiles, TILE), block_tiles, clusters
        )
    else:
        lengths = read("lengths", "i8", None)
        in_order = np.diff(lengths, prepend=0).min() > 0 and lengths[-1] == padded
        require("lengths", in_order and not (lengths % BITS_A_LINE).any())
        read("slacks", "f8", len(lengths) + 1)
        read("signs", "u1", n_tiles * LINE * run_lines(lengths).sum())
        read("records", "u1", n_tiles * TILE * record_size(padded) + LINE)
    return Codes.of_arrays(arrays.__getitem__)
