"""Choose a plugin's checks from its declared capabilities, and run them."""

import dataclasses
import difflib
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import softdraw
from softdraw import IndexPlugin, SoftdrawError, StructurePlugin
from softdraw.plugin import (
    InputError,
    PluginError,
    as_count,
    capabilities_of,
    descriptors,
    find_descriptor,
    import_extra,
    load_target,
)
from softdraw_conformance._advice import advice_for
from softdraw_conformance._check import Check, CheckFailure, NotApplicableError, Violation

if TYPE_CHECKING:
    import pytest

_RAISED = "Find where this exception was raised, in the traceback."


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
        None unless the check failed.
    skipped
        Why the check did not apply to the plugin; empty if it ran.
    group
        The heading under which `softdraw check` prints it.

    Examples
    --------
    >>> CheckResult("loads", "mine", "", None).failure is None
    True
    """

    check: str
    plugin: str
    detail: str
    failure: CheckFailure | None
    skipped: str = ""
    group: str = ""


@dataclass(frozen=True)
class _Case:
    """A check bound to a plugin and a seed. Calling it raises `CheckFailure` or returns what it measured."""

    plugin: str
    check: Check
    seed: int

    def __call__(self) -> str:
        result = self.result()
        if result.failure is not None:
            result.failure.add_note(f"To do: {result.failure.advice}")
            raise result.failure
        return f"does not apply: {result.skipped}" if result.skipped else result.detail

    def result(self) -> CheckResult:
        check = self.check
        blank = CheckResult(check.name, self.plugin, "", None, check.skipped, check.group)
        if check.skipped:
            return blank
        try:
            return dataclasses.replace(blank, detail=check.run(self.seed) or "")
        except NotApplicableError as reason:
            return dataclasses.replace(blank, skipped=str(reason))
        except Exception as error:  # a plugin that raises has failed, and the other checks must still run
            return dataclasses.replace(blank, failure=self._failure(error))

    def _failure(self, error: Exception) -> CheckFailure:
        name = self.check.name
        advice = self.check.advice or advice_for(name)
        if isinstance(error, Violation):
            failure = CheckFailure(name, self.plugin, self.seed, error.problem, error.numbers, advice)
        else:
            problem = " ".join(f"{type(error).__name__}: {error}".split())
            # softdraw's own errors name their cause. Any other may have nothing to do with what the check is about.
            advice = advice if isinstance(error, SoftdrawError) else f"{_RAISED} If it is not a slip: {advice}"
            failure = CheckFailure(name, self.plugin, self.seed, problem, {}, advice)
        failure.__cause__ = error
        return failure


def run_checks(name: str, *, seed: int = 0, only: Collection[str] = ()) -> list[CheckResult]:
    """Run every check that applies to the backend or structure called `name`, and return the outcomes.

    A check that does not apply is listed too, with the reason in `skipped`. A plugin that is unknown, not installed
    or broken fails the check "loads". Each statistical check rejects a correct plugin with probability about 1e-9,
    whatever the seed.

    Parameters
    ----------
    name
        A registered backend or structure.
    seed
        The source of all the checks' randomness.
    only
        The names of the checks to run; by default all. A name without brackets stands for all its variants.

    Examples
    --------
    >>> [(result.check, result.failure is None) for result in run_checks("not_installed")]
    [('loads', False)]
    """
    return [case.result() for case in cases(name, seed, only)]


def parametrize_with_checks(*names: str, seed: int = 0) -> "pytest.MarkDecorator":
    """Return a pytest mark that gives a test the argument `check`, once for each check that applies to each plugin.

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

    found = [case for name in names or registered_names() for case in cases(name, seed) if not case.check.skipped]
    return pytest.mark.parametrize("check", found, ids=[f"{case.plugin}-{case.check.name}" for case in found])


def registered_names() -> list[str]:
    """List every backend and structure, installed or not."""
    return [*descriptors(IndexPlugin), *descriptors(StructurePlugin)]


def cases(name: str, seed: int, only: Collection[str] = ()) -> list[_Case]:
    """List a plugin's checks without running them. One that does not load has only the check that says so."""
    seed = as_count(seed, "seed", minimum=0)
    import_extra("scipy", "conformance", "the conformance suite")
    loads = Check("loads", lambda _: _load(name).summary, group="loading")
    try:
        plugin = _load(name)
    except Exception:  # the check meets the same error, and reports it
        return [_Case(name, loads, seed)]
    return [_Case(name, check, seed) for check in _chosen([loads, *_checks(plugin)], only, name)]


def _chosen(checks: list[Check], only: Collection[str], plugin: str) -> list[Check]:
    wanted = {only} if isinstance(only, str) else set(only)
    families = [check.name.partition("[")[0] for check in checks]
    if unknown := sorted(wanted - {*families, *(check.name for check in checks)}):
        advice = _nearest(unknown[0], families) or f": choose from {', '.join(dict.fromkeys(families))}"
        raise InputError(f"{plugin!r} has no check {unknown[0]!r}{advice}")
    if not wanted:
        return checks
    return [check for check, family in zip(checks, families, strict=True) if wanted & {check.name, family}]


def _nearest(typed: str, names: list[str]) -> str:
    return "".join(f". Did you mean {name!r}?" for name in difflib.get_close_matches(typed, names, n=1))


def _load(name: str) -> IndexPlugin | StructurePlugin:
    """Return the descriptor. A backend's then holds the capabilities that follow from its class too."""
    try:
        plugin = find_descriptor(name)
    except PluginError as error:
        raise PluginError(f"{error}{_nearest(str(name), registered_names())}") from None
    if isinstance(plugin, IndexPlugin):
        return dataclasses.replace(plugin, capabilities=capabilities_of(plugin))
    load_target(plugin)
    for options in plugin.check_options:
        softdraw.structure(name, **options)
    return plugin


def _checks(plugin: IndexPlugin | StructurePlugin) -> list[Check]:
    # Imported here because they need SciPy, whose absence `cases` reports.
    if isinstance(plugin, StructurePlugin):
        from softdraw_conformance._structures import structure_checks

        return list(structure_checks(plugin))
    from softdraw_conformance._indexes import index_checks

    return list(index_checks(plugin))
