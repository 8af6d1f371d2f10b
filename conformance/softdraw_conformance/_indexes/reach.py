"""A search must reach every part of a tall or a wide catalogue, and an exact one must be exact on awkward ones too."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from softdraw import BuildContext, IndexPlugin, MIPSIndex
from softdraw.plugin import generator
from softdraw.plugin.provisional import read_only
from softdraw_conformance._check import Check, require, unless
from softdraw_conformance._indexes.answers import build, named_checks, options_in_use, require_same, valid_search
from softdraw_conformance._indexes.catalogues import (
    CATALOGUES,
    WINNERS_A_PART,
    Planted,
    planted_in_columns,
    planted_in_rows,
)

# Low, since `check_options` suit a small catalogue. Each k is at most 1% of the rows, so luck seldom finds two.
_LEAST_FOUND = 2


def reach_checks(plugin: IndexPlugin) -> list[Check]:
    exact = [Check(f"search_is_exact[{kind}]", functools.partial(search_is_exact, plugin, kind)) for kind in CATALOGUES]
    inexact = "" if plugin.capabilities.exact else "the backend does not claim to be exact"
    return [*named_checks(plugin, tall_catalogue, wide_catalogue), *unless(inexact, exact)]


def tall_catalogue(plugin: IndexPlugin, seed: int) -> str:
    planted = planted_in_rows(generator(seed, "tall"))
    index = _built(plugin, planted, seed)
    report = _require_reach(plugin, index, planted, "row")
    _require_ends(plugin, index, planted)
    _require_same_after_loading(plugin, index, planted, seed)
    return report


def wide_catalogue(plugin: IndexPlugin, seed: int) -> str:
    planted = planted_in_columns(generator(seed, "wide"))
    index = _built(plugin, planted, seed)
    report = _require_reach(plugin, index, planted, "column")
    _require_same_after_loading(plugin, index, planted, seed)
    return report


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


def _built(plugin: IndexPlugin, planted: Planted, seed: int) -> MIPSIndex:
    return build(plugin, planted.features, BuildContext(seed=seed, options=plugin.capabilities.check_options))


def _require_same_after_loading(plugin: IndexPlugin, index: MIPSIndex, planted: Planted, seed: int) -> None:
    """A file may hold row or column numbers in a type that is wide enough only for a small catalogue."""
    queries = planted.queries[:, -1]
    context = BuildContext(seed=seed, options=plugin.capabilities.check_options)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        index.save(Path(temporary))
        loaded = type(index).load(Path(temporary), read_only(planted.features), context)
        before, after = (one.search(queries.copy(), 10) for one in (index, loaded))
    require_same(before, after, "answers change after save and load")


def _require_ends(plugin: IndexPlugin, index: MIPSIndex, planted: Planted) -> None:
    """Require the first and the last row of every run. One that is missed gets further chances, at a larger k."""
    n_rows, width = planted.features.shape
    rows = planted.winners[:, [0, -1]].ravel()
    queries = planted.queries[:, [0, -1]].reshape(-1, width)
    for k in (n_rows // 100, n_rows // 10, n_rows // 3):
        if rows.size:
            found = valid_search(index, planted.features, queries, k, exact=plugin.capabilities.exact)
            is_lost = ~(found.rows == rows[:, None]).any(axis=1)
            rows = rows[is_lost]
            queries = queries[is_lost]
    require(not rows.size, "a row is never returned, though it is by far the best", rows=rows[:5], n_rows=n_rows)


def _require_reach(plugin: IndexPlugin, index: MIPSIndex, planted: Planted, axis: str) -> str:
    """Require every planted winner of an exact search, and some from each part of any other."""
    n_rows, width = planted.features.shape
    declared = plugin.capabilities
    total = 0
    for start, winners, queries in zip(planted.starts, planted.winners, planted.queries, strict=True):
        found = valid_search(index, planted.features, queries, n_rows // 100, exact=declared.exact)
        count = int((found.rows == winners[:, None]).sum())
        require(
            count >= _LEAST_FOUND,
            f"the winners planted in a run of {axis}s are not found at check_options",
            **{f"first_{axis}": start},
            found=count,
            least=_LEAST_FOUND,
            of=WINNERS_A_PART,
            n_rows=n_rows,
            width=width,
        )
        total += count
    return f"every run of {axis}s is reached, with recall {total / planted.winners.size:.2f}"
