"""The rows that a race runs over, with the bounds on their logits."""

import contextlib
import copy
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from softdraw._base.lazy import cached
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import MAX_NORM, read_only
from softdraw._race.added import AddedRows
from softdraw._race.biases import BIAS_HEADROOM, BaseBiases, has_low_rows, nearest_float32, pinned_among, shifted_bias
from softdraw._race.bounds import NO_ROWS, Bounds, DenseBounds, Need, Query, Scratch, product_rounding
from softdraw._race.costs import Shape
from softdraw._race.kernels.dense import fill_from_products
from softdraw._race.kernels.masses import LISTED, MAX_MAGNITUDE, MIN_SCALE, Envelope
from softdraw._race.kernels.scoring import RowTable, list_rows, score, score_all
from softdraw._race.listings import Listings
from softdraw._race.passes.codes import ShortCodes
from softdraw._race.passes.tiles import NOT_INTERLEAVED, product_bounds
from softdraw._race.pool import EnvelopePool
from softdraw._race.row_filter import NO_FILTER, RowFilter, is_among


class BoundedRows:
    """One version of a catalogue's rows with one source of bounds. Any number of threads may use it.

    The *base* rows come first, and are those that the index was built on. Rows that were added since follow them.
    `is_scattered` says that they are only some of the stored features, as a view's are.

    Attributes
    ----------
    interleaved
        The base rows' records as `interleaved_records` gives them; empty if there is no such copy.
    pinned
        The rows whose bias is too large for a race, in order; see `biases.py`.
    hidden
        The rows that no race sees, in order: those that are pinned or removed.
    largest_score
        A temperature that would take this past 1e300 counts as 0, since logits could overflow.
    index_pool, dense_pool
        Spare envelopes, laid out for the index and for the dense product.
    """

    def __init__(
        self,
        table: RowTable,
        bounds: Bounds,
        max_norm: float,
        *,
        is_scattered: bool = False,
        interleaved: Array = NOT_INTERLEAVED,
    ) -> None:
        self.table = table
        self._is_scattered = is_scattered
        self.bounds = bounds
        self.n_base = table.n_base
        self.n_rows = table.n_rows
        self.width: int = table.features.shape[1]
        self.pinned = pinned_among(table.bias, table.shift) if len(table.bias) else NO_ROWS
        self.hidden = self.pinned
        self.index_pool = EnvelopePool(bounds)
        self.dense_pool = EnvelopePool(DenseBounds(self.n_base))
        self.max_norm = max_norm
        # Only a model with an index says that its estimates are made from samples.
        self.may_sample = bounds.fill_cost < math.inf or bounds.code_width > 0
        self.interleaved = interleaved
        self._base_biases = BaseBiases(table)
        self._removed_base = NO_ROWS
        self._added: AddedRows | None = None
        self._added_rows = NO_ROWS
        self._added_bias = np.empty(0)
        self._has_low_added = False
        self.largest_score = self._largest_score(table.bias[self.pinned])

    def changed(self, added: AddedRows, removed: Int64, max_norm: float) -> "BoundedRows":
        """Return these base rows with changes. The result shares all that depends on the base alone."""
        other = copy.copy(self)
        for name in ("listings", "shape"):
            vars(other).pop(name, None)
        other.table = replace(self.table, added=added.features, added_bias=read_only(added.bias))
        other.n_rows = other.table.n_rows
        other.max_norm = max(self.max_norm, max_norm)
        other._added = added
        other._added_rows = self.n_base + np.arange(len(added))
        other._added_bias = shifted_bias(added.bias, self.table.shift)
        other._has_low_added = has_low_rows(other._added_bias)
        # No bound may depend on a removed row, whose features a saved copy does not have.
        removed_base, removed_added = np.split(removed, [removed.searchsorted(self.n_base)])
        other._removed_base = removed_base
        other._added_bias[removed_added - self.n_base] = -np.inf
        if len(removed_base):
            other.bounds = self.bounds.without(removed_base)
        pinned = np.concatenate([self.pinned, self.n_base + pinned_among(added.bias, self.table.shift)])
        other.pinned = pinned[~is_among(pinned, removed)]
        other.hidden = np.union1d(removed, pinned) if len(pinned) else removed
        other.largest_score = other._largest_score(other.table.bias_of(pinned))
        return other

    def prepare(self) -> None:
        """Make now what most requests need, so that the first of them does not wait, nor several repeat the work."""
        self.bounds.make_tables()
        self.has_extreme_biases()
        if self.bounds.code_width:
            codes = self.short_codes
            if self.bounds.fill_cost == math.inf:  # every request is a pass
                self.listings.of(None, codes)

    @cached
    def short_codes(self) -> ShortCodes:
        return self.bounds.short_codes()

    @cached
    def listings(self) -> Listings:
        if not (len(self.table.bias) or len(self.hidden) or self._added):
            return Listings(self.n_rows, None, self.interleaved)
        bias = np.zeros(self.n_rows, np.float32)
        if len(self.table.bias):
            bias[: self.n_base] = self._base_biases.nearest
        bias[self.n_base :] = nearest_float32(self._added_bias)
        bias[self.hidden] = -np.inf
        return Listings(self.n_rows, bias, self.interleaved)

    @cached
    def shape(self) -> Shape:
        bounds = self.bounds
        return Shape(
            self.n_base,
            self.n_rows,
            self.width,
            self._is_scattered,
            len(self.interleaved) > 0,
            bounds.fill_cost,
            bounds.code_width,
            bounds.preparation_cost,
        )

    def bounds_from_codes(self, query: Query, allowed: Array | None) -> tuple[Float32, float]:
        """Return a bound on each base row's product, −inf if it is not allowed; and the bounds' usual slack."""
        found = np.full(self.n_base, -np.inf, np.float32)
        listing = self.listings.of(allowed, self.short_codes)
        return found, product_bounds(self.short_codes, listing, query.theta[None], np.array([query.scale]), found)

    def query(self, theta: Float64, scale: float) -> Query:
        return Query(theta, scale, math.sqrt(np.vdot(theta, theta)) * self.max_norm * scale)

    def fits_float32(self, query: Query) -> bool:
        """Say whether the query's scale, its scaled θ and its logits are all well within the range of float32."""
        scale_fits = MIN_SCALE < query.scale < MAX_MAGNITUDE
        scaled_length = query.magnitude / (self.max_norm or 1.0)
        return scale_fits and query.magnitude < MAX_MAGNITUDE and scaled_length < MAX_MAGNITUDE

    def has_extreme_biases(self) -> bool:
        """Say whether any row is pinned or low; see `biases.py`."""
        return len(self.pinned) > 0 or self._has_low_added or self._base_biases.has_low_rows

    def is_precise(self, row_filter: RowFilter, n_draws: int) -> bool:
        """Say whether a query's first `n_draws` are sure to be rows whose biases a race holds precisely."""
        if not self._base_biases.has_low_rows and not self._has_low_added:
            return True
        is_usual = self._base_biases.is_usual
        n_usual = self._base_biases.n_usual
        allowed = row_filter.allowed
        if allowed is not None:
            in_base = allowed[: self.n_base] if allowed.dtype == bool else allowed[allowed < self.n_base]
            n_usual = int(np.count_nonzero(is_usual[in_base]))
        barred = np.concatenate([row_filter.excluded, self.hidden])
        return n_usual - int(np.count_nonzero(is_usual[barred[barred < self.n_base]])) >= n_draws

    def fill_from_index(self, scratch: Scratch, query: Query, need: Need) -> Int64 | None:
        """Fill an envelope of `index_pool`. Return the rows that it marked LISTED; None if the index declines."""
        listed = self.bounds.fill(scratch, query, need)
        if listed is not None and len(scratch.envelope.listed_rows):
            self._bound_listed(scratch.envelope, self.bounds.layout.n_blocks, listed, query)
        return listed

    def fill_from_products(self, envelope: Envelope, query: Query, products: Float32) -> None:
        """Fill an envelope of `dense_pool` from the base rows' float32 products.

        A product plus its worst rounding is a bound like any other, so draws have no float32 error.
        """
        n_blocks = self.dense_pool.bounds.layout.n_blocks
        if len(self._removed_base):
            products[self._removed_base] = -np.inf
        fill_from_products(envelope, n_blocks, products, self._base_biases.above, query.scale, product_rounding(query))
        if len(envelope.listed_rows):
            self._bound_listed(envelope, n_blocks, NO_ROWS, query)
        envelope.forecast.likely_log_z = math.inf  # as much as the bounds allow

    def float32_logits(self, query: Query, row_filter: RowFilter, products: Float32) -> Float32:
        """Turn `products` into every row's logit, −inf where barred."""
        logits = products
        if len(self.table.bias):
            logits += self._base_biases.nearest * np.float32(query.scale)
        if len(self._added_rows):
            added = score(self.table, self._added_rows, query.theta, query.scale)
            logits = np.append(logits, added.clip(-1e37, 1e37).astype(np.float32))
        if row_filter.allowed is not None:
            kept = logits[row_filter.allowed]
            logits.fill(-np.inf)
            logits[row_filter.allowed] = kept
        if len(row_filter.excluded):
            logits[row_filter.excluded] = -np.inf
        if len(self.hidden):
            logits[self.hidden] = -np.inf
        return logits

    def float64_logits(self, query: Query, row_filter: RowFilter) -> tuple[Int64 | None, Float64]:
        """Return the allowed rows in order, or None for all rows, and their logits. Exclusions are not applied."""
        rows = row_filter.allowed_rows()
        if rows is None:
            logits = score_all(self.table, query.theta, query.scale)
            logits[self.hidden] = -np.inf
            return None, logits
        if len(self.hidden):
            rows = rows[~is_among(rows, self.hidden)]
        return rows, score(self.table, rows, query.theta, query.scale)

    @contextlib.contextmanager
    def envelope(self, query: Query) -> Iterator[Envelope | None]:
        """Lend the index's envelope for a query, before any tightening; None if the index declines."""
        scratch = self.index_pool.take(self.n_rows - self.n_base, self.hidden, NO_FILTER, NO_ROWS)
        listed = self.fill_from_index(scratch, query, Need()) if self.fits_float32(query) else None
        yield None if listed is None else scratch.envelope
        self.index_pool.give_back(scratch, self.hidden, NO_FILTER, NO_ROWS if listed is None else listed)

    def _bound_listed(self, envelope: Envelope, n_blocks: int, found: Int64, query: Query) -> None:
        """Bound the rows that the first `n_blocks` do not stand for: those that a search `found`, and added ones."""
        rows = self._added_rows
        bounds = self._added.bounds(query, self._added_bias) if self._added else np.empty(0)
        if len(found):
            envelope.mask[found] |= LISTED
            rows = np.concatenate([found, rows])
            bounds = np.concatenate([score(self.table, found, query.theta, query.scale), bounds])
        list_rows(envelope, n_blocks, rows, bounds)

    def _largest_score(self, pinned_biases: Float64) -> float:
        largest_bias = max(abs(self.table.shift), float(np.abs(pinned_biases).max(initial=0.0)))
        return largest_bias * BIAS_HEADROOM + MAX_NORM * math.sqrt(self.width) * self.max_norm
