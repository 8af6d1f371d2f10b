"""Honest indexes, for the suite's tests to put faults into."""

import numpy as np

from softdraw import MIPSIndex, Neighbors
from softdraw.plugin import dense_search


class Dense(MIPSIndex):
    def __init__(self, features):
        self.features = features

    @classmethod
    def build(cls, features, context):
        return cls(features)

    def search(self, queries, k):
        return dense_search(self.features, queries, k)

    def save(self, folder):
        pass

    @classmethod
    def load(cls, folder, features, context):
        return cls(features)


class Preferring(Dense):
    """Picks rows by `preference` in place of their scores, but reports them in order and with their true scores."""

    def search(self, queries, k):
        scores = queries @ self.features.T
        preference = self.preference(queries, scores)
        picked = preference.argmax(axis=1)[:, None] if k == 1 else np.argsort(-preference, axis=1)[:, :k]
        chosen = np.take_along_axis(np.where(preference > -np.inf, scores, -np.inf), picked, axis=1)
        order = np.argsort(-chosen, axis=1)
        widths = ((0, 0), (0, k - picked.shape[1]))
        chosen = np.pad(np.take_along_axis(chosen, order, axis=1), widths, constant_values=-np.inf)
        return Neighbors(np.where(chosen > -np.inf, np.pad(np.take_along_axis(picked, order, 1), widths), -1), chosen)
