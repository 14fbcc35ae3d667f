"""Proper scores, for which lower is better, and calibration."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.data.arguments import read_levels
from jaxcde.data.block import FARTHEST, Block
from jaxcde.diagnostics.rows import held_out, judged, mean, shares_of
from jaxcde.distributions.answers import Local
from jaxcde.distributions.distribution import uniforms
from jaxcde.engine.arrays import blank, namespace, rearranged, to_device, to_host
from jaxcde.engine.programs import program
from jaxcde.engine.shapes import Data, PerRow, Response, Responses, Scalar, Values
from jaxcde.engine.tiles import map_items
from jaxcde.model import Model, check_density, runnable


def log_score(
    model: Model, x: Data = None, y: Data = None, *, weights: Data = None, per_row: bool = False
) -> Array:
    """The mean of −log f(y|x), in nats. With `per_row`, each row's term.

    By leave-one-out, a row's group and its copies leave with it, and a tie is scored no finer
    than it was recorded.

    >>> import jaxcde as cde
    >>> model = cde.kernel_density([0, 0.001], bandwidths={"x": 1})
    >>> print(f"{cde.diagnostics.log_score(model, [-1, 1]):.3f}")
    1.419
    """
    if x is None and y is None:
        scores = _left_out_scores(runnable(check_density(model)))
        scores = rearranged(lambda a: a[: len(model.sample)], scores)
    else:
        distribution, y = held_out(model, x, y)
        scores = rearranged(lambda a: -a, distribution.log_pdf(y))
    return _summary(scores, model, x, weights, per_row)


def crps(
    model: Model, x: Data = None, y: Data = None, *, weights: Data = None, per_row: bool = False
) -> Array:
    """The continuous ranked probability score, ∫ (F(t|x) − [y ≤ t])² dt, in y's units.

    For ordered text, a step between levels is one unit.
    """
    check_density(model).sample.y.check_scalar("crps")
    if model.sample.y.columns[0].period:
        raise ValueError("crps needs an order, and y is periodic. Use log_score.")
    return _summary(judged(_crps, "table", model, x, y), model, x, weights, per_row)


def integrated_squared_error(
    model: Model, x: Data = None, y: Data = None, *, weights: Data = None, per_row: bool = False
) -> Array:
    """The mean of ∫ f(t|x)² dt − 2 f(y|x): the integrated squared error, less a constant."""
    check_density(model).sample.y.check_scalar("integrated_squared_error", ordered=False)
    return _summary(judged(_squared_error, "table", model, x, y), model, x, weights, per_row)


def pit(model: Model, x: Data = None, y: Data = None, *, key: Array | None = None) -> Array:
    """F(y|x) for each row, which is uniform if the model is right.

    A discrete y gets a random point of its jump if there is a `key`, and else the middle.
    """
    check_density(model).sample.y.check_scalar("pit")
    below, above = to_host(judged(_jump, "cdf", model, x, y)).T
    place = 0.5 if key is None else to_host(uniforms(key, below.shape))
    return to_device(below + (above - below) * place)


def coverage(
    model: Model, x: Data = None, y: Data = None, level: Any = 0.9, *, weights: Data = None
) -> Array:
    """The share of the rows that lie in their central interval of each `level`."""
    check_density(model).sample.y.check_scalar("coverage")
    tail = (1 - read_levels(level, "level")[..., None]) / 2
    below, above = to_host(judged(_jump, "cdf", model, x, y)).T
    xp = namespace(below, tail)
    inside = xp.where(xp.isnan(below), xp.nan, (above >= tail) & (below <= 1 - tail))
    return _summary(inside, model, x, weights, False)


def _summary(values: Array, model: Model, x: Any, weights: Any, per_row: bool) -> Array:
    shares = shares_of(model, values.shape[-1], x is not None, weights)
    return values if per_row else mean(values, shares)


@program()
def _left_out_scores(model: Model) -> PerRow:
    sample = model.sample
    return blank(sample.y.log_scale - model.left_out(None, True), ~(sample.live & sample.valid))


def _crps(density: Local, response: Block, y: Responses) -> Values:
    points, masses = density.table().positive().quadrature()
    places, masses = response.offsets(points[:, None])[:, 0], masses / masses.sum()
    if response.columns[0].levels:  # Their values need not be in order.
        places, masses = jax.lax.sort((places, masses))
    levels = jnp.cumsum(masses) - masses / 2

    def one(point: Response) -> Scalar:
        steps = places - response.offsets(point)
        return jnp.where(
            abs(point[0]) < FARTHEST, 2 * (masses * steps * ((steps > 0) - levels)).sum(), jnp.inf
        )

    return map_items(one, y, len(places))


def _squared_error(density: Local, response: Block, y: Responses) -> Values:
    heights = jnp.where(response.outside(y), 0, density.pdf(y))
    return (density.table().roughness() - 2 * heights) * jnp.exp(-response.log_scale)


def _jump(density: Local, response: Block, y: Responses) -> Array:
    """The distribution function just below each point, and at it."""
    at = density.cdf(y[:, 0])
    return jnp.clip(
        jnp.stack([at - density.pdf(y) if response.columns[0].levels else at, at], 1), 0, 1
    )
