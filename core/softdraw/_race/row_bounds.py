"""An envelope from any function that bounds the inner product of every row."""

from collections.abc import Callable, Sequence

import numpy as np

from softdraw._base.errors import PluginError
from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._race.bounds import NO_ROWS, Bounds, Need, Query, Scratch, product_rounding, tile_bias
from softdraw._race.kernels.dense import fill_from_products

_BOUNDS_AT_ONCE = 1 << 23
_MOST_TOGETHER = 16


class RowBounds(Bounds):
    """Calls `upper_bounds` on queries that are already divided by the temperature, and adds the bias."""

    fill_cost = 0.0
    rows_per_query = 64
    uses_leeway = False
    depends_on_batch = True

    def __init__(
        self, upper_bounds: Callable[[Float32], Array], n_rows: int, bias: Float64 | None, guarantee: Guarantee
    ) -> None:
        super().__init__(n_rows)
        self._upper_bounds = upper_bounds
        self._bias = tile_bias(bias)
        self.guarantee = guarantee
        self.together = max(1, min(_MOST_TOGETHER, _BOUNDS_AT_ONCE // n_rows))

    def prepare(self, queries: Sequence[Query]) -> Sequence[Array]:
        found = np.asarray(self._upper_bounds(np.array([query.theta * query.scale for query in queries], np.float32)))
        if found.shape != (due := (len(queries), self.layout.n_rows)) or found.dtype.kind not in "fiu":
            raise PluginError(
                f"backend {self.backend!r}: upper_bounds gave {found.dtype} of shape {found.shape}, "
                f"but must give real numbers of shape {due}"
            )
        return list(found)

    def fill(self, scratch: Scratch, query: Query, need: Need) -> Int64 | None:
        bounds = self.prepare([query])[0] if need.prepared is None else need.prepared
        margin = product_rounding(query)
        # Every product lies within ±magnitude, so a bound below that range is wrong and one above it is wasteful.
        limit = np.float64(query.magnitude + margin)
        self._require_sound(bounds, -limit)
        clipped = np.clip(bounds, np.float32(-limit), np.float32(limit), out=np.empty(len(bounds), np.float32))
        fill_from_products(scratch.envelope, self.layout.n_blocks, clipped, self._bias, query.scale, margin)
        return NO_ROWS

    def _require_sound(self, bounds: Array, least: np.float64) -> None:
        lowest = bounds.min()
        if np.isnan(lowest) or (lowest < least and self.guarantee == "exact"):
            raise PluginError(
                f"backend {self.backend!r}: upper_bounds gave {lowest} for row {bounds.argmin()}, which cannot bound "
                "its inner product"
            )
