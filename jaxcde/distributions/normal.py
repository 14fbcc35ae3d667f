"""The standard normal, a span of it, and normals that are cut off at the sides of a box."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erfc, ndtri
from jaxtyping import Float

from jaxcde.engine.arrays import epsilon

FAR = 1e9
TAIL = 5.0  # A span beyond so many standard deviations is scored as if it began there, less a fall.
LEAST_VARIANCE = 1e-3  # That a cut leaves, as a share.


def log_pdf(z: Array) -> Array:
    return -(z * z + math.log(2 * math.pi)) / 2


def cdf(z: Array) -> Array:
    return erfc(-z * 0.5**0.5) / 2


def score(levels: Array) -> Array:
    """The quantile, which stops where a level could not be told from 1."""
    return 2**0.5 * lax.erf_inv(jnp.clip(2 * levels - 1, 2 * epsilon() - 1, 1 - 2 * epsilon()))


class Span(NamedTuple):
    """A standard normal between two points, mirrored by `sign` into the lower tail."""

    sign: Array
    low: Array
    high: Array
    shift: Array  # What brought a far span in to `TAIL`.

    @classmethod
    def of(cls, low: Array, high: Array, shortest: float = 1e-5) -> "Span":
        sign = lax.stop_gradient(jnp.where(low + high > 0, -1.0, 1.0))
        low, high = jnp.where(sign > 0, low, -high), jnp.where(sign > 0, high, -low)
        shift = jnp.maximum(-TAIL - high, 0)
        low, high = (jnp.clip(end + shift, -2 * TAIL, 2 * TAIL) for end in (low, high))
        return cls(sign, jnp.minimum(low, high - shortest), high, shift)

    @property
    def mass(self) -> Array:
        return cdf(self.high) - cdf(self.low)

    def log_mass(self) -> Array:
        return jnp.log(self.mass) - self.shift * (TAIL + self.shift / 2)

    def moments(self) -> tuple[Array, Array]:
        """The mean, and 1 less the variance."""
        low, high = (jnp.exp(log_pdf(end)) / self.mass for end in (self.low, self.high))
        mean = low - high
        return self.sign * (mean - self.shift), mean**2 + self.high * high - self.low * low

    def quantile(self, levels: Array) -> Array:
        found = ndtri(jnp.clip(cdf(self.low) + levels * self.mass, 1e-30, 1 - 1e-6))
        return self.sign * (jnp.clip(found, self.low, self.high) - self.shift)


def cut(
    means: Float[Array, "c q"], covariances: Array, box: Array, columns: Sequence[int]
) -> tuple[Array, Array, Float[Array, " c"]]:
    """The moments and the log mass of what is left of normals, once some columns are in the box.

    After each cut it is taken to be normal again, as by Mendell and Elston. So one cut is exact.
    """

    def column(state: Any, k: Array) -> Any:
        means, covariances, logs = state
        sd = jnp.sqrt(covariances[:, k, k])
        span = Span.of(*((box[:, k, None] - means[:, k]) / sd))
        along = covariances[:, k] / sd[:, None]
        step, loss = span.moments()
        loss = jnp.clip(loss, 0, 1 - LEAST_VARIANCE)[:, None, None]
        covariances -= loss * along[:, None] * along[..., None]
        return (means + step[:, None] * along, covariances, logs + span.log_mass()), None

    return lax.scan(column, (means, covariances, 0 * means[:, 0]), jnp.array(columns, int))[0]
