"""What a model must be able to do for one call. Every public method is derived from these three steps."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from softdraw._base.errors import InputError
from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Float64, Int64
from softdraw._loglinear.arguments import Arguments
from softdraw._loglinear.masses import Mass, MassSpec

_MAX_LOGIT = 1e300


class Drawn(NamedTuple):
    """Ids and logits of shape (B, k), of which query b filled the first `lengths[b]`."""

    ids: Array
    logits: Float64
    lengths: Int64


class Request(ABC):
    """One call's arguments, tied to the version of the catalogue that will answer it.

    Attributes
    ----------
    guarantee
        That of draws.
    cold
        Whether the temperature is 0, or so near that logits overflow.
    """

    arguments: Arguments
    guarantee: Guarantee
    version: int
    cold: bool

    @abstractmethod
    def draw(self, count: int, distinct: bool) -> Drawn:
        """Draw `count` items for each query, or as many as are possible."""

    @abstractmethod
    def top(self, k: int) -> Drawn:
        """Find each query's k best items, or as many as are possible."""

    @abstractmethod
    def masses(self, spec: MassSpec) -> list[Mass]:
        """Estimate each query's Z, and whatever else `spec` asks for."""

    def require_warm(self) -> None:
        if self.cold:
            raise InputError("temperature must be above 0, and not so small that logits overflow, for an estimate")

    def require_support(self, position: int, found: int, asked: int, name: str) -> None:
        if found >= asked:
            return
        where = "" if self.arguments.single else f" for query {position}"
        if found == 0:
            raise InputError(f"no item is possible{where} ({name} is {asked}, but exclude, allow and the bias leave 0)")
        raise InputError(f"{name} is {asked}, but only {found} distinct items are possible{where}")


def scale_for(temperature: float, largest_score: float) -> tuple[float, bool]:
    """Return 1 / temperature, or 1 if the temperature must be treated as 0; and whether it must."""
    cold = temperature * _MAX_LOGIT <= max(largest_score, 1.0)
    return (1.0 if cold else 1 / temperature), cold
