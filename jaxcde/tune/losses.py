"""Leave-one-out losses."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcde.ask.points import check_model
from jaxcde.data.block import TURN, Block
from jaxcde.engine.tiles import map_items
from jaxcde.model import Model

REMOTE = 30.0  # Standard deviations of x beyond which a row has no neighbours to be scored by.


def loo_loss(
    params: Any, model: Model, *, criterion: str = "likelihood", robust: bool = True
) -> Array:
    """The mean leave-one-out negative log-likelihood of `model` at `params`, in y's units.

    A regression gets the mean squared error. `criterion="least_squares"` gives a density the
    integrated-squared-error form, the mean of ∫f² − 2f(Yᵢ|Xᵢ).

    With `robust`, no single row, tie or copy can drive it: copies are left out together, a tie is
    scored no finer than it was recorded, and a thin, heavy tail bounds what an outlier costs.
    `robust=False` is the plain criterion of R's np.

    >>> import jaxcde as cde
    >>> model = cde.double_kernel([0, 1, 2, 3], [0, 2, 1, 3])
    >>> loss, grads = jax.value_and_grad(cde.loo_loss)(model.params, model)
    """
    if criterion not in ("likelihood", "least_squares"):
        raise ValueError(f"criterion={criterion!r} is unknown. Pass 'likelihood' or 'least_squares'.")
    if jax.tree.structure(params) != jax.tree.structure(check_model(model).params):
        raise ValueError("params must be laid out as model.params is. It is not `bandwidths`.")
    return _loss(model.replace(params=params), criterion, bool(robust))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _loss(model: Model, criterion: str, robust: bool) -> Array:
    sample, block = model.sample, model.sample.y
    left_out, penalty = model.left_out(robust), model.penalty() if robust else 0.0
    if model.regression:
        losses = ((left_out**2 + penalty) * block.scale**2).sum(1)
    elif criterion == "likelihood":
        losses = penalty + block.log_scale - (with_heavy_tail(left_out, model) if robust else left_out)
    else:
        losses = _roughness(model, robust) - 2 * jnp.exp(left_out) + penalty
        losses *= jnp.exp(-block.log_scale)
    shares = sample.shares
    if robust:
        smooth = np.array([column.continuous for column in sample.x.columns], bool)
        shares *= ~(smooth & (abs(sample.x.values) > REMOTE)).any(1)
    # A row without weight may have no finite loss, but its weight still has a derivative.
    losses = jnp.where((shares == 0) & ~jnp.isfinite(losses), 0, losses)
    return (shares * losses).sum() / shares.sum() * jnp.where(sample.valid, 1, jnp.nan)


def with_heavy_tail(log_density: Array, model: Model) -> Array:
    """Mix in as much of a Cauchy density as a fraction of one row weighs."""
    share = 0.5 / model.sample.size
    tail = jnp.log(share) + _log_cauchy(model.sample.y)
    return jnp.logaddexp(jnp.log1p(-share) + jnp.maximum(log_density, -1e30), tail)


def _log_cauchy(block: Block) -> Array:
    smooth = np.array([column.continuous for column in block.columns])
    flat = np.array([len(column.levels) or TURN for column in block.columns])
    return -jnp.where(smooth, jnp.log1p(block.values**2) + math.log(math.pi), np.log(flat)).sum(1)


def _roughness(model: Model, robust: bool) -> Array:
    """∫f² for each left-out law. A plain density has the one term, as is usual."""
    sample, laws = model.sample, model.laws()
    if not model.conditional:
        return laws(sample.x.values[0]).roughness()

    def one(row: Array) -> Array:
        return laws(sample.x.values[row], sample.without(row, robust)).roughness()

    return map_items(one, jnp.arange(len(sample)))
