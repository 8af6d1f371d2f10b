"""Add up the pieces that each slot allows. A piece weighs exp(log + bias · scale), and `scale` may be infinite."""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import bare, kernel
from softdraw._race.kernels.masses import log_add


@bare
def _log_weight(log: float, bias: float, top_bias: float, scale: float) -> float:
    """Return a piece's log weight less top_bias · scale. Apart, a huge bias cannot swallow a small log."""
    if log == -np.inf or bias == -np.inf:
        return -np.inf
    return log if bias == top_bias else log + (bias - top_bias) * scale


@bare
def _sum(logs: Float64, biases: Float64, allowed: Array, scale: float) -> tuple[float, float]:
    """Return the log and the bias of the sum of the allowed pieces. The log is −inf if they have no weight."""
    top_bias = -np.inf
    for piece in range(len(logs)):
        if allowed[piece] and logs[piece] > -np.inf:
            top_bias = max(top_bias, biases[piece])
    log_sum = -np.inf
    for piece in range(len(logs)):
        if allowed[piece]:
            log_sum = log_add(log_sum, _log_weight(logs[piece], biases[piece], top_bias, scale))
    return log_sum, top_bias


@kernel
def least_sum(logs: Float64, biases: Float64, allowed: Array, piece: int, scale: float) -> tuple[float, float]:
    """Add up the named rows that each slot allows. Return the least such sum, among the slots that allow `piece`.

    `logs` and `biases` are those of the named rows, which are the first columns of `allowed`, shape (slots, pieces).
    """
    least = (np.inf, 0.0)
    for slot in range(len(allowed)):
        if allowed[slot, piece]:
            log_sum, bias = _sum(logs, biases, allowed[slot], scale)
            if log_sum == -np.inf:
                return -np.inf, 0.0
            if least[0] == np.inf or _log_weight(log_sum, bias, least[1], scale) < least[0]:
                least = (log_sum, bias)
    return least


@kernel
def mix_members(
    chances: Float64, scales: Float64, logs: Float64, biases: Float64, allowed: Array, places: Int64, first: int
) -> tuple[Float64, Float64]:
    """Return each pick's log-probability; and in shape (picks, members, pieces from `first` on), their influence.

    `logs` and `biases` have shape (members, pieces). `allowed` has a row for each pick, or one for them all, and
    `places` has each pick's own piece, or −1. A piece that is 1% too heavy lowers a probability by its influence in %.
    """
    n_members, n_pieces = logs.shape
    log_probs = np.empty(len(places))
    influence = np.zeros((len(places), n_members, n_pieces - first))
    log_sums = np.empty(n_members)
    top_biases = np.empty(n_members)
    log_joint = np.empty(n_members)  # that the member is chosen, and draws the pick
    for slot in range(len(places)):
        own = allowed[min(slot, len(allowed) - 1)]
        place = places[slot]
        live_chance = 0.0
        log_total = -np.inf
        for member in range(n_members):
            if slot < len(allowed):
                log_sums[member], top_biases[member] = _sum(logs[member], biases[member], own, scales[member])
            log_joint[member] = -np.inf
            if log_sums[member] > -np.inf:  # a truncated member may have run out
                live_chance += chances[member]
                if place >= 0 and own[place]:
                    weight = _log_weight(logs[member, place], biases[member, place], top_biases[member], scales[member])
                    log_joint[member] = math.log(chances[member]) + (weight - log_sums[member])
            log_total = log_add(log_total, log_joint[member])
        log_probs[slot] = min(log_total - math.log(live_chance), 0.0) if live_chance else -np.inf

        for member in range(n_members):
            for piece in range(first, n_pieces):
                if own[piece] and log_joint[member] > -np.inf:
                    weight = _log_weight(logs[member, piece], biases[member, piece], top_biases[member], scales[member])
                    log_influence = (weight - log_sums[member]) + (log_joint[member] - log_total)
                    influence[slot, member, piece - first] = math.exp(log_influence)
    return log_probs, influence
