"""An output layer whose rows are trained, with what it keeps in order to propose them: an index, and their masses."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from softdraw._base.errors import InputError
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Float64
from softdraw._base.validate import as_count, as_flag, as_queries
from softdraw._catalogue.indexed_rows import choose_backend
from softdraw._loglinear.model import LogLinear
from softdraw.torch._softmax.drift import Drift
from softdraw.torch._softmax.parameters import Parameters, parameters_of
from softdraw.torch._softmax.proposal import first_masses, typical_masses
from softdraw.torch._softmax.seeds import root_seed
from softdraw.torch._tensors import require_room_for_parameters

# The index is rebuilt once scoring its moved rows has cost as much as this many dense queries. That is a few times the
# cost of a build, so a layer whose rows all move at every step spends little on indexes that it cannot use.
_DENSE_QUERIES_A_REFRESH = 4096
_MOST_TYPICAL = 512


class IndexedLinear(nn.Module):
    """An `nn.Linear` over many classes, for `cross_entropy` and `log_partition`: logits a_i = query·x_i + b_i.

    To propose classes it keeps a running mean of the softmax, for `n_candidates`, and an index of a copy of its
    parameters, for `rtol`. Each is made on first use. Logits and gradients always come from the current parameters.
    Rows that have moved since they were indexed are all scored, so a stale index costs time and no accuracy.

    Parameters
    ----------
    in_features, out_features, bias, device, dtype
        As for `nn.Linear`, whose initial values and state dict it shares. `rtol` needs the CPU.
    backend
        The index, as for `LogLinear`. With "auto", a layer too small to gain from one is computed in full.
    sparse
        Whether the losses give the parameters sparse gradients. AdamW and gradient clipping need False.
    auto_refresh
        Whether the index is rebuilt once scoring the moved rows has cost as much as 4,096 dense queries.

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
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        backend: str = "auto",
        sparse: bool = True,
        auto_refresh: bool = True,
    ) -> None:
        super().__init__()
        self.in_features = as_count(in_features, "in_features")
        self.out_features = as_count(out_features, "out_features")
        self.sparse = as_flag(sparse, "sparse")
        self.auto_refresh = as_flag(auto_refresh, "auto_refresh")
        require_room_for_parameters((self.in_features + 1) * self.out_features, device, dtype)
        self.weight = nn.Parameter(torch.empty(self.out_features, self.in_features, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(self.out_features, device=device, dtype=dtype)) if bias else None
        self._backend = backend
        self._snapshot: LogLinear | None = None
        self._n_moved_logits = 0  # scored since the index was built
        # Not a buffer, which `half()` would round and DDP would send at every step.
        self._masses: Tensor | None = None
        IndexedLinear.reset_parameters(self)  # a subclass's own may need attributes that it has yet to set

    @classmethod
    def from_linear(
        cls, linear: nn.Linear, *, backend: str = "auto", sparse: bool = False, auto_refresh: bool = True
    ) -> "IndexedLinear":
        """Return a layer with the very parameters of `linear`, so that tied weights and optimisers still hold.

        Parameters
        ----------
        linear
            An `nn.Linear`. Its hooks are not carried over; prune or parametrise the new layer instead.
        backend, sparse, auto_refresh
            As for the constructor, except that gradients are dense by default, as those of `linear` were.

        Examples
        --------
        >>> head = torch.nn.Linear(4, 10)
        >>> IndexedLinear.from_linear(head).weight is head.weight
        True
        """
        if not isinstance(linear, nn.Linear):
            raise InputError(f"linear must be an nn.Linear, not a {type(linear).__name__}")
        for name in ("weight", "bias"):
            if isinstance(values := getattr(linear, name), nn.UninitializedParameter):
                raise InputError(f"linear's {name} is not initialised yet; call the lazy module once first")
            if values is not None and not isinstance(values, nn.Parameter):
                raise InputError(
                    f"linear's {name} is pruned or parametrised; convert first, then do that to the result"
                )
        n_classes, width = linear.weight.shape
        layer = cls(width, n_classes, device="meta", backend=backend, sparse=sparse, auto_refresh=auto_refresh)
        layer.weight, layer.bias = linear.weight, linear.bias  # type: ignore[assignment]
        return layer.train(linear.training)

    def reset_parameters(self) -> None:
        """Draw the parameters afresh from U(−1/√in_features, 1/√in_features), and forget the index and the proposal.

        Examples
        --------
        >>> layer = IndexedLinear(4, 10, device="meta").to_empty(device="cpu")
        >>> layer.reset_parameters()
        >>> bool(layer.weight.abs().max() <= 0.5)
        True
        """
        for values in (self.weight, self.bias):
            if values is not None:
                nn.init.uniform_(values, -1 / math.sqrt(self.in_features), 1 / math.sqrt(self.in_features))
        self._snapshot = self._masses = None

    def forward(self, queries: Tensor) -> Tensor:
        """Return every logit, shape (..., out_features), by the dense product.

        Parameters
        ----------
        queries
            Shape (..., in_features).
        """
        return nn.functional.linear(queries, self.weight, self.bias)

    def refresh(
        self, typical_queries: Tensor | ArrayLike | None = None, *, seed: int | np.random.Generator | None = None
    ) -> None:
        """Index the current parameters, if they are on the CPU.

        Parameters
        ----------
        typical_queries
            Optional queries like those to come, shape (M, in_features). They make the index faster, and the proposal
            for `n_candidates` starts again from their mean softmax.
        seed
            For the index: an int or a NumPy Generator. With None it comes from PyTorch's generator.

        Examples
        --------
        >>> layer = IndexedLinear(4, 10)
        >>> layer.refresh()
        """
        parameters = parameters_of(self)
        typical = None
        if typical_queries is not None:
            given = typical_queries.cpu() if isinstance(typical_queries, Tensor) else typical_queries
            typical = as_queries(given, self.in_features, "typical_queries")[0]
        if parameters.weight.is_cpu:
            build_index(self, parameters, typical, root_seed(seed))
        else:
            self._snapshot = None
        if typical is not None and len(typical):
            self._masses = typical_masses(parameters, torch.from_numpy(typical))

    def extra_repr(self) -> str:
        """Describe the layer's sizes and any unusual setting, for its `repr`."""
        sizes = f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        return sizes + "".join(f", {name}=False" for name in ("sparse", "auto_refresh") if not getattr(self, name))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_snapshot": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        since_first_release = {"sparse": True, "auto_refresh": True, "_masses": None, "_n_moved_logits": 0}
        super().__setstate__(since_first_release | state)  # type: ignore[no-untyped-call]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # The proposal travels in the metadata, so that the keys stay those of `nn.Linear`.
        if self._masses is not None and hasattr(destination, "_metadata"):
            destination._metadata.setdefault(prefix[:-1], {})["masses"] = self._masses

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *rest: Any, **named: Any
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **named)
        masses = local_metadata.get("masses")
        self._snapshot = None
        self._masses = masses if isinstance(masses, Tensor) and masses.shape == (self.out_features,) else None


def backend_of(layer: IndexedLinear) -> str:
    """Name the layer's backend, with "auto" resolved for its size."""
    return choose_backend(layer.out_features, layer.in_features) if layer._backend == "auto" else layer._backend


def build_index(
    layer: IndexedLinear, parameters: Parameters, typical_queries: ArrayLike | None, seed: int
) -> LogLinear:
    """Replace the layer's index by one of a private copy of `parameters`."""
    layer._snapshot = LogLinear(
        parameters.weight.detach().to(torch.float32, copy=True, memory_format=torch.contiguous_format),
        bias=parameters.bias,
        backend=layer._backend,
        typical_queries=typical_queries,
        threads=torch.get_num_threads(),
        copy=False,
        seed=derive_seed(seed, "torch index") >> 1,
    )
    layer._n_moved_logits = 0
    return layer._snapshot


def drift_of(
    layer: IndexedLinear, parameters: Parameters, bias: Float64 | None, queries: Float64, rtol: float, seed: int
) -> Drift:
    """Compare the parameters with their index, which is built on first use, and again once that repays its cost."""
    index = build_index(layer, parameters, None, seed) if layer._snapshot is None else layer._snapshot
    drift = Drift.since(index, parameters.weight, bias, queries, rtol)
    layer._n_moved_logits += len(queries) * len(drift.moved)
    if layer.auto_refresh and layer._n_moved_logits > _DENSE_QUERIES_A_REFRESH * layer.out_features:
        step = math.ceil(len(queries) / _MOST_TYPICAL)
        index = build_index(layer, parameters, queries[::step], seed)
        drift = Drift.since(index, parameters.weight, bias, queries, rtol)
    return drift


def masses_of(layer: IndexedLinear, parameters: Parameters) -> Tensor:
    """Return the running mean of the softmax, shape (out_features,), on the device of the parameters."""
    masses = layer._masses
    if masses is None or masses.is_meta or len(masses) != layer.out_features:
        return first_masses(parameters)
    return masses.to(parameters.weight.device)


def set_masses(layer: IndexedLinear, masses: Tensor) -> None:
    """Replace the running mean. It is never changed in place, so a state dict may share it."""
    layer._masses = masses
