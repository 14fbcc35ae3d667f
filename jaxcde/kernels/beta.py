"""Chen's beta kernel."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.engine.arrays import epsilon, namespace
from jaxcde.engine.term import Term
from jaxcde.kernels.base import Kernel, legendre

UNIFORM_SD = 12**-0.5


def arc(u: Any) -> Array:
    """The angle with sin²θ = u. In it, a beta kernel has the same width everywhere: √b/2."""
    tiny = epsilon() ** 2
    return jnp.arctan2(jnp.sqrt(jnp.maximum(u, tiny)), jnp.sqrt(jnp.maximum(1 - u, tiny)))


def _remainder(k: Array) -> Array:
    """log k! − k log k + k, by Stirling's series a few steps up. Nothing in it cancels."""
    steps = 3 if epsilon() > 1e-10 else 16
    z = k + steps
    t = 1 / z
    series = t * (1 / 12 - t * t * (1 / 360 - t * t * (1 / 1260 - t * t / 1680)))
    climbed = math.prod((k + step) * t for step in range(1, steps))
    rest = jnp.log(2 * math.pi * z / (climbed * climbed)) / 2
    return rest + series + k * jnp.log1p(steps / k) - steps


class Beta(Kernel):
    """The Beta(u/b + 1, (1 − u)/b + 1) density at the datum t, for the point u in [low, high].

    Its logarithm is −KL(u, t)/b plus a term in u alone, so a pair costs two multiply-adds.
    """

    scaled = False
    closed = False
    mosaic = True

    def __init__(self, low: Any = 0.0, high: Any = 1.0, unit: Any = UNIFORM_SD) -> None:
        self.low, self.high, self.unit = low, high, unit

    def position(self, point: Any) -> Array:
        return (point - self.low) / (self.high - self.low)

    def _sides(self, point: Any) -> tuple[Array, Array]:
        u = self.position(point)
        return jnp.clip(u, epsilon() ** 2, 1), jnp.clip(1 - u, epsilon() ** 2, 1)

    def query(self, point: Array, h: Array) -> Any:
        u, rest = self._sides(point)
        return u, -u * jnp.log(u) - rest * jnp.log(rest), 1 / h

    def row(self, datum: Array) -> Any:
        t, rest = (jnp.maximum(side, epsilon() / 2) for side in self._sides(datum))
        return jnp.log(t / rest), jnp.log(rest)

    def pair(self, query: Any, row: Any) -> Term:
        u, entropy, inverse = query
        return Term((u * row[0] + row[1] + entropy) * inverse)

    def norm(self, point: Array, h: Array) -> Term:
        u, rest = self._sides(point)
        score = jnp.log1p(1 / h) + _remainder(1 / h) - _remainder(u / h) - _remainder(rest / h)
        inside = (point >= self.low) & (point <= self.high)
        return Term(score - jnp.log(self.high - self.low), inside.astype(score.dtype))

    def nodes(self, datum: Array, h: Array, size: int, stop: Any = None) -> tuple[Array, Array]:
        size = max(size, 12)
        centre, reach = arc(self.position(datum)), (0.5 * size**0.5 + 0.5) * jnp.sqrt(h)
        first, last = jnp.maximum(centre - reach, 0), jnp.minimum(centre + reach, math.pi / 2)
        if stop is not None:
            last = jnp.clip(arc(self.position(stop)), first, last)
        angles, weights = legendre(first, last, size)
        span = self.high - self.low
        points = jnp.clip(self.low + span * jnp.sin(angles) ** 2, self.low, self.high)
        return points, weights * span * jnp.sin(2 * angles) * self(points, datum[..., None], h)

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        # The kernel integrates to 1 over the datum, not over the point: this is no `betainc`.
        return self.nodes(datum, h, 24 if epsilon() > 1e-10 else 64, point)[1].sum(-1)

    def mass(self, datum: Array, h: Array) -> Any:
        size = 256 if epsilon() > 1e-10 else 4096
        if datum.size <= 2 * size or jnp.size(h) > 1:
            return self.cdf(None, datum, h)
        # It is even and smooth in the datum's logit, so a cubic through a table is exact enough.
        step = -math.log(epsilon() / 2) / (size - 4)
        table = Beta().cdf(None, jax.nn.sigmoid(-step * jnp.arange(-1, size - 1)), h.reshape(()))
        place = abs(self.row(datum)[0]) / step
        node = jnp.floor(place).astype(int)
        (a, b, c, d), t = (table[node + k] for k in range(4)), place - node
        return b + t * (
            c - b + (t - 1) * ((2 - t) * (a - 2 * b + c) + (1 + t) * (b - 2 * c + d)) / 6
        )

    def bandwidth(self, param: Any) -> Any:
        return 4 * namespace(param).exp(2 * param)

    def param(self, bandwidth: Any) -> Any:
        return namespace(bandwidth).log(bandwidth / 4) / 2

    def limits(self) -> tuple[float, float]:
        return math.log(2e-3 if epsilon() > 1e-10 else 2e-4), math.log(1e2)
