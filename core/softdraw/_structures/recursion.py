"""The general recursion, from which a structure that is written as steps gets everything else."""

import abc
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError, PluginError
from softdraw._base.types import Array, Float64
from softdraw._structures.sampler import Key, StructuredSampler

# A recursion that goes this many levels without a race is taken to be stuck.
_MOST_IDLE_LEVELS = 10_000


class RecursiveSampler(StructuredSampler):
    """A structure written as the steps of a recursion (Struminsky et al., NeurIPS 2021). Its draws are exact.

    Each level has a list of live keys and a state of your choosing. Unless `stop` ends the recursion, `split` picks
    disjoint sets of keys, each set is raced, `map` gives the next level, and `combine` adds this level's winners to
    what the next one returned. A race subtracts its least exponential noise from all its keys, which leaves the
    losers' noise independent and exponential. Steps never see the noise, so they cannot break that.

    A key is an int i, or a tuple (i, j) if `score_ndim` is 2. A past winner that stays live wins every later set
    that it is in; that is no race and is left out of the trace. Steps must not change their arguments.

    Steps see one input without its padding. Unless you define `indicators`, a structure over a matrix lists its
    cells as flat indices i·n + j, with the n that `start` is given; under padding they are renumbered for you.

    Examples
    --------
    >>> class Ranking(softdraw.RecursiveSampler):
    ...     def stop(self, keys, state):
    ...         return None if keys else []
    ...
    ...     def split(self, keys, state):
    ...         return [keys]
    ...
    ...     def map(self, keys, state, winners):
    ...         return set(keys) - set(winners), state
    ...
    ...     def combine(self, result, keys, state, winners):
    ...         return winners + result
    >>> Ranking().sample([0, 80, 40], seed=0).value
    array([[1, 2, 0]])
    """

    def start(self, keys: list[Key], n: int) -> Any:
        """Return the first state, given the allowed keys of an input of length n. By default None."""
        return None

    @abc.abstractmethod
    def stop(self, keys: list[Key], state: Any) -> Any:
        """Return the base structure to end the recursion, or None to go on."""

    @abc.abstractmethod
    def split(self, keys: list[Key], state: Any) -> Iterable[Collection[Key]]:
        """Return disjoint sets of live keys to race. An empty set means that the input has no structure."""

    @abc.abstractmethod
    def map(self, keys: list[Key], state: Any, winners: list[Key]) -> tuple[Iterable[Key], Any]:
        """Return the keys that stay live and the next state, given each set's winner."""

    @abc.abstractmethod
    def combine(self, result: Any, keys: list[Key], state: Any, winners: list[Key]) -> Any:
        """Return this level's structure, given the next level's. The first level's must convert to an int array."""

    def run(self, noise: Float64) -> tuple[ArrayLike, Sequence[Key]]:
        """Run the recursion on one input's noise."""
        allowed = noise > -np.inf
        keys = _listed(allowed)
        log_time = dict(zip(keys, (-noise[allowed]).tolist(), strict=True))
        trace = []

        def race(runners: list[Key]) -> Key:
            winner = min(runners, key=log_time.__getitem__)
            least = log_time[winner]
            for key in runners:
                time = log_time[key]
                log_time[key] = time + math.log(-math.expm1(least - time)) if time > least else -math.inf
            trace.append(winner)
            return winner

        return self._recurse(keys, len(noise), race), trace

    def races(self, allowed: Array, winners: Sequence[Key]) -> Sequence[Collection[Key]]:
        """Replay the recursion with these winners, and return the sets that it raced."""
        sets: list[list[Key]] = []

        def race(runners: list[Key]) -> Key:
            if len(sets) == len(winners) or winners[len(sets)] not in runners:
                raise InputError(f"this structure cannot have the trace: no runner wins race {len(sets)}")
            sets.append(runners)
            return winners[len(sets) - 1]

        self._recurse(_listed(allowed), len(allowed), race)
        return sets

    def _recurse(self, keys: list[Key], n: int, race: Callable[[list[Key]], Key]) -> Any:
        """Go down and come back up in loops, so that depth is not limited by Python's stack."""
        state = self.start(keys, n)
        name = type(self).__name__
        levels = []
        idle = 0
        past_winners: set[Key] = set()
        while (result := self.stop(keys, state)) is None:
            sets = [sorted(runners) for runners in self.split(keys, state)]
            live = set(keys)
            entered = [key for runners in sets for key in runners]
            if len(live.intersection(entered)) != len(entered):
                raise PluginError(f"{name}.split must return disjoint sets of live keys")
            winners = []
            idle += 1
            for runners in sets:
                if not runners:
                    raise InputError(f"no structure exists: race {len(past_winners)} has no allowed key")
                holders = past_winners.intersection(runners)
                if len(holders) > 1:
                    raise PluginError(f"{name}.split put the past winners {sorted(holders)} in one set, where they tie")
                idle = idle if holders else 0
                winners.append(holders.pop() if holders else race(runners))
                past_winners.add(winners[-1])
            if idle > _MOST_IDLE_LEVELS:
                raise PluginError(f"{name} went {_MOST_IDLE_LEVELS} levels without a race or a stop")
            levels.append((keys, state, winners))
            kept, state = self.map(keys, state, winners)
            if not live.issuperset(keys := sorted(kept)):
                raise PluginError(f"{name}.map must return live keys: one that has left cannot come back")
        for level in reversed(levels):
            result = self.combine(result, *level)
        return result


def _listed(allowed: Array) -> list[Key]:
    places = [axis.tolist() for axis in allowed.nonzero()]
    return list(places[0] if allowed.ndim == 1 else zip(*places, strict=True))
