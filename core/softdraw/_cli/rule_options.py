"""The flags for a slate's rules and for exploration."""

import functools
import re
from dataclasses import dataclass
from typing import Any

from softdraw._base.attributes import Attributes
from softdraw._base.errors import InputError
from softdraw._cli.attribute_values import match_of_flag, named_attribute, named_texts
from softdraw._cli.file_options import Command
from softdraw._cli.headings import Heading, flag


@dataclass(frozen=True)
class RuleOptions:
    """The flags, as far as they can be checked without a model. `slots` has the NAME=VALUE words for each slot."""

    at_most: dict[str, int]
    slots: dict[int, list[str]]
    epsilon: float | None

    @property
    def given(self) -> list[str]:
        flags = {"--at-most": self.at_most, "--slot": self.slots, "--epsilon": self.epsilon is not None}
        return [name for name, is_set in flags.items() if is_set]

    def require_slate(self, slate: bool, n_slots: int) -> None:
        if not slate and (self.at_most or self.slots):
            raise InputError(f"{self.given[0]} needs --slate")
        if (last := max(self.slots, default=0)) >= n_slots:
            raise InputError(f"--slot {last} does not exist: slots count from 0, and -n is {n_slots}")

    def arguments(self, attributes: Attributes) -> dict[str, Any]:
        """Return the library's arguments for the flags that were given."""
        for name in self.at_most:
            named_attribute(attributes, name, "--at-most")
        slots = {slot: match_of_flag(attributes, words, f"--slot {slot}") for slot, words in self.slots.items()}
        arguments = {"at_most": self.at_most, "slots": slots, "epsilon": self.epsilon}
        return {name: value for name, value in arguments.items() if value}


def rule_options(command: Command) -> Command:
    """Add the flags to a command, which receives `rules: RuleOptions`."""

    @flag(
        Heading.RULES,
        "--at-most",
        multiple=True,
        metavar="NAME=N",
        help="Cap a slate's items that share a value of NAME.",
    )
    @flag(Heading.RULES, "--slot", multiple=True, metavar="S:NAME=VALUE", help="As --match, for slot S alone, from 0.")
    @flag(
        Heading.RULES, "--epsilon", type=float, help="The chance that a draw is uniform over the items allowed for it."
    )
    @functools.wraps(command)
    def run(
        *arguments: Any, at_most: tuple[str, ...], slot: tuple[str, ...], epsilon: float | None, **values: Any
    ) -> Any:
        if epsilon is not None and not 0 <= epsilon <= 1:
            raise InputError(f"--epsilon must be from 0 to 1, not {epsilon}")
        return command(*arguments, rules=RuleOptions(_caps(at_most), _slots(slot), epsilon), **values)

    return run


def _caps(words: tuple[str, ...]) -> dict[str, int]:
    caps = {}
    for name, text in named_texts(words, "--at-most", "NAME=N, such as brand=2").items():
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
            raise InputError(f"--at-most {name}={text}: the cap must be a whole number of at least 1")
        caps[name] = int(text)
    return caps


def _slots(words: tuple[str, ...]) -> dict[int, list[str]]:
    slots: dict[int, list[str]] = {}
    for word in words:
        found = re.fullmatch(r"([0-9]{1,9}):(.*)", word, re.DOTALL)
        if not found:
            raise InputError(f"--slot takes S:NAME=VALUE, such as 0:ad=true, not {word!r}")
        slots.setdefault(int(found[1]), []).append(found[2])
    return slots
