"""The rows that a request works on: all of a catalogue's, or those of a view."""

import math

from softdraw._base.types import Array, Int64
from softdraw._catalogue.catalogue import Catalogue
from softdraw._race.job import RowFilter
from softdraw._race.solver import Solver


class Scope:
    """A catalogue, the solver that serves it, and a filter that holds for every query.

    The solver may have only some of the catalogue's rows, numbered afresh. A subclass then maps between the two.
    """

    def __init__(self, catalogue: Catalogue, solver: Solver, standing: RowFilter | None = None) -> None:
        self.catalogue, self.solver, self.standing = catalogue, solver, standing

    @property
    def is_dense(self) -> bool:
        """Whether the model has no index. A view may take the dense product too, but keeps its model's guarantee."""
        return self.catalogue.base.bounds.fill_cost == math.inf

    @property
    def digest(self) -> bytes:
        """Describes the items that a request may return."""
        return self.catalogue.fingerprint.encode()

    def own_rows(self, rows: Int64) -> Int64:
        """Return the solver's row for each of the catalogue's: −1 for one that it lacks, and for −1."""
        return rows

    def own_mask(self, marks: Array) -> Array:
        """Turn a mask over the catalogue's rows into one over the solver's."""
        return marks

    def catalogue_rows(self, rows: Int64) -> Int64:
        return rows
