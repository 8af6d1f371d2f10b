"""Serve queries that share their allowed rows by one pass: hand the kernel many at a time, on each thread."""

import numpy as np

from softdraw._base.threads import map_threads
from softdraw._base.types import Array, Float32
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.kernels.arrivals import Drawn
from softdraw._race.listings import whole_tiles
from softdraw._race.passes.codes import GROUP, NO_CODES
from softdraw._race.passes.serving import serve, serve_listings
from softdraw._race.passes.state import Goal, Races
from softdraw._race.passes.tiles import Listing
from softdraw._race.planning import Execution, Plan, Step
from softdraw._race.products import PRODUCTS_AT_ONCE, blas_products, suits_blas

# Queries that are served at once share the unpacking of the codes, but each needs two floats for every tile, and four
# words more for E[x]. So fewer are served over many rows.
_QUERIES_OVER_FEW_ROWS = 4 * GROUP
_QUERIES_OVER_MANY_ROWS = 2 * GROUP
_FEW_ROWS = 1 << 17
# BLAS gains little from more, and the products of few rows would otherwise grow with the batch.
_QUERIES_IN_A_PRODUCT = 512
_NO_PRODUCTS = np.empty((0, 0), np.float32)


def run_pass(
    races: Races,
    drawn: Drawn,
    distinct: bool,
    rtol: float,
    rows: BoundedRows,
    allowed: Array | None,
    plan: Plan,
    execution: Execution,
) -> None:
    """Take each of the `races` as far as a pass over the `allowed` rows can."""
    codes = rows.short_codes if plan.step == Step.PASS_OVER_CODES else NO_CODES
    listing = rows.listings.of(allowed, codes)
    goal = Goal(distinct, rtol, rows.may_sample, rows.max_norm, plan.budget)
    # Numba checks the type of a plain tuple several times as fast as that of a named one.
    given = (codes, rows.table, tuple(listing), tuple(goal), tuple(races), tuple(drawn))
    n_queries = len(races.scales)
    threads = min(plan.threads, execution.threads)
    # BLAS rounds differently in different batches and on different numbers of threads.
    uses_blas = not execution.independent and suits_blas(listing.n_uncoded, rows.width, n_queries, threads)
    if n_queries == 1 and not uses_blas:
        serve(*given, 0, 1, _NO_PRODUCTS)
        return

    step = max(1, min(PRODUCTS_AT_ONCE // listing.n_uncoded, _QUERIES_IN_A_PRODUCT)) if uses_blas else n_queries
    most_at_once = _QUERIES_OVER_FEW_ROWS if listing.n_coded <= _FEW_ROWS else _QUERIES_OVER_MANY_ROWS
    for start in range(0, n_queries, step):
        stop = min(start + step, n_queries)
        products = _uncoded_products(races, slice(start, stop), rows, listing, threads) if uses_blas else _NO_PRODUCTS
        size = min(most_at_once, -(-(stop - start) // threads))
        chunks = [(at, min(at + size, stop), products[at - start :]) for at in range(start, stop, size)]
        map_threads(lambda chunk: serve(*given, *chunk), chunks, threads)
        del products, chunks  # before the next ones are made, which would double the peak


def run_passes_of_one_query(
    races: Races, rtol: float, rows: BoundedRows, allowed: list[Array | None], plan: Plan
) -> None:
    """Do as `run_pass` over codes, for estimates that share their θ, and each have their own `allowed` rows."""
    listings = [rows.listings.of(own, rows.short_codes) for own in allowed]
    entries = np.concatenate([listing.entries for listing in listings])
    bias = np.concatenate([listing.bias for listing in listings])
    sizes = np.array([(listing.n_coded, listing.n_uncoded) for listing in listings])
    goal = Goal(False, rtol, rows.may_sample, rows.max_norm, plan.budget)
    serve_listings(rows.short_codes, rows.table, entries, bias, sizes, tuple(goal), tuple(races))


def _uncoded_products(races: Races, some: slice, rows: BoundedRows, listing: Listing, threads: int) -> Float32:
    scales = races.scales[some]
    products = np.empty((len(scales), whole_tiles(listing.n_uncoded)), np.float32)
    products[:, listing.n_uncoded :] = 0
    uncoded = listing.entries[whole_tiles(listing.n_coded) :][: listing.n_uncoded]
    blas_products(races.thetas[some], scales, rows.table, uncoded, threads, products)
    return products
