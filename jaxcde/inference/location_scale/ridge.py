"""Bayesian regression on a basis, with each group's prior variance chosen by the evidence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxcde.engine.linear import dot
from jaxcde.engine.shapes import PerRow, Scalar
from jaxcde.estimators.kriging.additive import ROUNDING, posterior_root

STEPS = 8
PRIOR_ROWS = 3.0  # That speak for a noise of 1.


class Guard(NamedTuple):
    """Against bias, the prior is looser than the evidence asks for."""

    threshold: float  # The mean square z-score from which a group counts as having an effect.
    factor: float  # Of each variance.
    floor: float  # The degrees of freedom of a group that has none, for each root of its size.


class Ridge(NamedTuple):
    coefficients: Float[Array, "functions k"]
    root: Float[Array, "functions functions"]  # Of their covariance, over the noise's variance.
    noise: Scalar  # That variance.


def regress(
    basis: Float[Array, "n functions"],
    weights: PerRow,
    count: Scalar,
    groups: Float[Array, "functions groups"],
    guard: Guard,
    residuals: Callable[[Array], Float[Array, "n k"]],
    start: Float[Array, "n k"],
) -> Ridge:
    """MacKay's updates, on `count` independent rows. Each takes a Newton step on the `residuals`.

    The first function is the constant. Any other that is in no group is left out.
    """
    gram = dot(basis.T * weights, basis)
    # Of the noise's, the variance that gives a group one degree of freedom if it is faint.
    units = 1 / (dot(jnp.diag(gram) - gram[0] ** 2 / gram[0, 0], groups) + 1e-3 * gram[0, 0])
    floors = guard.floor * units * jnp.sqrt(groups.sum(0) + 1e-3)
    unused = (1 - groups.sum(1)).at[0].set(0) * gram[0, 0] / ROUNDING

    def update(k: Array, state: Any) -> Any:
        variances, fitted, (own, *_) = state
        loose = jnp.where(k == STEPS - 1, guard.factor, 1) * variances + floors
        ridge, misses = dot(groups, 1 / loose) + unused, residuals(fitted)
        root = posterior_root(gram, ridge)
        # As a step from the last answer, which mends that one's rounding.
        pulls = dot(basis.T, weights[:, None] * (misses + (k == 0) * start)) - ridge[:, None] * own
        own += dot(root.T, dot(root, pulls))
        shrunk = (root * root).sum(0) * (ridge + ROUNDING * jnp.diag(gram) + 1e-3)
        freedom, moved = jnp.maximum(1 - shrunk, 0), dot(basis, own)
        squares = dot(weights, (fitted + misses - moved) ** 2).mean()
        noise = (squares + PRIOR_ROWS) / (jnp.maximum(count - freedom.sum(), 0) + PRIOR_ROWS)
        variances = dot((own * own).mean(1) / noise, groups) / (
            guard.threshold * dot(freedom, groups) + 1e-3
        )
        return jnp.maximum(variances - floors, 0), moved, Ridge(own, root, noise)

    empty = Ridge(jnp.zeros((len(gram), start.shape[1])), 0 * gram, 0 * gram[0, 0])
    return lax.fori_loop(0, STEPS, update, (count * units / 4, start, empty))[2]
