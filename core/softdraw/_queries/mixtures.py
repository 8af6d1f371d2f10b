"""`Mixture`, a query with several interests."""

import copy

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.labels import in_dimension_order, in_query_order, labels_of
from softdraw._base.types import Float64
from softdraw._base.validate import as_queries, as_real, read_only

ONE_FOR_A_BATCH = "give one Mixture with thetas of shape (B, m, d), and the weight 0 for a member that a query lacks"


class Mixture:
    """Several queries in the place of one `theta`: P(i) = Σ_m weights[m] · P(i | thetas[m]).

    Each slot of a slate picks its member afresh, and follows that member's softmax over the items that are still
    allowed. `sample`, `top`, `log_prob`, `inverse_propensity` and `position_prob` take one, with the model's guarantee.

    Parameters
    ----------
    thetas
        Shape (m, d), or (B, m, d) for a batch.
    weights
        Shape (m,), or (B, m) in a batch. They are at least 0, and are scaled to add up to 1. A weight of 0 leaves its
        member out, which pads a user with fewer interests. The default is equal weights. A Series goes by the labels
        of `thetas`. In a batch, the index of a DataFrame labels the queries, as that of a `theta` would.

    Examples
    --------
    >>> model = softdraw.LogLinear(np.eye(3))
    >>> both = softdraw.Mixture([[40, 0, 0], [0, 40, 0]], [0.75, 0.25])
    >>> np.exp(model.log_prob(both, [0, 1, 2]).value).round(3)
    array([0.75, 0.25, 0.  ])
    """

    def __init__(self, thetas: ArrayLike, weights: ArrayLike | None = None) -> None:
        if (
            isinstance(thetas, list | tuple)
            and len({np.shape(one)[:-1] for one in thetas if hasattr(one, "shape")}) > 1
        ):
            raise InputError(f"thetas has a different number of members for different queries: {ONE_FOR_A_BATCH}")
        given = as_real(thetas, "thetas")
        if given.ndim not in (2, 3) or 0 in given.shape[-2:]:
            raise InputError(f"a Mixture's thetas must have shape (m, d) or (B, m, d), not {given.shape}")
        width = given.shape[-1]
        self._thetas = read_only(as_queries(given.reshape(-1, width), width, "thetas")[0].reshape(given.shape))
        if labels_of(weights) is not None and given.ndim == 2:
            weights = in_query_order(weights, "weights", len(given), labels_of(thetas))
        self._table = copy.deepcopy(thetas) if hasattr(type(thetas), "columns") else None
        self._query_labels = labels_of(weights) if given.ndim == 3 and getattr(weights, "ndim", 1) == 2 else None
        self._weights = read_only(_as_weights(weights, given.shape[:-1]))

    def __repr__(self) -> str:
        return f"<Mixture: thetas of shape {self._thetas.shape}>"

    @property
    def thetas(self) -> Float64:
        """The members, read-only."""
        return self._thetas

    @property
    def weights(self) -> Float64:
        """The members' chances, read-only, in the shape of `thetas` without its last axis."""
        return self._weights

    def _in_dimension_order(self, names: tuple[str, ...] | None) -> "Mixture":
        """If the members came as a table, its columns go by name, as those of any `theta` do."""
        if self._table is None or names is None:
            return self
        return Mixture(in_dimension_order(self._table, "thetas", names), self._weights)


def _as_weights(weights: ArrayLike | None, shape: tuple[int, ...]) -> Float64:
    given = np.ones(shape) if weights is None else as_real(weights, "weights").astype(np.float64)
    if given.shape not in (shape, shape[-1:]):
        raise InputError(f"a Mixture's weights must have shape {shape}, one for each theta, not {given.shape}")
    is_valid = np.isfinite(given) & (given >= 0)
    if not is_valid.all():
        raise InputError(f"a Mixture's weights must be finite and at least 0, but one is {given[~is_valid][0]}")
    largest = given.max(axis=-1, keepdims=True)
    if not largest.all():
        where = f" for query {largest.argmin()}" if given.ndim > 1 else ""
        raise InputError(f"a Mixture's weights are all 0{where}")
    scaled = np.broadcast_to(given / largest, shape)  # so that their sum cannot overflow
    return np.asarray(scaled / scaled.sum(axis=-1, keepdims=True))
