"""The checks of a backend, chosen by its declared capabilities."""

import dataclasses

from softdraw import BoundedIndex, IndexPlugin
from softdraw_conformance._advice import SEARCH_FROM_BOUNDS
from softdraw_conformance._check import Check
from softdraw_conformance._indexes.answers import index_type
from softdraw_conformance._indexes.bounds import bound_checks
from softdraw_conformance._indexes.claims import claim_checks
from softdraw_conformance._indexes.contract import contract_checks
from softdraw_conformance._indexes.filters import filter_checks
from softdraw_conformance._indexes.interleaving import interleaving_checks
from softdraw_conformance._indexes.lifecycle import lifecycle_checks
from softdraw_conformance._indexes.marginals import marginal_checks
from softdraw_conformance._indexes.reach import reach_checks
from softdraw_conformance._indexes.theorems import theorem_checks


def index_checks(plugin: IndexPlugin) -> list[Check]:
    """List the checks, simplest first, so that the first failure is the likeliest cause of the others."""
    searches = {"search results": contract_checks(plugin), "large and awkward catalogues": reach_checks(plugin)}
    bounds = {"bounds": bound_checks(plugin)}
    first = searches | bounds
    if index_type(plugin).search is BoundedIndex.search:
        # This author wrote no search, so a fault in it is a fault in the bounds.
        first = bounds | {
            group: [dataclasses.replace(check, advice=SEARCH_FROM_BOUNDS) for check in checks]
            for group, checks in searches.items()
        }
    groups = {
        **first,
        "threads, settings and saving": [*lifecycle_checks(plugin), *interleaving_checks(plugin)],
        "optional promises": claim_checks(plugin),
        "accuracy under stored noise": theorem_checks(plugin),
        "draws": [*marginal_checks(plugin), *filter_checks(plugin)],
    }
    return [dataclasses.replace(check, group=group) for group, checks in groups.items() for check in checks]
