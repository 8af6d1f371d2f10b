"""The kernels that Python calls for a query: one to fill its envelope, and a few to change it afterwards."""

import math

import numpy as np

from softdraw.plugin import Float64
from softdraw.plugin.provisional import bare, dot, kernel, multiply_into
from softdraw.plugin.provisional.envelopes import (
    Envelope,
    lower_coarse_block,
    products_above,
    screen,
)
from softdraw_plugins.quantized import sharing
from softdraw_plugins.quantized.planning import (
    cover_unread,
    guess_log_z,
    place_blocks,
    want_for_level,
    want_heaviest,
    want_share,
)
from softdraw_plugins.quantized.scan import choose_grids, discount, price_of_wanted, scan_wanted
from softdraw_plugins.quantized.state import (
    Setup,
    Workspace,
)
from softdraw_plugins.quantized.tables import fill_tables, rotate

HELPER = 0
# With less slack than this, in nats, the screen is never useless.
_HARMLESS_SLACK = 4.0
# For sampling, a block's bytes reach this far under its centre, so that padding and masked rows are seldom proposed.
_SAMPLING_DEPTH = 8.0


@bare
def _is_useless(setup: Setup, theta: Float64, scale: float, slack: float, n_rows: int) -> bool:
    """Guess, from a few rows, whether one row in twenty would have to be scored even after the screen."""
    count = len(setup.probe)
    total = 0.0
    squares = 0.0
    first = dot(setup.probe, 0, theta) + setup.probe_bias[0]
    for row in range(count):
        logit = (dot(setup.probe, row, theta) + setup.probe_bias[row] - first) * scale
        total += logit
        squares += logit * logit
    deviation = math.sqrt(max(squares - total * total / count, 0.0) / count)
    log_n = math.log(n_rows)
    # log Z above the mean, for normal logits: the best row decides it once they spread widely.
    edge = math.sqrt(2 * log_n)
    log_z = log_n + deviation * deviation / 2 if deviation < edge else edge * deviation
    return slack > log_z - 2 * deviation - 3


@kernel
def rotate_together(setup: Setup, thetas: Float64) -> Float64:
    """Return the query map times each θ, just as `rotate` would, in one pass over the map."""
    rotated = np.empty((len(thetas), len(setup.query_map)))
    multiply_into(setup.query_map, thetas, rotated)
    return rotated


@bare
def _prepare(
    setup: Setup, work: Workspace, theta: Float64, rotated: Float64, scale: float, magnitude: float, n_rows: int
) -> bool:
    """Make the query's tables and place its blocks, unless its bounds would be useless."""
    terms = work.terms
    norm = rotate(setup.query_map, theta, rotated, scale, work.rotated)
    slack = norm / setup.tolerable_norm
    if slack > _HARMLESS_SLACK and _is_useless(setup, theta, scale, slack, n_rows):
        return False
    terms.norm = norm
    terms.scale = scale
    terms.margin = 1e-6 + 1e-9 * magnitude
    terms.step = fill_tables(work.rotated, norm, setup.code_lengths, work.tables, work.offsets)
    screen.aim_screen(work.screen, work.rotated, setup.tail, terms.margin, scale)
    products_above(setup.centres, theta, scale, work.weights, work.screen.centre_logits)
    place_blocks(setup, work)
    choose_grids(setup, work)
    return True


@bare
def _plan(setup: Setup, work: Workspace, envelope: Envelope, demand: float) -> None:
    """Choose the blocks' lengths. For that, scan the few that decide Z."""
    forecast = envelope.forecast
    cover_unread(setup, work, envelope)
    forecast.likely_log_z = guess_log_z(setup, work, envelope)
    forecast.tight_to = np.inf
    if setup.share < 1:
        want_share(setup, work, envelope)
        return
    if demand < np.inf:
        want_heaviest(work, forecast.likely_log_z)
        scan_wanted(setup, work, envelope, 0, 1)
        forecast.likely_log_z = guess_log_z(setup, work, envelope)
    forecast.tight_to = forecast.likely_log_z - math.log(demand)
    want_for_level(setup, work, envelope, forecast.tight_to)


@kernel
def fill(
    setup: Setup,
    work: Workspace,
    envelope: Envelope,
    theta: Float64,
    rotated: Float64,
    scale: float,
    magnitude: float,
    leeway: float,
    demand: float,
    n_slices: int,
) -> bool:
    """Bound every block, in slices that other threads may take by calling this with HELPER for `n_slices`.

    `rotated` is empty, or comes from `rotate_together`. Returns false if bounds would be useless.
    """
    board = work.board
    is_helper = n_slices == HELPER
    if is_helper:
        sharing.wait_for_offer(board)
    else:
        work.terms.depth = _SAMPLING_DEPTH if demand < np.inf else 0.0
        work.terms.leeway = work.screen.terms.leeway = leeway
        if not _prepare(setup, work, theta, rotated, scale, magnitude, envelope.n_indexed):
            sharing.offer(board, 0)
            return False
        _plan(setup, work, envelope, demand)
        sharing.offer(board, n_slices)
    own_slice = sharing.claim(board, 0)
    while own_slice >= 0:
        scan_wanted(setup, work, envelope, own_slice, board[sharing.N_SLICES])
        own_slice = sharing.claim(board, 1)
    sharing.wait_for_slices(board, is_helper)
    return True


@kernel
def scan(setup: Setup, work: Workspace, envelope: Envelope) -> None:
    """Scan the wanted blocks."""
    scan_wanted(setup, work, envelope, 0, 1)


@kernel
def plan(setup: Setup, work: Workspace, envelope: Envelope, level: float) -> float:
    """Want the blocks that deserve a longer code at `level`, and return their price."""
    want_for_level(setup, work, envelope, level)
    return price_of_wanted(setup, work, envelope)


@kernel
def plan_code_length(setup: Setup, work: Workspace, envelope: Envelope, code_index: int) -> None:
    """Cover every block, and want this code for all that have a possible row."""
    place_blocks(setup, work)
    cover_unread(setup, work, envelope)
    for block in range(len(work.wanted)):
        work.wanted[block] = code_index if work.tops[block] > -np.inf else 0


@kernel
def relax(setup: Setup, work: Workspace, envelope: Envelope, leeway: float) -> None:
    """Give the bounds leeway. Blocks that the sampler has opened are scanned afresh."""
    work.terms.leeway = work.screen.terms.leeway = leeway
    envelope.forecast.tight_to -= leeway
    cover_unread(setup, work, envelope)
    for block in range(len(work.wanted)):
        code_index = work.code_indexes[block]
        is_coarse = envelope.block_step[block] > 0
        work.wanted[block] = 0 if is_coarse else code_index
        if is_coarse:
            slack = np.float32(work.terms.norm * setup.blocks.radius[block] * setup.code_lengths.rise[code_index])
            lower_coarse_block(envelope, block, discount(slack, np.float32(leeway)))
    scan_wanted(setup, work, envelope, 0, 1)
