"""Each query at one x: from a density or its table, in standardised units, to the data's units."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.data.block import FARTHEST, TURN, Block, Points
from jaxcde.distributions.density import Density
from jaxcde.distributions.table import Table
from jaxcde.engine.arrays import blank, epsilon, wrap
from jaxcde.engine.shapes import Response, Responses, Scalar, Values

Local = Density | Table


def pdf(density: Local, response: Block, y: Points) -> Values:
    t, missing, infinite = response.standardise(y)
    outside = infinite | response.outside(t)
    return blank(jnp.where(outside, 0, density.pdf(t) * jnp.exp(-response.log_scale)), missing)


def log_pdf(density: Local, response: Block, y: Points) -> Values:
    t, missing, infinite = response.standardise(y)
    outside = infinite | response.outside(t)
    return blank(jnp.where(outside, -jnp.inf, density.log_pdf(t) - response.log_scale), missing)


def cdf(density: Local, response: Block, y: Points, proper: bool) -> Values:
    t, missing, _ = response.standardise(y)
    values = density.cdf(t[:, 0])
    if response.ends is not None:  # What has no known place is still within the support.
        values = jnp.where(response.outside(t), t[:, 0] > response.bounds[0], values)
    return blank(jnp.clip(values, 0, 1) if proper else values, missing)


def jump(density: Local, response: Block, t: Responses, censored: Any) -> tuple[Values, Values]:
    """The cdf just below what is known of each standardised y, and at the top of that."""
    at = density.cdf(t[:, 0])
    if response.columns[0].levels or response.counts:
        below = at - density.pdf(t)
    elif response.atoms is not None:
        below = at - jnp.where(response.at_atoms(t).any(1), density.pdf(t) / response.scale, 0)
    else:
        below = at
    censored = unseen(response, t, censored)
    below, at = jnp.where(censored < 0, 0, below), jnp.where(censored > 0, 1, at)
    return jnp.clip(below, 0, 1), jnp.clip(at, 0, 1)


def unseen(response: Block, t: Responses, censored: Any) -> Any:
    """A y beyond the follow-up counts as censored, since no more is known of its place."""
    if response.ends is None:
        return censored
    low, high = response.ends + np.array([-8, 8]) * epsilon() * (1 + abs(response.ends))
    return jnp.where(t[:, 0] > high, 1, jnp.where(t[:, 0] < low, -1, censored))


def log_likelihood(density: Local, response: Block, t: Responses, censored: Any) -> Values:
    """In the data's units. A censored y has the chance of all that it may be."""
    below, above = jump(density, response, t, censored)
    seen = jnp.where(response.outside(t), -jnp.inf, density.log_pdf(t) - response.log_scale)
    chance = jnp.log(jnp.maximum(above - below, epsilon()))
    return jnp.where(unseen(response, t, censored) == 0, seen, chance)


def _restored(response: Block, t: Array) -> Array:
    return response.restore(t[..., None])[..., 0]


def whole_range(response: Block) -> Array:
    (column,) = response.columns
    if column.continuous:
        return jnp.maximum(response.support[:, 0], 0 if response.counts else -jnp.inf)
    return _restored(response, jnp.array([0.0, TURN if column.period else len(column.levels) - 1]))


def quantile(density: Local, response: Block, levels: Values) -> Values:
    inner, (low, high) = (levels > 0) & (levels < 1), whole_range(response)
    found = _restored(response, density.quantile(jnp.where(inner, levels, 0.5)))
    return jnp.where(
        inner, found, jnp.where(levels == 0, low, jnp.where(levels == 1, high, jnp.nan))
    )


def draw(density: Local, response: Block, uniforms: Responses) -> Responses:
    return response.restore(density.draw(uniforms))


def squeezed(values: Array) -> Array:
    return values[0] if len(values) == 1 else values


def centre(density: Local, response: Block) -> Response:
    """The mean, less the response's own centre."""
    linear = density.expect(response.offsets, polynomial=True)
    if response.ends is not None:  # A call that can, raises instead.
        linear = jnp.where(jnp.isfinite(response.ends).any(), jnp.nan, linear)
    circular = np.array([column.period is not None for column in response.columns])
    if not circular.any():
        return linear
    angle = jnp.angle(density.expect(lambda z: jnp.exp(2j * jnp.pi / TURN * z)))
    return jnp.where(circular, angle / (2 * jnp.pi) % 1 * TURN * response.scale, linear)


def mean(density: Local, response: Block) -> Array:
    return squeezed(response.uncentre(centre(density, response)))


def variance(density: Local, response: Block) -> Array:
    circular = np.array([column.period is not None for column in response.columns])
    middle = centre(density, response)

    def square(point: Response) -> Response:
        step = response.offsets(point) - middle
        return jnp.where(circular, wrap(step, TURN * response.scale), step) ** 2

    return squeezed(density.expect(square, polynomial=True))


def expect(density: Local, response: Block, psi: Callable[[Array], Array]) -> Array:
    return density.expect(lambda point: jnp.asarray(psi(squeezed(response.restore(point)))) * 1.0)


def expected_shortfall(density: Local, response: Block, levels: Values, upper: bool) -> Values:
    """The quantile plus the mean excess over it, which also splits an atom rightly."""
    table, side = density.table().positive(), 1 if upper else -1
    tail = table if upper else table.mirrored()

    def one(level: Scalar) -> Scalar:
        start = table.quantile(level[None])
        points, masses = tail.quadrature(side * start[0])
        excess = response.offsets(side * points[:, None])[:, 0] - response.offsets(start)
        share = (1 - level if upper else level) * table.mass
        found = response.uncentre(response.offsets(start) + (masses * excess).sum() / share)[0]
        if response.ends is None:
            return found
        found = jnp.where(jnp.isfinite(response.ends[int(upper)]), side * jnp.inf, found)
        return jnp.where(abs(start[0]) < FARTHEST, found, start[0] * jnp.inf)

    return blank(jax.lax.map(one, levels), ~((levels > 0) & (levels < 1)))


def modes(density: Local, response: Block, max_count: int) -> tuple[Array, Array]:
    locations, count = density.table().modes(max_count)
    return _restored(response, locations), count


def regions(density: Local, response: Block, levels: Values, max_count: int) -> Any:
    table = density.table()
    whole = jnp.full((max_count, 2), jnp.nan).at[0].set(whole_range(response))

    def one(level: Scalar) -> tuple[Array, Array]:
        intervals, count = table.region(jnp.where((level > 0) & (level < 1), level, 0.5), max_count)
        unbounded = (level == 1) | (intervals[0, 1] >= FARTHEST)
        intervals = jnp.where(unbounded, whole, _restored(response, intervals))
        return intervals, jnp.where(unbounded, 1, count)

    found = jax.lax.map(one, levels)
    return jax.tree.map(lambda a: blank(a, ~((levels > 0) & (levels <= 1))), found)
