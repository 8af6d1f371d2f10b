"""One state of a `LogLinear`, for all that works on a model from outside: audit, tuning, learning, torch and shards."""

import copy
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from softdraw._base.results import Guarantee
from softdraw._base.types import Seed
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.local_request import LocalRequest
from softdraw._catalogue.scope import Scope
from softdraw._loglinear.methods import SoftmaxModel
from softdraw._queries.arguments import Arguments, Conditions
from softdraw._race.solver import Execution, Solver


@dataclass(eq=False)  # not frozen, which would slow every call
class Snapshot(SoftmaxModel):
    """A version of the catalogue, with the tuned settings and the threads that serve it. It asks like a model."""

    catalogue: Catalogue
    settings: dict[str, Any] | None
    execution: Execution

    @classmethod
    def of(cls, catalogue: Catalogue, settings: dict[str, Any] | None, threads: int) -> "Snapshot":
        return cls(catalogue, settings, Execution(threads))

    @property
    def solver(self) -> Solver:
        return self.catalogue.solver(self.settings)

    @property
    def guarantee(self) -> Guarantee:
        return self.catalogue.base.bounds_for(self.settings).guarantee

    def with_settings(self, settings: dict[str, Any] | None) -> "Snapshot":
        return Snapshot(self.catalogue, copy.deepcopy(settings), self.execution)

    def request(self, theta: ArrayLike, conditions: Conditions, seed: Seed, purpose: str) -> LocalRequest:
        scope = Scope(self.catalogue, self.catalogue.solver(self.settings))
        arguments = Arguments.checked(theta, conditions, seed, purpose, self.catalogue)
        return LocalRequest(scope, self.execution, arguments, scope.solver.bounds.guarantee)

    _request = request
