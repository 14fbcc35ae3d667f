"""Weights over the data rows, then a kernel in y: the form of nearly every estimator."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.engine.lattice import Ruler, spread, strays
from jaxcde.engine.roots import invert
from jaxcde.engine.term import Term, multiply
from jaxcde.engine.tiles import batch_max, map_items, map_tiles, tile_size
from jaxcde.kernels.beta import Beta
from jaxcde.kernels.product import Window
from jaxcde.laws.base import Law, weighted_sum
from jaxcde.laws.domains import Arc, Domain, domain_of
from jaxcde.laws.table import Table

MAX_EXPECT_COLUMNS = 6
NODES = 4096


class Mixture(Law):
    """The density Σ weights[j] * K(point, data[j]). It is `signed` if that may be negative."""

    def __init__(self, weights: Term, window: Window, domain: Domain | None, signed: bool) -> None:
        self.weights, self.window, self.domain, self.signed = weights, window, domain, signed
        self.shares = weights.value()
        # Many points against many x are a matrix product, which likes larger tiles.
        self.chunk = max(min(16 * tile_size() // window.data.size, 513), 1)

    def density(self, point: Array) -> Array:
        return weighted_sum(self.shares, self.window.terms(point).value())

    def log_density(self, point: Array) -> Array:
        total = self.weights.times(self.window.near(point)).sum()
        return total.times(self.window.norm(point)).log()

    def coarse(self) -> "Mixture":
        kernel, *others = self.window.kernels
        large = len(self.shares) >= 16 * NODES and kernel.gridded and not kernel.levels
        return Binned(self) if large and not others else self

    def _below(self, point: Array) -> Array:
        (kernel,), (param,) = self.window.kernels, self.window.params
        return kernel.cdf(point, self.window.data[:, 0], kernel.bandwidth(param))

    def _by_angle(self, use: Callable[[Table], Any]) -> Any:
        (kernel,), (param,) = self.window.kernels, self.window.params
        assert isinstance(kernel, Beta)
        return Arc(kernel, param).tabulate(self.along("density"), use)

    def cdf(self, points: Array) -> Array:
        kernel = self.window.kernels[0]
        if isinstance(kernel, Beta):
            return self._by_angle(lambda table: table.integral(points))
        if not kernel.closed:
            return super().cdf(points)
        return self.over(lambda point: weighted_sum(self.shares, self._below(point)), points)

    def quantile(self, levels: Array) -> Array:
        kernel = self.window.kernels[0]
        if isinstance(kernel, Beta) and not self.signed:
            return self._by_angle(lambda table: table.quantile(levels))
        if self.signed or not kernel.closed or self.domain is None:
            return super().quantile(levels)
        # The cdf at a few knots, one matrix product for all x, brackets every root.
        knots = jax.lax.stop_gradient(self.domain.point(self.domain.grid(48)))
        below = jax.lax.stop_gradient(self.cdf(knots))
        total = multiply(self.shares, self.window.mass()).sum()
        sd = jnp.exp(self.window.params[0])

        def cdf(point: Array) -> Array:
            return (self.shares * self._below(point)).sum()

        def solve(target: Array) -> Array:
            k = jnp.clip((below < target).sum(), 1, len(knots) - 1)
            low, high, rise = knots[k - 1], knots[k], below[k] - below[k - 1]
            start = low + (high - low) * (target - below[k - 1]) / jnp.maximum(rise, 1e-30)
            return invert(cdf, target, start, low, high, sd)

        return map_tiles(jax.vmap(solve), levels * total, tile_size() // len(self.shares))

    def draw(self, uniforms: Array) -> Array:
        """Each column in turn, given those before it."""
        count = len(self.window.kernels)
        if count == 1:
            return super().draw(uniforms)
        columns = [self.window.column(k) for k in range(count)]
        masses = [column.mass() for column in columns]
        domains = [domain_of(column, jnp.ones(len(self.shares), bool)) for column in columns]

        def one(levels: Array) -> Array:
            weights, point = self.weights, []
            for k, column in enumerate(columns):
                later = functools.reduce(multiply, masses[k + 1 :], 1.0)
                shares = weights.times(Term(0.0, later)).shares(masses[k])
                point.append(
                    Mixture(shares, column, domains[k], self.signed).quantile(levels[k, None])
                )
                weights = weights.times(column.terms(point[k]))
            return jnp.concatenate(point)

        return map_items(one, uniforms)

    def expect(self, psi: Callable[[Array], Array], polynomial: bool = False) -> Array:
        window, count = self.window, len(self.window.kernels)
        if count == 1 and not window.kernels[0].closed:
            return super().expect(psi)
        if count > MAX_EXPECT_COLUMNS:
            raise ValueError(f"expect takes up to {MAX_EXPECT_COLUMNS} responses. Use sample.")
        size = 2 if polynomial else {1: 48, 2: 8, 3: 6}.get(count, 3)

        def around(datum: Array) -> tuple[Array, Array]:
            rules = [
                kernel.nodes(datum[k], kernel.bandwidth(window.params[k]), size)
                for k, kernel in enumerate(window.kernels)
            ]
            points, weights = (jnp.meshgrid(*parts, indexing="ij") for parts in zip(*rules))
            masses = functools.reduce(multiply, weights).ravel()
            values = jax.vmap(psi)(jnp.stack([axis.ravel() for axis in points], 1))
            return weighted_sum(masses, values), masses.sum()

        sums, masses = map_items(around, window.data)
        # Only the shape within a kernel comes from the rule. Its mass is known exactly.
        shares = multiply(self.shares, window.mass())
        return weighted_sum(shares / jnp.where(masses > 0, masses, 1), sums) / shares.sum()


class Binned(Mixture):
    """A mixture of one column whose density comes from a lattice, unless too many rows stray."""

    def __init__(self, exact: Mixture) -> None:
        super().__init__(exact.weights, exact.window, exact.domain, exact.signed)
        (kernel,), (param,), rows = self.window.kernels, self.window.params, self.window.data[:, 0]
        frame = jax.lax.stop_gradient(kernel.bandwidth(param))
        ruler = Ruler(places := kernel.row_place(rows, frame), jnp.ones(len(rows)), NODES)
        stencil = ruler.stencil(places)
        index, there, fits = strays(~stencil.on, NODES // 2)
        shares = jnp.append(spread([stencil], self.shares, (NODES,)), self.shares[index] * there)
        data = jnp.append(kernel.locate(ruler.nodes, frame), rows[index])[:, None]
        self.few = Mixture(
            Term(0.0, shares), dataclasses.replace(self.window, data=data), None, True
        )
        self.exact, self.fits = exact, ~batch_max(~fits)

    def density(self, point: Array) -> Array:
        return jax.lax.cond(self.fits, self.few.density, self.exact.density, point)
