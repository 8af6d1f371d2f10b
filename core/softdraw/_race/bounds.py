"""The envelope interface, between an index and the sampler. Provisional: see docs/plugins.md."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, get_args

import numpy as np

from softdraw._base.errors import PluginError
from softdraw._base.memory import aligned_zeros
from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._race.kernels.masses import ROUNDING, TILE, Envelope
from softdraw._race.kernels.screen import NO_SCREEN, Screen
from softdraw._race.kernels.state import Forecast, Progress
from softdraw._race.passes.codes import NO_CODES, ShortCodes

_PLAIN_BLOCK_TILES = 32
_IN_ROW_ORDER = read_only(np.empty(0, np.int32))
NO_ROWS = np.empty(0, np.int64)


class Query(NamedTuple):
    """A query as bounds see it: row i has the logit (θ·x_i + b_i) · scale."""

    theta: Float64
    scale: float  # 1 / temperature
    magnitude: float  # at least |θ·x_i| · scale for every row


class Need(NamedTuple):
    """What a query's bounds are for, and so how much work they deserve."""

    leeway: float = 0.0  # each bound may be this much too low, in return for following the logits more closely
    demand: float = math.inf  # rounds will go down to about the level log(Z / demand); infinite for a search
    threads: int = 1  # those that the query has to itself
    prepared: Any = None  # in a batch, the query's part of what `Bounds.prepare` gave


class Layout(NamedTuple):
    """How an index lays its rows out in slots; the fields are those of `Envelope`."""

    n_rows: int
    slot_rows: Array
    block_tiles: Int64

    @classmethod
    def in_row_order(cls, n_rows: int) -> "Layout":
        return cls(n_rows, _IN_ROW_ORDER, _plain_blocks(n_rows))

    @property
    def n_blocks(self) -> int:
        return len(self.block_tiles) - 1

    def envelope(self, n_listed: int, mask: Array) -> Envelope:
        """Allocate an unfilled envelope, with room for `n_listed` rows from outside the index."""
        n_tiles = int(self.block_tiles[-1])
        listed_blocks = _plain_blocks(n_listed)
        block_tiles = np.concatenate([self.block_tiles, n_tiles + listed_blocks[1:]])
        return Envelope(
            slot_rows=self.slot_rows,
            n_indexed=self.n_rows,
            first_listed=n_tiles * TILE,
            listed_rows=np.empty(listed_blocks[-1] * TILE, np.int64),
            block_tiles=block_tiles,
            upper=aligned_zeros(block_tiles[-1] * TILE, np.float32),
            coarse=aligned_zeros(n_tiles * TILE, np.uint8),
            tile_mass=np.zeros(block_tiles[-1] + 8, np.float32),
            tile_shares=np.zeros(n_tiles + 16, np.float32),
            block_shares=np.zeros(self.n_blocks, np.float32),
            block_mass=np.zeros(len(block_tiles) + 7, np.float32),
            block_flat=np.zeros(len(block_tiles) - 1, np.float32),
            block_floor=np.zeros(len(block_tiles) - 1, np.float32),
            block_step=np.zeros(len(block_tiles) - 1, np.float32),
            forecast=Forecast(likely_log_z=-math.inf, tight_to=math.inf),
            progress=Progress(),
            mask=mask,
        )


class Scratch(NamedTuple):
    """All that one query writes to."""

    envelope: Envelope
    workspace: Any


class Bounds:
    """A source of envelopes for one index and one bias.

    One object serves many threads, so whatever a query changes belongs in its `workspace`.
    """

    guarantee: Guarantee
    """That of draws under these bounds. There is no default."""
    backend = ""
    """The name that errors give. The model sets it."""
    uses_leeway = True
    """Whether `fill` takes up the leeway that it is offered."""
    depends_on_batch = False
    """Whether bounds may round differently after `prepare`."""
    n_listed = 0
    """The most rows that `fill` returns."""
    fill_cost = math.inf
    """The time of one `fill`, as the number of bytes that could be read from memory in that time."""
    outdated = False
    """Whether a rebuild would give a faster index, as it may for one that an earlier release saved."""
    together = 1
    """The number of queries that `prepare` serves best."""
    code_width = 0
    """The width of the codes that `short_codes` gives, or 0 if it gives none."""
    preparation_cost = 0.0
    """The time to prepare one query for those codes, in bytes."""
    rows_per_query = 8
    """The rows that a draw's first round may look at, besides a few for each draw. Looser bounds want more."""

    def __init__(self, n_rows: int) -> None:
        self.layout = Layout.in_row_order(n_rows)

    def workspace(self) -> Any:
        """Return scratch space, which is reused from query to query but never shared between threads."""
        return None

    def fill(self, scratch: Scratch, query: Query, need: Need) -> Int64 | None:
        """Bound every block of the layout in `scratch.envelope`, by row or with one bound for the block.

        Returns the rows that are to be scored in place of their bounds, if any; or None, if bounds would be useless
        for this query. Bounds may be looser where that is enough for the `need`, but must not depend on its threads.
        Guesses may be written to the envelope's `forecast`.
        """
        return None

    def screen(self, workspace: Any) -> Screen:
        """Return the last filled query's second bounds, against which a row is checked before it is scored."""
        return NO_SCREEN

    def short_codes(self) -> ShortCodes:
        """Return the records of the screen for passes, which then serve batches, filters and flat distributions."""
        return NO_CODES

    def prepare(self, queries: Sequence[Query]) -> Sequence[Any]:
        """Do the work that is quicker for several queries at once. Return each one's `Need.prepared`."""
        return [None] * len(queries)

    def tighten(self, envelope: Envelope, workspace: Any, level: float, row_cost: float, allowance: float) -> float:
        """Lower bounds wherever that costs less than the rows it saves at `level`; return the cost, in bytes.

        Return infinity, having done nothing, if it would cost more than `allowance`.
        """
        return 0.0

    def relax(self, envelope: Envelope, workspace: Any, leeway: float) -> None:
        """Lower the bounds by up to `leeway` after a draw, now and in any later tightening.

        An estimate of Z stays unbiased under bounds that are too low, and needs fewer samples.
        """

    def restricted(self, rows: Int64) -> "Bounds | None":
        """Return bounds for just these rows, in order and numbered from 0 again; None if there is no gain."""
        return None

    def make_tables(self) -> None:
        """Make whatever was put off until the first query."""

    def with_bias(self, bias: Float64 | None) -> "Bounds | None":
        """Return bounds for the same rows with another bias, sharing their codes; None if they must be made again."""
        return None

    def without(self, rows: Int64) -> Self:
        """Return the bounds for a version of the catalogue that has removed `rows`, which are in order.

        The sampler masks those rows anyway. Bounds that ignore them are tighter, and are the same after a save.
        """
        return self

    def depths(self, envelope: Envelope, workspace: Any, query: Query) -> Iterator[None]:
        """Put into a filled envelope, one after another, all other bounds that `fill` or `tighten` could give its rows.

        `audit` and the conformance suite check each. By default this tightens for lower and lower levels.
        """
        top = float(envelope.block_mass[: self.layout.n_blocks].max())
        for step in range(12):
            if self.tighten(envelope, workspace, top - 2.0**step, 1e4 * 2.0**step, math.inf) > 0:
                yield

    def settings(self) -> list[dict[str, Any]]:
        """List cheaper, approximate modes for `LogLinear.tuned` to choose from, as JSON values."""
        return []

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return bounds over the same index, in one of the modes of `settings`."""
        return self


class DenseBounds(Bounds):
    """Declines every query, which then takes the dense product."""

    guarantee: Guarantee = "exact"


def require_guarantee(source: object, name: str) -> None:
    """Refuse bounds that do not say what they promise."""
    if getattr(source, "guarantee", None) not in get_args(Guarantee):
        raise PluginError(f'backend {name!r} must set guarantee to "exact", "certified" or "approximate"')


def product_rounding(query: Query) -> float:
    """Return the most by which a float32 product, with θ rounded to float32, can miss a row's logit."""
    return (len(query.theta) + 8) * 2.0**-24 * query.magnitude + 1e-9


def tile_bias(bias: Float64 | None) -> Float32:
    """Return a bias as `fill_from_products` takes it: rounded up and padded to whole tiles, or empty."""
    return np.empty(0, np.float32) if bias is None else np.pad(bias_above(bias), (0, -len(bias) % TILE))


def _plain_blocks(n_rows: int) -> Int64:
    n_tiles = -(-n_rows // TILE)
    return np.append(np.arange(0, n_tiles, _PLAIN_BLOCK_TILES), n_tiles)


def bias_above(bias: Float64) -> Float32:
    """Round a bias up to float32, by enough to cover the few float32 operations that it will go through."""
    finite = np.clip(bias, -1e12, 1e12)
    return np.where(bias == -np.inf, -np.inf, finite + np.abs(finite) * ROUNDING).astype(np.float32)
