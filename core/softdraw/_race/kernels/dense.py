"""Dense products as an envelope, and as a normaliser."""

import math
from typing import Any

import numpy as np

from softdraw._base.types import Array, Float32
from softdraw._jit import lanes
from softdraw._jit.decorators import bare_inline, kernel
from softdraw._race.kernels.masses import TILE, Envelope, round_up
from softdraw._race.kernels.weighing import update_fresh_block_masses


@kernel
def fill_from_products(
    envelope: Envelope, n_blocks: int, products: Float32, bias: Float32, scale: float, margin: float
) -> None:
    """Bound row i, in slot i, by products[i] + scale · bias[i] + margin. `bias` is empty, or padded to whole tiles."""
    n_rows = len(products)
    lift = round_up(margin)
    factor = np.float32(scale)
    last = n_rows // TILE * TILE
    for slot in range(last, envelope.first_listed):
        envelope.upper[slot] = products[slot] if slot < n_rows else -np.inf
    near = np.float32(0)
    for block in range(n_blocks):
        for tile in range(envelope.block_tiles[block], envelope.block_tiles[block + 1]):
            slot = tile * TILE
            whole = slot < last
            bounds = (lanes.load(products, slot, TILE) if whole else lanes.load(envelope.upper, slot, TILE)) + lift
            if len(bias):
                bounds = lanes.multiply_add(lanes.load(bias, slot, TILE), factor, bounds)
            lanes.store(envelope.upper, slot, bounds)
        update_fresh_block_masses(envelope, block, near)
        near = envelope.block_mass[block]


@bare_inline
def precise_exp(x: Any) -> Any:
    """Return exp(x) in each float32 lane, for x up to 0, to a relative 3e-7; under 1e-37 for x below −87."""
    power = lanes.maximum(x * 1.442695041, -126.0)
    whole = lanes.floor(power + 0.5)
    part = (power - whole) * 0.6931471806
    series = lanes.multiply_add(lanes.multiply_add(part, 1 / 720, 1 / 120), part, 1 / 24)
    series = lanes.multiply_add(lanes.multiply_add(series, part, 1 / 6), part, 0.5)
    series = lanes.multiply_add(lanes.multiply_add(series, part, 1.0), part, 1.0)
    return series * lanes.reinterpret((lanes.convert(whole, np.int32) + 127) << 23, np.float32)


@kernel
def sum_of_weights(logits: Array, peak: float) -> float:
    """Return Σ exp(logit − peak) over float32 logits, where `peak` is the largest logit."""
    n_whole = len(logits) // TILE * TILE
    sums = lanes.splat(0.0, 8)
    total = 0.0
    for at in range(0, n_whole, TILE):
        sums = sums + lanes.convert(
            lanes.fold(lanes.fold(precise_exp(lanes.load(logits, at, TILE) - peak))), np.float64
        )
    for at in range(n_whole, len(logits)):
        total += math.exp(logits[at] - peak)
    return total + float(lanes.total(sums))
