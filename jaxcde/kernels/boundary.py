"""Symmetric kernels adapted to an interval or a circle."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxcde.engine.arrays import epsilon, within, wrap
from jaxcde.engine.term import CAP, Term, add, multiply
from jaxcde.kernels.base import ColumnKernel, legendre
from jaxcde.kernels.symmetric import Kernel

STEEPEST = 3.0  # The log of a mirror image's largest weight.
GENTLE = 0.5  # The most that the log density may rise over a bandwidth, for a lattice to follow.
OWN, LOWER, UPPER = range(3)  # A kernel, and its mirror images.


def _sum_images(nearest: Term, *others: Term) -> Term:
    factor = nearest.factor
    for other in others:
        if not isinstance(other.score, float):
            ratio = jnp.exp(jnp.minimum(other.score - nearest.score, CAP))
            other = Term(0.0, multiply(ratio, other.factor))
        factor = add(factor, other.factor)
    return Term(nearest.score, factor)


class Truncated(ColumnKernel):
    """The kernel as it is, cut off at the bounds."""

    def __init__(self, base: Kernel, low: Any, high: Any, unit: float = 1.0) -> None:
        self.base, self.low, self.high, self.unit = base, low, high, unit
        self.sd, self.reach, self.compact = base.sd, base.reach, base.compact
        self.signed, self.mosaic, self.gridded = base.signed, base.mosaic, base.gridded

    def query(self, point: Array, h: Array) -> Any:
        return self.base.query(self.inside(point), h)

    def inside(self, point: Any) -> Array:
        return within(point, self.low, self.high)

    def pair(self, query: Any, row: Any) -> Term:
        return self.base.pair(query, row)

    def norm(self, point: Array, h: Array) -> Term:
        inside = (point >= self.low) & (point <= self.high)
        return Term(self.base.norm(point, h).score, inside.astype(point.dtype))

    def between(self, first: Array, second: Array, frame: Array, h: Array) -> Term:
        return self.pair(self.base.query(first * frame, h), self.row(second * frame))

    def fold(self, cumulative: Any, point: Any) -> Array:
        """The mass up to `point`, from the base kernel's `cumulative` on the whole line."""
        return cumulative(self.inside(point)) - cumulative(self.low)

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        return self.fold(lambda t: self.base.cdf(t, datum, h), point)

    def mass(self, datum: Array, h: Array) -> Any:
        return self.cdf(self.high, datum, h)


class Reflected(Truncated):
    """What would fall beyond a bound is mirrored back."""

    images: tuple[int, ...] = (OWN, LOWER, UPPER)  # Those of `row` that can matter.

    def row(self, datum: Array) -> Any:
        return datum, 2 * self.low - datum, 2 * self.high - datum

    def pair(self, query: Any, row: Any) -> Term:
        return _sum_images(*(self.base.pair(query, row[k]) for k in self.images))

    def fold(self, cumulative: Any, point: Any) -> Array:
        point = self.inside(point)
        mass = cumulative(point)
        if LOWER in self.images:
            mass -= cumulative(2 * self.low - point)
        if UPPER in self.images:
            mass += cumulative(2 * self.high - self.low) - cumulative(2 * self.high - point)
        return mass

    @property
    def leaks(self) -> bool:
        """Whether an image can fall beyond the other bound."""
        return LOWER in self.images and UPPER in self.images

    def mass(self, datum: Array, h: Array) -> Any:
        return super().mass(datum, h) if self.leaks else 1.0


class Tilted(Reflected):
    """Its mirror images are weighted to continue the log density's `slopes` across the bounds."""

    def __init__(self, plain: Reflected, slopes: Array) -> None:
        super().__init__(plain.base, plain.low, plain.high, plain.unit)
        self.slopes = slopes

    def resolved(self, h: Array) -> Any:
        return abs(self.slopes).max() * h < GENTLE

    def _tilts(self, datum: Array) -> list[Array]:
        steps = datum - self.low, self.high - datum
        return [
            STEEPEST * jnp.tanh(-2 * s * step / STEEPEST) for s, step in zip(self.slopes, steps)
        ]

    def row(self, datum: Array) -> Any:
        return *super().row(datum), *map(jnp.exp, self._tilts(datum))

    def pair(self, query: Any, row: Any) -> Term:
        own, *images = (self.base.pair(query, image) for image in row[:3])
        return _sum_images(own, *(a.times(Term(0.0, b)) for a, b in zip(images, row[3:])))

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        *places, low, high = self.row(datum)
        own, below, above = (
            Truncated.fold(self, lambda t, p=p: self.base.cdf(t, p, h), point) for p in places
        )
        return own + low * below + high * above


class LocalLinear(Truncated):
    """Near a bound, the kernel times the line that restores its mass and its mean."""

    def __init__(self, base: Kernel, low: Any, high: Any, unit: float = 1.0) -> None:
        super().__init__(base, low, high, unit)
        self.signed, self.closed, self.gridded = True, False, False

    def query(self, point: Array, h: Array) -> Any:
        point = self.inside(point)
        a0, a1, a2 = (
            self.base.integral((point - self.low) / h, k)
            - self.base.integral((point - self.high) / h, k)
            for k in range(3)
        )
        determinant = a0 * a2 - a1 * a1
        return self.base.query(point, h), a2 / determinant, a1 / (determinant * h)

    def pair(self, query: Any, row: Any) -> Term:
        inner, intercept, slope = query
        return self.base.pair(inner, row).times(Term(0.0, intercept - slope * (inner[0] - row)))

    def limits(self) -> tuple[float, float]:
        return super().limits()[0], 0.0  # Wider still, the determinant cancels.


class NormalScores(Truncated):
    """The kernel between the normal scores Φ⁻¹ of two points of [0, 1]."""

    def __init__(self, base: Kernel) -> None:
        super().__init__(base, 0.0, 1.0)
        self.gridded = False

    def row(self, datum: Any) -> Any:
        return ndtri(jnp.clip(datum, epsilon(), 1 - epsilon()))

    def query(self, point: Array, h: Array) -> Any:
        return self.base.query(self.row(point), h)

    def norm(self, point: Array, h: Array) -> Term:
        jacobian = self.row(point) ** 2 / 2 + math.log(2 * math.pi) / 2
        return super().norm(point, h).times(Term(jacobian))

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        # Scores stop at the rounding error of 1, and so does the kernel.
        centre = self.row(datum)
        return self.base.cdf(self.row(point), centre, h) - self.base.cdf(self.row(0.0), centre, h)

    def nodes(self, datum: Array, h: Array, size: int) -> tuple[Array, Array]:
        scores, weights = self.base.nodes(self.row(datum), h, size)
        return ndtr(scores), weights


class Wrapped(Truncated):
    """The kernel wound round a circle of length `high`."""

    def __init__(self, base: Kernel, period: float) -> None:
        super().__init__(base, 0.0, period)
        self.mosaic = self.gridded = False

    def query(self, point: Array, h: Array) -> Any:
        return self.base.query(point, h)

    def pair(self, query: Any, row: Any) -> Term:
        distance = wrap(query[0] - row, self.high)
        turns = (0.0, -self.high, self.high)
        return _sum_images(*(self.base.pair((distance, query[1]), turn) for turn in turns))

    def _kept(self, h: Array) -> Array:
        """The mass of the three turns that `pair` adds up."""
        return 1 - 2 * self.base.cdf(-1.5 * self.high, 0.0, h)

    def norm(self, point: Array, h: Array) -> Term:
        return self.base.norm(point, h).times(Term(-jnp.log(self._kept(h))))

    def cdf(self, point: Any, datum: Any, h: Array) -> Array:
        def wound(distance: Array) -> Array:
            turns = jnp.round(distance / self.high)
            ends = (distance - (turns + k) * self.high for k in (-1, 0, 1))
            return turns + sum(self.base.cdf(end, 0.0, h) for end in ends) / self._kept(h)

        return wound(self.inside(point) - datum) - wound(-datum)

    def mass(self, datum: Array, h: Array) -> Any:
        return 1.0

    def nodes(self, datum: Array, h: Array, size: int) -> tuple[Array, Array]:
        reach = jnp.minimum(h * min(self.reach, 5 * self.sd), self.high / 2)
        points, weights = legendre(datum - reach, datum + reach, max(size, 16))
        return points % self.high, weights * self(points, datum[..., None], h)

    def limits(self) -> tuple[float, float]:
        return super().limits()[0], math.log(10 * self.high)
