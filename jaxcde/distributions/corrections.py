"""Densities that mend another: its negative parts, its mass, or its lack of data."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import REFINEMENTS, cell_count
from jaxcde.distributions.table import Table
from jaxcde.engine.shapes import Response, Responses, Scalar, Values
from jaxcde.engine.term import safe_log

TAIL = 0.01  # The share of the envelope in a proper density.


def with_tail(log_density: Array, log_envelope: Array) -> Array:
    both = jnp.isneginf(log_density) & jnp.isneginf(log_envelope)
    mixed = jnp.logaddexp(jnp.where(both, 0, log_density), log_envelope + math.log(TAIL))
    return jnp.where(both, -jnp.inf, mixed)


class Positive(Density):
    """A formula's positive part, plus a little of an `envelope` that keeps it from being zero."""

    def __init__(self, raw: Density, envelope: Density | None = None) -> None:
        self.raw, self.envelope, self.domain = raw, envelope, raw.domain
        self.compact = envelope is None or envelope.compact

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        part = jnp.maximum(self.raw.pdf(points, rough), 0)
        return part if self.envelope is None else part + TAIL * self.envelope.pdf(points, rough)

    def log_density(self, point: Response) -> Scalar:
        part = self.raw.log_density(point)
        return part if self.envelope is None else with_tail(part, self.envelope.log_density(point))

    def _unresolved(self, cells: int) -> bool:
        """The finest knots may step over whole kernels, which only a cdf is sure to count."""
        return self.raw.closed and cells >= cell_count(REFINEMENTS - 1)

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        if not self._unresolved(len(knots) - 1):
            return super().on_knots(knots)
        values, masses = (jnp.maximum(part, 0) for part in self.raw.on_knots(knots))
        tail = (0, 0) if self.envelope is None else self.envelope.on_knots(knots)
        return values + TAIL * tail[0], masses + TAIL * tail[1]

    def total(self, cells: int) -> Scalar:
        if not self._unresolved(cells):
            return super().total(cells)
        return self.on_knots(self.scalar_domain().knots(cells))[1].sum()

    def rough_mass(self, cells: int) -> Scalar:
        """The mass from few points, whose error the envelope's known mass of 1 cancels."""
        assert self.envelope is not None
        self.envelope.domain = self.domain
        return (self.total(cells) + 1e-6) / (self.envelope.total(cells) + 1e-6)


class Normalised(Density):
    """A positive density divided by its numerical integral."""

    def __init__(self, positive: Positive) -> None:
        self.positive, self.domain = positive, positive.domain

    @functools.cached_property
    def mass(self) -> Scalar:
        return self.scalar_domain().resolved(lambda k: self.positive.total(cell_count(k)))

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        return self.positive.pdf(points, rough) / self.mass

    def log_density(self, point: Response) -> Scalar:
        return self.log_pdf(point[None])[0]

    def log_pdf(self, points: Responses) -> Values:
        return self.positive.log_pdf(points) - jnp.log(self.mass)

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        values, masses = self.positive.on_knots(knots)
        return values / self.mass, masses / self.mass

    def table(self, refinement: int | None = None) -> Table:
        table = self.positive.table(refinement)
        mass = table.masses.sum()
        return table.replace(values=table.values / mass, masses=table.masses / mass)


class Clipped(Density):
    """`overall` where `swap` holds, and elsewhere `local` with only `share` of its mass."""

    def __init__(self, local: Density, overall: Density, swap: Array, share: Any) -> None:
        self.local, self.overall, self.swap, self.share = local, overall, swap, share
        self.domain = local.domain

    def _either(self, ask: Callable[[Density], Any]) -> Any:
        return jax.tree.map(
            functools.partial(jnp.where, self.swap), ask(self.overall), ask(self.local)
        )

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        return self.share * self._either(lambda density: density.pdf(points, rough))

    def log_density(self, point: Response) -> Scalar:
        return self.log_pdf(point[None])[0]

    def log_pdf(self, points: Responses) -> Values:
        return safe_log(self.share) + self._either(lambda density: density.log_pdf(points))

    def table(self, refinement: int | None = None) -> Table:
        table = self._either(lambda density: density.table(refinement))
        return table.replace(scale=self.share * table.scale)

    def cdf(self, points: Values) -> Values:
        return self.share * self._either(lambda density: density.cdf(points))

    def quantile(self, levels: Values) -> Values:
        return self._either(lambda density: density.quantile(levels))

    def draw(self, uniforms: Responses) -> Responses:
        return self._either(lambda density: density.draw(uniforms))

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        return self._either(lambda density: density.expect(psi, polynomial))

    def marginal(self, columns: Sequence[int]) -> Density:
        parts = self.local.marginal(columns), self.overall.marginal(columns)
        return Clipped(*parts, self.swap, self.share)
