"""An output layer whose rows are trained, with an index of them as they once were."""

import math
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from softdraw._base.errors import InputError
from softdraw._base.validate import as_count
from softdraw._loglinear.indexed_rows import choose_backend
from softdraw._loglinear.model import LogLinear


class IndexedLinear(nn.Module):
    """An `nn.Linear` over many classes, for `cross_entropy` and `log_partition`. Its gradients are sparse.

    It indexes a copy of its parameters, on first use and at each `refresh`. The index only proposes rows: logits and
    gradients always come from the current parameters, so a stale index adds variance and no bias to Ẑ.

    Parameters
    ----------
    in_features, out_features, bias, dtype
        As for `nn.Linear`, whose initial values and state dict it shares. It lives on the CPU.
    backend
        The index, as for `LogLinear`. With "auto", a layer too small to gain from one is computed in full.

    Examples
    --------
    >>> layer = IndexedLinear(4, 10)
    >>> layer(torch.zeros(2, 4)).shape
    torch.Size([2, 10])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: torch.dtype | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.in_features = as_count(in_features, "in_features")
        self.out_features = as_count(out_features, "out_features")
        self.weight = nn.Parameter(torch.empty(self.out_features, self.in_features, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(self.out_features, dtype=dtype)) if bias else None
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -1 / math.sqrt(in_features), 1 / math.sqrt(in_features))
        self._backend = backend
        self._snapshot: LogLinear | None = None

    def forward(self, queries: Tensor) -> Tensor:
        """Return every logit, shape (..., out_features), by the dense product.

        Parameters
        ----------
        queries
            Shape (..., in_features).
        """
        return nn.functional.linear(queries, self.weight, self.bias)

    def refresh(self, typical_queries: Tensor | ArrayLike | None = None) -> None:
        """Index the current parameters. `typical_queries`, shape (M, in_features), make it faster on similar ones.

        Parameters
        ----------
        typical_queries
            Optional queries like those to come, as for `LogLinear`.

        Examples
        --------
        >>> layer = IndexedLinear(4, 10)
        >>> layer.refresh()
        """
        check_parameters(self)
        self._snapshot = LogLinear(
            self.weight,
            bias=self.bias,
            backend=self._backend,
            typical_queries=typical_queries,
            threads=torch.get_num_threads(),
            copy=True,
        )

    def extra_repr(self) -> str:
        """Describe the layer's sizes, for its `repr`."""
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_snapshot": None}

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._snapshot = None


def check_parameters(layer: IndexedLinear) -> None:
    """Raise if a parameter has been given another shape or moved off the CPU."""
    due = {"weight": (layer.out_features, layer.in_features), "bias": (layer.out_features,)}
    for name, shape in due.items():
        if (values := getattr(layer, name)) is not None and (values.shape != shape or not values.is_cpu):
            found = f"{tuple(values.shape)} on {values.device}"
            raise InputError(f"the layer's {name} must have shape {shape} and be on the CPU, not {found}")


def backend_of(layer: IndexedLinear) -> str:
    """Name the layer's backend, with "auto" resolved for its size."""
    return choose_backend(*layer.weight.shape) if layer._backend == "auto" else layer._backend


def index_of(layer: IndexedLinear) -> LogLinear:
    """Return the index of the parameters as they were at the last refresh, building it on first use."""
    if layer._snapshot is None:
        layer.refresh()
    assert layer._snapshot is not None
    return layer._snapshot
