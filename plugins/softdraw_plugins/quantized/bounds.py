"""The envelopes of the `quantized` index."""

import copy
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from softdraw.plugin import Float64, Guarantee, Int64
from softdraw.plugin.provisional import cached
from softdraw.plugin.provisional.envelopes import (
    NO_ROWS,
    Bounds,
    Envelope,
    Layout,
    Need,
    Query,
    Scratch,
    ShortCodes,
    StoredFeatures,
    codes_cost,
    screen,
)
from softdraw_plugins.quantized import filling, sharing
from softdraw_plugins.quantized.codes import Codes, short_codes
from softdraw_plugins.quantized.helpers import wake_helpers
from softdraw_plugins.quantized.lengths import lengths_for
from softdraw_plugins.quantized.removal import RowSlots, setup_without
from softdraw_plugins.quantized.state import Setup, Workspace, row_scan_costs, setup_for, tuned_setup
from softdraw_plugins.quantized.subsets import gathered_codes, gathered_records, n_gathered_slots

# A thread must scan about this much to repay waking it.
_BYTES_A_THREAD = 1.5e6
# Several, so that a thread that starts late still gets some.
_SLICES_PER_THREAD = 4
# A scan costs about this share of what it would with every row's whole code.
_USUAL_SCAN_SHARE = 0.8
# The rotation and the centres mostly stay in the cache from one pass to the next.
_PREPARATION_SHARE = 0.4
# What the rounds of one draw cost besides their scan, in bytes.
_DRAW_ROUNDS_COST = 1e6
_NOT_ROTATED = np.empty(0)


class RecordBounds(Bounds):
    """Serves a small view by passes alone."""

    guarantee: Guarantee = "certified"

    def __init__(self, codes: ShortCodes, preparation_cost: float) -> None:
        super().__init__(len(codes.row_slots))
        self.code_width = len(codes.query_map)
        self.preparation_cost = preparation_cost
        self._codes = codes

    def short_codes(self) -> ShortCodes:
        return self._codes

    def with_bias(self, bias: Float64 | None) -> Self:
        return self  # a pass reads the bias from its listing


class QuantizedBounds(Bounds):
    """Certified bounds on every row; or, with settings, on the best blocks, and one likely bound on each other."""

    guarantee: Guarantee = "certified"
    rows_per_query = 192
    together = 16

    def __init__(
        self, codes: Codes, features: StoredFeatures, bias: Float64 | None, stored: Int64 | None = None
    ) -> None:
        """`stored` says where in `features` each coded row is, if the codes are for only some."""
        self._codes = codes
        self._features = features
        self._bias = bias
        self._stored = stored
        self.layout = Layout(len(features if stored is None else stored), codes.slot_rows, codes.block_tiles)
        self.outdated = len(codes.lengths) < len(lengths_for(*codes.query_map.shape[::-1]))
        self._settings: Mapping[str, Any] | None = None
        self._scan_cost = float(row_scan_costs(codes, bias is not None)[-1]) * len(codes.slot_rows)
        self._fixed_cost = 0.8 * (codes.query_map.nbytes + codes.centres.values.nbytes)
        self.fill_cost = _USUAL_SCAN_SHARE * self._scan_cost + self._fixed_cost
        self.code_width = len(codes.query_map)
        self.preparation_cost = _PREPARATION_SHARE * self._fixed_cost
        # Made on first use, so that a saved model opens without a pass over its bias. Tuned copies share it.
        self._untuned_setup = functools.cache(functools.partial(setup_for, codes, features, bias, stored))
        self._slots = functools.cache(functools.partial(RowSlots, codes, self.layout.n_rows))
        self._removed = NO_ROWS

    @cached
    def _setup(self) -> Setup:
        setup = self._untuned_setup()
        settings = self._settings
        if len(self._removed):
            setup = setup_without(setup, self._codes, self._slots(), self._removed)
        return setup if settings is None else tuned_setup(setup, settings["scan"], settings["spread"])

    def workspace(self) -> Workspace:
        return Workspace.of(self._codes, self._setup)

    def prepare(self, queries: Sequence[Query]) -> Sequence[Float64]:
        return list(filling.rotate_together(self._setup, np.array([query.theta for query in queries])))

    def fill(self, scratch: Scratch, query: Query, need: Need) -> Int64 | None:
        envelope, workspace = scratch
        theta, scale, magnitude = query
        leeway, demand, threads, rotated = need
        rotated = _NOT_ROTATED if rotated is None else rotated
        given = (self._setup, workspace, envelope, theta, rotated, scale, magnitude, leeway, demand)
        n_slices = 1
        if threads > 1 and (threads := min(threads, int((self.fill_cost - self._fixed_cost) / _BYTES_A_THREAD))) > 1:
            sharing.announce(workspace.board)
            wake_helpers(threads - 1, filling.fill, *given, filling.HELPER)
            n_slices = threads * _SLICES_PER_THREAD
        return NO_ROWS if filling.fill(*given, n_slices) else None

    def screen(self, workspace: Workspace) -> screen.Screen:
        return workspace.screen

    def short_codes(self) -> ShortCodes:
        return short_codes(self._codes, self._codes.records, self._codes.slot_rows, self._slots().of_rows)

    def tighten(self, envelope: Envelope, workspace: Any, level: float, row_cost: float, allowance: float) -> float:
        if (price := filling.plan(self._setup, workspace, envelope, level)) > allowance:
            return math.inf
        if price:
            filling.scan(self._setup, workspace, envelope)
        return price

    def relax(self, envelope: Envelope, workspace: Any, leeway: float) -> None:
        filling.relax(self._setup, workspace, envelope, leeway)

    def restricted(self, rows: Int64) -> Bounds:
        slots = self._slots().of_rows[rows]
        # Each cluster fills whole tiles of sign codes, so a few rows are read sooner from their records alone.
        scan_cost = self._scan_cost * n_gathered_slots(self._codes, slots) / len(self._codes.slot_rows)
        if (
            codes_cost(len(rows), self.code_width, 1, is_interleaved=True)
            < _USUAL_SCAN_SHARE * scan_cost + _DRAW_ROUNDS_COST
        ):
            return RecordBounds(gathered_records(self._codes, slots), self.preparation_cost)
        codes = gathered_codes(self._codes, rows, self.layout.n_rows)
        subset = QuantizedBounds(codes, self._features, None if self._bias is None else self._bias[rows], rows)
        return subset if self._settings is None else subset.with_settings(self._settings)

    def make_tables(self) -> None:
        self._setup  # noqa: B018

    def with_bias(self, bias: Float64 | None) -> "QuantizedBounds":
        other = QuantizedBounds(self._codes, self._features, bias, self._stored)
        other.backend = self.backend
        other._slots = self._slots
        return other if self._settings is None else other.with_settings(self._settings)

    def without(self, rows: Int64) -> Self:
        changed = self._copy()
        changed._removed = rows
        return changed

    def depths(self, envelope: Envelope, workspace: Any, query: Query) -> Iterator[None]:
        whole = len(self._codes.lengths)
        for code_index in range(whole + 1) if self._settings is None else [whole]:
            filling.plan_code_length(self._setup, workspace, envelope, code_index)
            filling.scan(self._setup, workspace, envelope)
            yield

    def settings(self) -> list[dict[str, Any]]:
        return [
            {"scan": share, "spread": spread}
            for share in (0.0, 0.003, 0.01, 0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.33, 0.5)
            for spread in (3.0, 4.0, 5.0, 6.0, 7.0, 8.0)
        ]

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        changed = self._copy()
        share = float(settings["scan"])
        changed._settings = {"scan": share, "spread": float(settings["spread"])}
        changed.fill_cost = self._fixed_cost + share * self._scan_cost
        changed.guarantee = "approximate"
        return changed

    def _copy(self) -> Self:
        """Return a copy that will make its own setup."""
        copied = copy.copy(self)
        vars(copied).pop("_setup", None)
        return copied
