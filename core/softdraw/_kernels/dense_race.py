"""Draws and their normaliser from dense products, in one call each. Tight bounds need no search for levels."""

import math
from typing import Any

import numpy as np

from softdraw._base.jit import bare_inline, kernel
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._kernels import lanes
from softdraw._kernels.arrivals import take_arrivals
from softdraw._kernels.masses import EXCLUDED, HIDDEN, TILE, Envelope, fill_from_products, log_mass
from softdraw._kernels.rounds import POISSON, Aim, play_round
from softdraw._kernels.scoring import RowTable

_MAX_ROUNDS = 60


@kernel
def race_on_products(
    envelope: Envelope,
    table: RowTable,
    query: tuple[Float64, float],
    bounds: tuple[Float32, Float32, float],
    barred: Int64,
    stream: Array,
    distinct: bool,
    progress: tuple[int, float],
    drawn: Int64,
    results: Float64,
) -> tuple[int, float]:
    """Go on drawing into `drawn` and `results`, and return the new `progress`: the number taken, and the log time.

    `query` is θ and the scale, and `bounds` the products, the bias and the margin, as `fill_from_products` takes them.
    Any listed rows must have their bounds already. The envelope's mask is left as it was.
    """
    (theta, scale), (taken, clock), n_blocks, mask = query, progress, len(envelope.block_flat), envelope.mask
    n_indexed_blocks = 0
    while envelope.block_tiles[n_indexed_blocks] * TILE < envelope.first_listed:
        n_indexed_blocks += 1
    for row in barred:
        mask[row] |= EXCLUDED
    fill_from_products(envelope, n_indexed_blocks, bounds[0], bounds[1], scale, bounds[2])
    for number in range(_MAX_ROUNDS):
        need = len(drawn) - taken
        # Masked rows count in the mass until they are met, so a window that fell short is followed by a longer one.
        demand = (need + 1.5 * math.sqrt(need) + 1) * (1 + number)
        level = float(log_mass(envelope.block_mass, 0, n_blocks)) - math.log(demand)
        aim = Aim(POISSON, level, 2 * demand + 16, 0.0, math.inf, 1)
        rows, logits, row_bounds, n_heavy, level, _ = play_round(envelope, table, theta, scale, stream, aim)
        taken = take_arrivals(
            rows, logits, row_bounds, n_heavy, level, stream, mask, distinct, clock, taken, drawn, results
        )
        if taken == len(drawn) or level == -np.inf:
            break
        clock = np.logaddexp(clock, -level)
    for row in barred:
        mask[row] &= HIDDEN
    for at in range(taken):
        mask[drawn[at]] &= HIDDEN
    return taken, clock


@bare_inline
def _exp(x: Any) -> Any:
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
    n_whole, sums, total = len(logits) // TILE * TILE, lanes.splat(0.0, 8), 0.0
    for at in range(0, n_whole, TILE):
        sums = sums + lanes.convert(lanes.fold(lanes.fold(_exp(lanes.load(logits, at, TILE) - peak))), np.float64)
    for at in range(n_whole, len(logits)):
        total += math.exp(logits[at] - peak)
    return total + float(lanes.total(sums))
