"""Choose a plugin's checks from its declared capabilities, and run them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from softdraw import IndexPlugin, StructurePlugin
from softdraw.plugin import PluginError, as_count, descriptors, find_descriptor, import_extra, load_target
from softdraw_conformance._check import Check, CheckFailure, Violation

if TYPE_CHECKING:
    import pytest


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check.

    Attributes
    ----------
    check, plugin
        The names of the check and of the plugin.
    detail
        What a passed check measured, if anything.
    failure
        None if the check passed.

    Examples
    --------
    >>> CheckResult("loads", "mine", "", None).failure is None
    True
    """

    check: str
    plugin: str
    detail: str
    failure: CheckFailure | None


@dataclass(frozen=True)
class _Case:
    """A check bound to a plugin and a seed. Calling it raises `CheckFailure` or returns what it measured."""

    plugin: str
    check: Check
    seed: int

    def __call__(self) -> str:
        try:
            return self.check.run(self.seed) or ""
        except Violation as error:
            raise CheckFailure(self.check.name, self.plugin, self.seed, error.problem, error.numbers) from error
        except Exception as error:  # a plugin that raises has failed, and the other checks must still run
            problem = " ".join(f"{type(error).__name__}: {error}".split())
            raise CheckFailure(self.check.name, self.plugin, self.seed, problem, {}) from error


def run_checks(name: str, *, seed: int = 0) -> list[CheckResult]:
    """Run every check that applies to the backend or structure called `name`, and return the outcomes.

    A plugin that is unknown, not installed or broken fails the check "loads". Each statistical check rejects a
    correct plugin with probability about 1e-9, whatever the seed.

    Parameters
    ----------
    name
        A registered backend or structure.
    seed
        The source of all the checks' randomness.

    Examples
    --------
    >>> [(result.check, result.failure is None) for result in run_checks("not_installed")]
    [('loads', False)]
    """
    return list(results(name, seed))


def parametrize_with_checks(*names: str, seed: int = 0) -> "pytest.MarkDecorator":
    """Return a pytest mark that gives a test the argument `check`, once for each check of each named plugin.

    Calling `check()` raises `CheckFailure` if the plugin fails. With no names, every registered backend and
    structure is checked. Register an in-process plugin before this is called.

    Parameters
    ----------
    *names
        Registered backends and structures.
    seed
        As for `run_checks`.

    Examples
    --------
    >>> @parametrize_with_checks("top_k")
    ... def test_conformance(check):
    ...     check()
    """
    import pytest

    found = [case for name in names or registered_names() for case in cases(name, seed)]
    return pytest.mark.parametrize("check", found, ids=[f"{case.plugin}-{case.check.name}" for case in found])


def registered_names() -> list[str]:
    """List every backend and structure, installed or not."""
    return [*descriptors(IndexPlugin), *descriptors(StructurePlugin)]


def results(name: str, seed: int) -> Iterator[CheckResult]:
    """Run a plugin's checks one at a time."""
    for case in cases(name, seed):
        try:
            yield CheckResult(case.check.name, name, case(), None)
        except CheckFailure as failure:
            yield CheckResult(case.check.name, name, "", failure)


def cases(name: str, seed: int) -> list[_Case]:
    """List a plugin's checks without running them. One that does not load has only the check that says so."""
    seed = as_count(seed, "seed", minimum=0)
    import_extra("scipy", "conformance", "the conformance suite")
    loads = Check("loads", lambda _: _load(name).summary)
    try:
        plugin = _load(name)
    except PluginError:
        return [_Case(name, loads, seed)]
    return [_Case(name, check, seed) for check in (loads, *_checks(plugin))]


def _load(name: str) -> IndexPlugin | StructurePlugin:
    plugin = find_descriptor(name)
    load_target(plugin)
    return plugin


def _checks(plugin: IndexPlugin | StructurePlugin) -> list[Check]:
    # Imported here because they need SciPy, whose absence `cases` reports.
    if isinstance(plugin, StructurePlugin):
        from softdraw_conformance._structures import structure_checks

        return list(structure_checks(plugin))
    from softdraw_conformance._indexes import index_checks

    return list(index_checks(plugin))
