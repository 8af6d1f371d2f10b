"""The contract of `MIPSIndex.search`, on ordinary data and on the data that breaks search libraries."""

import numpy as np

from softdraw import BuildContext, IndexPlugin
from softdraw.plugin import Float32
from softdraw_conformance._check import Check, require
from softdraw_conformance._indexes.answers import N_ROWS, WIDTH, build, gaussian, named_checks, recall, valid_search

_N_QUERIES = 32
# Far above chance, which is under 0.01, and far below what an index reaches at its `check_options`.
_LEAST_RECALL = 0.5


def contract_checks(plugin: IndexPlugin) -> list[Check]:
    return named_checks(
        plugin,
        order_and_scores,
        padding_when_k_exceeds_n,
        tiny_catalogues,
        narrow_and_odd_widths,
        duplicate_rows,
        zero_rows_and_queries,
        uneven_norms,
        off_centre_data,
        every_row_is_found,
    )


def order_and_scores(plugin: IndexPlugin, seed: int) -> str:
    random = np.random.default_rng(seed)
    queries = gaussian(random, _N_QUERIES) * np.logspace(-6, 6, _N_QUERIES, dtype=np.float32)[:, None]
    return _require_useful(plugin, gaussian(random, N_ROWS), queries, seed)


def padding_when_k_exceeds_n(plugin: IndexPlugin, seed: int) -> None:
    random = np.random.default_rng(seed)
    for n_rows in (7, N_ROWS):
        _require_valid(plugin, gaussian(random, n_rows), gaussian(random, 4), seed, n_rows, n_rows + 1, 2 * n_rows)


def tiny_catalogues(plugin: IndexPlugin, seed: int) -> None:
    random = np.random.default_rng(seed)
    for n_rows in (1, 2, 5, 17, 100):
        _require_valid(plugin, gaussian(random, n_rows), gaussian(random, 4), seed, 1, 3)


def narrow_and_odd_widths(plugin: IndexPlugin, seed: int) -> None:
    random = np.random.default_rng(seed)
    for n_rows, width in ((1, 1), (N_ROWS, 1), (N_ROWS, 2), (N_ROWS, 13)):
        _require_valid(plugin, gaussian(random, n_rows, width), gaussian(random, 8, width), seed, 1, 10)


def duplicate_rows(plugin: IndexPlugin, seed: int) -> None:
    random = np.random.default_rng(seed)
    for distinct in (1, 20):
        features = np.tile(gaussian(random, distinct), (N_ROWS // distinct, 1))
        _require_valid(plugin, features, gaussian(random, 8), seed, 1, 200)


def zero_rows_and_queries(plugin: IndexPlugin, seed: int) -> None:
    random = np.random.default_rng(seed)
    features = np.abs(gaussian(random, N_ROWS))
    queries = gaussian(random, 8)
    features[::3] = 0
    queries[0] = 0
    queries[1] = -np.abs(queries[1])  # the zero rows win for this one
    _require_valid(plugin, features, queries, seed, 1, 10)
    _require_valid(plugin, np.zeros_like(features), queries, seed, 1, 10)


def uneven_norms(plugin: IndexPlugin, seed: int) -> str:
    random = np.random.default_rng(seed)
    features = gaussian(random, N_ROWS) * np.exp(gaussian(random, N_ROWS, 1))
    return _require_useful(plugin, features, gaussian(random, _N_QUERIES), seed)


def off_centre_data(plugin: IndexPlugin, seed: int) -> str:
    random = np.random.default_rng(seed)
    queries = gaussian(random, _N_QUERIES)
    queries[::2] = -np.abs(queries[::2])  # every score is then negative
    return _require_useful(plugin, gaussian(random, N_ROWS) + np.float32(5), queries, seed)


def every_row_is_found(plugin: IndexPlugin, seed: int) -> None:
    """On the sphere each row is the best answer to itself. One that is missed gets a second chance, at a large k."""
    features = gaussian(np.random.default_rng(seed), N_ROWS)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    index = build(plugin, features, BuildContext(seed=seed, options=plugin.capabilities.check_options))
    missed = np.arange(N_ROWS)
    for k in (1, N_ROWS // 3):  # not N, at which an adapter may skip its library
        if missed.size:
            found = valid_search(index, features, features[missed], k, exact=plugin.capabilities.exact)
            missed = missed[~(found.rows == missed[:, None]).any(axis=1)]
    require(not missed.size, "a row is never returned, even for itself", rows=missed[:5], lost=missed.size, of=N_ROWS)


def _require_valid(plugin: IndexPlugin, features: Float32, queries: Float32, seed: int, *ks: int) -> None:
    """Require valid answers at the default options, for a batch and for one query."""
    index = build(plugin, features, BuildContext(seed=seed))
    for k in ks:
        for batch in (queries, queries[:1]):
            valid_search(index, features, batch, k, exact=plugin.capabilities.exact)


def _require_useful(plugin: IndexPlugin, features: Float32, queries: Float32, seed: int) -> str:
    """Require valid answers at the default options, and good ones at `check_options`."""
    _require_valid(plugin, features, queries, seed, 1, 10, 200)
    options = plugin.capabilities.check_options
    index = build(plugin, features, BuildContext(seed=seed, options=options))
    share = recall(valid_search(index, features, queries, 10, exact=plugin.capabilities.exact).rows, features, queries)
    problem = "recall of the top 10 is too low at check_options"
    require(share >= _LEAST_RECALL, problem, recall=share, least=_LEAST_RECALL, n_rows=N_ROWS, width=WIDTH)
    return f"recall {share:.2f}"
