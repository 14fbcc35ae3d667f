"""The distribution of the response at one x, as an estimator states it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.distributions.knots import Domain, Levels, cell_count, coarsened
from jaxcde.distributions.table import Steps, Table, least_density
from jaxcde.engine.arrays import real
from jaxcde.engine.shapes import Response, Responses, Scalar, Values
from jaxcde.engine.tiles import map_tiles

DRAWS = 1024  # That stand for a vector's density in a region, and four times as many in a mean.


def even_levels(count: int, width: int) -> Array:
    """Kronecker's points in the unit cube. Any run of them spreads more evenly than random ones."""
    primes = [p for p in range(2, 20 * width) if all(p % k for k in range(2, p)) and p != 5]
    steps = np.append((5**0.5 - 1) / 2, np.sqrt(primes[: width - 1]))
    return jnp.asarray((np.arange(0.5, count)[:, None] * steps % 1).clip(1e-6, 1 - 1e-6), real())


class Density:
    """The density of y at one x, in standardised units. It integrates to 1.

    A subclass gives `log_density` and, for one response, a `domain`, such as an `Interval`. All
    else follows from a table on that domain.
    """

    domain: Domain | None = None
    chunk = 8  # How many points to evaluate at once.
    closed = False  # Whether `masses` are exact, however coarse the knots.
    compact = True  # Whether a value of 0 may be more than underflow.
    smooth = True  # False if some values have a probability of their own.
    beyond: Any = None  # If rows were censored, the chances below and above all that it covers.

    def log_density(self, point: Response) -> Scalar:
        raise NotImplementedError

    def over(self, function: Callable[[Any], Array], points: Any) -> Array:
        return map_tiles(jax.vmap(function), points, self.chunk)

    def log_pdf(self, points: Responses) -> Values:
        return self.over(self.log_density, points)

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        """If `rough`, an error of a small share of the peak will do."""
        return jnp.exp(self.log_pdf(points))

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        """The density at the knots and the mass between them, here by Simpson's rule."""
        both = self.pdf(jnp.append(knots, (knots[1:] + knots[:-1]) / 2)[:, None], rough=True)
        values, middles = both[: len(knots)], both[len(knots) :]
        # In a gap, the last trace of density must not count for the whole of its width.
        ends = jnp.clip(values[1:] + values[:-1], -64 * abs(middles), 64 * abs(middles))
        return values, jnp.diff(knots) * (ends + 4 * middles) / 6

    def total(self, cells: int) -> Scalar:
        """The mass, by the midpoint rule."""
        knots = self.scalar_domain().knots(cells)
        if isinstance(self.domain, Levels):
            return self.pdf(knots[:, None]).sum()
        return (self.pdf((knots[1:, None] + knots[:-1, None]) / 2, True) * jnp.diff(knots)).sum()

    def scalar_domain(self) -> Domain:
        if self.domain is None:
            raise ValueError("This model can answer that for one response only. Take a `marginal`.")
        return self.domain

    def table(self, refinement: int | None = None) -> Table:
        """Without a `refinement`, the program holds all of them and picks one as it runs."""
        domain = self.scalar_domain()
        if refinement is None:
            return domain.resolved(self.table)
        knots, one = domain.knots(cell_count(refinement)), jnp.ones(())
        if isinstance(domain, Levels):
            values = self.pdf(knots[:, None])
            return Steps(knots, values, values, one, False, domain.ordered)
        values, masses = self.on_knots(knots)
        if refinement:
            knots, values, masses = coarsened(knots, values, masses, cell_count())
        if not self.compact:
            values = jnp.maximum(values, least_density())
        return Table(knots, values, masses, one, domain.periodic)

    def cdf(self, points: Values) -> Values:
        return self.table().cdf(points)

    def joint_cdf(self, points: Responses) -> Values:
        """The chance that no column exceeds the point's."""
        draws = self.draw(even_levels(4 * DRAWS, points.shape[1]))
        return self.over(lambda point: (draws <= point).all(1).mean(), points)

    def quantile(self, levels: Values) -> Values:
        return self.table().quantile(levels)

    def draw(self, uniforms: Responses) -> Responses:
        """Points that follow the density, from as many independent uniforms."""
        return self.quantile(uniforms[:, 0])[:, None]

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        """The mean of psi(point). `polynomial` promises a quadratic of each column by itself."""
        return self.table().expect(psi)

    def by_draws(self, psi: Callable[[Response], Array], width: int) -> Array:
        return jax.vmap(psi)(self.draw(even_levels(4 * DRAWS, width))).mean(0)

    def marginal(self, columns: Sequence[int]) -> "Density":
        raise ValueError('A marginal needs a mixture of kernels, with form="proper".')
