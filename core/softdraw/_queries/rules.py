"""Check the arguments that make a slot's distribution depend on its slate, or mix several distributions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from softdraw._base.attributes import Attributes
from softdraw._base.errors import InputError
from softdraw._base.types import Rule
from softdraw._base.validate import as_count
from softdraw._queries.matches import Match, as_match

MAX_RULED_SLOTS = 1000
"""The longest slate whose slots are worked out one by one."""


class Rules(NamedTuple):
    """What may come next in a slate, for all of a call's queries.

    Attributes
    ----------
    caps
        For some attributes, the most items of a slate that may share a value.
    slots
        For some slots, a match that holds there alone.
    function
        The user's `rule`.
    """

    caps: Mapping[str, int]
    slots: Mapping[int, Match]
    function: Rule | None

    @property
    def is_empty(self) -> bool:
        return not self.caps and not self.slots and self.function is None

    def description(self) -> str:
        """Describe the rules for a seeded call's keys. What a function does cannot be told."""
        return repr((sorted(self.caps.items()), sorted(self.slots.items()), self.function is not None))

    def require_slots_within(self, count: int, name: str) -> None:
        if (last := max(self.slots, default=0)) >= count:
            raise InputError(f"slots has a match for slot {last}, but {name} is {count}, and slots count from 0")


NO_RULES = Rules({}, {}, None)


def as_rules(at_most: Any, slots: Any, rule: Any, attributes: Attributes) -> Rules:
    if rule is not None and not callable(rule):
        raise InputError(f"rule must be a function of (ids so far, candidate ids), not {rule!r}")
    caps = {}
    for name, cap in _entries(at_most, "at_most", '{"brand": 2}'):
        attributes.column(name, "at_most")
        if isinstance(cap, Mapping):
            raise InputError(f"at_most[{name!r}] is one cap for every value; for a cap that depends on it, use rule")
        caps[name] = as_count(cap, f"at_most[{name!r}]")
    matches = {}
    for slot, mapping in _entries(slots, "slots", '{0: {"ad": True}}'):
        number = as_count(slot, "a key of slots", minimum=0)
        if match := as_match(mapping, f"slots[{number}]", attributes):
            matches[number] = match
    return Rules(caps, matches, rule)


def _entries(mapping: Any, name: str, example: str) -> Sequence[tuple[Any, Any]]:
    if mapping is not None and not isinstance(mapping, Mapping):
        raise InputError(f"{name} must be one mapping for all queries, such as {example}, not {mapping!r}")
    return [] if mapping is None else list(mapping.items())
