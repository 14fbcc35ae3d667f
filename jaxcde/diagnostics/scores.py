"""Proper scores, for which lower is better, and calibration."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.data.arguments import read_levels
from jaxcde.data.block import FARTHEST, Block
from jaxcde.diagnostics.rows import check_own, held_out, judged, mean, shares_of
from jaxcde.distributions import vectors
from jaxcde.distributions.answers import Local, jump, log_likelihood, unseen
from jaxcde.distributions.distribution import uniforms
from jaxcde.engine.arrays import blank, namespace, rearranged, to_device, to_host, within
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import program
from jaxcde.engine.shapes import Data, PerRow, Response, Responses, Scalar, Values
from jaxcde.engine.tiles import map_items
from jaxcde.model import Model, check_density, runnable


@usual_modes()
def log_score(
    model: Model,
    x: Data = None,
    y: Data = None,
    *,
    censored: Data = None,
    weights: Data = None,
    per_row: bool = False,
) -> Array:
    """The mean of −log f(y|x), in nats. With `per_row`, each row's term.

    A `censored` row scores the chance of all that it may be.
    By leave-one-out, a row's group and its copies leave with it, and a tie is scored no finer
    than it was recorded.

    >>> import jaxcde as cde
    >>> model = cde.kernel_density([0, 0.001], bandwidths={"x": 1})
    >>> print(f"{cde.diagnostics.log_score(model, [-1, 1]):.3f}")
    1.419
    """
    if x is None and y is None:
        check_own(censored)
        scores = _left_out_scores(runnable(check_density(model)))
        scores = rearranged(lambda a: a[: len(model.sample)], scores)
    elif censored is not None or check_density(model).sample.sides:
        scores = rearranged(lambda a: -a, judged(log_likelihood, "cdf", model, x, y, censored))
    else:
        distribution, y = held_out(model, x, y)
        scores = rearranged(lambda a: -a, distribution.log_pdf(y))
    return _summary(scores, model, x, weights, per_row)


@usual_modes()
def crps(
    model: Model,
    x: Data = None,
    y: Data = None,
    *,
    censored: Data = None,
    weights: Data = None,
    per_row: bool = False,
) -> Array:
    """The continuous ranked probability score, ∫ (F(t|x) − [y ≤ t])² dt, in y's units.

    For ordered text, a step between levels is one unit. The integral stops where a `censored` row's
    record does, and where the model's follow-up ends.
    """
    check_density(model).sample.y.check_scalar("crps")
    if model.sample.y.columns[0].period:
        raise ValueError("crps needs an order, and y is periodic. Use log_score.")
    return _summary(judged(_crps, "table", model, x, y, censored), model, x, weights, per_row)


@usual_modes()
def energy_score(
    model: Model, x: Data = None, y: Data = None, *, weights: Data = None, per_row: bool = False
) -> Array:
    """E|Y − y| − E|Y − Y′|/2, by Euclid's distance in y's units. For one response it is `crps`."""
    block = check_density(model).sample.y
    if block.width == 1:
        return crps(model, x, y, weights=weights, per_row=per_row)
    block.check_ordered("energy_score")
    if any(column.period for column in block.columns):
        raise ValueError("energy_score needs an order, and y is periodic. Use log_score.")
    return _summary(judged(vectors.energy, "draws", model, x, y, None), model, x, weights, per_row)


@usual_modes()
def integrated_squared_error(
    model: Model,
    x: Data = None,
    y: Data = None,
    *,
    censored: Data = None,
    weights: Data = None,
    per_row: bool = False,
) -> Array:
    """The mean of ∫ f(t|x)² dt − 2 f(y|x): the integrated squared error, less a constant."""
    check_density(model).sample.y.check_scalar("integrated_squared_error", ordered=False)
    if censored is not None or model.sample.sides:
        raise ValueError("y is censored, so its squared error is unknown. Use log_score or crps.")
    return _summary(
        judged(_squared_error, "table", model, x, y, censored), model, x, weights, per_row
    )


@usual_modes()
def pit(
    model: Model, x: Data = None, y: Data = None, *, censored: Data = None, key: Array | None = None
) -> Array:
    """F(y|x) for each row, which is uniform if the model is right. A vector has one a column.

    Where F jumps, and over the range of a `censored` y, a row gets a random point if there is a
    `key`, and else the middle.
    """
    block = check_density(model).sample.y
    block.check_ordered("pit")
    judge = _jumps if block.width > 1 else _jump
    found = to_host(judged(judge, "cdf", model, x, y, censored))
    return _between(found[..., 0], found[..., 1], key)


@usual_modes()
def ranks(model: Model, x: Data = None, y: Data = None, *, key: Array | None = None) -> Array:
    """For each row, the level from which on `hdr` holds its y. It is uniform if the model is right.

    Unlike `pit`, it judges how the columns of a vector depend on each other. Where y has a
    probability, a row gets a random point of that if there is a `key`, and else the middle.
    """
    if check_density(model).sample.y.width == 1:
        raise ValueError("ranks is for a vector y. For one response, use pit.")
    below, above = to_host(judged(vectors.likelier, "draws", model, x, y, None)).T
    return _between(below, above, key)


def _between(below: Any, above: Any, key: Array | None) -> Array:
    place = 0.5 if key is None else to_host(uniforms(key, below.shape))
    return to_device(below + (above - below) * place)


@usual_modes()
def coverage(
    model: Model,
    x: Data = None,
    y: Data = None,
    level: Any = 0.9,
    *,
    censored: Data = None,
    weights: Data = None,
) -> Array:
    """The share of the rows that lie in their central interval of each `level`, or for a vector y
    in their highest-density region.

    A `censored` row counts by the model's chance that it lies there.
    """
    if check_density(model).sample.y.width > 1:
        levels = read_levels(level, "level")[..., None]
        first = to_host(judged(vectors.likelier, "draws", model, x, y, censored))[:, 0]
        return _summary((first <= levels) + 0 * first, model, x, weights, False)
    model.sample.y.check_ordered("coverage")
    tail = (1 - read_levels(level, "level")[..., None]) / 2
    below, above, hidden = to_host(judged(_jump, "cdf", model, x, y, censored)).T
    xp = namespace(below, tail)
    inside = (above >= tail) & (below <= 1 - tail)
    overlap = xp.maximum(xp.minimum(above, 1 - tail) - xp.maximum(below, tail), 0)
    inside = xp.where(hidden > 0, overlap / xp.maximum(above - below, 1e-9), inside)
    inside = xp.where(xp.isnan(below), xp.nan, inside)
    return _summary(inside, model, x, weights, False)


def _summary(values: Array, model: Model, x: Any, weights: Any, per_row: bool) -> Array:
    shares = shares_of(model, values.shape[-1], x is not None, weights)
    return values if per_row else mean(values, shares)


@program()
def _left_out_scores(model: Model) -> PerRow:
    sample = model.sample
    return blank(sample.y.log_scale - model.left_out(None, True), ~(sample.live & sample.valid))


def _crps(density: Local, response: Block, y: Responses, censored: Array) -> Values:
    points, masses = density.table().positive().quadrature()
    places, masses = response.offsets(points[:, None])[:, 0], masses / masses.sum()
    if response.columns[0].levels or not response.smooth:  # They need not be in order.
        places, masses = jax.lax.sort((places, masses))
    levels = jnp.cumsum(masses) - masses / 2

    def one(row: tuple[Response, Array]) -> Scalar:
        (point, censored), known = row, places
        if response.ends is not None:
            point = within(point, *response.ends)
            known = within(places, *response.scale * response.ends)
        steps = known - response.offsets(point)
        steps = jnp.where(steps * censored > 0, 0, steps)
        return jnp.where(
            abs(point[0]) < FARTHEST, 2 * (masses * steps * ((steps > 0) - levels)).sum(), jnp.inf
        )

    return map_items(one, (y, censored), len(places))


def _squared_error(density: Local, response: Block, y: Responses, _: Array) -> Values:
    heights = jnp.where(response.outside(y), 0, density.pdf(y))
    return (density.table().roughness() - 2 * heights) * jnp.exp(-response.log_scale)


def _jump(density: Local, response: Block, y: Responses, censored: Array) -> Array:
    hidden = unseen(response, y, censored) != 0
    return jnp.stack([*jump(density, response, y, censored), 1.0 * hidden], 1)


def _jumps(density: Any, response: Block, y: Responses, censored: Array) -> Array:
    each = [
        _jump(density.marginal([k]).table(0), column, y[:, k, None], censored)
        for k, column in enumerate(response.each_column())
    ]
    return jnp.stack(each, 1)
