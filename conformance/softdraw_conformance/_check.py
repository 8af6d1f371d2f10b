"""What a check is, and how it fails.

A source of checks, such as `structure_checks(plugin)`, returns an iterable of `Check` with distinct names. Listing
them must be cheap, since pytest does it at collection: load, build and sample inside `Check.run`.
"""

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from softdraw import SoftdrawError


@dataclass(frozen=True)
class Check:
    """One promise that a plugin must keep.

    Attributes
    ----------
    name
        The promise, in snake_case, with any variant in brackets: "trace_law[k=2]".
    run
        Takes the suite's seed, from which all its randomness comes. It fails by calling `require`, or by raising
        anything else, and may return a line of measurements for the report.
    skipped
        Why the check does not apply to the plugin; empty if it does.
    group
        The heading that it is reported under.
    advice
        What to do about a failure, if the usual advice for this check would not suit the plugin.
    """

    name: str
    run: Callable[[int], str | None]
    skipped: str = ""
    group: str = ""
    advice: str = ""


def unless(reason: str, checks: Iterable[Check]) -> list[Check]:
    """Return the checks; or, given a reason why they do not apply, one entry for each that stands for its variants."""
    if not reason:
        return list(checks)
    by_name = {check.name.partition("[")[0]: check for check in checks}
    return [Check(name, check.run, skipped=reason) for name, check in by_name.items()]


class NotApplicableError(Exception):
    """Raised, with the reason, by a check that learns only as it runs that it does not apply."""


class Violation(AssertionError):
    """A broken promise, raised inside a check. The runner adds the check's name, the plugin and the seed."""

    def __init__(self, problem: str, /, **numbers: Any) -> None:
        super().__init__(_with_numbers(problem, numbers))
        self.problem = problem
        self.numbers = numbers


def require(holds: Any, problem: str, /, **numbers: Any) -> None:
    """Fail the running check unless `holds`. `numbers` are what was seen and what was due."""
    if not holds:
        raise Violation(problem, **numbers)


class CheckFailure(SoftdrawError, AssertionError):
    """A plugin failed a check.

    Attributes
    ----------
    check, plugin, seed
        What failed, and the seed that repeats it.
    problem, numbers
        What went wrong, and the values seen and due.
    advice
        What to do about it.

    Examples
    --------
    >>> print(CheckFailure("recall", "mine", 0, "too few found", {"seen": 3, "due": 5}))
    mine failed recall with seed 0: too few found (seen=3, due=5)
    """

    def __init__(
        self, check: str, plugin: str, seed: int, problem: str, numbers: Mapping[str, Any], advice: str = ""
    ) -> None:
        super().__init__(check, plugin, seed, problem, numbers, advice)
        self.check = check
        self.plugin = plugin
        self.seed = seed
        self.problem = problem
        self.numbers = dict(numbers)
        self.advice = advice

    @property
    def details(self) -> str:
        """The problem with its numbers, on one line."""
        return _with_numbers(self.problem, self.numbers)

    def __str__(self) -> str:
        return f"{self.plugin} failed {self.check} with seed {self.seed}: {self.details}"


def describe(values: Mapping[str, Any]) -> str:
    """Return "name=value, ..." on one line, with floats to six digits."""
    return ", ".join(f"{name}={_shown(value)}" for name, value in values.items())


def _with_numbers(problem: str, values: Mapping[str, Any]) -> str:
    return f"{problem} ({describe(values)})" if values else problem


def _shown(value: Any) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{float(value):.6g}"
    return " ".join(str(value).split())
