"""Checks of probabilities, gradients and conditional noise against enumeration."""

import numpy as np
from scipy import stats

import softdraw
from softdraw.plugin import Float64, Int64
from softdraw_conformance._check import require
from softdraw_conformance._statistics import FALSE_ALARM, require_fit, require_mean, require_uniform
from softdraw_conformance._structures.subject import StructureUnderTest

_DRAWS = 6000


def traces_follow_their_probabilities(subject: StructureUnderTest) -> str:
    """Summing to 1 is not enough: a product of softmaxes along Prim's algorithm does, and is still wrong."""
    sampler = subject.sampler
    scores, traces, _ = subject.enumeration
    log_probs = sampler.trace_log_prob(scores, traces)
    drawn = sampler.sample(scores, _DRAWS, subject.seed("frequencies"))
    places = _places(drawn.trace, traces)
    p_value = require_fit(np.bincount(places, minlength=len(traces)), np.exp(log_probs), "the traces")
    error = np.abs(drawn.trace_log_prob - log_probs[places]).max()
    require(error < 1e-9, "sample and trace_log_prob give different log-probabilities", difference=error)
    return f"{len(traces)} traces at n={len(scores)}, p={p_value:.2g}"


def score_is_the_gradient(subject: StructureUnderTest) -> None:
    sampler = subject.sampler
    scores, traces, _ = subject.enumeration
    score = sampler.trace_log_prob_grad(scores, traces).reshape(len(traces), -1)
    error = np.abs(score - _finite_differences(subject)).max()
    require(error < 1e-6, "trace_log_prob_grad differs from finite differences of trace_log_prob", difference=error)
    mean = np.abs(np.exp(sampler.trace_log_prob(scores, traces)) @ score).max()
    require(mean < 1e-9, "the score does not have mean zero", largest=mean)


def estimators_are_unbiased(subject: StructureUnderTest) -> None:
    sampler = subject.sampler
    scores, traces, values = subject.enumeration
    n = len(scores)
    costs = np.random.default_rng(subject.seed("loss")).normal(size=values[0].size)

    def loss(value: Int64) -> Float64:
        flat = value.reshape(*value.shape[: value.ndim - values[0].ndim], -1)
        losses: Float64 = np.cos(flat @ costs)
        return losses

    due = (np.exp(sampler.trace_log_prob(scores, traces)) * loss(values)) @ _finite_differences(subject)
    copies = np.broadcast_to(scores, (_DRAWS // 3, *scores.shape))
    for name in ("e_reinforce", "t_reinforce", "e_reinforce_plus", "t_reinforce_plus"):
        seen = softdraw.estimate_gradient(sampler, copies, loss, estimator=name, n_samples=2, seed=subject.seed(name))
        require_mean(seen.reshape(len(seen), -1), due, name, atol=1e-6, n=n)


def conditional_noise_gives_its_trace(subject: StructureUnderTest) -> None:
    sampler = subject.sampler
    scores = 3 * subject.scores(subject.sizes[-1], "replay", 10)
    drawn = sampler.sample(scores, 3, subject.seed("replay"))
    value, trace = sampler.solve(sampler.conditional_noise(scores, drawn.trace, subject.seed("replay noise")))
    require(np.array_equal(trace, drawn.trace), "solving the conditional noise gives another trace")
    require(np.array_equal(value, drawn.value), "solving the conditional noise gives another value")


def conditional_noise_is_gumbel(subject: StructureUnderTest) -> None:
    """Over random traces, noise − scores must be independent standard Gumbels. Replay alone misses wrong rates."""
    sampler = subject.sampler
    scores = subject.enumeration.scores
    is_key = sampler.key_mask(len(scores))
    traces = sampler.sample(scores, _DRAWS, subject.seed("prior")).trace
    noise = sampler.conditional_noise(scores, traces, subject.seed("prior noise"))
    times = np.exp(scores[is_key] - noise[:, is_key])
    uniforms = -np.expm1(-times)
    for key, column in enumerate(uniforms.T):
        require_uniform(column, "one key's conditional noise values", key=key)
    require_uniform(stats.gamma.cdf(times.sum(axis=1), times.shape[1]), "the sums of a draw's conditional noise")
    products = np.einsum("di,dj->ij", uniforms - 0.5, uniforms - 0.5) / len(uniforms)
    worst = np.abs(np.triu(products, 1)).max()
    # Bernstein's bound for products that have variance 1/144 and lie within ±1/4.
    log_odds = np.log(products.size / FALSE_ALARM)
    limit = np.sqrt(2 * log_odds / (144 * _DRAWS)) + log_odds / (6 * _DRAWS)
    require(worst < limit, "two keys' conditional noise values are correlated", correlation=12 * worst)


def _finite_differences(subject: StructureUnderTest) -> Float64:
    """Return each trace's ∂ log p / ∂θ, as (traces, entries), from `trace_log_prob` alone."""
    scores, traces, _ = subject.enumeration
    steps = 1e-5 * np.eye(scores.size).reshape(-1, *scores.shape)
    repeated = np.broadcast_to(traces, (len(steps), *traces.shape))
    up, down = (subject.sampler.trace_log_prob(scores + sign * steps, repeated) for sign in (1, -1))
    return (up - down).T / 2e-5


def _places(drawn: Int64, traces: Int64) -> Int64:
    known = {trace.tobytes(): place for place, trace in enumerate(traces)}
    places = np.array([known.get(trace.tobytes(), -1) for trace in drawn])
    require(places.min() >= 0, "a trace was drawn beyond those that sum to 1", trace=drawn[places.argmin()])
    return places
