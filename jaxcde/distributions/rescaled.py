"""A density that was estimated on another scale of y."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcde.data.block import FARTHEST
from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import Domain
from jaxcde.engine.arrays import within
from jaxcde.engine.shapes import Response, Responses, Scalar, Values

LARGEST = 80.0  # Its hyperbolic sine is finite in float32.


class Scale(NamedTuple):
    """rate * t + offset, where t is y, or with a `warp` asinh((y − centre)/width)."""

    warp: Any
    rate: Scalar
    offset: Scalar
    outer: Array  # The bounds of y, and their images. Rounding must not carry a point across.
    inner: Array

    def __call__(self, y: Array) -> Array:
        t = y if self.warp is None else jnp.arcsinh((y - self.warp[0]) / self.warp[1])
        t = jnp.clip(self.rate * t + self.offset, -FARTHEST, FARTHEST)
        return jnp.where((y < self.outer[0]) | (y > self.outer[1]), t, within(t, *self.inner))

    def log_slope(self, y: Array) -> Array:
        stretch = 1 + 0 * y if self.warp is None else jnp.hypot(y - self.warp[0], self.warp[1])
        return jnp.log(self.rate) - jnp.log(stretch)

    def inverse(self, points: Array) -> Array:
        t = (points - self.offset) / self.rate
        if self.warp is not None:
            t = self.warp[0] + self.warp[1] * jnp.sinh(jnp.clip(t, -LARGEST, LARGEST))
        return within(jnp.clip(t, -FARTHEST / 2, FARTHEST / 2), *self.outer)


class Mapped(Domain):
    def __init__(self, inner: Domain, scale: Scale) -> None:
        self.inner, self.scale, self.cells, self.gaps = inner, scale, inner.cells, inner.gaps

    def knots(self, cells: int) -> Array:
        return self.scale.inverse(self.inner.knots(cells))


class Rescaled(Density):
    """scale(Y) has the density `inner`."""

    def __init__(self, inner: Density, scale: Scale) -> None:
        self.inner, self.scale = inner, scale
        self.closed, self.compact, self.beyond = inner.closed, inner.compact, inner.beyond

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return Mapped(self.inner.scalar_domain(), self.scale)

    def log_density(self, point: Response) -> Scalar:
        return self.inner.log_density(self.scale(point)) + self.scale.log_slope(point[0])

    def log_pdf(self, points: Responses) -> Values:
        return self.inner.log_pdf(self.scale(points)) + self.scale.log_slope(points[:, 0])

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        slopes = jnp.exp(self.scale.log_slope(points[:, 0]))
        return self.inner.pdf(self.scale(points), rough) * slopes

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        values, masses = self.inner.on_knots(self.scale(knots))
        return values * jnp.exp(self.scale.log_slope(knots)), masses

    def cdf(self, points: Values) -> Values:
        return self.inner.cdf(self.scale(points))

    def quantile(self, levels: Values) -> Values:
        return self.scale.inverse(self.inner.quantile(levels))

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        if self.scale.warp is not None:
            return super().expect(psi)
        # Not `inverse`: a rule for polynomials may have nodes beyond the bounds.
        rate, offset = self.scale.rate, self.scale.offset
        return self.inner.expect(lambda point: psi((point - offset) / rate), polynomial)
