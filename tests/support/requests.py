"""A request that uses every argument at once, and its dense float64 reference."""

import itertools

import numpy as np
from scipy import special

from support.models import build, catalogue


class Case:
    """Three queries to a view of a model that has since changed. Rows are numbered as in `features`."""

    def __init__(self, backend):
        rng = np.random.default_rng(1)
        self.features, self.bias, queries = catalogue("biased", n_rows=6000)
        self.thetas, self.ids = 1.5 * queries[:3], np.array([f"item {row}" for row in range(6000)], object)
        self.bias[5900:] = 1.0
        self.model = build(self.features[:5900], backend, bias=self.bias[:5900], ids=self.ids[:5900])
        self.barred = rng.random(6000) < 0.4
        self.view = self.model.where(exclude=self.ids[self.barred], unknown="ignore")
        best = np.argsort(-(self.thetas @ self.features.T + np.where(self.barred, -np.inf, self.bias)), axis=1)
        self.model.add(self.ids[5900:], self.features[5900:], self.bias[5900:])
        self.model.remove(self.ids[best[0, :2]])
        self.barred[best[0, :2]] = True
        self.bias[best[1, 50]] += 2
        self.model.update(self.ids[best[1, [50]]], bias=self.bias[best[1, [50]]])
        self.seen = [best[0, :9], best[1, 1:40:2], best[2, :0]]
        self.boosts = [{best[0, 300]: 5.0, best[0, 20]: -np.inf, best[0, 5]: 9.0}, {}, {best[2, 0]: -3.0, 5950: 2.0}]
        self.allowed = rng.random((3, 6000)) < 0.9
        self.conditions = {
            "temperature": [0.8, 1.3, 1.0],
            "exclude": [[*self.ids[rows], "delisted"] for rows in self.seen],
            "allow": self.allowed[:, ::-1],
            "columns": self.ids[::-1],
            "boost": [{self.ids[row]: add for row, add in boost.items()} | {"gone": 1.0} for boost in self.boosts],
            "unknown": "ignore",
        }

    def first_query(self, times):
        """The conditions of the first query, for a batch that repeats it."""
        own = {name: self.conditions[name][0] for name in ("temperature", "allow", "boost")}
        return self.conditions | own | {"exclude": [self.conditions["exclude"][0]] * times}

    def rows(self, ids):
        return np.vectorize(lambda one: int(one.split()[1]))(ids)

    def logits(self, top_k=None, top_p=1.0, min_p=0.0):
        logits = self.thetas @ self.features.astype(float).T + self.bias
        for own, seen, boost, allowed in zip(logits, self.seen, self.boosts, self.allowed, strict=True):
            own[list(boost)] += list(boost.values())
            own[seen] = own[self.barred | ~allowed] = -np.inf
        logits /= np.array(self.conditions["temperature"])[:, None]
        for own in logits:
            order = np.argsort(-own)
            own[order[top_k or len(own) :]] = -np.inf
            p = special.softmax(own)[order]
            own[order[((p.cumsum() - p >= top_p) & (top_p < 1)) | (p < min_p * p[0])]] = -np.inf
        return logits


def slot_log_probs(logits, rows, replace):
    left, found = logits.copy(), []
    for row in rows:
        found.append(left[row] - special.logsumexp(left))
        left[row] = left[row] if replace else -np.inf
    return np.array(found)


def exact_position_probs(logits):
    """P(item i is in slot s), shape (n, n), from every ranking."""
    rankings = np.array(list(itertools.permutations(range(len(logits)))))
    ranked = logits[rankings]
    chances = np.exp((ranked - np.logaddexp.accumulate(ranked[:, ::-1], axis=1)[:, ::-1]).sum(axis=1))
    return np.transpose([np.bincount(slot, chances) for slot in rankings.T])
