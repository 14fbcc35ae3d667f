"""Means and other expectations given x."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxcde.data.block import Block, Points
from jaxcde.distributions.answers import centre, squeezed
from jaxcde.engine.arrays import blank, plain, rearranged
from jaxcde.engine.devices import sharded_map
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.programs import over_items, program
from jaxcde.engine.shapes import Covariates, Data, Response
from jaxcde.engine.tiles import map_items
from jaxcde.model import DensityModel, Model, check_model, runnable
from jaxcde.queries.exact import covariates, exact, refined, standardised, table, with_last

# Both also give the refinement that a table at x needs.
Centres = Callable[[Covariates], tuple[Response, Any]]
Query = Callable[[Any, Centres, Covariates], Any]


@usual_modes()
def mean(model: Model, x: Data = None) -> Float[Array, "*m"] | Float[Array, "*m q"]:
    """The mean of y given x, with a last axis if y has several columns.

    For a periodic y it is the circular mean. For a regression it is the mean of ψ(y).
    """
    if isinstance(check_model(model), DensityModel):
        return exact(model, x).mean()
    model.sample.y.check_precision("y")
    return _each_x(_mean, model, covariates(model, x))


@usual_modes()
def moment_density(model: Model, x: Data) -> Float[Array, "*m"]:
    """The density of x times `mean`: Deheuvels' r, the numerator of a kernel regression."""
    check_model(model).sample.y.check_numeric("moment_density")
    model.sample.y.check_followed("mean")
    if not model.sample.x.width:
        raise ValueError("model is a density, which has no response. Use kernel_regression.")
    return _each_x(_moment_density, model, covariates(model, x))


@usual_modes()
def slope(model: Model, x: Data) -> Float[Array, "*m"] | Float[Array, "*m d"]:
    """The derivative of `mean` in each continuous covariate, with a last axis for several."""
    check_model(model).sample.y.check_numeric("slope")
    model.sample.y.check_followed("mean")
    if all(column.levels for column in model.sample.x.columns) or model.sample.y.width > 1:
        raise ValueError("slope needs a continuous covariate, and one response.")
    return _each_x(_slope, model, covariates(model, x))


@usual_modes()
def variance(model: Model, x: Data = None) -> Float[Array, "*m"] | Float[Array, "*m q"]:
    """The variance of each column of y given x."""
    return exact(model, x).variance()


@usual_modes()
def covariance(model: Model, x: Data = None) -> Float[Array, "*m q q"]:
    """The covariance matrix of y's columns given x."""
    return exact(model, x).covariance()


@usual_modes()
def expect(model: Model, x: Data, psi: Callable[[Array], Array] | None = None) -> Array:
    """The mean of psi(y) given x, by quadrature. `psi` takes one y, and may return an array.

    The rule is made for a smooth `psi`. For a probability, `cdf` is more exact.
    """
    distribution, psi = with_last(model, x, psi)
    return distribution.expect(psi)  # type: ignore[arg-type]


@usual_modes()
def effective_size(model: Model, x: Data) -> Float[Array, "*m"]:
    """How many rows lie near x, counting one at x itself as 1. It tends to 0 far from the data."""
    return _each_x(_effective_size, model, smoothed_block(check_model(model)).points(x, "x"))


def smoothed_block(model: Model) -> Block:
    """The covariates, which a plain density keeps in the response's place."""
    return model.sample.x if model.sample.x.width else model.sample.y


def _each_x(query: Query, model: Model, x: Points) -> Any:
    def ask(refinement: int | None) -> Any:
        return over_items(lambda at: _answers(query, refinement, runnable(model), at), x.as_rows())

    answers = refined(ask, plain(model, x))
    return answers if x.shape else rearranged(lambda leaf: leaf[0], answers)


@program(0, 1)
def _answers(query: Query, refinement: int | None, model: Model, x: Points) -> Any:
    def part(model: Model, z: Array) -> Any:
        one = functools.partial(query, model, _centres(model, refinement))
        return map_items(one, z, model.cost)

    z, bad = standardised(model, smoothed_block(model), x)
    return jax.tree.map(lambda values: blank(values, bad), sharded_map(part, model, z))


def _centres(model: Any, refinement: int | None) -> Centres:
    if not isinstance(model, DensityModel):
        means = model.means()
        return lambda x: (means(x), 0)
    at, y = model.densities(), model.sample.y

    def one(x: Covariates) -> tuple[Response, Any]:
        direct = "expect" in model.closed_forms or y.width > 1
        density, needed = (at(x), 0) if direct else table(at(x), y, refinement)
        return centre(density, y), needed

    return one


def _mean(model: Model, centres: Centres, x: Covariates) -> Any:
    middle, needed = centres(x)
    return squeezed(model.sample.y.uncentre(middle)), needed


def _moment_density(model: Any, centres: Centres, x: Covariates) -> Any:
    mean, needed = _mean(model, centres, x)
    density = model.nearby(x)[0] * jnp.exp(-model.sample.x.log_scale)
    return jnp.where(density == 0, 0, density * mean), needed


def _slope(model: Model, centres: Centres, x: Covariates) -> Any:
    block, (slopes, needed) = model.sample.x, jax.jacfwd(centres, has_aux=True)(x)
    smooth = np.flatnonzero([not column.levels for column in block.columns])
    return squeezed((slopes[0] / block.scale)[smooth]), needed


def _effective_size(model: Any, _: Centres, x: Covariates) -> Any:
    return model.sample.size * model.nearby(x)[1], 0
