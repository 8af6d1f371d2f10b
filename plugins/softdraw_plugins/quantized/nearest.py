"""Find each point's nearest centre from products of bytes, which take a quarter of the time of floats with VNNI.

Rounding can only give a point a centre that is very nearly as near. Any centre gives true bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from softdraw.plugin import Array, Float32
from softdraw.plugin.provisional import aligned_zeros, bare, bare_inline, byte_products, kernel, lanes

add_byte_products = byte_products.add_byte_products
_GROUP = 2 * byte_products.REGISTER_LANES  # the centres in one vector; with four points, eight registers of sums
_STEP = 8  # the coordinates that `add_byte_products` takes at once
_POINT_ZERO = 32  # a point's bytes are from 1 to 63
# The last bits of a closeness hold its group's number, so that one maximum finds both.
_GROUP_BITS = 0xFF


class Centres(NamedTuple):
    """Centres in groups, with one in each lane. A point x is nearest to the one with the largest x·c − |c|²/2."""

    words: Array  # int32 (groups, steps, 2, _GROUP): four signed bytes of a centre in each
    offsets: Array  # int32: what cancels _POINT_ZERO in a sum of products
    scales: Float32
    half_squares: Float32  # huge for padding

    @classmethod
    def of(cls, centres: Float32) -> "Centres":
        n_centres, width = centres.shape
        n_lanes = -(-n_centres // _GROUP) * _GROUP
        assert n_lanes <= _GROUP * (_GROUP_BITS + 1)
        scales = np.zeros(n_lanes, np.float32)
        scales[:n_centres] = np.abs(centres).max(axis=1, initial=1e-30) / 127
        values = np.zeros((n_lanes, -(-width // _STEP) * _STEP), np.int8)
        values[:n_centres, :width] = np.rint(centres / scales[:n_centres, None])
        half_squares = np.full(n_lanes, 1e38, np.float32)
        half_squares[:n_centres] = np.square(values[:n_centres] * scales[:n_centres, None]).sum(axis=1) / 2

        by_lane = values.view(np.int32).reshape(n_lanes // _GROUP, _GROUP, -1, 2).transpose(0, 2, 3, 1)
        words = aligned_zeros(by_lane.size, np.int32).reshape(by_lane.shape)
        words[:] = by_lane
        return cls(words, -_POINT_ZERO * values.sum(axis=1, dtype=np.int32), scales, half_squares)


@kernel
def label_nearest(points: Float32, centres: Centres, labels: Array) -> None:
    """Write the number of each point's nearest centre."""
    rounded = np.zeros((4, centres.words.shape[1] * _STEP), np.uint8)
    words = rounded.view(np.int32)
    scales = np.zeros(4, np.float32)
    best = np.empty((4, _GROUP), np.float32)
    best_bits = best.view(np.int32)
    for first in range(0, len(points), 4):
        count = min(4, len(points) - first)
        for at in range(count):
            scales[at] = _round_point(points[first + at], rounded[at])
        _best_by_lane(words, scales, centres, best)
        for at in range(count):
            lane = 0
            for other in range(1, _GROUP):
                lane = other if best[at, other] > best[at, lane] else lane
            labels[first + at] = (best_bits[at, lane] & _GROUP_BITS) * _GROUP + lane


@bare
def _round_point(point: Float32, rounded: Array) -> np.float32:
    """Write a point as bytes, and return the value of one unit."""
    largest_bits = np.int32(0)
    for column in range(len(point)):  # by their bits, since only a maximum of integers is compiled to vectors
        largest_bits = max(largest_bits, np.int32(np.float32(abs(point[column])).view(np.int32)))
    largest = max(np.int32(largest_bits).view(np.float32), np.float32(1e-30))
    per_unit = np.float32(_POINT_ZERO - 1) / largest
    for column in range(len(point)):
        rounded[column] = np.int32(point[column] * per_unit + np.float32(_POINT_ZERO + 0.5))
    return np.float32(1) / per_unit


@bare_inline
def _add_step(sums: Any, words: Array, at: int, step: int, low: Any, high: Any) -> Any:
    own = np.uint64(at)
    first = lanes.splat(words[own, np.uint64(2 * step)], _GROUP)
    second = lanes.splat(words[own, np.uint64(2 * step + 1)], _GROUP)
    return add_byte_products(sums, first, low, second, high)


@bare_inline
def _keep_best(best: Any, sums: Any, scale: np.float32, centres: Centres, group: int) -> Any:
    products = lanes.convert(sums, np.float32) * lanes.load(centres.scales, group * _GROUP, _GROUP)
    closeness = products * scale - lanes.load(centres.half_squares, group * _GROUP, _GROUP)
    marked = (lanes.reinterpret(closeness, np.int32) & ~_GROUP_BITS) + group
    return lanes.maximum(lanes.reinterpret(marked, np.float32), best)


@bare
def _best_by_lane(words: Array, scales: Float32, centres: Centres, best: Float32) -> None:
    """Write, for four points and each lane, the largest closeness of that lane's centres."""
    n_steps = centres.words.shape[1]
    best_one = best_two = best_three = best_four = lanes.splat(np.float32(-np.inf), _GROUP)
    for group in range(len(centres.words)):
        one = two = three = four = lanes.load(centres.offsets, group * _GROUP, _GROUP)
        for step in range(n_steps):
            low = lanes.load(centres.words, (group * n_steps + step) * 2 * _GROUP, _GROUP)
            high = lanes.load(centres.words, (group * n_steps + step) * 2 * _GROUP + _GROUP, _GROUP)
            one = _add_step(one, words, 0, step, low, high)
            two = _add_step(two, words, 1, step, low, high)
            three = _add_step(three, words, 2, step, low, high)
            four = _add_step(four, words, 3, step, low, high)
        best_one = _keep_best(best_one, one, scales[0], centres, group)
        best_two = _keep_best(best_two, two, scales[1], centres, group)
        best_three = _keep_best(best_three, three, scales[2], centres, group)
        best_four = _keep_best(best_four, four, scales[3], centres, group)
    lanes.store(
        best, 0, lanes.concatenate(lanes.concatenate(best_one, best_two), lanes.concatenate(best_three, best_four))
    )
