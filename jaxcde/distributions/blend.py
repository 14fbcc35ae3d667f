"""Weighted averages of densities."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxcde.distributions.density import Density
from jaxcde.distributions.jumps import Jumps
from jaxcde.distributions.knots import Domain, Levels, Union, merged
from jaxcde.distributions.table import Steps, Table
from jaxcde.engine.linear import dot, weighted_sum
from jaxcde.engine.shapes import Response, Responses, Scalar, Values
from jaxcde.engine.tiles import map_items, split, tile_size

LEADERS = 256  # The tables that place the knots of a pooled one.
FINER = 8  # It has so many times their cells, since it may have the features of them all.


class Blend(Density):
    """Of a few densities of any kinds."""

    def __init__(self, members: Sequence[Density], shares: Float[Array, " members"]) -> None:
        self.members, self.shares = members, shares
        self.closed, self.compact, self.smooth = (
            all(getattr(m, k) for m in members) for k in ("closed", "compact", "smooth")
        )

    @property
    def domain(self) -> Domain | None:  # type: ignore[override]
        domains: list[Any] = [member.domain for member in self.members]
        return domains[0] if isinstance(domains[0], Levels | None) else Union(domains)

    def _each(self, ask: Callable[[Density], Any]) -> Any:
        return jax.tree.map(lambda *parts: jnp.stack(parts), *map(ask, self.members))

    def _average(self, ask: Callable[[Density], Any]) -> Any:
        return jax.tree.map(lambda parts: weighted_sum(self.shares, parts), self._each(ask))

    def log_density(self, point: Response) -> Scalar:
        return log_average(self._each(lambda member: member.log_density(point)), self.shares)

    def log_pdf(self, points: Responses) -> Values:
        return log_average(self._each(lambda member: member.log_pdf(points)), self.shares)

    def pdf(self, points: Responses, rough: bool = False) -> Values:
        return self._average(lambda member: member.pdf(points, rough))

    def on_knots(self, knots: Array) -> tuple[Array, Array]:
        return self._average(lambda member: member.on_knots(knots))

    def table(self, refinement: int | None = None) -> Table:
        if self.smooth:
            return super().table(refinement)
        return pooled(self._each(lambda member: member.table(refinement)), self.shares)

    def cdf(self, points: Values) -> Values:
        return self._average(lambda member: member.cdf(points))

    def joint_cdf(self, points: Responses) -> Values:
        return self._average(lambda member: member.joint_cdf(points))

    def expect(self, psi: Callable[[Response], Array], polynomial: bool = False) -> Array:
        return self._average(lambda member: member.expect(psi, polynomial))

    def draw(self, uniforms: Responses) -> Responses:
        if uniforms.shape[1] == 1:
            return super().draw(uniforms)
        chosen, uniforms = pick(self.shares, uniforms)
        return self._each(lambda member: member.draw(uniforms))[chosen, jnp.arange(len(chosen))]

    def marginal(self, columns: Sequence[int]) -> Density:
        return Blend([member.marginal(columns) for member in self.members], self.shares)


class Pooled(Blend):
    """Of the density of a vector at many x, each of which has that `cost`."""

    domain = None

    def __init__(self, at: Callable[[Any], Density], x: Any, shares: Array, cost: int) -> None:
        self.at, self.x, self.shares, self.cost = at, x, shares, cost

    def _each(self, ask: Callable[[Density], Any]) -> Any:
        return map_items(lambda x: ask(self.at(x)), self.x, self.cost * self.chunk)

    def draw(self, uniforms: Responses) -> Responses:
        chosen, uniforms = pick(self.shares, uniforms)
        return map_items(
            lambda i: self.at(i[0]).draw(i[1][None])[0],
            (jax.tree.map(lambda a: a[chosen], self.x), uniforms),
            self.cost,
        )


def pick(shares: Array, uniforms: Responses) -> tuple[Array, Responses]:
    """The first uniform picks a member, and what is left of it is uniform again."""
    after = jnp.cumsum(shares)
    chosen = jnp.searchsorted(after, uniforms[:, 0] * after[-1])
    rest = 1 + (uniforms[:, 0] * after[-1] - after[chosen]) / shares[chosen]
    return chosen, uniforms.at[:, 0].set(jnp.clip(rest, 1e-7, 1 - 1e-7))


def log_average(log_densities: Array, shares: Array) -> Array:
    """Over the first axis. It is -inf, with a zero gradient, where all of them are."""
    none = jnp.isneginf(log_densities).all(0)
    terms = jnp.where(none, 0, log_densities).T + jnp.log(shares)
    return jnp.where(none, -jnp.inf, jax.nn.logsumexp(terms, -1))


def pooled(tables: Any, shares: Float[Array, " m"]) -> Any:
    """The average of a batch of tables. One without a share may hold anything."""
    first, used = jax.tree.map(lambda leaf: leaf[shares.argmax()], tables), shares > 0
    tables = jax.tree.map(
        lambda every, one: jnp.where(used, every.T, one[..., None]).T, tables, first
    )
    if isinstance(first, Jumps):
        parts = shares * tables.share + 1e-30 * used
        rest = pooled(tables.rest, parts / parts.sum())
        return first.replace(rest=rest, share=parts.sum(), chances=dot(shares, tables.chances))
    one = jnp.where(jnp.isnan(shares @ tables.scale), jnp.nan, 1)
    if isinstance(first, Steps):
        values = weighted_sum(shares * tables.scale, tables.values)
        return first.replace(values=values, masses=values, scale=one)
    centres = (tables.knots[:, 1:] * tables.masses).sum(1)
    order = jnp.argsort(jnp.where(used, centres, jnp.inf))
    # The outer tables lie far apart, so more of those lead.
    ranks = jnp.sin(jnp.linspace(0, jnp.pi / 2, LEADERS)) ** 2 * (used.sum() - 1)
    knots = merged(tables.knots[order[jnp.round(ranks).astype(int)]].reshape(LEADERS // FINER, -1))
    knots = first.placed(
        knots[: 1 - FINER].at[0].set(tables.knots.min()).at[-1].set(tables.knots.max())
    )

    def tile(part: tuple[Table, Array]) -> list[Array]:
        both = jax.vmap(lambda table: table.on_knots(knots))(part[0])
        return [weighted_sum(part[1], each) for each in both]

    size = tile_size() // len(knots)
    sums = jax.lax.map(tile, (split(tables, size), split(shares, size, "constant")))
    return first.replace(knots=knots, values=sums[0].sum(0), masses=sums[1].sum(0), scale=one)
