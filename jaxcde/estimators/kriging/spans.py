"""Rows whose y is known only to lie in a span, as counts and censored rows are.

A pilot fits them by likelihood, with an additive mean and even, normal noise on the scale of y. A
Newton step from it gives each row a working response and a weight, as in a probit regression.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import Float

from jaxcde.distributions.normal import Span
from jaxcde.engine.linear import dot
from jaxcde.engine.shapes import PerRow, Scalar

NARROW = 0.03  # In standard deviations. A shorter span counts as a point.
LEAST_INFORMATION = 0.02
STEPS, RATE = 80, 0.25
RELAXATION = 1.6  # A step of expectation maximisation falls short, and is safe up to twice itself.
LINE_PRIOR, PULL = 3.0, 0.05  # In nats: for the line's share, and for each log share's square.


class Pilot(NamedTuple):
    coefficients: Float[Array, " terms"]
    noise: Scalar


def fit_pilot(
    ends: Float[Array, "2 n curves"],
    slopes: Float[Array, "n curves"],
    points: Float[Array, "n curves"],
    basis: Array,
    root: Array,
    ridge: Array,
    weights: PerRow,
) -> tuple[Array, Array]:
    """The curves' shares in a scale with a noise of 1, and the mean's coefficients on it.

    The mean is the ridge fit to the recorded `points`, which moves with the shares, plus a part
    that takes the steps of expectation maximisation. `root` is that of the ridge's posterior.
    """
    total = weights.sum()
    fitted = dot(dot(root.T, root), dot(basis.T * weights, points))
    ends, points = (a - dot(basis, fitted) for a in (ends, points))
    sizes = jnp.sqrt(dot(weights, points**2) / total + 1e-8)
    start = -jnp.log(sizes * len(sizes))

    def loss(logs: Array, own: Array) -> Scalar:
        shares, moved = jnp.exp(logs), dot(basis, dot(own, root))
        (low, high), point = dot(ends, shares) - moved, dot(points, shares) - moved
        exact = jnp.log(dot(slopes, shares)) - point**2 / 2
        scores = jnp.where(narrow, exact, Span.of(low, high, NARROW).log_mass())
        prior = dot(ridge, (dot(fitted, shares) + dot(own, root)) ** 2) / 2
        prior += PULL * ((logs - start) ** 2).sum() - LINE_PRIOR * jax.nn.softmax(logs - start)[0]
        return prior - dot(weights, scores)

    narrow = dot(ends[1] - ends[0], jnp.exp(start)) < NARROW
    adam = optax.adam(optax.linear_schedule(RATE, 0.01, STEPS), 0.7, 0.9)

    def step(_: Array, state: Any) -> Any:
        logs, own, memory = state
        slope, pull = jax.grad(loss, (0, 1))(logs, own)
        update, memory = adam.update(slope / total, memory)
        return logs + update, own - RELAXATION * pull, memory

    logs, own, _ = lax.fori_loop(0, STEPS, step, (start, 0 * ridge, adam.init(start)))
    return jnp.exp(logs), dot(fitted, jnp.exp(logs)) + dot(own, root)


class Working(NamedTuple):
    """On the warped scale."""

    targets: PerRow  # For the mean: weighted least squares on these is a Newton step.
    information: PerRow  # Their weights. A row that was seen has 1.
    draws: PerRow  # For the shape: a likely place in each span.


def working(pilot: Pilot, means: PerRow, spans: Array, points: PerRow, strata: PerRow) -> Working:
    low, high = (spans.T - means) / pilot.noise
    truncated = Span.of(low, high, NARROW)
    pull, information = truncated.moments()
    information = jnp.clip(information, LEAST_INFORMATION, 1)
    steps = pull / information, truncated.quantile(strata)
    targets, draws = (
        jnp.where(high - low < NARROW, points, means + pilot.noise * s) for s in steps
    )
    return Working(targets, jnp.where(high - low < NARROW, 1, information), draws)
