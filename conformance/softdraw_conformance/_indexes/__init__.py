"""The checks of a backend, chosen by its declared capabilities."""

from softdraw import IndexPlugin
from softdraw_conformance._check import Check
from softdraw_conformance._indexes.contract import contract_checks
from softdraw_conformance._indexes.lifecycle import lifecycle_checks
from softdraw_conformance._indexes.marginals import marginal_checks
from softdraw_conformance._indexes.theorems import theorem_checks


def index_checks(plugin: IndexPlugin) -> list[Check]:
    """List the checks, simplest first, so that the first failure is the likeliest cause of the others."""
    return [*contract_checks(plugin), *lifecycle_checks(plugin), *theorem_checks(plugin), *marginal_checks(plugin)]
