"""The checks of a backend, chosen by its declared capabilities."""

from softdraw import IndexPlugin
from softdraw_conformance._check import Check
from softdraw_conformance._indexes.bounds import bound_checks
from softdraw_conformance._indexes.contract import contract_checks
from softdraw_conformance._indexes.filters import filter_checks
from softdraw_conformance._indexes.lifecycle import lifecycle_checks
from softdraw_conformance._indexes.marginals import marginal_checks
from softdraw_conformance._indexes.reach import reach_checks
from softdraw_conformance._indexes.theorems import theorem_checks


def index_checks(plugin: IndexPlugin) -> list[Check]:
    """List the checks, simplest first, so that the first failure is the likeliest cause of the others."""
    sources = (
        contract_checks,
        reach_checks,
        lifecycle_checks,
        bound_checks,
        theorem_checks,
        marginal_checks,
        filter_checks,
    )
    return [check for source in sources for check in source(plugin)]
