"""Weights over the data rows, then a kernel in y: the form of nearly every estimator."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import Domain, domain_of
from jaxcde.engine.linear import dot, weighted_sum
from jaxcde.engine.roots import invert
from jaxcde.engine.shapes import PerRow, Response, Responses, Scalar, Values
from jaxcde.engine.term import Term, multiply
from jaxcde.engine.tiles import batch_max, map_items, map_tiles, tile_size
from jaxcde.kernels.product import ProductKernel
from jaxcde.sums.binned import BinnedKernel

MAX_EXPECT_COLUMNS = 6
NODES = 4096  # They stand in for the rows in a table, if those are 4 times as many.
BRACKETS = 48


class Mixture(Density):
    """The density Σ weights[j] * K(point, data[j]). It is `signed` if that may be negative."""

    def __init__(
        self, weights: Term, kernel: ProductKernel, domain: Domain | None, signed: bool
    ) -> None:
        self.terms, self.kernel, self.domain, self.signed = weights, kernel, domain, signed
        self.weights = weights.value()
        self.closed = len(kernel.kernels) == 1 and kernel.kernels[0].closed
        self.compact = signed or kernel.compact
        # Many points against many x are a matrix product, which likes larger tiles. Far larger
        # ones would take fresh pages from the system at every call.
        self.chunk = max(min(4 * tile_size() // kernel.data.size, 513), 1)

    def _binned(self, ask: Callable[["Mixture"], Any]) -> Any:
        """From a lattice if the sample is large, unless too many rows are off it."""
        column, *others = self.kernel.kernels
        even = column.gridded and not column.levels and self.kernel.params.ndim == 1
        if others or not even or len(self.weights) <= 4 * NODES:
            return ask(self)
        binned = BinnedKernel(self.kernel, jnp.ones(len(self.weights)), NODES)
        few = Mixture(Term(0.0, binned.spread(self.weights)), binned.kernel, None, True)
        return lax.cond(batch_max(~binned.fits), lambda: ask(self), lambda: ask(few))

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        if rough:
            return self._binned(lambda mixture: mixture.pdf(points))
        return self.over(lambda t: weighted_sum(self.weights, self.kernel.terms(t).value()), points)

    def log_density(self, point: Response) -> Scalar:
        total = self.terms.times(self.kernel.near(point)).sum()
        return total.times(self.kernel.norm(point)).log()

    def log_pdf(self, points: Responses) -> Values:
        return map_items(self.log_density, points, self.kernel.data.size)

    def _below(self, point: Scalar) -> PerRow:
        (column,), param = self.kernel.kernels, self.kernel.params[..., 0]
        return column.cdf(point, self.kernel.data[:, 0], column.bandwidth(param))

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        def exact(mixture: Mixture) -> tuple[Array, Array]:
            def mass(cell: Any) -> Scalar:  # Each row's difference first, so that a gap gets 0.
                return weighted_sum(
                    mixture.weights, mixture._below(cell[1]) - mixture._below(cell[0])
                )

            return mixture.pdf(knots[:, None]), mixture.over(mass, (knots[:-1], knots[1:]))

        return self._binned(exact) if self.closed else super().on_knots(knots)

    def cdf(self, points: Values) -> Values:
        if not self.closed:
            return super().cdf(points)
        return self.over(lambda point: weighted_sum(self.weights, self._below(point)), points)

    def quantile(self, levels: Values) -> Values:
        if self.signed or not self.closed:
            return super().quantile(levels)
        # The cdf at a few knots, one matrix product for all x, brackets every root.
        knots = lax.stop_gradient(self.scalar_domain().knots(BRACKETS))
        below = lax.stop_gradient(self.cdf(knots))
        total = multiply(self.weights, self.kernel.mass()).sum()
        sd = jnp.exp(self.kernel.params.min())

        def solve(target: Scalar) -> Scalar:
            k = jnp.clip((below < target).sum(), 1, BRACKETS)
            low, high, rise = knots[k - 1], knots[k], below[k] - below[k - 1]
            start = low + (high - low) * (target - below[k - 1]) / jnp.maximum(rise, 1e-30)
            return invert(
                lambda t: (self.weights * self._below(t)).sum(), target, start, low, high, sd
            )

        return map_tiles(jax.vmap(solve), levels * total, tile_size() // len(self.weights))

    def marginal(self, columns: Sequence[int]) -> "Mixture":
        others = [k for k in range(len(self.kernel.kernels)) if k not in columns]
        weights = self.terms.times(Term(0.0, self.kernel.columns(others).mass()))
        kernel = self.kernel.columns(columns)
        return Mixture(weights, kernel, domain_of(kernel), self.signed)

    def draw(self, uniforms: Responses) -> Responses:
        """Each column in turn, given those before it."""
        count = len(self.kernel.kernels)
        if count == 1:
            return super().draw(uniforms)
        columns = [self.kernel.column(k) for k in range(count)]
        masses, domains = [column.mass() for column in columns], list(map(domain_of, columns))

        def one(levels: Response) -> Response:
            weights, point = self.terms, []
            for k, column in enumerate(columns):
                later = functools.reduce(multiply, masses[k + 1 :], 1.0)
                given = weights.times(Term(0.0, later)).normalised(masses[k])
                point.append(
                    Mixture(given, column, domains[k], self.signed).quantile(levels[k, None])
                )
                weights = weights.times(column.terms(point[k]))
            return jnp.concatenate(point)

        return map_items(one, uniforms, len(self.weights))

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        kernel, count = self.kernel, len(self.kernel.kernels)
        if count == 1 and not self.closed:
            return super().expect(psi)
        if count > MAX_EXPECT_COLUMNS:
            raise ValueError(f"expect takes up to {MAX_EXPECT_COLUMNS} responses. Use sample.")
        size = 2 if polynomial else {1: 48, 2: 8, 3: 6}.get(count, 3)

        def rules(datum: Response, params: Array) -> list[tuple[Array, Array]]:
            pairs = zip(kernel.kernels, params, datum)
            return [column.nodes(t, column.bandwidth(param), size) for column, param, t in pairs]

        def around(row: tuple[Response, Array]) -> tuple[Array, Array]:
            points, weights = (jnp.meshgrid(*parts, indexing="ij") for parts in zip(*rules(*row)))
            masses = functools.reduce(multiply, weights).ravel()
            values = jax.vmap(psi)(jnp.stack([axis.ravel() for axis in points], 1))
            return weighted_sum(masses, values), masses.sum()

        rows = kernel.data, jnp.broadcast_to(kernel.params, kernel.data.shape)
        nodes = functools.reduce(
            lambda n, rule: n * rule[0].size, jax.eval_shape(rules, rows[0][0], rows[1][0]), count
        )
        sums, masses = map_tiles(jax.vmap(around), rows, tile_size() // nodes)
        # Only the shape within a kernel comes from the rule. Its mass is known exactly.
        weights = multiply(self.weights, kernel.mass())
        return weighted_sum(weights / jnp.where(masses > 0, masses, 1), sums) / weights.sum()


class Sheared(Density):
    """Of Gaussian kernels whose columns are correlated. `params` are those common to the rows."""

    def __init__(
        self, weights: Term, kernel: ProductKernel, params: Array, correlations: Array
    ) -> None:
        self.parts = weights, kernel, params, correlations
        scales = jnp.exp(params)
        self.root = scales[:, None] * jnp.linalg.cholesky(correlations) / scales
        self.back = jnp.linalg.inv(self.root)
        upright = dataclasses.replace(kernel, data=dot(kernel.data, self.back.T))
        self.upright = Mixture(weights, upright, None, False)

    def log_density(self, point: Response) -> Scalar:
        return self.upright.log_density(dot(self.back, point)) - jnp.log(jnp.diag(self.root)).sum()

    def draw(self, uniforms: Responses) -> Responses:
        return dot(self.upright.draw(uniforms), self.root.T)

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        return self.upright.expect(lambda point: psi(dot(self.root, point)), polynomial)

    def marginal(self, columns: Sequence[int]) -> Density:
        (weights, kernel, params, correlations), index = self.parts, jnp.array(columns)
        kernel = kernel.columns(columns)
        if len(columns) == 1:
            return Mixture(weights, kernel, domain_of(kernel), False)
        return Sheared(weights, kernel, params[index], correlations[index][:, index])
