"""A mixture of normals on a warped scale, whose centres and widths change with x."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import erfc

from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import SUBDIVISION, Domain, subdivided
from jaxcde.distributions.table import shares_in_runs
from jaxcde.distributions.warp import Warp
from jaxcde.engine.arrays import within
from jaxcde.engine.shapes import Response, Responses, Scalar, Values
from jaxcde.engine.tiles import split
from jaxcde.kernels.boundary import Reflected

WIDE = 3  # The last components, which are the mixture's tails.
STREAMED = 4  # Components that meet many points at once, written out.
UNDERFLOW = 1e-15
REACH = 6  # Standard deviations.
NEGLIGIBLE = 2e-6  # The weight of a component that a table need not reach.


class Components(NamedTuple):
    weights: Array
    means: Array
    variances: Array


def _height(t: Array, weight: Array, mean: Array, rate: Array) -> Array:
    return weight * rate * jnp.exp(-(((t - mean) * rate) ** 2))


def _tail(t: Array, side: Array, weight: Array, mean: Array, rate: Array) -> Array:
    """The mass below t if its side is 1, and above it if that is −1."""
    return weight / 2 * erfc(side * (mean - t) * rate)


class Normals(Density):
    """warp(Y) is a mixture of normals. With `bounds`, what falls beyond them is mirrored back.

    The last component must have a weight, so that logarithms are finite.
    """

    closed = True
    compact = False

    def __init__(self, components: Components, warp: Warp, bounds: Reflected | None) -> None:
        self.components, self.warp, self.bounds = components, warp, bounds
        self.parts = *components[:2], lax.rsqrt(2 * components.variances)
        self.mass: Any = 1.0
        if bounds is not None and bounds.leaks:
            self.mass = bounds.fold(self._below, jnp.atleast_1d(bounds.high))[0]

    def _sum(self, term: Callable[..., Array], *points: Values) -> Values:
        """Σ term(*points, weight, mean, rate). A CPU is quickest with long vectors of points."""
        if len(points[0]) <= self.chunk or jax.default_backend() != "cpu":
            return self.over(lambda point: term(*point, *self.parts).sum(), points)

        @jax.checkpoint
        def some(parts: Any) -> Values:
            return functools.reduce(jnp.add, (term(*points, *part) for part in zip(*parts)))

        tiles = split(self.parts, STREAMED, "constant")
        return lax.scan(lambda total, parts: (total + some(parts), None), 0 * points[0], tiles)[0]

    def _warped(self, points: Values) -> Values:
        return self.warp(points[:, None])[:, 0]

    def _below(self, points: Any) -> Values:
        points = jnp.atleast_1d(points)
        return self._sum(_tail, self._warped(points), jnp.ones(len(points)))

    def _images(self, points: Values) -> Array:
        if self.bounds is None:
            return points[None]
        images = self.bounds.row(self.bounds.inside(points))
        return jnp.stack([images[k] for k in self.bounds.images])

    def log_density(self, point: Response) -> Scalar:
        return self.log_pdf(point[None])[0]

    def log_pdf(self, points: Responses) -> Values:
        images = self._images(points[:, 0])
        t, slope = self._warped(images.ravel()), self.warp.slope(images.reshape(-1, 1))[:, 0]
        near, (weight, mean, rate) = self._sum(_height, t), (part[-1] for part in self.parts)
        far = jnp.log(weight * rate) - ((t - mean) * rate) ** 2
        values = jnp.where(near > UNDERFLOW, jnp.log(jnp.maximum(near, UNDERFLOW)), far)
        values += jnp.log(slope / math.sqrt(math.pi))
        if self.bounds is None:
            return values
        values = functools.reduce(jnp.logaddexp, values.reshape(images.shape)) - jnp.log(self.mass)
        return jnp.where(images[0] == points[:, 0], values, -jnp.inf)

    def cdf(self, points: Values) -> Values:
        return (
            self._below(points)
            if self.bounds is None
            else self.bounds.fold(self._below, points) / self.mass
        )

    def between(self, ends: Array) -> Scalar:
        """The mass between two points. Each normal takes its nearer tail, to keep its digits."""
        weight, mean, rate = self.parts
        images = self._images(ends)
        low, high = (self._warped(images.ravel()).reshape(images.shape).T[..., None] - mean) * rate
        side = lax.stop_gradient(jnp.where(low + high > 0, 1, -1))
        return (weight * abs(erfc(side * low) - erfc(side * high))).sum() / (2 * self.mass)

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        """A tail costs three heights, so runs of cells get exact masses, which heights split."""
        logs, totals = self.log_pdf(knots[:, None]), self._masses(knots[::SUBDIVISION])
        return jnp.exp(logs), (totals[:, None] * shares_in_runs(knots, logs, SUBDIVISION)).ravel()

    def _masses(self, knots: Array) -> Array:
        # Each knot takes its nearer tail, so that small masses keep their digits.
        images = self._images(knots)
        t, steps = self._warped(images.ravel()), np.arange(len(knots))
        # By a count: XLA may repeat a comparison, and round a knot at the centre to both sides.
        count = (t.reshape(images.shape) > self.components.means[-WIDE]).sum(1, keepdims=True)
        from_top = np.stack([steps[::-1], *[steps] * (len(images) - 1)])  # A mirror image falls.
        sides = jnp.where(from_top < count, -1.0, 1.0)
        tails = sides * self._sum(_tail, t, sides.ravel()).reshape(images.shape)
        masses = abs(jnp.diff(tails) - jnp.diff(sides) / 2)
        return masses.sum(0) / self.mass

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return Stretched(self)


class Stretched(Domain):
    """Knots on the warped scale, which spread out in proportion beyond the bulk of a mixture."""

    def __init__(self, mixture: Normals) -> None:
        (weights, means, variances), warp = lax.stop_gradient(mixture.components), mixture.warp
        self.warp, self.bounds, centre = warp, mixture.bounds, means[-WIDE]
        squares = (means - centre) ** 2 + variances
        bulk = jnp.where(jnp.arange(len(weights)) < len(weights) - WIDE, weights, 0)
        self.sd = jnp.sqrt((bulk * jnp.minimum(squares, 4 * variances[-WIDE])).sum() / bulk.sum())
        counts, reach = weights > NEGLIGIBLE, REACH * jnp.sqrt(variances)
        low = jnp.where(counts, means - reach, centre)
        high = jnp.where(counts, means + reach, centre)
        marks = jnp.stack([centre, low.min(), high.max()])
        if self.bounds is not None:  # Mirror images may reach further in than the kernels do.
            middle, low, high = warp.inverse(marks[:, None])[:, 0]
            bottom = self.bounds.low
            top = self.bounds.high
            middle = 2 * within(middle, bottom, top) - middle
            ends = jnp.minimum(low, 2 * top - high), jnp.maximum(high, 2 * bottom - low)
            marks = warp(within(jnp.stack([middle, *ends]), bottom, top)[:, None])[:, 0]
        self.centre, self.ends = marks[0], jnp.arcsinh((marks[1:] - marks[0]) / self.sd)
        # The masses are exact, so one cell to the narrowest kernel that matters will do.
        widths = jnp.sqrt(variances / (self.sd**2 + (means - centre) ** 2))
        self.cells = jnp.ptp(self.ends) / jnp.where(weights > 1e-3 * bulk.max(), widths, 1).min()

    def knots(self, cells: int) -> Array:
        t = self.centre + self.sd * jnp.sinh(
            jnp.linspace(self.ends[0], self.ends[1], cells // SUBDIVISION + 1)
        )
        edges = lax.cummax(
            lax.stop_gradient(self.warp.inverse(lax.stop_gradient(t)[:, None])[:, 0])
        )
        if self.bounds is not None:  # An end that is a rounding error from a bound goes onto it.
            ends = edges[jnp.array([0, -1])] + jnp.diff(edges)[jnp.array([0, -1])] * jnp.array(
                [-1, 1]
            )
            edges = self.bounds.inside(edges.at[jnp.array([0, -1])].set(ends))
        return subdivided(edges, SUBDIVISION)
