"""Output layers with known parameters, and the dense float64 reference for their losses."""

import numpy as np
import torch
from torch.nn import functional

from softdraw.torch import IndexedLinear
from support.models import catalogue

# Arguments of cross_entropy that sample from 4,000 classes, closely enough to compare with the dense loss.
MODES = {"candidates": {"n_candidates": 3000}, "index": {"rtol": 0.01}}


def problem(kind="biased", n_classes=4000, **options):
    """A layer, eight queries and possible targets."""
    features, bias, queries = catalogue(kind, n_classes)
    layer = IndexedLinear(*features.shape[::-1], bias is not None, **{"backend": "quantized"} | options)
    given = {"weight": features, "bias": bias}
    layer.load_state_dict({name: torch.tensor(values) for name, values in given.items() if values is not None})
    targets = torch.arange(8) if bias is None else torch.tensor(np.flatnonzero(bias > -np.inf)[:8])
    return layer, torch.tensor(queries, dtype=layer.weight.dtype), targets


def dense_logits(layer, queries):
    return queries.double() @ layer.weight.double().T + (0 if layer.bias is None else layer.bias.double())


def dense_loss(layer, queries, targets, **options):
    return functional.cross_entropy(dense_logits(layer, queries), targets, **options)


def gradients(loss, *inputs):
    return [one.to_dense().double() for one in torch.autograd.grad(loss, inputs)]


def assert_same_gradients(found, due, inputs, within):
    for ours, theirs in zip(gradients(found, *inputs), gradients(due, *inputs), strict=True):
        assert (ours - theirs).norm() <= within * theirs.norm()
