"""Means and other expectations given x."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.ask.points import check_model, covariates, each_law, each_x, shifted
from jaxcde.data.block import TURN, Points
from jaxcde.data.reading import label
from jaxcde.engine.arrays import wrap
from jaxcde.engine.compiling import prompt_jit
from jaxcde.laws.base import Law
from jaxcde.model import Model


def mean(model: Model, x: Any = None) -> Array:
    """The mean of y given x, with a last axis if y has several columns.

    For a periodic y it is the circular mean. For a regression it is the mean of ψ(y).
    """
    _check_numeric(model, "mean")
    model.sample.y.check_precision("y")
    return _mean(model, covariates(model, x), False)


def moment_density(model: Model, x: Any) -> Array:
    """The density of x times `mean`: Deheuvels' r, the numerator of a kernel regression."""
    _check_numeric(model, "moment_density")
    if not model.conditional:
        raise ValueError("model is a density, which has no response. Use kernel_regression.")
    return _mean(model, covariates(model, x), True)


def slope(model: Model, x: Any) -> Array:
    """The derivative of `mean` in each continuous covariate, with a last axis for several."""
    _check_numeric(model, "slope")
    if all(column.levels for column in model.sample.x.columns) or model.sample.y.width > 1:
        raise ValueError("slope needs a continuous covariate, and one response.")
    return _slope(model, covariates(model, x))


def variance(model: Model, x: Any = None) -> Array:
    """The variance of each column of y given x."""
    _check_numeric(model, "variance")
    return _variance(model, covariates(model, x))


def expect(model: Model, x: Any, psi: Callable[[Array], Array] | None = None) -> Array:
    """The mean of psi(y) given x, by quadrature. `psi` takes one y, and may return an array.

    The rule is made for a smooth `psi`. For a probability, `cdf` is more exact.
    """
    x, psi = shifted(model, x, psi)
    if not callable(psi):
        raise ValueError("psi must be a function of one y, such as jnp.square.")
    model.sample.y.check_precision("y")
    return _expect(model, x, psi)


def effective_size(model: Model, x: Any) -> Array:
    """How many rows lie near x, counting one at x itself as 1. It tends to 0 far from the data."""
    block = check_model(model).sample.x if model.conditional else model.sample.y
    return _effective_size(model, block.points(x, "x"))


def _check_numeric(model: Model, question: str) -> None:
    for k, column in enumerate(check_model(model).sample.y.columns):
        if not column.numeric:
            name = label("y", model.sample.y.columns, k)
            raise ValueError(f"{name} holds text, which has no {question}. Ask for pdf or modes.")


def _squeeze(values: Array) -> Array:
    return values[0] if len(values) == 1 else values


@prompt_jit(2)
def _mean(model: Model, x: Points | None, times_density: bool) -> Array:
    means, sample = model.means(), model.sample
    if not (times_density or model.regression):
        return each_law(model, x, lambda law: _squeeze(sample.y.uncentre(model.mean_of(law))))

    def one(z: Array) -> Array:
        value = _squeeze(sample.y.uncentre(means(z)))
        if not times_density:
            return value
        density = model.nearby(z)[0] * jnp.exp(-sample.x.log_scale)
        return jnp.where(density == 0, 0, density * value)

    return each_x(model, x, one)


@prompt_jit()
def _slope(model: Model, x: Points) -> Array:
    block, derivative = model.sample.x, jax.jacfwd(model.means())
    smooth = np.flatnonzero([not column.levels for column in block.columns])
    return each_x(model, x, lambda z: _squeeze((derivative(z)[0] / block.scale)[smooth]))


@prompt_jit()
def _variance(model: Model, x: Points | None) -> Array:
    block = model.sample.y
    circular = jnp.array([column.period is not None for column in block.columns])
    periods = TURN * block.scale

    def one(law: Law) -> Array:
        centre = model.mean_of(law)

        def square(point: Array) -> Array:
            step = block.offsets(point) - centre
            return jnp.where(circular, wrap(step, periods), step) ** 2

        return _squeeze(law.expect(square, polynomial=True))

    return each_law(model, x, one)


@prompt_jit(2)
def _expect(model: Model, x: Points | None, psi: Callable[[Array], Array]) -> Array:
    def in_units(point: Array) -> Array:
        return jnp.asarray(psi(_squeeze(model.sample.y.restore(point)))) * 1.0

    return each_law(model, x, lambda law: law.expect(in_units))


@prompt_jit()
def _effective_size(model: Model, x: Points) -> Array:
    # A density keeps its points in the response's block.
    reader = model.replace(sample=model.sample.replace(x=model.sample.y))
    reader = model if model.conditional else reader
    return each_x(reader, x, lambda z: model.sample.size * model.nearby(z)[1])
