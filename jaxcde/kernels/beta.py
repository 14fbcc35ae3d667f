"""Chen's beta kernel."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.engine.arrays import epsilon, namespace, within
from jaxcde.engine.term import Term
from jaxcde.kernels.base import ColumnKernel, legendre

UNIFORM_SD = 12**-0.5
STRETCH = 1.6  # Places on a lattice for each unit of log √u, near a bound.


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


def _log_ratio(top: Array, bottom: Array, step: Array) -> Array:
    near = abs(step) < bottom / 2
    return jnp.where(near, jnp.log1p(jnp.where(near, step, 0) / bottom), jnp.log(top / bottom))


def _place(u: Any, frame: Array) -> Array:
    """For u up to a half: linear in the angle, but near 0 in log u, where the kernel is a power."""
    rate = 1 / (STRETCH * jnp.sqrt(frame))
    near = jnp.arcsin(jnp.sqrt(u)) * rate
    far = math.pi / 2 * rate - near
    return STRETCH * (near - far + jnp.log(jnp.expm1(-2 * near) / jnp.expm1(-2 * far)))


def _sides_at(place: Array, frame: Array) -> tuple[Array, Array]:
    """The inverse, as u and 1 − u, so that nodes near either bound keep their digits."""
    rate, p = 1 / (STRETCH * jnp.sqrt(frame)), -jnp.where(place < 0, -place, place) / STRETCH
    whole = math.pi / 2 * rate
    angle = (jax.nn.softplus(p + whole) - jax.nn.softplus(p - whole)) / (2 * rate)
    near = jnp.maximum(jnp.sin(angle) ** 2, 1e-18)
    return jnp.where(place < 0, near, 1 - near), jnp.where(place < 0, 1 - near, near)


class Beta(ColumnKernel):
    """The Beta(u/b + 1, (1 − u)/b + 1) density at the datum t, for the point u in [low, high].

    Its logarithm is −KL(u, t)/b plus a term in u alone, so a pair costs two multiply-adds.
    """

    scaled = False
    closed = False
    mosaic = True
    gridded = True

    def __init__(self, low: Any = 0.0, high: Any = 1.0, unit: Any = UNIFORM_SD) -> None:
        self.low, self.high, self.unit = low, high, unit

    def __reduce__(self) -> Any:
        """A model's settings compare by identity, so the named kernel must unpickle as itself."""
        return "BETA" if self is BETA else (Beta, (self.low, self.high, self.unit))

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

    def place(self, point: Array, frame: Array) -> Array:
        u, rest = self._sides(point)
        # This near a bound, the kernel has reached its limit.
        near = jnp.maximum(jnp.where(u < rest, u, rest), jnp.minimum(1e-6 * frame, epsilon() / 2))
        return jnp.where(u < rest, 1, -1) * _place(near, frame)

    def even(self, points: np.ndarray) -> np.ndarray:
        return np.arcsin(np.sqrt(np.clip(self.position(points), 0, 1)))

    def row_place(self, datum: Array, frame: Array) -> Array:
        edge = _place(epsilon() / 2, frame)
        return within(self.place(datum, frame), edge, -edge)

    def locate(self, place: Array, frame: Array) -> Array:
        return self.low + (self.high - self.low) * _sides_at(place, frame)[0]

    def between(self, first: Array, second: Array, frame: Array, h: Array) -> Term:
        # Nodes are few, so they can afford a form in which nothing cancels.
        (u, rest), (t, other) = _sides_at(first, frame), _sides_at(second, frame)
        step = jnp.where(first + second < 0, t - u, rest - other)
        return Term((u * _log_ratio(t, u, step) + rest * _log_ratio(other, rest, -step)) / h)

    def bandwidth(self, param: Any) -> Any:
        return 4 * namespace(param).exp(2 * param)

    def param(self, bandwidth: Any) -> Any:
        return namespace(bandwidth).log(bandwidth / 4) / 2

    def limits(self) -> tuple[float, float]:
        return math.log(2e-3 if epsilon() > 1e-10 else 2e-4), math.log(1e2)


BETA = Beta()
