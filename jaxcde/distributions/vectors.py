"""Queries of a vector y at one x. They rest on even draws, which are the same each time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxcde.data.block import Block, Points
from jaxcde.distributions.answers import centre, variance
from jaxcde.distributions.density import DRAWS, Density, even_levels
from jaxcde.engine.arrays import blank, within
from jaxcde.engine.linear import dot
from jaxcde.engine.roots import implicit
from jaxcde.engine.shapes import Response, Responses, Values

NEAR_RANKS = 0.02  # A threshold's derivative is the mean over about so many of the draws.
STARTS, NEIGHBOURS, CLIMB = 32, 24, 60  # Climbs towards a mode, the draws around each, its steps.
PATH, VALLEY = 9, 0.25  # Two modes have a dip of so many nats among so many points between them.
FAINT = 7.0  # Nats under the highest mode, beyond which none counts.
PAIRINGS = 16  # Of the draws with each other, in the energy score.


def _draws(density: Density, response: Block) -> Responses:
    return density.draw(even_levels(DRAWS, response.width))


def cdf(density: Density, response: Block, y: Points) -> Values:
    t, missing, _ = response.standardise(y)
    return blank(jnp.clip(density.joint_cdf(t), 0, 1), missing)


def covariance(density: Density, response: Block) -> Float[Array, "q q"]:
    middle = centre(density, response)

    def products(point: Response) -> Array:
        step = response.offsets(point) - middle
        return step * step[:, None]

    # The variances are known more exactly than draws would give them.
    found = density.expect(products)
    units = jnp.sqrt(variance(density, response) / jnp.maximum(jnp.diag(found), 1e-30))
    return found * units * units[:, None]


def _heights(density: Density, response: Block) -> Values:
    """The draws' log-densities, from the highest down."""
    return -jnp.sort(-density.log_pdf(_draws(density, response)))


def thresholds(density: Density, response: Block, levels: Values) -> Values:
    """The log-density in the data's units, at or above which lies each level's mass."""
    heights = _heights(density, response)
    ranks = jnp.clip(jnp.floor(levels * DRAWS).astype(int), 0, DRAWS - 1)
    near = jax.nn.softmax(-(((np.arange(DRAWS) - ranks[:, None]) / (NEAR_RANKS * DRAWS)) ** 2))
    smooth = dot(near, heights - lax.stop_gradient(heights))
    # The slack keeps a value of a discrete y inside the region that it bounds.
    found = lax.stop_gradient(heights[ranks]) - 1e-4 + smooth - response.log_scale
    return blank(jnp.where(levels == 1, -jnp.inf, found), ~((levels > 0) & (levels <= 1)))


def likelier(density: Density, response: Block, y: Responses, _: Array) -> Float[Array, "k 2"]:
    """The mass of the values that are likelier than each, and of those at least as likely."""
    own = jnp.where(response.outside(y), -jnp.inf, density.log_pdf(y))
    limits = own[:, None, None] + np.array([[5e-5], [-5e-5]])
    return (_heights(density, response) > limits).mean(2)


def energy(density: Density, response: Block, y: Responses, _: Array) -> Values:
    draws = response.offsets(_draws(density, response))
    others = draws[
        np.random.default_rng(0).permuted(np.tile(np.arange(DRAWS), (PAIRINGS, 1)), axis=1)
    ]

    def distance(first: Array, second: Array) -> Array:
        unit = response.scale.max()  # Keeps the squares in range.
        return unit * jnp.sqrt((((first - second) / unit) ** 2).sum(-1) + 1e-30).mean(-1)

    return distance(draws, response.offsets(y)[:, None]) - distance(draws, others).mean() / 2


def modes(density: Density, response: Block, max_count: int) -> tuple[Array, Array]:
    """Climbs start from the draws that are likelier than those around them."""
    draws = lax.stop_gradient(_draws(density, response))
    heights, units = lax.stop_gradient(density.log_pdf(draws)), draws.std(0) + 1e-6
    scaled = (draws - draws.mean(0)) / units
    near = 2 * dot(scaled, scaled.T) - (scaled**2).sum(1)
    higher = jnp.where(heights > heights[:, None], near, -jnp.inf).max(1, keepdims=True)
    likeliest = (near > higher).sum(1) >= NEIGHBOURS // 2
    starts = lax.top_k(jnp.maximum(heights, heights.max() - 50) + 100 * likeliest, STARTS)[1]
    steps = draws[lax.top_k(near[starts], NEIGHBOURS)[1]] - draws[starts, None]
    free = ~response.fixed(draws[starts])
    shapes = dot(steps.mT, steps) / NEIGHBOURS + 1e-4 * jnp.diag(units**2)
    points, heights = _climbed(density, response, draws[starts], shapes, free)

    order = jnp.argsort(-heights)
    points, heights, free = points[order], heights[order], free[order]
    kept = ~_joined(density, response, points, heights) & (heights > heights[0] - FAINT)
    chosen = jnp.argsort(~kept, stable=True)[np.arange(max_count).clip(max=STARTS - 1)]

    def settled(point: Response, free: Array) -> Response:
        free &= (point > response.bounds[0]) & (point < response.bounds[1])
        return implicit(
            lambda t: jnp.where(free, jax.grad(density.log_density)(t), t - point), point
        )

    found = response.restore(jax.vmap(settled)(points[chosen], free[chosen]))
    return blank(found, np.arange(max_count) >= kept.sum()), kept.sum()


def _climbed(
    density: Density, response: Block, points: Responses, shapes: Array, free: Array
) -> tuple[Responses, Values]:
    """Steps along the gradient times a matrix, which BFGS learns. A step that fails is cut."""
    shapes *= free[:, None] & free[..., None]

    def survey(points: Responses) -> tuple[Values, Responses]:
        heights, pull = jax.vjp(density.log_pdf, points)
        return lax.stop_gradient((heights, jnp.nan_to_num(pull(jnp.ones_like(heights))[0]) * free))

    def step(_: Array, state: Any) -> Any:
        points, heights, slopes, shapes, rates = state
        tried = within(
            points + rates[:, None] * (shapes * slopes[:, None]).sum(2), *response.bounds
        )
        found, new = survey(tried)
        moved, fall, better = tried - points, slopes - new, found > heights
        curvature = (moved * fall).sum(1)[:, None, None]
        sound = better[:, None, None] & (curvature > 1e-9)
        across = moved[..., None] / jnp.where(sound, curvature, 1)
        turn = np.eye(points.shape[1]) - across * fall[:, None]
        shapes = jnp.where(sound, dot(dot(turn, shapes), turn.mT) + across * moved[:, None], shapes)
        points, slopes = (
            jnp.where(better[:, None], *pair) for pair in ((tried, points), (new, slopes))
        )
        rates = jnp.where(better, jnp.minimum(2 * rates, 1), rates / 4)
        return points, jnp.where(better, found, heights), slopes, shapes, rates

    # The first step stays where it is, and so only surveys.
    start = points, jnp.full(len(points), -jnp.inf), 0 * points, shapes, jnp.full(len(points), 0.25)
    return lax.fori_loop(0, CLIMB, step, start)[:2]


def _joined(density: Density, response: Block, points: Responses, heights: Values) -> Array:
    """For points from the highest down, whether a line without a valley leads to a higher one."""
    higher, lower = np.triu_indices(len(points), 1)
    steps = points[higher] - points[lower]
    path = points[lower] + np.arange(1, PATH + 1)[:, None, None] / (PATH + 1) * steps
    columns, counts = response.columns, [column.counts for column in response.each_column()]
    path = jnp.where(np.array([bool(c.levels) for c in columns]) | counts, jnp.round(path), path)
    logs = lax.stop_gradient(density.log_pdf(path.reshape(-1, len(columns))))
    level = logs.reshape(PATH, -1).min(0) > heights[lower] - VALLEY
    level &= ~((steps != 0) & np.array([c.kind == "unordered" for c in columns])).any(1)
    return jnp.zeros(len(points), bool).at[lower].max(level)
