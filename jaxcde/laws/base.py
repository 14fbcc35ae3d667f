"""The distribution of the response at one x."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.engine.roots import invert
from jaxcde.engine.term import safe_log
from jaxcde.engine.tiles import map_items, map_tiles
from jaxcde.laws.domains import Domain
from jaxcde.laws.table import Table


def weighted_sum(weights: Array, values: Array) -> Array:
    return jnp.tensordot(weights, values, 1, precision="highest")


class Law:
    """A subclass gives the density at one point, and the rest is found from a table of it.

    It overrides what it knows in closed form. Points are standardised and have shape (q,); the
    methods that need an order take one column, without that axis.
    """

    domain: Domain | None = None  # None for a vector response.
    chunk: int = 1  # How many points to evaluate at once.

    def density(self, point: Array) -> Array:
        raise NotImplementedError

    def log_density(self, point: Array) -> Array:
        return safe_log(self.density(point))

    def height(self, point: Array) -> Array:
        """What shapes the distribution: a density's positive part, up to a constant."""
        return jnp.maximum(self.density(point), 0)

    def over(self, function: Callable[[Array], Array], points: Array) -> Array:
        return map_tiles(jax.vmap(function), points, self.chunk)

    def coarse(self) -> "Law":
        """The same law to a small share of its peak, if that is cheaper at many points."""
        return self

    def tabulate(self, curve: str, use: Callable[[Table], Any]) -> Any:
        """`use` a table of the "density" or of the "height"."""
        if self.domain is None:
            raise ValueError("This model can answer that for one response only. Fit each column.")
        return self.domain.tabulate(self.along(curve), use)

    def along(self, curve: str) -> Callable[[Array], Array]:
        law = self.coarse()
        return lambda points: law.over(getattr(law, curve), points[:, None])

    def cdf(self, points: Array) -> Array:
        return self.tabulate("density", lambda table: table.integral(points))

    def quantile(self, levels: Array) -> Array:
        return self.tabulate("height", lambda table: table.quantile(levels))

    def guess(self, levels: Array) -> Array:
        """Rough quantiles, from which to search for exact ones."""
        return self.quantile(levels)

    def invert_cdf(self, levels: Array) -> Array:
        """Quantiles from a cheap `cdf`, searched on a scale where far roots are few steps away."""
        rough = jax.lax.stop_gradient(self.guess(jnp.concatenate([jnp.array([0.4, 0.6]), levels])))
        rough = jnp.arcsinh(rough)

        def solve(item: tuple[Array, Array]) -> Array:
            unit = (rough[1] - rough[0]) / 4
            return invert(lambda s: self.cdf(jnp.sinh(s)), *item, -21.0, 21.0, unit)

        return jnp.sinh(map_tiles(solve, (levels, rough[2:]), self.chunk))

    def draw(self, uniforms: Array) -> Array:
        """Points (k, q) that follow the law, from as many independent uniforms."""
        return self.quantile(uniforms[:, 0])[:, None]

    def expect(self, psi: Callable[[Array], Array], polynomial: bool = False) -> Array:
        """The mean of psi(point). `polynomial` promises one of at most third degree."""

        def use(table: Table) -> Array:
            points, masses = table.quadrature()
            return weighted_sum(masses, map_items(psi, points[:, None])) / masses.sum()

        return self.tabulate("density", use)

    def modes(self, max_count: int) -> tuple[Array, Array]:
        return self.tabulate("height", lambda table: table.modes(max_count))

    def regions(self, levels: Array, max_count: int) -> tuple[Array, Array]:
        def use(table: Table) -> tuple[Array, Array]:
            return jax.lax.map(lambda level: table.region(level, max_count), levels)

        return self.tabulate("height", use)

    def roughness(self) -> Array:
        """The integral of the squared density."""
        return self.tabulate("density", lambda table: (table.values * table.quadrature()[1]).sum())
