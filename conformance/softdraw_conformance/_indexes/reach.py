"""A search must reach every part of a tall or a wide catalogue, and an exact one must be exact on awkward ones too."""

import functools

import numpy as np

from softdraw import BuildContext, IndexPlugin
from softdraw.plugin import generator
from softdraw_conformance._check import Check, require
from softdraw_conformance._indexes.answers import build, named_checks, options_in_use, valid_search
from softdraw_conformance._indexes.catalogues import (
    CATALOGUES,
    COLUMNS_A_PART,
    ROWS_A_PART,
    WINNERS_A_PART,
    Planted,
    planted_in_columns,
    planted_in_rows,
)

# Low, since `check_options` suit a small catalogue. Each k is at most 1% of the rows, so luck seldom finds two.
_LEAST_FOUND = 2


def reach_checks(plugin: IndexPlugin) -> list[Check]:
    exact = [
        Check(f"search_is_exact[{kind}]", functools.partial(search_is_exact, plugin, kind))
        for kind in (CATALOGUES if plugin.capabilities.exact else ())
    ]
    return [*named_checks(plugin, tall_catalogue, wide_catalogue), *exact]


def tall_catalogue(plugin: IndexPlugin, seed: int) -> str:
    return _require_reach(plugin, planted_in_rows(generator(seed, "tall")), seed, "row", ROWS_A_PART)


def wide_catalogue(plugin: IndexPlugin, seed: int) -> str:
    return _require_reach(plugin, planted_in_columns(generator(seed, "wide")), seed, "column", COLUMNS_A_PART)


def search_is_exact(plugin: IndexPlugin, kind: str, seed: int) -> None:
    """The largest k is beyond the 2√N that a model asks for."""
    random = generator(seed, kind)
    catalogue = CATALOGUES[kind](random)
    queries = catalogue.queries(random).astype(np.float32)
    for options in options_in_use(plugin):
        context = BuildContext(seed=seed, options=options, typical_queries=catalogue.typical_queries)
        index = build(plugin, catalogue.features, context)
        for k in (1, 10, 600):
            valid_search(index, catalogue.features, queries, k, exact=True)


def _require_reach(plugin: IndexPlugin, planted: Planted, seed: int, axis: str, part_size: int) -> str:
    """Require every planted winner of an exact search, and some from each part of any other."""
    n_rows, width = planted.features.shape
    declared = plugin.capabilities
    index = build(plugin, planted.features, BuildContext(seed=seed, options=declared.check_options))
    total = 0
    for part, (winners, queries) in enumerate(zip(planted.winners, planted.queries, strict=True)):
        found = valid_search(index, planted.features, queries, n_rows // 100, exact=declared.exact)
        count = int((found.rows == winners[:, None]).sum())
        require(
            count >= _LEAST_FOUND,
            f"the winners planted in a run of {axis}s are not found at check_options",
            **{f"first_{axis}": part * part_size},
            found=count,
            least=_LEAST_FOUND,
            of=WINNERS_A_PART,
            n_rows=n_rows,
            width=width,
        )
        total += count
    return f"found {total} of {planted.winners.size} planted winners"
