"""A whole race under dense products, in one call. Their bounds are tight, so each round's level needs no search."""

import math

import numpy as np

from softdraw._base.jit import kernel
from softdraw._base.types import Array, Float32, Float64, Int64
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
