"""Probabilities on 0, 1, 2, …: the masses of a smooth density between the half-integers."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcde.data.block import FARTHEST
from jaxcde.distributions.density import Density
from jaxcde.distributions.knots import Domain
from jaxcde.distributions.table import Steps, Table, area, least_density
from jaxcde.engine.shapes import Response, Responses, Scalar, Values
from jaxcde.engine.term import safe_log
from jaxcde.engine.tiles import batch_max

# A difference of the cdf drowns in rounding below the first. Below the second, Simpson's rule is
# better if the density changes by less than the third, in nats.
NOISE, SMALL, EVEN = 2e-6, 1e-3, 0.3


def _edges(points: Values, first: Scalar, last: Scalar) -> Values:
    """Half-integers, with all that lies beyond the first count or the last given to it."""
    return jnp.where(points < first, -FARTHEST, jnp.where(points > last, FARTHEST, points))


class Rounded(Density):
    """Of a `latent` y, rounded to a count from `first` to `last`."""

    smooth = False

    def __init__(self, latent: Density, first: Scalar, last: Scalar) -> None:
        self.latent, self.first, self.last = latent, first, last

    @property
    def domain(self) -> Domain | None:  # type: ignore[override]
        return self.latent.domain

    def log_density(self, point: Response) -> Scalar:
        return self.log_pdf(point[None])[0]

    def log_pdf(self, points: Responses) -> Values:
        counts = jnp.round(points[:, 0])
        around = counts + np.array([[-0.5], [0], [0.5]])
        edges = _edges(around[::2], self.first, self.last)
        low, high = self.latent.cdf(edges.ravel()).reshape(2, -1)

        def carefully() -> Values:
            logs = jnp.maximum(self.latent.log_pdf(around.reshape(-1, 1)).reshape(3, -1), -1e30)
            simpson = jax.nn.logsumexp(logs + np.log([[1 / 6], [4 / 6], [1 / 6]]), 0)
            even = (jnp.ptp(logs, 0) < EVEN) & (edges == around[::2]).all(0)
            return jnp.where(mass < jnp.where(even, SMALL, NOISE), simpson, safe_log(mass))

        mass = high - low
        found = lax.cond(batch_max((mass < SMALL).any()), carefully, lambda: safe_log(mass))
        held = (counts == points[:, 0]) & (counts >= self.first) & (counts <= self.last)
        return jnp.where(held, found, -jnp.inf)

    def cdf(self, points: Values) -> Values:
        below = self.latent.cdf(_edges(jnp.floor(points) + 0.5, self.first, self.last))
        return jnp.where(points < self.first, 0, below)

    def quantile(self, levels: Values) -> Values:
        return jnp.clip(jnp.ceil(self.latent.quantile(levels) - 0.5), self.first, self.last)

    def table(self, refinement: int | None = None) -> "Counts":
        latent, first, last = self.latent.table(refinement), self.first, self.last
        knots = Counts.placed(jnp.clip(latent.knots, first - 0.5, last))
        edges = _edges(knots, first, last).at[0].set(-FARTHEST)
        values, masses = latent.on_knots(edges)
        masses = jnp.maximum(masses, least_density() * (knots[:-1] < last))
        return Counts(knots, values, masses, latent.scale, False)


class Counts(Table):
    """Its knots are half-integers. Where the counts are many, a cell holds several."""

    smooth = False

    @staticmethod
    def placed(knots: Array) -> Array:
        steps = jnp.arange(len(knots))
        return lax.stop_gradient(lax.cummax(jnp.floor(knots) - steps) + steps + 0.5)

    def with_atoms(self, places: Array, chances: Array, share: Scalar) -> Self:
        """A `share` of this, and further `chances` at some counts, which get cells of their own."""
        knots = self.placed(jnp.sort(jnp.concatenate([self.knots, places - 0.5, places + 0.5])))
        values, masses = self.on_knots(knots)
        masses = share * masses + ((knots[:-1, None] + 0.5 == places) * chances).sum(1)
        return self.replace(knots=knots, values=share * values, masses=masses)

    def pdf(self, points: Responses) -> Values:
        counts = points[:, 0]
        cell, middle = self._locate(counts)
        half, cubic = 0.5 / jnp.diff(self.knots)[cell], [c[cell] for c in self._cubics()]
        mass = jnp.maximum(area(middle + half, *cubic) - area(middle - half, *cubic), 0)
        # Counts that the table does not reach are unlikely, not impossible.
        mass = jnp.where((middle < 0) | (middle > 1), least_density(), mass)
        return self.scale * mass * (counts == jnp.round(counts)) * (counts >= 0)

    def log_pdf(self, points: Responses) -> Values:
        return safe_log(self.pdf(points))

    def cdf(self, points: Values) -> Values:
        return super().cdf(jnp.floor(points) + 0.5)

    def quantile(self, levels: Values) -> Values:
        return jnp.maximum(jnp.ceil(super().quantile(levels) - 0.5), self.knots[0] + 0.5)

    def quadrature(self, above: Scalar | None = None) -> tuple[Array, Array]:
        points, masses = super().quadrature(None if above is None else above + 0.5)
        single = jnp.repeat(jnp.diff(self.knots) == 1, 3)
        return jnp.where(single, jnp.repeat(self.knots[:-1] + 0.5, 3), points), masses

    def _steps(self) -> Steps:
        """Each cell as a level, as likely as its counts are."""
        cells = jnp.arange(len(self.masses), dtype=float)
        return Steps(
            cells, self.masses / jnp.diff(self.knots), self.masses, self.scale, False, True
        )

    def _knots_at(self, cells: Array) -> Array:
        return self.knots[jnp.nan_to_num(cells).astype(int)] + 0 * cells

    def roughness(self) -> Scalar:
        return ((self.scale * self.masses) ** 2 / jnp.diff(self.knots)).sum()

    def modes(self, max_count: int) -> tuple[Array, Array]:
        cells, count = self._steps().modes(max_count)
        return jnp.round((self._knots_at(cells) + self._knots_at(cells + 1)) / 2), count

    def mass_above(self, point: Scalar) -> Scalar:
        (cell,), (fraction,) = self._locate(point[None])
        held = (fraction > 0) & (fraction < 1) & (point == jnp.round(point))
        return jnp.where(held, self._steps().mass_above(cell), 1)

    def region(self, level: Scalar, max_count: int) -> tuple[Array, Array]:
        cells, count = self._steps().region(level, max_count)
        return self._knots_at(cells + np.array([0, 1])) + np.array([0.5, -0.5]), count
