"""Margins of any kinds, joined by a mixture of normals for their normal scores."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.block import Block
from jaxcde.distributions import normal
from jaxcde.distributions.answers import jump
from jaxcde.distributions.density import Density
from jaxcde.distributions.gaussians import DENSITY_NODES, Gaussians
from jaxcde.distributions.jumps import Jumps
from jaxcde.distributions.table import Steps
from jaxcde.engine.shapes import Response, Responses, Scalar, Values

SLIGHT = 1e-4  # A smaller jump of a margin's cdf counts as a point.


def score_spans(below: Array, above: Array) -> tuple[Array, Array]:
    """The normal scores of both sides of a cdf's jump. They are equal where it is slight."""
    point = above - below < SLIGHT
    middle = (below + above) / 2
    return normal.score(jnp.where(point, middle, below)), normal.score(
        jnp.where(point, middle, above)
    )


class Coupled(Density):
    """Each column has a table, and a `Block` that says what kind it is."""

    smooth = False

    def __init__(self, tables: Sequence[Any], columns: Sequence[Block], scores: Gaussians) -> None:
        self.tables, self.columns, self.scores = tables, columns, scores

    def log_density(self, point: Response) -> Scalar:
        return self.log_pdf(point[None])[0]

    def log_pdf(self, points: Responses) -> Values:
        each = list(zip(self.tables, self.columns, points.T[..., None]))
        own = sum(table.log_pdf(t) for table, _, t in each)
        low, high = score_spans(*jnp.stack([jnp.stack(jump(*column, 0)) for column in each], -1))
        alone = jnp.where(low == high, normal.log_pdf(low), normal.Span.of(low, high).log_mass())
        jumps = np.array([column.jumps for column in self.columns])
        if not jumps.any():
            return own + self.scores.log_pdf(low) - alone.sum(1)
        order = np.argsort(jumps, stable=True)
        scores = self.scores.marginal(order.tolist())
        together = scores.over(
            lambda ends: scores.log_mass(ends[0], ends[1], int((~jumps).sum()), DENSITY_NODES),
            (low[:, order], high[:, order]),
        )
        return own + together - alone.sum(1)

    def joint_cdf(self, points: Responses) -> Values:
        levels = jnp.stack([table.cdf(t) for table, t in zip(self.tables, points.T)], 1)
        scores = jnp.where(levels > 1 - SLIGHT / 100, normal.FAR, normal.score(levels))
        return jnp.where((levels > 0).all(1), self.scores.joint_cdf(scores), 0)

    def draw(self, uniforms: Responses) -> Responses:
        levels = jnp.clip(normal.cdf(self.scores.draw(uniforms)), SLIGHT / 1000, 1 - SLIGHT / 100)
        return jnp.stack([table.quantile(u) for table, u in zip(self.tables, levels.T)], 1)

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        if not polynomial:
            return self.by_draws(psi, len(self.tables))
        q = len(self.tables)
        return jnp.stack(
            [
                self.marginal([k])
                .table()
                .expect(lambda t, k=k: psi(jnp.zeros(q).at[k].set(t[0]))[k])
                for k in range(q)
            ]
        )

    def marginal(self, columns: Sequence[int]) -> "Coupled":
        tables, blocks = ([each[k] for k in columns] for each in (self.tables, self.columns))
        return Coupled(tables, blocks, self.scores.marginal(columns))

    def table(self, refinement: int | None = None) -> Any:
        """Of one column. Its scores are not quite standard normal, which recalibrates it."""
        (table,) = self.tables
        if not isinstance(table, Jumps):
            return self._tilted(table, 1.0, 0.0)
        rest, places, chances = table.rest, table.places, table.chances
        middles = (rest.knots[1:] + rest.knots[:-1]) / 2
        rest = self._tilted(rest, table.share, ((places < middles[:, None]) * chances).sum(1))
        above = table.cdf(places)
        chances *= self._ratio(above - chances, above)
        return table.replace(rest=rest, chances=chances, share=1 - chances.sum())

    def _ratio(self, below: Values, above: Values) -> Values:
        """The mean density of the levels between these."""
        low, high = score_spans(below, above)
        point = jnp.exp(self.scores.log_pdf(low[:, None]) - normal.log_pdf(low))
        masses = self.scores.cdf(high) - self.scores.cdf(low)
        return jnp.where(low == high, point, masses / jnp.maximum(above - below, SLIGHT))

    def _tilted(self, table: Any, share: Any, before: Any) -> Any:
        """The table has a `share` of the mass, and each cell has other mass `before` it."""
        above = before + share * jnp.cumsum(table.masses)
        below = above - share * table.masses
        if table.smooth and not isinstance(table, Steps):  # Its cells are all slight.
            levels = jnp.append(below, above[-1])
            scores = normal.score(levels)
            ratios = jnp.exp(self.scores.log_pdf(scores[:, None]) - normal.log_pdf(scores))
            masses = table.masses * (ratios[1:] + ratios[:-1]) / 2
        else:
            ratios = self._ratio(below, above)
            masses = table.masses * ratios
            ratios = jnp.pad(ratios, (0, len(table.values) - len(ratios)), "edge")
        total = masses.sum()
        return table.replace(values=table.values * ratios / total, masses=masses / total)
