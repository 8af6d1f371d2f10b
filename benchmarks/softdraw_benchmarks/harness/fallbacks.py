"""Count the queries that a model finishes without its index, by scoring every row that they may return."""

from collections.abc import Callable
from typing import Any

import numpy as np

# The other routes read the index, and score only some of the rows.
_DENSE_ROUTES = ("dense", "float64")


class Fallbacks:
    """Reads the `diagnostics` of the results of watched calls."""

    def __init__(self) -> None:
        self._routes: list[Any] = []

    def watching(self, call: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def watched(argument: Any) -> Any:
            result = call(argument)
            diagnostics = getattr(result, "diagnostics", None)
            if diagnostics is not None:
                self._routes.append(diagnostics.route)
            return result

        return watched

    def share(self) -> float:
        """Return the share of the queries that scored every allowed row; 0 if no result had diagnostics."""
        return float(np.mean(np.isin(np.hstack(self._routes), _DENSE_ROUTES))) if self._routes else 0.0
