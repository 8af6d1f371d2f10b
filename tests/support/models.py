"""Models with known logits, and the dense float64 reference."""

import numpy as np
from scipy import special

import softdraw
from softdraw._loglinear.methods import SoftmaxModel
from softdraw._loglinear.view import LocalView
from softdraw.plugin.provisional.envelopes import only_route
from softdraw_conformance._statistics import require_fit

PATHS = ["naive", "quantized"]
ROUTES = [*PATHS, "pass"]
"""For `build`. The last is `quantized`, kept to passes over its codes."""


def _kept_subclass(kind, name, route):
    """Return a subclass that makes every call, and every call to its views, inside `only_route(route)`."""
    methods = {one: only_route(route)(getattr(kind, one)) for one in [*QUESTIONS, "audit"] if hasattr(kind, one)}
    methods["where"] = lambda self, *given, **named: kept_to(route, kind.where(self, *given, **named))
    return type(name, (kind,), {**methods, "kept_route": route, "__module__": __name__})


def kept_to(route, model):
    """Make a model or a view, local or sharded, keep to one route however cheap the others would be."""
    if not hasattr(model, "kept_route"):
        kind = type(model)
        model.__class__ = _LOCAL.get((kind, route)) or _kept_subclass(kind, kind.__name__, route)
    return model


def kept_to_index(model):
    return kept_to("index", model)


QUESTIONS = [name for name in vars(SoftmaxModel) if not name.startswith("_")]
# These have names, so that they can be pickled.
IndexOnlyModel = _kept_subclass(softdraw.LogLinear, "IndexOnlyModel", "index")
IndexOnlyView = _kept_subclass(LocalView, "IndexOnlyView", "index")
PassOnlyModel = _kept_subclass(softdraw.LogLinear, "PassOnlyModel", "pass")
PassOnlyView = _kept_subclass(LocalView, "PassOnlyView", "pass")
_LOCAL = {
    (softdraw.LogLinear, "index"): IndexOnlyModel,
    (LocalView, "index"): IndexOnlyView,
    (softdraw.LogLinear, "pass"): PassOnlyModel,
    (LocalView, "pass"): PassOnlyView,
}


def build(features, backend="quantized", **arguments):
    arguments = {"seed": 0, **arguments}
    if backend == "pass":
        return PassOnlyModel(features, backend="quantized", **arguments)
    return IndexOnlyModel(features, backend=backend, **arguments)


def embed(logits, n_rows=0, width=64, seed=0):
    """Features, bias and θ that give these logits, with noise off θ's line. Extra rows have bias −inf."""
    rng = np.random.default_rng(seed)
    theta = rng.standard_normal(width)
    theta /= np.linalg.norm(theta)
    padded = np.pad(np.asarray(logits, float), (0, max(0, n_rows - len(logits))), constant_values=-np.inf)
    noise = rng.standard_normal((len(padded), width)) * 0.3
    features = noise - np.outer(noise @ theta - np.where(padded > -np.inf, padded, 0), theta)
    return features.astype(np.float32), np.where(padded > -np.inf, 0, -np.inf), theta


def from_logits(logits, backend, n_rows=1000, **arguments):
    features, bias, theta = embed(logits, n_rows)
    return build(features, backend, bias=bias, **arguments), theta


def catalogue(kind, n_rows=4000, width=48, seed=0):
    """Features, bias and eight queries for one kind of model."""
    rng = np.random.default_rng(seed)
    topics = rng.standard_normal((20, width))
    features = (topics[rng.integers(20, size=n_rows)] + rng.standard_normal((n_rows, width))) / np.sqrt(2 * width)
    queries, bias = rng.standard_normal((8, width)) * {"flat": 0.3, "peaked": 6.0}.get(kind, 1.5), None
    if kind == "uneven":
        features *= np.exp(0.6 * rng.standard_normal((n_rows, 1)))
        queries[:4] *= 0.4  # under the other four, one long row holds nearly all the mass
    if kind == "biased":
        bias = np.where(rng.random(n_rows) < 0.1, -np.inf, 2 * rng.standard_normal(n_rows))
    if kind == "lopsided":  # as in GPT-2: queries are huge where the rows hardly vary
        features[:, :2] = 0.4 + features[:, :2] / 100
        queries[:, :2] = -200 + 20 * rng.standard_normal((8, 2))[:, :width]
    return features.astype(np.float32), bias, queries


KINDS = ["flat", "peaked", "uneven", "biased", "lopsided"]


def logits_of(features, theta, bias=None, temperature=1.0):
    return (np.asarray(theta, float) @ features.astype(float).T + (0 if bias is None else bias)) / temperature


def require_law(rows, logits):
    """The G-test of the conformance suite, which has a false-alarm rate of 1e-9."""
    require_fit(np.bincount(np.ravel(rows), minlength=len(logits)), special.softmax(logits), "draws")
