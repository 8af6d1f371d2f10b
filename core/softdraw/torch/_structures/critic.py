"""A ready-made critic for RELAX."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from softdraw._base.errors import InputError
from softdraw._base.validate import as_count
from softdraw.torch._tensors import require_room_for_parameters


class RelaxCritic(nn.Module):
    """A perceptron that predicts a draw's loss from its noise, for `surrogate_loss(..., estimator="relax")`.

    Parameters
    ----------
    score_shape
        The shape of one input's scores: (n,) or (n, n).
    hidden
        The width of its one hidden layer.
    device, dtype
        Those of its parameters, as for `torch.nn.Linear`. The device must be that of the scores.

    Examples
    --------
    >>> RelaxCritic((3, 3))(torch.zeros(4, 3, 3)).shape
    torch.Size([4])
    """

    def __init__(
        self,
        score_shape: Sequence[int],
        *,
        hidden: int = 64,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(score_shape, Sequence) or len(score_shape) not in (1, 2):
            raise InputError(f"score_shape must be (n,) or (n, n), not {score_shape!r}")
        self._shape = tuple(as_count(size, "a size in score_shape") for size in score_shape)
        hidden = as_count(hidden, "hidden")
        n_scores = math.prod(self._shape)
        require_room_for_parameters((n_scores + 2) * hidden, device, dtype)
        self.layers = nn.Sequential(
            nn.Linear(n_scores, hidden, device=device, dtype=dtype),
            nn.Tanh(),
            nn.Linear(hidden, 1, device=device, dtype=dtype),
        )

    def forward(self, noise: Tensor) -> Tensor:
        """Predict the loss, shape (...).

        Parameters
        ----------
        noise
            Shape (..., *score_shape).
        """
        if tuple(noise.shape[-len(self._shape) :]) != self._shape:
            raise InputError(f"this critic takes noise that ends in shape {self._shape}, not {tuple(noise.shape)}")
        weight = next(self.parameters())
        if weight.device != noise.device:
            raise InputError(
                f"this critic is on {weight.device}, but the noise is on {noise.device}; "
                "make it with device=scores.device"
            )
        flat = noise.flatten(-len(self._shape)).to(weight.dtype)
        return torch.squeeze(self.layers(flat), -1)
