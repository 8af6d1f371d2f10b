"""The built-in structures, and an enumeration of their traces that uses neither kernels nor noise."""

import numpy as np
import pytest

import softdraw

SAMPLERS = {
    "top_k": ("top_k", {"k": 2}),
    "permutation": ("permutation", {}),
    "spanning_tree": ("spanning_tree", {}),
    "arborescence": ("arborescence", {}),
    "single_root": ("arborescence", {"root": 1, "single_root": True}),
    "matching": ("matching", {}),
    "binary_tree": ("binary_tree", {}),
}


def make(label):
    name, options = SAMPLERS[label]
    return softdraw.structure(name, **options)


every_sampler = pytest.mark.parametrize("sampler", [make(label) for label in SAMPLERS], ids=list(SAMPLERS))


class Cells(softdraw.RecursiveSampler):
    """A plugin's structure with the default dense form: the one best cell of a matrix, as a flat index."""

    score_ndim = 2

    def start(self, keys, n):
        return n

    def stop(self, keys, state):
        return None if keys else []

    def split(self, keys, state):
        return [keys]

    def map(self, keys, state, winners):
        return [], state

    def combine(self, result, keys, state, winners):
        return [i * state + j for i, j in winners]

    def run_argmax(self, scores):
        return [scores.argmax()]

    def is_valid(self, value, allowed):
        return bool(value[0] >= 0 and allowed.ravel()[value[0]] and (value[1:] == -1).all())


def random_scores(sampler, n, *batch, seed=0):
    return np.random.default_rng(seed).normal(size=(*batch, *(n,) * sampler.score_ndim))


class _UndecidedError(Exception):
    pass


def enumerate_traces(sampler, scores):
    """Return every trace, its value and its probability, by following each branch of the recursion's steps."""
    n, rates = len(scores), np.exp(scores)
    allowed = np.argwhere((rates > 0) & sampler.key_mask(n)).tolist()
    keys = [key[0] if scores.ndim == 1 else tuple(key) for key in allowed]
    pending, found = [([], 1.0)], []
    while pending:
        winners, probability = pending.pop()
        script = iter(winners)

        def race(runners, script=script):
            if (winner := next(script, None)) is None:
                raise _UndecidedError(runners)
            return winner

        try:
            value = sampler._recurse(keys, n, race)
        except _UndecidedError as undecided:
            (runners,) = undecided.args
            total = sum(rates[key] for key in runners)
            pending += [([*winners, key], probability * rates[key] / total) for key in runners]
        else:
            trace = sampler._flat(winners, n)
            found.append((trace + [-1] * (sampler.trace_length(n) - len(trace)), value, probability))
    return tuple(np.array(column) for column in zip(*found, strict=True))


def enumerated_gradient(sampler, scores, loss):
    """Return ∇ E[loss] by central differences of the enumerated expectation."""

    def expected(shifted):
        _, values, probabilities = enumerate_traces(sampler, shifted)
        return probabilities @ loss(values)

    steps = 1e-5 * np.eye(scores.size).reshape(-1, *scores.shape)
    return np.array([expected(scores + step) - expected(scores - step) for step in steps]).reshape(scores.shape) / 2e-5
