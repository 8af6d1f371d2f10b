"""Checks that hold for every single draw."""

import numpy as np

from softdraw import StructuredDraws, StructuredSampler
from softdraw.plugin import Array, Float64, InputError, Int64
from softdraw_conformance._check import NotApplicableError, require
from softdraw_conformance._structures.subject import StructureUnderTest


def draws_are_valid(subject: StructureUnderTest) -> str:
    for n in subject.sizes:
        scores = 3 * subject.scores(n, "valid")
        _require_valid(subject.sampler, scores, subject.sampler.sample(scores, 10, subject.seed("valid")))
    return f"sizes {subject.sizes[0]} to {subject.sizes[-1]}"


def masks_are_respected(subject: StructureUnderTest) -> str:
    """A mask may leave no structure, so an input error is a fair answer to some of them."""
    sampler = subject.sampler
    accepted = 0
    rng = np.random.default_rng(subject.seed("masks"))
    for scores in subject.scores(subject.sizes[-1], "masked", 20):
        scores[rng.random(scores.shape) < rng.uniform(0, 0.3)] = -np.inf
        try:
            drawn = sampler.sample(scores, 2, subject.seed("masked"))
        except InputError:
            continue
        accepted += 1
        _require_valid(sampler, scores, drawn)
        forbidden = (scores == -np.inf) | ~sampler.key_mask(len(scores))
        score = sampler.trace_log_prob_grad(scores, drawn.trace)
        require(np.isfinite(score).all(), "the gradient is not finite under a mask")
        require(not score[:, forbidden].any(), "a forbidden key has a gradient")
        noise = sampler.conditional_noise(scores, drawn.trace, subject.seed("masked noise"))
        require((noise[:, forbidden] == -np.inf).all(), "a forbidden key has conditional noise above -inf")
        require(np.isfinite(noise[:, ~forbidden]).all(), "conditional noise is not finite under a mask")
    return f"{accepted} of 20 masks left a structure"


def padding_changes_nothing(subject: StructureUnderTest) -> None:
    sampler = subject.sampler
    lengths = subject.sizes[::3]
    inputs = [subject.scores(n, "padding") for n in lengths]
    padded = np.array([np.pad(one, (0, subject.sizes[-1] - len(one)), constant_values=50) for one in inputs])
    seeds = [subject.seed(f"padding {n}") for n in lengths]
    together = sampler.sample(padded, 4, seeds, lengths=lengths)
    for index, scores in enumerate(inputs):
        alone = sampler.sample(scores, 4, seeds[index])
        error = np.abs(together.trace_log_prob[index] - alone.trace_log_prob).max()
        require(error < 1e-9, "padding changes a seeded draw's log-probability", difference=error, n=len(scores))
        _require_same_cells(sampler, together.value[index], alone.value, padded.shape[-1], len(scores), "a seeded draw")
    try:
        best = sampler.argmax(padded, lengths=lengths)
    except NotImplementedError:
        return
    for value, scores in zip(best, inputs, strict=True):
        _require_same_cells(
            sampler, value[None], sampler.argmax(scores)[None], padded.shape[-1], len(scores), "the argmax"
        )


def _require_same_cells(
    sampler: StructuredSampler, padded: Int64, alone: Int64, padded_n: int, n: int, what: str
) -> None:
    """Require that padding only adds zeros to the dense forms, which are what `marginals` averages."""
    seen = sampler.to_dense(padded, padded_n)
    due = sampler.to_dense(alone, n)
    same = np.array_equal(seen.reshape(len(seen), -1).sum(axis=1), due.reshape(len(due), -1).sum(axis=1))
    # Where an axis does not run over the n positions, there is no telling which entries are the padding.
    if all(sizes == (padded_n, n) or sizes[0] == sizes[1] for sizes in zip(seen.shape, due.shape, strict=True)):
        same = same and np.array_equal(seen[tuple(map(slice, due.shape))], due)
    require(same, f"padding changes the dense form of {what}", n=n, padded_to=padded_n)


def large_scores_change_nothing(subject: StructureUnderTest) -> None:
    sampler = subject.sampler
    scores = subject.scores(subject.sizes[-1], "shift")
    drawn = sampler.sample(scores, 5, subject.seed("shift"))
    for shift in (8e5, -8e5):
        error = np.abs(sampler.trace_log_prob(scores + shift, drawn.trace) - drawn.trace_log_prob).max()
        require(error < 1e-6, "adding a constant to the scores changes log p(trace)", shift=shift, difference=error)
    _require_valid(sampler, 1e4 * scores, sampler.sample(1e4 * scores, 5, subject.seed("spread")))


def winners_have_the_best_noise(subject: StructureUnderTest) -> str:
    """Rerun the races with plain subtraction, and compare a tree with an independent optimum."""
    sampler = subject.sampler
    n = subject.sizes[-1]
    is_key = sampler.key_mask(n)
    noises = np.random.default_rng(subject.seed("noise")).gumbel(size=(10, *is_key.shape))
    # Strong pairs of opposite keys make cycles, and cycles of cycles.
    noises[::2] += noises[::2].swapaxes(1, -1)
    noises += subject.scores(n, "noise", 10)
    for noise, value, trace in zip(noises, *sampler.solve(noises), strict=True):
        times = np.exp(-noise)
        winners = [int(key) if noise.ndim == 1 else divmod(int(key), n) for key in trace[trace >= 0]]
        for step, (winner, runners) in enumerate(zip(winners, sampler.races(is_key, winners), strict=True)):
            least = times[winner]
            for key in runners:
                times[key] -= least
            require(times.min() > -1e-9 * least, "a winner does not have its race's best noise", race=step)
        if sampler.optimum is not None:
            costs = np.where(is_key, np.exp(-noise), np.inf)
            seen = costs[(sampler.to_dense(value, n) > 0) & is_key].sum()
            if sampler.optimum == "spanning_tree":
                due = _cheapest_tree(np.minimum(costs, costs.T), root=0)
            else:
                due = _cheapest_tree(costs, root=int(sampler.to_dense(value, n).sum(axis=0).argmin()))
            require(abs(seen - due) < 1e-9 * due, "the tree is not the optimum of its noise", seen=seen, due=due)
    return f"n={n}" + (f", equal to the optimal {sampler.optimum}" if sampler.optimum else "")


def argmax_has_the_highest_total(subject: StructureUnderTest) -> str:
    """Compare with every structure of a small input. A structure need not have an argmax."""
    sampler = subject.sampler
    small, _, values = subject.enumeration
    n = len(small)
    is_key = sampler.key_mask(len(small))
    scores = 4 * subject.scores(n, "argmax", 50)
    try:
        found = sampler.argmax_batch(sampler.as_batch(scores, None))
    except NotImplementedError:
        raise NotApplicableError("the structure does not define run_argmax") from None
    for value in found:
        require(sampler.is_valid(value, is_key), "argmax is not a valid structure", value=value.tolist(), n=n)
    every = sampler.to_dense(values, n)
    if every.shape[1:] != small.shape:
        return "valid; its dense form gives no total to compare"
    seen = (sampler.to_dense(found, n) * scores)[:, is_key].sum(axis=1)
    due = (scores[:, is_key] @ every[:, is_key].T).max(axis=1)
    error = np.abs(seen - due).max()
    require(error < 1e-9, "argmax does not have the highest total score", difference=error, n=n)
    return f"{len(scores)} inputs at n={n}"


def _cheapest_tree(costs: Float64, root: int) -> float:
    """Return the least cost of a tree of arcs from the root, by adding one leaf at a time over all vertex subsets."""
    n = len(costs)
    require(n <= 16, "the independent solver needs a structure that accepts 16 vertices or fewer", n=n)
    subsets = np.arange(1 << n)
    member = (subsets[:, None] >> np.arange(n)) & 1 == 1
    cheapest_arc = np.where(member[:, :, None], costs, np.inf).min(axis=1)
    best = np.where(subsets == 1 << root, 0.0, np.inf)
    for size in range(2, n + 1):
        grown = subsets[member.sum(axis=1) == size]
        without = grown[:, None] ^ (1 << np.arange(n))
        best[grown] = np.where(member[grown], best[without] + cheapest_arc[without, np.arange(n)], np.inf).min(axis=1)
    return float(best[-1])


def _require_valid(sampler: StructuredSampler, scores: Float64, drawn: StructuredDraws) -> None:
    n = len(scores)
    allowed: Array = (scores > -np.inf) & sampler.key_mask(n)
    for value in drawn.value:
        require(sampler.is_valid(value, allowed), "a draw is not a valid structure", value=value.tolist(), n=n)
    require(allowed.ravel()[drawn.trace[drawn.trace >= 0]].all(), "a forbidden key won a race", n=n)
    log_probs = drawn.trace_log_prob
    require(np.isfinite(log_probs).all() and log_probs.max() <= 0, "log p(trace) is positive or not finite", n=n)
    require(np.isin(sampler.to_dense(drawn.value, n), (0, 1)).all(), "the dense form holds more than 0 and 1", n=n)
