"""A slate's log-probabilities on a layer: score its classes with autograd, and estimate the mass of all others."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from softdraw._base.types import Array, Int64
from softdraw._queries.probabilities import first_in_each
from softdraw.torch._softmax.autograd import working_dtype
from softdraw.torch._softmax.dense import no_mass
from softdraw.torch._softmax.narrowing import Narrowing, read_slates
from softdraw.torch._softmax.parameters import Parameters
from softdraw.torch._softmax.routes import over_layer
from softdraw.torch._softmax.seeds import root_seed
from softdraw.torch._softmax.sources import Trained

# Past this, float32 would round a logit by over 1e-4. A boost that pins an item is far larger.
_LARGEST_FLOAT32_LOGIT = 1e3


def layer_log_prob(
    trained: Trained, queries: Tensor, ids: Array, replace: bool, rtol: float, seed: Any, conditions: Any
) -> Tensor:
    """Return shape (B, k)."""
    narrowing, named, is_padding = read_slates(trained.layer.out_features, len(queries), ids, replace, conditions)
    result_dtype = working_dtype(queries)
    logits = _named_logits(trained.parameters, queries, named, narrowing)
    if _needs_float64(logits, narrowing):
        queries = queries.double()
        logits = _named_logits(trained.parameters, queries, named, narrowing)
    log_rest = over_layer(trained, queries, None, narrowing.without(named), rtol, root_seed(seed))

    terms = torch.cat([logits, log_rest[:, None]], 1).clamp(min=no_mass(logits.dtype))
    log_probs = _separate_items(terms, named) if replace else _slots(terms)
    log_probs = log_probs.masked_fill(logits == -torch.inf, -torch.inf)
    return log_probs.masked_fill(torch.tensor(is_padding, device=queries.device), 0.0).to(result_dtype)


def _named_logits(parameters: Parameters, queries: Tensor, named: Int64, narrowing: Narrowing) -> Tensor:
    dtype = working_dtype(queries)
    rows, biases = parameters.take(torch.tensor(named.ravel().clip(min=0), device=queries.device), dtype)
    products = (queries.to(dtype)[:, None] * rows.reshape(*named.shape, queries.shape[1])).sum(2)
    offsets = biases.reshape(named.shape) + products.new_tensor(narrowing.offsets_of(named))
    return (products + offsets) * products.new_tensor(narrowing.scales[:, None])


def _needs_float64(named_logits: Tensor, narrowing: Narrowing) -> bool:
    """Other classes' logits need more digits only to be compared with these. They could still overflow."""
    scale = narrowing.scales.max(initial=0.0)
    largest_boost = max((boost.amounts.max(initial=0.0) for boost in narrowing.boosts), default=0.0)
    if scale * max(largest_boost, 1.0) > _LARGEST_FLOAT32_LOGIT:
        return True
    is_large = named_logits.isfinite() & (named_logits.abs() > _LARGEST_FLOAT32_LOGIT)
    return not named_logits.is_meta and bool(is_large.any())


def _separate_items(terms: Tensor, named: Int64) -> Tensor:
    """`terms` has each named class's logit, and then the log mass of the rest. A repeated class counts once in Z."""
    is_repeat = np.pad(~first_in_each(named), ((0, 0), (0, 1)))
    counted = terms.masked_fill(torch.tensor(is_repeat, device=terms.device), no_mass(terms.dtype))
    peaks = counted.detach().amax(1, keepdim=True)
    return (terms[:, :-1] - peaks) - (counted - peaks).logsumexp(1, keepdim=True)


def _slots(terms: Tensor) -> Tensor:
    """Each slot's class competes with the later ones and the rest. `logcumsumexp`'s gradient would lose digits."""
    *logits, log_later = terms.unbind(1)
    log_probs = []
    for own in reversed(logits):
        log_probs.append(torch.nn.functional.logsigmoid(own - log_later))
        log_later = torch.logaddexp(own, log_later)
    return torch.stack(log_probs[::-1], 1) if log_probs else terms[:, :0]
