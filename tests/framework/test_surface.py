"""Programs written against the release keep working, and nothing becomes public by accident."""

import re

import pytest

from framework import surface

# Changed on purpose: loading checks a folder's checksums unless told not to.
CHANGED = re.compile(r".*\(verify\) = False")


@pytest.fixture(scope="module")
def today():
    return surface.describe()


def breaks(released, today):
    """List the facts that were lost, and the new demands on callers and subclasses of what was released."""
    lost = [fact for fact in released - today if not fact.endswith(" required") and not CHANGED.fullmatch(fact)]
    demands = [re.fullmatch(r"(.*)(?:\(.*\)|\.\w+) required", fact) for fact in today - released]
    return sorted(lost + [demand[0] for demand in demands if demand and demand[1] in released])


def test_all_that_was_released_still_holds(today):
    assert breaks(surface.read(surface.RELEASED), today) == []


def test_every_addition_is_listed(today):
    added = today - surface.read(surface.RELEASED)
    assert added == surface.read(surface.ADDED), "if the change is meant, run `make surface` and commit the list"


@pytest.mark.parametrize(
    ("changed", "broken"),
    [
        (lambda a, b=1, *, d=3, c=2: None, False),
        (lambda a=0, b=1, e=4, *, c=2, d=3: None, False),
        (lambda a, b=1, *, c=2: None, True),
        (lambda x, b=1, *, c=2, d=3: None, True),
        (lambda a, e=4, b=1, *, c=2, d=3: None, True),
        (lambda a, *, b=1, c=2, d=3: None, True),
        (lambda a, b=5, *, c=2, d=3: None, True),
        (lambda a, b=1, *, c=2, d=3, e: None, True),
    ],
    ids=["keywords reordered", "extended", "removed", "renamed", "moved", "keyword only", "default", "new demand"],
)
def test_only_a_change_that_breaks_a_caller_is_reported(changed, broken):
    before = {"f", *surface._signature("f", lambda a, b=1, *, c=2, d=3: None)}
    assert bool(breaks(before, {"f", *surface._signature("f", changed)})) == broken
