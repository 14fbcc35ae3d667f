"""One fold's view of an x: its nearest rows in a learned metric, and the kriging among them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.engine.arrays import namespace
from jaxcde.engine.linear import dot, inverse_forms
from jaxcde.engine.shapes import PerRow, Scalar

NEIGHBOURS = 32
FADING = 4  # The last of them, whose weights fall to 0. So no answer jumps as x moves.
ANCHORS = 1024  # Rows that stand for all, where a wide kernel is wanted.
BLOCK, BLOCKS_FROM = 32, 8192  # Among so many rows, the nearest blocks are found first.
ROUNDING = 1e-5  # Of a distance from x, added to that between two rows: it covers the rounding.
LEAST_NUGGET = 3e-5
OUTLYING = 4.0  # Standard deviations, from which a neighbour's residual counts for less.
FAR = 1e30


class Metric(NamedTuple):
    rates: Float[Array, " features"]
    mixing: Float[Array, "mixed mixed"]  # Of the first features.

    def __call__(self, features: Array) -> Array:
        scaled, count = features * self.rates, len(self.mixing)
        if not count:
            return scaled
        first = scaled[..., :count]
        return jnp.concatenate([first + dot(first, self.mixing), scaled[..., count:]], -1)

    def norms(self, rows: Float[Array, "n features"]) -> PerRow:
        """Their squared lengths. To slice the rows would copy them."""
        count, size = len(self.mixing), len(self.rates)
        norms = ((rows * (self.rates * (np.arange(size) >= count))) ** 2).sum(1)
        if count:
            norms += (dot(rows, self(jnp.eye(size))[:, :count]) ** 2).sum(1)
        return lax.optimization_barrier(norms)  # Fused with `squares`, it would slow the product.

    def squares(self, features: Array, rows: Array, norms: PerRow) -> PerRow:
        """The squared distance from one point to every row, by a matrix product."""
        point = self(features)
        pulled = Metric(jnp.ones_like(self.rates), self.mixing.T)(point) * self.rates
        products = lax.dot_general(pulled, rows, (((0,), (1,)), ((), ())), "highest")
        return dot(point, point) + norms - 2 * products


def nearest(closeness: PerRow) -> Array:
    if len(closeness) <= BLOCKS_FROM:
        return lax.top_k(closeness, NEIGHBOURS)[1]
    blocks = closeness.reshape(-1, BLOCK)
    best = lax.top_k(blocks.max(1), NEIGHBOURS)[1]
    within = lax.top_k(blocks[best].ravel(), NEIGHBOURS)[1]
    return best[within // BLOCK] * BLOCK + within % BLOCK


class Covariance(NamedTuple):
    """The unconstrained parameters of the kriging. All start at 0."""

    power: Any  # Of the distance, in the exponent.
    short: Any  # The share of a part with a shorter range.
    nugget: Any
    unevenness: Any  # How the nugget follows the additive model of the spread.
    constant: Any  # The variance of a level that all the neighbours share.
    trend: Any  # How much of the additive mean comes off first.
    outlying: Any

    @property
    def noise(self) -> Any:
        """The nugget, over the variance of the process."""
        return namespace(self.nugget).exp(2 * self.nugget - 0.5)

    def __call__(self, squares: Array) -> Array:
        power = 0.3 + 0.7 * jax.nn.sigmoid(self.power + 1)
        long = jnp.exp(-jnp.exp(power * jnp.log(jnp.maximum(squares, 0) + 1e-9)) / 2)
        return long * (1 + jax.nn.sigmoid(self.short - 2) * (long**7 - 1))


class Kriged(NamedTuple):
    trend: Scalar
    correction: Scalar  # This and the residuals are in units of the additive model's noise.
    variance: Scalar  # Relative to `roughness`.
    roughness: Scalar  # The process's variance, as the neighbours alone would estimate it.
    residuals: Float[Array, " neighbours"]
    squares: Float[Array, " neighbours"]
    weights: Float[Array, " neighbours"]


def krige(
    covariance: Covariance,
    steps: Float[Array, "neighbours features"],
    weights: Array,
    targets: Array,
    additive: Float[Array, "neighbours 2"],
    here: Float[Array, " 2"],
    noise: Scalar,
    tuning: bool,
) -> Kriged:
    """From the `steps` to the neighbours, nearest first. One with no weight is not there."""
    squares, there = (steps * steps).sum(1), weights > 0
    edge, inner = jnp.where(there, squares, FAR)[np.array([-1, -1 - FADING])]
    slack = ROUNDING * edge + 1e-12  # Rows that are all as near as each other do not fade.
    fade = jnp.clip((edge - squares + slack) / (jnp.maximum(edge - inner, 0) + slack), 0, 1) * there

    # The last neighbours lie so close together that this gradient would drown the rest in noise.
    fade = lax.stop_gradient(fade) if tuning else fade

    share = 1 + jnp.minimum(0.3, 1.5 * noise) * covariance.trend
    residuals = (targets - share * additive[:, 0]) / noise
    weighed = fade * weights + 1e-12
    level = dot(weighed, residuals) / weighed.sum()
    limit = OUTLYING * jnp.exp(covariance.outlying + here[1])
    drawn = level + (residuals - level) * (1 + ((residuals - level) / limit) ** 2) ** -0.4

    nugget, eye = covariance.noise, np.eye(NEIGHBOURS)
    uneven = jnp.exp(
        (1.4 + 0.6 * covariance.unevenness) * jnp.clip(additive[:, 1] - here[1], -3, 3)
    )
    own = 1 + LEAST_NUGGET + nugget * uneven / jnp.where(there, weights, 1)
    apart = (1 + ROUNDING) * (squares[:, None] + squares) - 2 * dot(steps, steps.T)
    among = jnp.where(eye, own, covariance(apart) * fade * fade[:, None])
    vectors = jnp.stack([covariance(squares), drawn, jnp.ones_like(drawn)], 1) * fade[:, None]
    (cc, cr, c1), (_, rr, r1), (_, _, ones) = inverse_forms(among, vectors)

    precision = ones + jnp.exp(2 - covariance.constant)
    variance = jnp.maximum(1 - cc, 0) + (1 - c1) ** 2 / precision + nugget + LEAST_NUGGET
    roughness = (jnp.maximum(rr - r1**2 / precision, 0) + 1e-3) / ((fade**2).sum() + 1e-3)
    correction = cr + (1 - c1) * r1 / precision
    return Kriged(share * here[0], correction, variance, roughness, residuals, squares, weighed)
