"""An output layer whose rows are trained, with what it keeps in order to propose them: an index, and their masses."""

import math
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from softdraw._base.errors import InputError
from softdraw._base.results import Draws
from softdraw._base.seeds import is_per_query
from softdraw._base.types import Seed
from softdraw._base.validate import as_bias, as_count, as_flag, as_queries
from softdraw._loglinear.model import LogLinear
from softdraw._queries.conditions import SlateConditions
from softdraw._queries.mixtures import Mixture
from softdraw.torch._softmax.indexing import LayerIndex
from softdraw.torch._softmax.parameters import Parameters, parameters_of, rounding_in_float32
from softdraw.torch._softmax.proposal import first_masses, typical_masses
from softdraw.torch._tensors import on_cpu, require_room_for_parameters, resolve_seed

# Draws come from float32 rows. Those of a float64 layer may be rounded if that changes no logit by more than this.
_MAX_ROUNDING_NATS = 1e-3


class IndexedLinear(nn.Module):
    """An `nn.Linear` over many classes, for the losses and for draws: logits a_i = query·x_i + b_i.

    To propose classes it keeps a running mean of the softmax, for `n_candidates`, and an index of a copy of its
    parameters, for `rtol` and for draws. Each is made when needed. Logits, gradients and draws always come from the
    current parameters: rows that have moved since they were indexed are all scored, so a stale index only costs time.
    The losses and the draws never call `forward`, so an override of it or a forward hook does not change their logits.

    Parameters
    ----------
    in_features, out_features, bias, device, dtype
        As for `nn.Linear`, whose initial values and state dict it shares. `rtol` needs the CPU.
    backend
        The index, as for `LogLinear`. With "auto", a call uses one only if that should be quicker.
    sparse
        Whether the losses give the parameters sparse gradients. `SparseAdam` needs True, and AdamW False.
    auto_refresh
        Whether the index is rebuilt once a fresh one would have saved several times the cost of a build.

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
        sparse: bool = False,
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
        self._index = LayerIndex(backend)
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
            As for the constructor.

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
        self._index = LayerIndex(self._backend)
        self._masses = None

    def forward(self, queries: Tensor) -> Tensor:
        """Return every logit, shape (..., out_features), by the dense product.

        Parameters
        ----------
        queries
            Shape (..., in_features).
        """
        return nn.functional.linear(queries, self.weight, self.bias)

    def sample(
        self,
        queries: Tensor | ArrayLike | Mixture,
        n_samples: int = 1,
        *,
        replace: bool = True,
        propensities: bool = False,
        rtol: float = 0.02,
        seed: Seed = None,
        **conditions: Unpack[SlateConditions],
    ) -> Draws:
        """Draw classes from the softmax of the logits, as `LogLinear.sample` does. The layer must be on the CPU.

        The result's `guarantee` is true of the parameters as they are now, however they have changed. It holds NumPy
        arrays, and no gradient: `softdraw.torch.log_prob` gives one.

        Parameters
        ----------
        queries
            Shape (in_features,), which gives ids of shape (n_samples,); or (B, in_features), for (B, n_samples).
        n_samples, replace, propensities, rtol, **conditions
            As for `LogLinear.sample`. Ids are class numbers, and a layer has no attributes.
        seed
            As for `LogLinear.sample`, except that with None it comes from PyTorch's generator.

        Examples
        --------
        >>> IndexedLinear(4, 10).sample(torch.zeros(2, 4), 3, replace=False, exclude=[0]).ids.shape
        (2, 3)
        """
        seed = resolve_seed(seed)
        model = self._current_model(queries, conditions, None if is_per_query(seed) else seed)
        return model.sample(
            queries, n_samples, replace=replace, propensities=propensities, rtol=rtol, seed=seed, **conditions
        )

    def top(self, queries: Tensor | ArrayLike | Mixture, k: int, **conditions: Unpack[SlateConditions]) -> Draws:
        """Return the k classes with the largest logits now, best first, as `LogLinear.top` does.

        Parameters
        ----------
        queries, **conditions
            As for `sample`.
        k
            The number of classes.

        Examples
        --------
        >>> layer = IndexedLinear(4, 10)
        >>> layer.top(torch.ones(4), 3).ids.tolist() == layer(torch.ones(4)).topk(3).indices.tolist()
        True
        """
        return self._current_model(queries, conditions, None).top(queries, k, **conditions)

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
            typical = as_queries(on_cpu(typical_queries), self.in_features, "typical_queries")[0]
        if parameters.weight.is_cpu:
            self._index.build(parameters, typical, seed)
        else:
            self._index = LayerIndex(self._backend)
        if typical is not None and len(typical):
            self._masses = typical_masses(parameters, torch.from_numpy(typical))

    def extra_repr(self) -> str:
        """Describe the layer's sizes and any unusual setting, for its `repr`."""
        sizes = f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        return sizes + (", sparse=True" if self.sparse else "") + ("" if self.auto_refresh else ", auto_refresh=False")

    @torch.no_grad()
    def _current_model(self, queries: Any, conditions: SlateConditions, index_seed: Seed) -> LogLinear:
        for name in ("match", "at_most", "slots"):
            if conditions.get(name) is not None:
                raise InputError(f"{name} needs attributes, which a layer does not have: use allow, or a rule")
        parameters = parameters_of(self)
        if not parameters.weight.is_cpu:
            raise InputError(f"the layer must be on the CPU to draw or rank, not on {parameters.weight.device}")
        if parameters.bias is not None:
            as_bias(parameters.bias, self.out_features, "the layer's bias")
        given = queries.thetas.reshape(-1, queries.thetas.shape[-1]) if isinstance(queries, Mixture) else queries
        thetas = as_queries(given, self.in_features, "queries")[0]
        if (rounding := rounding_in_float32(parameters.weight, thetas)) > _MAX_ROUNDING_NATS:
            raise InputError(
                f"draws come from float32 rows, but rounding this layer's could change a logit by {rounding:.2g}; "
                "subtract their mean from the rows, which leaves the softmax as it is"
            )
        return self._index.current_model(parameters, thetas, self.auto_refresh, index_seed)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_index"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        since_first_release = {"sparse": True, "auto_refresh": True, "_masses": None}
        super().__setstate__(since_first_release | state)  # type: ignore[no-untyped-call]
        self._index = LayerIndex(self._backend)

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
        self._index = LayerIndex(self._backend)
        self._masses = masses if isinstance(masses, Tensor) and masses.shape == (self.out_features,) else None


def masses_of(layer: IndexedLinear, parameters: Parameters) -> Tensor:
    """Return the running mean of the softmax, shape (out_features,), on the device of the parameters."""
    masses = layer._masses
    if masses is None or masses.is_meta or len(masses) != layer.out_features:
        return first_masses(parameters)
    return masses.to(parameters.weight.device)


def set_masses(layer: IndexedLinear, masses: Tensor) -> None:
    """Replace the running mean. It is never changed in place, so a state dict may share it."""
    layer._masses = masses
