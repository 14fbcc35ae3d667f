"""Proper scores, for which lower is better, and calibration."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcde.ask.density import log_pdf
from jaxcde.ask.points import blank, check_model, one_column, read_levels
from jaxcde.data.block import LARGE
from jaxcde.diagnostics.rows import judged, mean, observed, shares_of
from jaxcde.engine.compiling import prompt_jit
from jaxcde.laws.base import Law
from jaxcde.laws.table import Table
from jaxcde.model import Model


def log_score(
    model: Model, x: Any = None, y: Any = None, *, weights: Any = None, per_row: bool = False
) -> Array:
    """The mean of −log f(y|x), in nats. With `per_row`, each row's term.

    By leave-one-out, a row's group and its copies leave with it, and a tie is scored no finer
    than it was recorded.

    >>> import jaxcde as cde
    >>> model = cde.kernel_density([0, 0.001], bandwidths={"x": 1})
    >>> print(f"{cde.diagnostics.log_score(model, [-1, 1]):.3f}")
    1.419
    """
    held_out = observed(model, x, y) is not None
    scores = -log_pdf(model, x, y).reshape(-1) if held_out else _left_out_scores(model)
    return _summary(scores, model, x, weights, per_row)


def crps(
    model: Model, x: Any = None, y: Any = None, *, weights: Any = None, per_row: bool = False
) -> Array:
    """The continuous ranked probability score, ∫ (F(t|x) − [y ≤ t])² dt, in y's units.

    For ordered text, a step between levels is one unit.
    """
    one_column(check_model(model), "crps")
    if model.sample.y.columns[0].period:
        raise ValueError("crps needs an order, and y is periodic. Use log_score.")
    return _summary(judged(_crps, model, x, y), model, x, weights, per_row)


def integrated_squared_error(
    model: Model, x: Any = None, y: Any = None, *, weights: Any = None, per_row: bool = False
) -> Array:
    """The mean of ∫ f(t|x)² dt − 2 f(y|x): the integrated squared error, less a constant."""
    one_column(check_model(model), "integrated_squared_error", ordered=False)
    return _summary(judged(_squared_error, model, x, y), model, x, weights, per_row)


def pit(model: Model, x: Any = None, y: Any = None, *, key: Array | None = None) -> Array:
    """F(y|x) for each row, which is uniform if the model is right.

    A discrete y gets a random point of its jump if there is a `key`, and else the middle.
    """
    one_column(check_model(model), "pit")
    below, above = judged(_jump, model, x, y).T
    return below + (above - below) * (0.5 if key is None else jax.random.uniform(key, below.shape))


def coverage(
    model: Model, x: Any = None, y: Any = None, level: Any = 0.9, *, weights: Any = None
) -> Array:
    """The share of the rows that lie in their central interval of each `level`."""
    one_column(check_model(model), "coverage")
    tail = (1 - jnp.asarray(read_levels(level, "level"))[..., None]) / 2
    below, above = judged(_jump, model, x, y).T
    inside = jnp.where(jnp.isnan(below), jnp.nan, (above >= tail) & (below <= 1 - tail))
    return _summary(inside, model, x, weights, False)


def _summary(values: Array, model: Model, x: Any, weights: Any, per_row: bool) -> Array:
    shares = shares_of(model, values.shape[-1], x is not None, weights)
    return values if per_row else mean(values, shares)


@prompt_jit()
def _left_out_scores(model: Model) -> Array:
    sample = model.sample
    return blank(sample.y.log_scale - model.left_out(True), ~(sample.live & sample.valid))


def _crps(model: Model, law: Law, point: Array) -> Array:
    block = model.sample.y

    def use(table: Table) -> Array:
        points, masses = table.quadrature()
        steps = (block.offsets(points[:, None]) - block.offsets(point))[:, 0]
        if block.columns[0].levels:  # Their values need not be in order.
            steps, masses = jax.lax.sort((steps, masses))
        masses /= masses.sum()
        return 2 * (masses * steps * ((steps > 0) - jnp.cumsum(masses) + masses / 2)).sum()

    return jnp.where(abs(point[0]) < LARGE, law.tabulate("height", use), jnp.inf)


def _squared_error(model: Model, law: Law, point: Array) -> Array:
    return (law.roughness() - 2 * law.density(point)) * jnp.exp(-model.sample.y.log_scale)


def _jump(model: Model, law: Law, point: Array) -> Array:
    """The distribution function just below a point, and at it."""
    (at,) = law.cdf(point)
    below = at - law.density(point) if model.sample.y.columns[0].levels else at
    return jnp.clip(jnp.stack([below, at]), 0, 1)
