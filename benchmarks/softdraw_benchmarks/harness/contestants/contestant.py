"""What the comparison asks of a contestant."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Float32
from softdraw_benchmarks.harness.meters import root_mean_square
from softdraw_benchmarks.harness.reference import Reference


@dataclass(frozen=True, eq=False)
class Variant:
    """A contestant at one setting.

    Attributes
    ----------
    draw
        Draws one row for a query of shape (d,), or one for each of a batch. A backend gives them as `Draws`.
    subject
        Whatever the contestant needs to find this variant's errors.
    search
        The search alone, where a draw is a library's search and then more.
    """

    settings: dict[str, Any]
    guarantee: Guarantee
    draw: Callable[[Float32], Any]
    subject: Any = None
    search: Callable[[Float32], Any] | None = None


class Errors(NamedTuple):
    """A variant's errors, by query."""

    tv: Array
    additive_error: Array
    log_z_error: Array

    def summary(self) -> dict[str, Any]:
        return {
            "mean_tv": float(np.mean(self.tv)),
            "max_tv": float(np.max(self.tv)),
            # Two float64 sums of one row may differ in their last digits.
            "additive_error": max(0.0, round(float(np.max(self.additive_error)), 9)),
            "log_z_rms_error": root_mean_square(self.log_z_error),
            "error_queries": len(self.tv),
        }


class Contestant(ABC):
    """A way to draw from the softmax. Its constructor takes (workload, threads, seed), and is the timed build."""

    description: str
    indexed = True

    @abstractmethod
    def default(self) -> Variant:
        """Return the variant that a user gets without tuning."""

    def sweep(self, dense_seconds: float) -> list[Variant]:
        """Return the other variants on this contestant's curve, given the time of a dense draw."""
        return []

    @abstractmethod
    def errors(self, variants: Sequence[Variant], reference: Reference) -> list[Errors]:
        """Measure each variant from its distribution, without sampling, on some or all reference queries."""
