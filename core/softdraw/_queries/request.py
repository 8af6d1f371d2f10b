"""What a model must be able to do for one call. Every public method is derived from these few steps."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.results import Guarantee
from softdraw._base.types import Array
from softdraw._queries.arguments import Arguments
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.masses import Mass, MassSpec

_MAX_LOGIT = 1e300


class Request(ABC):
    """One call's arguments, tied to the version of the catalogue that will answer it.

    Attributes
    ----------
    guarantee
        That of draws.
    scales, colds
        For each query, 1 / temperature; and whether that is so large that it counts as temperature 0, with scale 1.
    n_items
        At least the number of possible items.
    """

    arguments: Arguments
    guarantee: Guarantee
    version: int
    fingerprint: str
    scales: list[float]
    colds: list[bool]
    n_items: int

    @abstractmethod
    def draw(self, count: int, distinct: bool, rtol: float | None) -> list[Arrivals]:
        """Draw `count` items for each query, or as many as are possible. With `rtol`, estimate the others' mass too."""

    @abstractmethod
    def top(self, k: int) -> list[Arrivals]:
        """Find each query's k best items, or as many as are possible."""

    @abstractmethod
    def masses(self, spec: MassSpec) -> list[Mass]:
        """Estimate each query's Z, and whatever else `spec` asks for."""

    @abstractmethod
    def with_arguments(self, arguments: Arguments) -> "Request":
        """Return another request to the same version of the catalogue."""

    @abstractmethod
    def ids_of(self, items: Array) -> Array:
        """Return the ids of the `items` of some `Arrivals`."""

    @abstractmethod
    def has_id(self, one: Array) -> bool:
        """Say whether an id, in shape (1,), is in the model."""

    @property
    @abstractmethod
    def id_type(self) -> np.dtype[Any]:
        """The type of the model's ids."""

    def set_scales(self, largest_score: float) -> None:
        least, temperatures = max(largest_score, 1.0) / _MAX_LOGIT, self.arguments.temperatures
        if len(temperatures) == 1:
            n_queries, cold = len(self.arguments.thetas), temperatures[0] <= least
            self.colds, self.scales = [cold] * n_queries, [1.0 if cold else 1 / temperatures[0]] * n_queries
        else:
            self.colds = [one <= least for one in temperatures]
            self.scales = [1.0 if one <= least else 1 / one for one in temperatures]

    def require_warm(self) -> None:
        if any(self.colds):
            raise InputError("temperature must be above 0, and not so small that logits overflow, for an estimate")

    def too_few(self, position: int, found: int, asked: int, name: str) -> InputError:
        where = "" if self.arguments.single else f" for query {position}"
        if found == 0:
            return InputError(
                f"no item is possible{where} ({name} is {asked}, but exclude, allow and the bias leave 0)"
            )
        return InputError(
            f'{name} is {asked}, but only {found} distinct items are possible{where}; short="pad" gives a shorter slate'
        )
