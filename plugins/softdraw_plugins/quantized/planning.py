"""Choose how long a code each block deserves. Any choice gives true bounds, so all that is guessed here is speed.

A block gets a longer code when that costs less than the rows that its present bounds would have the sampler look at.
"""

import math

import numpy as np

from softdraw.plugin import Array, Float32, Int64
from softdraw.plugin.provisional import bare, bare_inline, lanes
from softdraw.plugin.provisional.envelopes import ROUNDING, TILE, Envelope, log_mass
from softdraw_plugins.quantized.scan import discount
from softdraw_plugins.quantized.state import (
    Setup,
    Workspace,
)

# A block's best row is about this many standard deviations above its centre.
_BEST_ROW = np.float32(3.0)
# A usual row is this share of its block's radius long.
_USUAL_RADIUS = 0.95
# Blocks that are thought to hold over this share of Z are scanned first, to improve the guess.
_FIRST_SHARE = 1 / 64


@bare_inline
def _lift(deviation: np.float32) -> np.float32:
    """Return the log of the mean exp of a block's normal values. Once they spread widely, the best one decides it."""
    capped = min(deviation, _BEST_ROW)
    return capped * (deviation - np.float32(0.5) * capped)


@bare
def place_blocks(setup: Setup, work: Workspace) -> None:
    """Find each block's top and middle from its centre's logit."""
    top_bias = setup.blocks.top_bias
    usual_bias = setup.blocks.usual_bias
    logits = work.screen.centre_logits
    tops = work.tops
    middles = work.middles
    scale = work.terms.scale
    margin = work.terms.margin
    clusters = setup.block_clusters
    centres = work.block_centres
    for block in range(len(tops)):  # apart from the arithmetic, which can then be vector code
        centres[block] = logits[np.uint64(clusters[block])]
    for block in range(len(tops)):
        centre = centres[block]
        bias = top_bias[block] * scale
        # Biases are rounded up by enough for their own part.
        tops[block] = centre + abs(centre) * ROUNDING + margin + bias
        middles[block] = centre + usual_bias[block] * scale
    work.code_indexes[:] = 0


@bare
def cover_unread(setup: Setup, work: Workspace, envelope: Envelope) -> None:
    """Cover each block that no code has bounded: by Cauchy-Schwarz, or in a tuned model by a likely bound."""
    radii = setup.blocks.radius
    log_sizes = setup.blocks.log_size
    tops = work.tops
    code_indexes = work.code_indexes
    flats = envelope.block_flat
    masses = envelope.block_mass
    steps = envelope.block_step
    norm = np.float32(work.terms.norm * (setup.spread / math.sqrt(len(work.rotated)) if setup.share < 1 else 1))
    rise = np.float32(setup.code_lengths.rise[0])
    leeway = np.float32(work.terms.leeway)
    for block in range(len(tops)):
        reach = norm * radii[block]
        unread = code_indexes[block] == 0
        flat = tops[block] + (reach * np.float32(1 + ROUNDING) - discount(reach * rise, leeway))
        mass = flat * np.float32(1 + ROUNDING if flat > 0 else 1 - ROUNDING) + (log_sizes[block] + np.float32(0.001))
        flats[block] = flat if unread else flats[block]
        masses[block] = mass if unread else masses[block]
        steps[block] = np.float32(0) if unread else steps[block]


@bare
def guess_log_z(setup: Setup, work: Workspace, envelope: Envelope) -> float:
    """Score each block by its likely log mass, from its bounds if it has been scanned. Return the log of the sum."""
    radii = setup.blocks.radius
    log_sizes = setup.blocks.log_size
    middles = work.middles
    scores = work.scores
    norm = np.float32(work.terms.norm * _USUAL_RADIUS)
    leeway = np.float32(work.terms.leeway)
    deviation = norm / np.float32(math.sqrt(len(work.rotated)))
    rise = norm * np.float32(setup.code_lengths.rise[-1])
    code_indexes = work.code_indexes
    masses = envelope.block_mass
    for block in range(len(middles)):
        seen = masses[block] - rise * radii[block] + discount(rise * radii[block], leeway)
        scores[block] = (
            seen if code_indexes[block] else middles[block] + log_sizes[block] + _lift(deviation * radii[block])
        )
    return float(log_mass(scores, 0, len(middles)))


@bare
def want_above(work: Workspace, least: float) -> None:
    """Want the whole code of each block whose score is above `least`."""
    scores = work.scores
    wanted = work.wanted
    code_index = np.int32(len(work.queues) - 1)
    for block in range(len(wanted)):
        wanted[block] = code_index if scores[block] > np.float32(least) else np.int32(0)


@bare
def want_heaviest(work: Workspace, log_z: float) -> None:
    """Want the blocks that decide Z, given the scores and the sum of `guess_log_z`."""
    want_above(work, log_z + math.log(_FIRST_SHARE))


@bare
def _finite_range(values: Float32) -> tuple[np.float32, np.float32]:
    """Return the least and the largest of the values above −inf. Their buffer has TILE spare places after them."""
    lows = lanes.splat(np.float32(np.inf), TILE)
    highs = lanes.splat(np.float32(-np.inf), TILE)
    for at in range(0, len(values), TILE):
        some = lanes.first_of(lanes.load(values, at, TILE), len(values) - at, -np.inf)
        highs = lanes.maximum(some, highs)
        lows = lanes.minimum(some + some * 0.0, lows)  # −inf becomes NaN, which `minimum` passes over
    return -lanes.largest(lows * -1.0), lanes.largest(highs)


@bare
def _quantile(priorities: Float32, block_tiles: Int64, share: float, sizes: Array) -> float:
    """Return a threshold above which lie the blocks of nearly `share` of the tiles. `sizes` is int32 scratch."""
    low, high = _finite_range(priorities)
    wanted = share * block_tiles[len(priorities)]
    for block in range(len(priorities)):
        sizes[block] = block_tiles[block + 1] - block_tiles[block]
    for _ in range(40):
        middle = np.float32((low + high) / 2)
        n_tiles = np.int32(0)
        for block in range(len(priorities)):
            n_tiles = np.int32(n_tiles + sizes[block] * (priorities[block] > middle))
        low, high = (middle, high) if n_tiles > wanted else (low, middle)
        if 0.97 * wanted <= n_tiles <= wanted or not high - low > 0.01:
            break
    return float(high)


@bare
def want_share(setup: Setup, work: Workspace, envelope: Envelope) -> None:
    """Want the blocks that hold a tuned model's share of the rows, ranked by their likely best row."""
    radii = setup.blocks.radius
    tops = work.tops
    scores = work.scores
    reach = np.float32(_BEST_ROW * work.terms.norm / math.sqrt(len(work.rotated)))
    for block in range(len(tops)):
        scores[block] = tops[block] + reach * radii[block]
    least = (
        _quantile(scores[: len(tops)], envelope.block_tiles, setup.share, work.wanted) if setup.share > 0 else np.inf
    )
    want_above(work, least)


@bare
def want_for_level(setup: Setup, work: Workspace, envelope: Envelope, level: float) -> None:
    """Want, for each block, the code that costs least with the rounds at `level`, if it is longer than its own."""
    radii = setup.blocks.radius
    log_sizes = setup.blocks.log_size
    middles = work.middles
    surprises = work.scores
    code_indexes = work.code_indexes
    wanted = work.wanted
    masses = envelope.block_mass
    code_lengths = setup.code_lengths
    norm = work.terms.norm * _USUAL_RADIUS
    leeway = np.float32(work.terms.leeway)
    n_codes = len(work.queues)
    least = np.float32(level + code_lengths.threshold[0])
    first_code = np.int32(1 if setup.share == 1 else n_codes - 1)
    for block in range(len(wanted)):
        pays = (code_indexes[block] == 0) & (masses[block] - log_sizes[block] > least)
        wanted[block] = first_code if pays else np.int32(0)
        surprises[block] = np.float32(0)
    for code_index in range(1, n_codes - 1 if setup.share == 1 else 0):
        rise = np.float32(norm * code_lengths.rise[code_index])
        spread = np.float32(norm * code_lengths.spread[code_index])
        least = np.float32(level + code_lengths.threshold[code_index])
        own = np.int32(code_index)
        for block in range(len(wanted)):
            slack = rise * radii[block]
            expected = middles[block] + slack - discount(slack, leeway) + _lift(spread * radii[block])
            # A block that is heavier than expected under its own code will be so under longer ones too.
            surprise = masses[block] - log_sizes[block] - expected if code_indexes[block] == own else surprises[block]
            pays = (code_indexes[block] <= own) & (expected + surprise > least)
            wanted[block] = own + np.int32(1) if pays else wanted[block]
            surprises[block] = surprise
