"""A catalogue with attributes, and the distribution of its slates in dense float64, written from the definitions."""

from dataclasses import dataclass

import numpy as np
from scipy import special

import softdraw
from support.models import build


@dataclass
class Shop:
    """Ids are row numbers. `columns` holds plain lists, in which None is a missing value."""

    features: np.ndarray
    bias: np.ndarray
    columns: dict

    def model(self, route, **arguments):
        return build(self.features, route, bias=self.bias, attributes=self.columns, **arguments)

    def matching(self, match):
        marks = np.ones(len(self.features), bool)
        for name, wanted in (match or {}).items():
            marks &= [value is not None and _passes(value, wanted) for value in self.columns[name]]
        return marks


def _passes(value, wanted):
    if isinstance(wanted, slice):
        return (wanted.start is None or value >= wanted.start) and (wanted.stop is None or value <= wanted.stop)
    return value in wanted if isinstance(wanted, list) else value == wanted


class Policy:
    """The slates of one query under some conditions."""

    def __init__(self, shop, theta, replace=False, temperature=1.0, epsilon=0.0, short=None, **conditions):
        self.replace = replace
        self.temperature = temperature
        self.epsilon = epsilon
        self.conditions = conditions
        self.columns = {name: np.array(values, object) for name, values in shop.columns.items()}
        self.slot_matches = {slot: shop.matching(match) for slot, match in conditions.get("slots", {}).items()}
        bias = shop.bias.copy()
        for item, amount in conditions.get("boost", {}).items():
            bias[item] += amount
        self.possible = (bias > -np.inf) & shop.matching(conditions.get("match"))
        self.possible[list(conditions.get("exclude", []))] = False
        if "allow" in conditions:
            self.possible &= np.isin(np.arange(len(bias)), conditions["allow"])

        is_mixture = isinstance(theta, softdraw.Mixture)
        self.weights = theta.weights if is_mixture else [1.0]
        thetas = theta.thetas if is_mixture else np.array([theta], float)
        self.logits = np.where(self.possible, thetas @ shop.features.astype(float).T + bias, -np.inf)
        for logits in self.logits if "top_k" in conditions else ():
            logits[np.argsort(-logits, kind="stable")[conditions["top_k"] :]] = -np.inf

    def allowed(self, prefix):
        allowed = self.possible & self.slot_matches.get(len(prefix), True)
        if not self.replace:
            allowed[list(prefix)] = False
        for name, cap in self.conditions.get("at_most", {}).items():
            values = self.columns[name][list(prefix)].tolist()
            for value in set(values) - {None}:
                if values.count(value) >= cap:
                    allowed &= self.columns[name] != value
        if "rule" in self.conditions:
            allowed &= self.conditions["rule"](np.array(prefix, int), np.arange(len(allowed)))
        return allowed

    def next_slot(self, prefix):
        """Each item's probability after `prefix`; all 0 at a dead end."""
        allowed = self.allowed(prefix)
        mixed = self.epsilon * allowed / max(allowed.sum(), 1)
        for weight, logits in zip(self.weights, np.where(allowed, self.logits, -np.inf), strict=True):
            if logits.max() > -np.inf:
                best = logits == logits.max()
                own = special.softmax(logits / self.temperature) if self.temperature else best / best.sum()
                mixed = mixed + (1 - self.epsilon) * weight * own
        return mixed / mixed.sum() if mixed.any() else mixed

    def log_probs(self, slate):
        with np.errstate(divide="ignore"):
            return np.log([self.next_slot(slate[:slot])[item] for slot, item in enumerate(slate)])

    def slates(self, k, prefix=()):
        """Map every slate of k items, and every shorter one that meets a dead end, to its probability."""
        chances = self.next_slot(prefix) if len(prefix) < k else np.zeros(0)
        if not chances.any():
            return {prefix: 1.0}
        items = np.flatnonzero(chances).tolist()
        return {one: chances[item] * p for item in items for one, p in self.slates(k, (*prefix, item)).items()}

    def positions(self, k):
        """P(item i is in slot s), in shape (k, items)."""
        table = np.zeros((k, len(self.possible)))
        for slate, probability in self.slates(k).items():
            table[np.arange(len(slate)), list(slate)] += probability
        return table


def small_shop(n_rows=600, width=32):
    """Eight possible items, whose slates can be listed, among enough impossible ones for an index."""
    rng = np.random.default_rng(1)
    features = (rng.standard_normal((n_rows, width)) / np.sqrt(width)).astype(np.float32)
    features[5] = features[0]  # a tie, for temperature 0
    bias = np.full(n_rows, -np.inf)
    bias[:8] = [1.0, 0.5, 0, 0.3, -0.5, 1.0, 0, -1]
    columns = {
        "brand": ["a", "a", "a", "b", "b", "c", None, None],
        "size": [1, 2, 1, 2, 1, None, 3, 3],
        "price": [10.0, 25.0, 7.5, 12.0, 30.0, 18.0, 5.0, None],
        "ad": [False, True, False, False, True, False, None, True],
    }
    columns = {name: values + values[:1] * (n_rows - 8) for name, values in columns.items()}
    return Shop(features, bias, columns), rng.standard_normal((3, width))


def large_shop(n_rows=20_000, width=64):
    """Topics follow the vectors, so under each query one of them holds nearly all of the probability."""
    rng = np.random.default_rng(2)
    centres = rng.standard_normal((40, width)) / np.sqrt(width)
    topics = rng.integers(40, size=n_rows)
    features = (centres[topics] + 0.5 * rng.standard_normal((n_rows, width)) / np.sqrt(width)).astype(np.float32)
    columns = {
        "topic": topics.tolist(),
        "brand": [f"brand {one}" if one else None for one in rng.integers(7, size=n_rows)],
        "price": rng.uniform(0, 100, n_rows).round(2).tolist(),
        "ad": (rng.random(n_rows) < 0.02).tolist(),
    }
    return Shop(features, 0.3 * rng.standard_normal(n_rows), columns), 14 * centres[:3]


def within_budget(shop, budget):
    prices = np.array([1e9 if price is None else price for price in shop.columns["price"]])
    return lambda so_far, candidates: prices[so_far].sum() + prices[candidates] <= budget
