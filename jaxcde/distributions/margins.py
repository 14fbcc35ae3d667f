"""Distribution functions of one column, and a density that is smoothed through them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import REFINEMENTS, Domain, cell_count
from jaxcde.distributions.mixture import Mixture
from jaxcde.engine.arrays import epsilon
from jaxcde.engine.gauss import normal_sum, normal_table
from jaxcde.engine.linear import weighted_sum
from jaxcde.engine.pytree import Pytree, static
from jaxcde.engine.roots import invert
from jaxcde.engine.shapes import Response, Responses, Scalar, Values
from jaxcde.engine.term import Term
from jaxcde.engine.tiles import map_items
from jaxcde.kernels import ColumnKernel, Gaussian
from jaxcde.kernels.boundary import Reflected
from jaxcde.kernels.product import ProductKernel

FEW_ROWS = 128  # Up to here, a plain sum runs as fast as a series, and compiles faster.


class KernelSum(Pytree):
    """Σ weights * (the kernel's mass below a point), over every row."""

    rows: Array
    weights: Array
    h: Array
    kernel: ColumnKernel = static()

    def __call__(self, points: Array) -> Array:
        def below(point: Array) -> Array:
            return weighted_sum(self.weights, self.kernel.cdf(point, self.rows, self.h))

        return map_items(below, points.ravel(), len(self.rows)).reshape(points.shape)


class RankSum(Pytree):
    """Σ weights over the rows at or below a point."""

    ordered: Array
    running: Array

    def __call__(self, points: Array) -> Array:
        slack = 4 * epsilon() * (1 + abs(points))  # A query on a row is rounded differently.
        return self.running[jnp.searchsorted(self.ordered, points + slack, side="right")]


def cumulative(
    rows: Array, weights: Array, kernel: ColumnKernel | None, param: Array, method: str = "sum"
) -> Any:
    """The running sum of the weights along the line, smoothed by `kernel` if there is one.

    For a Gaussian kernel, the `method` may be "series" or "lattice", which take linear time.
    """
    if kernel is None:
        order = jnp.argsort(rows)
        return RankSum(rows[order], jnp.pad(jnp.cumsum(weights[order]), (1, 0)))
    if not isinstance(kernel, Gaussian) or len(rows) <= FEW_ROWS or method == "sum":
        return KernelSum(rows, weights, kernel.bandwidth(param), kernel)
    running = {"series": normal_sum, "lattice": normal_table}[method]
    return running(rows, weights, kernel.bandwidth(param))


class Margin(NamedTuple):
    """A response column's own kernel density g, and its map G onto the copula's axis."""

    kernel: ProductKernel
    cdf: Callable[[Array], Array] | None  # None for an ordered column, whose levels stay.

    def transform(self, points: Array) -> Array:
        return points if self.cdf is None else jnp.clip(self.cdf(points), 0, 1)

    def inverse(self, levels: Array, domain: Domain) -> Array:
        if self.cdf is None:
            return levels
        knots = jax.lax.stop_gradient(domain.knots(256))
        below = jax.lax.stop_gradient(self.cdf(knots))
        k = jnp.clip(jnp.searchsorted(below, levels), 1, len(knots) - 1)
        start, sd = jnp.interp(levels, below, knots), jnp.exp(self.kernel.params[0])
        return invert(self.cdf, levels, start, knots[k - 1], knots[k], sd)


def running_sum(column: ProductKernel, weights: Array, method: str) -> Any:
    """The `cumulative` of one column's kernels, before any mirroring."""
    (kernel,), (param,) = column.kernels, column.params
    base = kernel.base if isinstance(kernel, Reflected) else kernel
    return cumulative(column.data[:, 0], weights, base, param, method)


def smooth_cdf(column: ProductKernel, weights: Array, running: Any) -> Callable[[Array], Array]:
    """The integral of one column's kernel density, from its `running_sum`."""
    (kernel,), total = column.kernels, (weights * column.mass()).sum()
    if isinstance(kernel, Reflected):
        return lambda points: kernel.fold(running, points) / total
    return lambda points: running(points) / total


def transform(margins: Sequence[Margin | None], points: Array) -> Array:
    """Each column of (..., q) points on the copula's scale."""
    columns = jnp.unstack(points, axis=-1)
    return jnp.stack([t if m is None else m.transform(t) for m, t in zip(margins, columns)], -1)


class Warped(Density):
    """g(y) * c(G(y)): a density `inner` on the copula's scale, carried back through the margins.

    If `exact`, G is the integral of g, so the cdf and the quantiles carry back too.
    """

    def __init__(
        self,
        inner: Mixture,
        margins: Sequence[Margin | None],
        weights: Array,
        domains: list[Any],
        exact: bool,
    ) -> None:
        self.inner, self.margins, self.weights = inner, margins, weights
        self.domains, self.exact, self.beyond = domains, exact, inner.beyond
        self.domain = domains[0] if len(domains) == 1 else None
        self.factors = {
            k: Mixture(
                Term(0.0, weights).normalised(margin.kernel.mass()), margin.kernel, None, False
            )
            for k, margin in enumerate(margins)
            if margin is not None
        }
        self.compact = any(part.compact for part in (inner, *self.factors.values()))

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        values = self.inner.pdf(transform(self.margins, points), rough)
        for k, factor in self.factors.items():
            values *= factor.pdf(points[:, k, None], rough)
        return values

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        # The finest knots may step over whole kernels, which only a cdf is sure to count.
        if not self.exact or len(knots) <= cell_count(REFINEMENTS - 1):
            return super().on_knots(knots)
        return self.pdf(knots[:, None], True), jnp.maximum(jnp.diff(self.cdf(knots)), 0)

    def log_density(self, point: Response) -> Scalar:
        value = self.inner.log_density(transform(self.margins, point))
        return value + sum(factor.log_density(point[k, None]) for k, factor in self.factors.items())

    def log_pdf(self, points: Responses) -> Values:
        return map_items(self.log_density, points, self.inner.kernel.data.size)

    def marginal(self, columns: Sequence[int]) -> Density:
        if not self.exact:
            return super().marginal(columns)
        margins, domains = ([part[k] for k in columns] for part in (self.margins, self.domains))
        return Warped(self.inner.marginal(columns), margins, self.weights, domains, True)

    def _inverse(self, points: Array) -> Array:
        parts = zip(self.margins, jnp.unstack(points, axis=-1), self.domains)
        return jnp.stack([v if m is None else m.inverse(v, domain) for m, v, domain in parts], -1)

    def cdf(self, points: Array) -> Array:
        if not self.exact:
            return super().cdf(points)
        return self.inner.cdf(transform(self.margins, points[:, None])[:, 0])

    def quantile(self, levels: Array) -> Array:
        if not self.exact:
            return super().quantile(levels)
        return self._inverse(self.inner.quantile(levels)[:, None])[:, 0]

    def draw(self, uniforms: Array) -> Array:
        if self.domain is not None:
            return super().draw(uniforms)
        return self._inverse(self.inner.draw(uniforms))

    def expect(self, psi: Callable[[Array], Array], polynomial: bool = False) -> Array:
        if self.domain is not None:
            return super().expect(psi)
        return self.inner.expect(lambda point: psi(self._inverse(point)))
